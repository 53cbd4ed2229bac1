//! The value under a key: a set of places. A few are searched in turn; many are indexed.

use std::{mem, slice};

use crate::bytes::Bytes;
use crate::crowd::Crowd;
use crate::place::{Fence, Limit, Place, Serial};
use crate::time::{Micros, to_ms};

/// Two thresholds, so that a lock near one does not rebuild its indexes with every command.
const INDEX_ABOVE: usize = 16;
const UNINDEX_AT: usize = 4;

/// One place in this many.
const MASS_LAPSE: usize = 4;

#[derive(Clone, Debug)]
pub struct Lock(Repr);

#[derive(Clone, Debug)]
enum Repr {
    One(Place),
    /// Sorted by serial.
    Few(Vec<Place>),
    Many(Box<Crowd>),
}

enum View<'a> {
    Flat(&'a [Place]),
    Indexed(&'a Crowd),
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
    pub(crate) fn of(place: Place) -> Self {
        Self(Repr::One(place))
    }

    #[inline]
    fn view(&self) -> View<'_> {
        match &self.0 {
            Repr::One(place) => Flat(slice::from_ref(place)),
            Repr::Few(places) => Flat(places),
            Repr::Many(crowd) => Indexed(crowd),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self.view() {
            Flat(places) => places.len(),
            Indexed(crowd) => crowd.places.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The one place of a lock that has never had another beside it.
    #[inline]
    pub(crate) fn sole(&self) -> Option<&Place> {
        if let Repr::One(place) = &self.0 { Some(place) } else { None }
    }

    /// Oldest first.
    pub fn places(&self) -> impl DoubleEndedIterator<Item = &Place> {
        let (flat, crowd) = self.parts();
        flat.iter().chain(crowd.into_iter().flat_map(|crowd| crowd.places.values()))
    }

    /// The places that are not vacated, oldest first.
    pub(crate) fn holds(&self) -> impl DoubleEndedIterator<Item = &Place> {
        let (flat, crowd) = self.parts();
        let indexed = crowd.into_iter().flat_map(|crowd| crowd.holds.iter().map(|serial| &crowd.places[serial]));
        flat.iter().filter(|place| place.is_hold()).chain(indexed)
    }

    /// The places that time has altered by `time`. A crowd's come in the order of their lapses.
    pub(crate) fn lapsed(&self, time: Micros) -> impl Iterator<Item = &Place> {
        let (flat, crowd) = self.parts();
        let indexed = crowd.into_iter().flat_map(move |crowd| {
            crowd.by_lapse.range(..=(time, Serial::MAX)).map(|(_, serial)| &crowd.places[serial])
        });
        flat.iter().filter(move |place| place.next_lapse() <= time).chain(indexed)
    }

    fn parts(&self) -> (&[Place], Option<&Crowd>) {
        match self.view() {
            Flat(places) => (places, None),
            Indexed(crowd) => (&[], Some(crowd)),
        }
    }

    pub(crate) fn by_serial(&self, serial: Serial) -> Option<&Place> {
        match self.view() {
            Flat(places) => places.iter().find(|place| place.serial() == serial),
            Indexed(crowd) => crowd.places.get(&serial),
        }
    }

    #[inline]
    pub(crate) fn by_owner(&self, owner: &Bytes) -> Option<&Place> {
        match self.view() {
            Flat(places) => places.iter().find(|place| place.owner == *owner),
            Indexed(crowd) => crowd.places.get(crowd.by_owner.get(owner)?),
        }
    }

    pub(crate) fn by_fence(&self, fence: Fence) -> Option<&Place> {
        match self.view() {
            Flat(places) => places.iter().find(|place| place.fence == fence),
            Indexed(crowd) => {
                let find = |hold| crowd.by_fence.range((hold, fence, 0)..=(hold, fence, Serial::MAX)).next();
                crowd.places.get(&find(true).or_else(|| find(false))?.2)
            }
        }
    }

    /// The highest fence among the holds that pass `live`.
    pub(crate) fn top_fence(&self, live: impl Fn(&Place) -> bool) -> Option<Fence> {
        match self.view() {
            Flat(_) => self.holds().filter(|place| live(place)).map(|place| place.fence).max(),
            Indexed(crowd) => {
                let mut holds = crowd.by_fence.range((true, 0, 0)..).rev();
                holds.find(|(.., serial)| live(&crowd.places[serial])).map(|&(_, fence, _)| fence)
            }
        }
    }

    /// The first half of the one rule.
    #[inline]
    pub(crate) fn has_room(&self, limit: Limit) -> bool {
        limit.min(self.smallest_limit()).tolerates(self.len() + 1)
    }

    #[inline]
    pub(crate) fn smallest_limit(&self) -> Limit {
        let smallest = match self.view() {
            Flat(places) => places.iter().map(|place| place.terms().limit).min(),
            Indexed(crowd) => crowd.by_limit.first().map(|&(limit, _)| limit),
        };
        smallest.unwrap_or(Limit::SHARED)
    }

    /// The time and the place of the next lapse.
    #[inline]
    pub(crate) fn next_lapse(&self) -> Option<(Micros, Serial)> {
        match self.view() {
            Flat(places) => places.iter().map(|place| (place.next_lapse(), place.serial())).min(),
            Indexed(crowd) => crowd.by_lapse.first().copied(),
        }
    }

    /// When the last place ends.
    #[inline(always)]
    pub(crate) fn end(&self) -> Option<Micros> {
        match self.view() {
            Flat([place]) => Some(place.end()),
            Flat(places) => places.iter().map(Place::end).max(),
            Indexed(crowd) => crowd.by_lapse.last().max(crowd.by_min_end.last()).map(|&(time, _)| time),
        }
    }

    /// The key's expiry, or `None` if the key should go. Redis keeps a key through the whole of that millisecond.
    #[inline(always)]
    pub fn expiry_ms(&self) -> Option<u64> {
        self.end().map(to_ms)
    }

    pub(crate) fn has_ties(&self) -> bool {
        match self.view() {
            Flat(places) => places.iter().any(Place::is_tied),
            Indexed(crowd) => crowd.ties > 0,
        }
    }

    pub fn memory_usage(&self) -> usize {
        let containers = match &self.0 {
            Repr::One(_) => 0,
            Repr::Few(places) => places.capacity() * size_of::<Place>(),
            Repr::Many(crowd) => size_of::<Crowd>() + crowd.places.len() * Crowd::BYTES_PER_PLACE,
        };
        size_of::<Self>() + containers + self.places().map(Place::heap_size).sum::<usize>()
    }

    /// No place may have its serial or its owner.
    #[inline(always)]
    pub(crate) fn insert(&mut self, place: Place) {
        match &mut self.0 {
            Repr::Few(places) if places.is_empty() => self.0 = Repr::One(place),
            _ => self.insert_beside(place),
        }
    }

    fn insert_beside(&mut self, place: Place) {
        match &mut self.0 {
            Repr::Few(places) if places.len() < INDEX_ABOVE => {
                places.insert(places.partition_point(|other| other.serial() < place.serial()), place);
            }
            Repr::Many(crowd) => crowd.insert(place),
            Repr::One(_) | Repr::Few(_) => self.grow(place),
        }
    }

    #[cold]
    fn grow(&mut self, place: Place) {
        self.0 = match mem::take(self).0 {
            Repr::One(first) => Repr::Few(vec![first]),
            Repr::Few(places) => Repr::Many(Box::new(Crowd::of(places))),
            many @ Repr::Many(_) => many,
        };
        self.insert(place);
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, serial: Serial) -> Option<Place> {
        match &mut self.0 {
            Repr::One(place) if place.serial() != serial => None,
            Repr::One(_) => match mem::take(self).0 {
                Repr::One(place) => Some(place),
                Repr::Few(_) | Repr::Many(_) => None,
            },
            _ => self.take_among(serial),
        }
    }

    fn take_among(&mut self, serial: Serial) -> Option<Place> {
        match &mut self.0 {
            Repr::One(_) => None,
            Repr::Few(places) => Some(places.remove(places.iter().position(|place| place.serial() == serial)?)),
            Repr::Many(crowd) => {
                let place = crowd.take(serial);
                if crowd.places.len() <= UNINDEX_AT {
                    self.0 = Repr::Few(mem::take(&mut crowd.places).into_values().collect());
                }
                place
            }
        }
    }

    /// If much of a crowd has lapsed by `time`, takes those places in the order of their lapses; otherwise none.
    /// Indexing the rest anew is then quicker than taking them one by one.
    pub(crate) fn take_mass_lapse(&mut self, time: Micros) -> Vec<Place> {
        let Repr::Many(crowd) = &mut self.0 else { return Vec::new() };
        if crowd.by_lapse.range(..=(time, Serial::MAX)).count() < crowd.places.len() / MASS_LAPSE {
            return Vec::new();
        }
        let places = mem::take(&mut crowd.places).into_values();
        let (mut lapsed, left): (Vec<_>, Vec<_>) = places.partition(|place| place.next_lapse() <= time);
        self.0 = if left.len() <= UNINDEX_AT { Repr::Few(left) } else { Repr::Many(Box::new(Crowd::of(left))) };
        lapsed.sort_by_cached_key(Place::next_lapse);
        lapsed
    }

    /// Edits a place, and with it the indexes.
    pub(crate) fn edit(&mut self, serial: Serial, edit: impl FnOnce(&mut Place)) {
        if let Some(mut place) = self.take(serial) {
            edit(&mut place);
            self.insert(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_place_is_inline_and_many_are_indexed() {
        let is_crowd = |lock: &Lock| matches!(lock.0, Repr::Many(_));
        let mut lock = Lock::EMPTY;
        assert!(lock.is_empty());
        for fence in 1..=20u64 {
            let owner = fence.to_le_bytes()[..].into();
            lock.insert(Place { owner, fence, granted: 0, deadline: 1, client: None, terms: None });
            assert_eq!((lock.sole().is_some(), is_crowd(&lock)), (fence == 1, fence > 16));
        }
        for left in (0..20).rev() {
            lock.take(left + 1);
            assert_eq!(is_crowd(&lock), left > 4);
        }
    }

    #[test]
    fn a_plain_lock_fits_an_80_byte_allocation() {
        assert!(size_of::<Lock>() <= 80);
    }
}
