//! The value under a key: a set of holds. A few are searched in turn; many are indexed.

use std::sync::Arc;
use std::{mem, slice};

use super::hold::{Hold, Limit, Serial};
use super::index::Index;
use super::seats::Taken;
use crate::bytes::Bytes;
use crate::fences::Fence;
use crate::time::{Micros, to_ms};

/// Two thresholds, so that a lock near one does not rebuild its indexes with every command.
const INDEX_ABOVE: usize = 16;
const UNINDEX_AT: usize = 4;

#[derive(Clone, Debug)]
pub struct Lock(Repr);

#[derive(Clone, Debug)]
enum Repr {
    One(Hold),
    /// Sorted by serial.
    Few(Vec<Hold>),
    /// Shared only with the copy that is taken, at no cost, when Redis removes the lock.
    Many(Arc<Index>),
}

enum View<'a> {
    Flat(&'a [Hold]),
    Indexed(&'a Index),
}

use View::{Flat, Indexed};

impl Default for Lock {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Lock {
    pub const EMPTY: Self = Self(Repr::Few(Vec::new()));

    #[inline]
    pub(crate) fn of(hold: Hold) -> Self {
        Self(Repr::One(hold))
    }

    #[inline]
    fn view(&self) -> View<'_> {
        match &self.0 {
            Repr::One(hold) => Flat(slice::from_ref(hold)),
            Repr::Few(holds) => Flat(holds),
            Repr::Many(index) => Indexed(index),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self.view() {
            Flat(holds) => holds.len(),
            Indexed(index) => index.holds.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The one hold of a lock that has never had another beside it.
    #[inline]
    pub(crate) fn sole(&self) -> Option<&Hold> {
        if let Repr::One(hold) = &self.0 { Some(hold) } else { None }
    }

    /// Oldest first.
    pub fn holds(&self) -> impl DoubleEndedIterator<Item = &Hold> {
        let (flat, index) = self.parts();
        flat.iter().chain(index.into_iter().flat_map(|index| index.holds.values()))
    }

    /// The same, from a serial on.
    pub(crate) fn holds_from(&self, from: Serial) -> impl Iterator<Item = &Hold> {
        let (flat, index) = self.parts();
        let indexed = index.into_iter().flat_map(move |index| index.holds.range(from..).map(|(_, hold)| hold));
        flat.iter().filter(move |hold| hold.serial() >= from).chain(indexed)
    }

    /// The holds that are not vacated, oldest first.
    pub(crate) fn held(&self) -> impl DoubleEndedIterator<Item = &Hold> {
        let (flat, index) = self.parts();
        let indexed = index.into_iter().flat_map(|index| index.held.iter().map(|serial| &index.holds[serial]));
        flat.iter().filter(|hold| hold.is_held()).chain(indexed)
    }

    /// The holds that time has altered by `time`. An index gives them in the order of their lapses.
    pub(crate) fn lapsed(&self, time: Micros) -> impl Iterator<Item = &Hold> {
        let (flat, index) = self.parts();
        let indexed = index.into_iter().flat_map(move |index| {
            index.by_lapse.range(..=(time, Serial::MAX)).map(|(_, serial)| &index.holds[serial])
        });
        flat.iter().filter(move |hold| hold.next_lapse() <= time).chain(indexed)
    }

    fn parts(&self) -> (&[Hold], Option<&Index>) {
        match self.view() {
            Flat(holds) => (holds, None),
            Indexed(index) => (&[], Some(index)),
        }
    }

    pub(crate) fn by_serial(&self, serial: Serial) -> Option<&Hold> {
        match self.view() {
            Flat(holds) => holds.iter().find(|hold| hold.serial() == serial),
            Indexed(index) => index.holds.get(&serial),
        }
    }

    #[inline]
    pub(crate) fn by_owner(&self, owner: &Bytes) -> Option<&Hold> {
        match self.view() {
            Flat(holds) => holds.iter().find(|hold| hold.owner == *owner),
            Indexed(index) => index.holds.get(index.by_owner.get(owner)?),
        }
    }

    pub(crate) fn by_fence(&self, fence: Fence) -> Option<&Hold> {
        match self.view() {
            Flat(holds) => holds.iter().find(|hold| hold.fence == fence),
            Indexed(index) => {
                let find = |hold| index.by_fence.range((hold, fence, 0)..=(hold, fence, Serial::MAX)).next();
                index.holds.get(&find(true).or_else(|| find(false))?.2)
            }
        }
    }

    /// The highest fence among the holds that pass `live`.
    pub(crate) fn top_fence(&self, live: impl Fn(&Hold) -> bool) -> Option<Fence> {
        match self.view() {
            Flat(_) => self.held().filter(|hold| live(hold)).map(|hold| hold.fence).max(),
            Indexed(index) => {
                let mut holds = index.by_fence.range((true, 0, 0)..).rev();
                holds.find(|(.., serial)| live(&index.holds[serial])).map(|&(_, fence, _)| fence)
            }
        }
    }

    /// The highest fence that any hold has or began with.
    #[inline(always)]
    pub fn highest_fence(&self) -> Fence {
        self.sole().map_or_else(|| self.highest_fence_of_several(), |hold| hold.fence.max(hold.serial()))
    }

    /// Whether this lock, from an RDB or an AOF, is a later state of its key than the journal's. That can be after a time
    /// on a version with no journal. `last_fence` and `latest_shortened` are the journal's.
    pub fn is_later_than(&self, journalled: &Self, last_fence: Fence, latest_shortened: Micros) -> bool {
        let is_renewed = |hold: &Hold| {
            journalled.by_serial(hold.serial()).is_some_and(|old| hold.deadline > old.deadline.max(latest_shortened))
        };
        self.highest_fence() > last_fence || self.holds().any(is_renewed)
    }

    fn highest_fence_of_several(&self) -> Fence {
        let (flat, index) = self.parts();
        let of_index = index.and_then(|index| {
            let vacated = index.by_fence.range(..(true, 0, 0)).next_back();
            vacated.into_iter().chain(index.by_fence.last()).map(|&(_, fence, _)| fence).max()
        });
        let newest = self.holds().next_back().map(Hold::serial);
        flat.iter().map(|hold| hold.fence).chain(of_index).chain(newest).max().unwrap_or(0)
    }

    /// The smallest limit among the holds that pass `counts`.
    #[inline]
    pub(crate) fn smallest_limit(&self, counts: impl Fn(Serial) -> bool) -> Limit {
        let smallest = match self.view() {
            Flat(holds) => holds.iter().filter(|hold| counts(hold.serial())).map(|hold| hold.terms().limit).min(),
            Indexed(index) => index.by_limit.iter().find(|&&(_, serial)| counts(serial)).map(|&(limit, _)| limit),
        };
        smallest.unwrap_or(Limit::SHARED)
    }

    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        match self.view() {
            Flat(holds) => holds.iter().map(Hold::weight).sum(),
            Indexed(index) => index.weights.iter().sum(),
        }
    }

    /// The weight of the holds that are not vacated.
    pub(crate) fn held_weight(&self) -> u64 {
        match self.view() {
            Flat(_) => self.held().map(Hold::weight).sum(),
            Indexed(index) => index.weights[1],
        }
    }

    /// The free seats, lowest first, if each of `others` left or came.
    pub(crate) fn free_seats<'a>(&self, others: impl Iterator<Item = &'a Hold>) -> Box<dyn Iterator<Item = u32> + '_> {
        static NONE: Taken = Taken::NONE;
        let ((flat, index), mut flips) = (self.parts(), Taken::NONE);
        flat.iter().for_each(|hold| flips.flip(hold.seats()));
        others.for_each(|hold| flips.flip(hold.seats()));
        Box::new(index.map_or(&NONE, |index| &index.seats).free_after(flips))
    }

    /// The time and the hold of the next lapse.
    #[inline]
    pub(crate) fn next_lapse(&self) -> Option<(Micros, Serial)> {
        match self.view() {
            Flat(holds) => holds.iter().map(|hold| (hold.next_lapse(), hold.serial())).min(),
            Indexed(index) => index.by_lapse.first().copied(),
        }
    }

    /// When the last hold ends.
    #[inline(always)]
    pub(crate) fn end(&self) -> Option<Micros> {
        match self.view() {
            Flat([hold]) => Some(hold.end()),
            Flat(holds) => holds.iter().map(Hold::end).max(),
            Indexed(index) => index.by_lapse.last().max(index.by_min_end.last()).map(|&(time, _)| time),
        }
    }

    /// The key's expiry, or `None` if the key should go. Redis keeps a key through the whole of that millisecond.
    #[inline(always)]
    pub fn expiry_ms(&self) -> Option<u64> {
        self.end().map(to_ms)
    }

    /// Each hold's first fence, with the wall time up to which its owner may have been told by now that it lasts.
    pub fn promises(&self, wall: Micros) -> impl Iterator<Item = (Fence, Micros)> {
        self.holds().map(move |hold| (hold.serial(), hold.counts_until(wall)))
    }

    /// That time for the hold with this first fence; 0 if there is none.
    pub fn promised_until(&self, first_fence: Fence, wall: Micros) -> Micros {
        self.by_serial(first_fence).map_or(0, |hold| hold.counts_until(wall))
    }

    pub(crate) fn has_bindings(&self) -> bool {
        match self.view() {
            Flat(holds) => holds.iter().any(Hold::is_bound),
            Indexed(index) => index.bindings > 0,
        }
    }

    pub fn memory_usage(&self) -> usize {
        let allocated = match &self.0 {
            Repr::One(hold) => hold.heap_size(),
            Repr::Few(holds) => holds.capacity() * size_of::<Hold>() + holds.iter().map(Hold::heap_size).sum::<usize>(),
            Repr::Many(index) => size_of::<Index>() + index.holds.len() * Index::BYTES_PER_HOLD + index.heap_size,
        };
        size_of::<Self>() + allocated
    }

    /// No hold may have its serial or its owner.
    #[inline(always)]
    pub(crate) fn insert(&mut self, hold: Hold) {
        match &mut self.0 {
            Repr::Few(holds) if holds.is_empty() => self.0 = Repr::One(hold),
            _ => self.insert_beside(hold),
        }
    }

    fn insert_beside(&mut self, hold: Hold) {
        match &mut self.0 {
            Repr::Few(holds) if holds.len() < INDEX_ABOVE => {
                holds.insert(holds.partition_point(|other| other.serial() < hold.serial()), hold);
            }
            Repr::Many(index) => Arc::make_mut(index).insert(hold),
            Repr::One(_) | Repr::Few(_) => self.grow(hold),
        }
    }

    #[cold]
    fn grow(&mut self, hold: Hold) {
        self.0 = match mem::take(self).0 {
            Repr::One(first) => Repr::Few(vec![first]),
            Repr::Few(holds) => Repr::Many(Arc::new(Index::of(holds))),
            many @ Repr::Many(_) => many,
        };
        self.insert(hold);
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, serial: Serial) -> Option<Hold> {
        match &mut self.0 {
            Repr::One(hold) if hold.serial() != serial => None,
            Repr::One(_) => match mem::take(self).0 {
                Repr::One(hold) => Some(hold),
                Repr::Few(_) | Repr::Many(_) => None,
            },
            _ => self.take_among(serial),
        }
    }

    fn take_among(&mut self, serial: Serial) -> Option<Hold> {
        match &mut self.0 {
            Repr::One(_) => None,
            Repr::Few(holds) => Some(holds.remove(holds.iter().position(|hold| hold.serial() == serial)?)),
            Repr::Many(index) => {
                let index = Arc::make_mut(index);
                let hold = index.take(serial);
                if index.holds.len() <= UNINDEX_AT {
                    self.0 = Repr::Few(mem::take(&mut index.holds).into_values().collect());
                }
                hold
            }
        }
    }

    /// Frees up to `count` holds of a lock that is of no more use. True once dropping the rest is quick.
    pub(crate) fn shed(&mut self, count: usize) -> bool {
        let Repr::Many(index) = &mut self.0 else { return true };
        Arc::get_mut(index).is_none_or(|index| {
            (0..count.min(index.holds.len())).for_each(|_| index.shed());
            index.holds.is_empty()
        })
    }

    /// Edits a hold, and with it the indexes.
    pub(crate) fn edit(&mut self, serial: Serial, edit: impl FnOnce(&mut Hold)) {
        if let Some(mut hold) = self.take(serial) {
            edit(&mut hold);
            self.insert(hold);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::value::{Binding, Terms};

    prop_compose! {
        fn hold()(
            (serial, tightened, deadline, min_end) in (1..40u64, any::<bool>(), 1..50u64, prop_oneof![Just(0), 1..70u64]),
            (limit, weight, vacated, bound) in (prop_oneof![Just(u32::MAX), 50..99u32], 1..3u32, any::<bool>(), any::<bool>()),
        ) -> Hold {
            let terms = Terms {
                limit: Limit(limit),
                weight,
                seats: Some((0..weight).map(|seat| 2 * serial as u32 + seat).collect()),
                binding: if bound { Binding::Open(5) } else { Binding::None },
                serial: Some(serial),
                min_end,
                vacated: vacated && min_end > 0,
                ..Terms::PLAIN
            };
            let (owner, fence) = (serial.to_le_bytes()[..].into(), serial + 100 * u64::from(tightened));
            Hold { owner, fence, granted: 0, deadline, client: None, terms: Some(terms.into()) }
        }
    }

    fn answers(lock: &Lock, hold: &Hold) -> impl PartialEq + std::fmt::Debug + use<> {
        let serials = |holds: &mut dyn Iterator<Item = &Hold>| BTreeSet::from_iter(holds.map(Hold::serial));
        (
            [lock.by_serial(hold.serial()), lock.by_owner(&hold.owner), lock.by_fence(hold.fence)]
                .map(|it| it.is_some()),
            [serials(&mut lock.held()), serials(&mut lock.lapsed(25)), serials(&mut lock.holds_from(20))],
            (lock.top_fence(|hold| hold.deadline > 25), lock.highest_fence(), lock.smallest_limit(|it| it % 2 == 0)),
            (lock.weight(), lock.held_weight(), lock.next_lapse(), lock.end(), lock.has_bindings()),
            Vec::from_iter(lock.free_seats([].into_iter()).take(20)),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_indexes_answer_as_a_search_does_and_keep_nothing_of_a_hold_that_has_gone(holds in vec(hold(), 100)) {
            let mut index = Index::default();
            for hold in holds {
                if index.take(hold.serial()).is_none() {
                    index.insert(hold.clone());
                }
                let (flat, indexed) = (Repr::Few(index.holds.values().cloned().collect()), Repr::Many(index.clone().into()));
                assert_eq!(answers(&Lock(indexed), &hold), answers(&Lock(flat), &hold));
            }
            Vec::from_iter(index.holds.keys().copied()).into_iter().for_each(|serial| drop(index.take(serial)));
            assert_eq!(format!("{index:?}"), format!("{:?}", Index::default()));
        }
    }

    #[test]
    fn one_hold_is_inline_and_many_are_indexed() {
        let is_indexed = |lock: &Lock| matches!(lock.0, Repr::Many(_));
        let mut lock = Lock::EMPTY;
        assert!(lock.is_empty());
        for fence in 1..=20u64 {
            let owner = fence.to_le_bytes()[..].into();
            lock.insert(Hold { owner, fence, granted: 0, deadline: 1, client: None, terms: None });
            assert_eq!((lock.sole().is_some(), is_indexed(&lock)), (fence == 1, fence > 16));
        }
        for left in (0..20).rev() {
            lock.take(left + 1);
            assert_eq!(is_indexed(&lock), left > 4);
        }
    }

    #[test]
    fn a_plain_lock_fits_an_80_byte_allocation() {
        assert!(size_of::<Lock>() <= 80);
    }
}
