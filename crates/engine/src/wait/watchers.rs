//! The `LOCK.AWAIT` calls on one lock, sorted so that a change finds those it satisfies without visiting the rest.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::budget;
use super::waiter::Turn;
use crate::bytes::Key;
use crate::fences::Fence;
use crate::request::Address;
use crate::time::Micros;
use crate::value::{Hold, Lock, Serial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// Until no hold is this old or older.
    Outlast(Serial),
    Ended(Fence),
    After(Fence),
}

impl Watch {
    /// `live` tells which holds have not lapsed.
    pub fn is_met(self, lock: &Lock, live: impl Fn(&Hold) -> bool) -> bool {
        match self {
            Self::Outlast(serial) => lock.held().find(|hold| live(hold)).is_none_or(|hold| hold.serial() > serial),
            Self::Ended(fence) => !lock.by_fence(fence).is_some_and(|hold| hold.is_held() && live(hold)),
            Self::After(fence) => lock.top_fence(live).is_some_and(|top| top > fence),
        }
    }
}

pub struct Watcher {
    pub key: Key,
    pub watch: Watch,
    pub address: Address,
    pub gives_up: Micros,
}

#[derive(Default)]
pub struct Watchers {
    sorted: BTreeSet<(Watch, Turn)>,
    /// Holds with this fence or a higher one may have ended without [`Self::take_met`] being told.
    unchecked_from: Option<Fence>,
    /// The highest fence since all that were met had been taken. Its hold may end before a crowd has been woken.
    top_fence: Fence,
}

impl Watchers {
    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub fn insert(&mut self, watch: Watch, turn: Turn) {
        self.sorted.insert((watch, turn));
    }

    pub fn remove(&mut self, watch: Watch, turn: Turn) {
        self.sorted.remove(&(watch, turn));
    }

    pub fn turns(&self) -> impl Iterator<Item = Turn> {
        self.sorted.iter().map(|&(_, turn)| turn)
    }

    /// The lock has been altered other than by our commands, so any hold may have ended.
    pub fn recheck(&mut self) {
        self.unchecked_from = Some(0);
    }

    /// Up to `count` that the lock satisfies, and whether there are more. `ended` has the fences that ended since the
    /// last call. `in_doubt` says that lost holds may be running.
    pub fn take_met(
        &mut self,
        lock: &Lock,
        ended: &[Fence],
        in_doubt: bool,
        wall: Micros,
        count: usize,
    ) -> (Vec<Turn>, bool) {
        // A lapsed hold that is not swept yet wakes nobody. Any below it get their turn after the sweep.
        let is_live = |fence: &Fence| lock.by_fence(*fence).is_some_and(|hold| hold.next_lapse() > wall);
        let top_fence = self.top_fence.max(lock.top_fence(|_| true).filter(is_live).unwrap_or(0));
        let is_met = |(watch, _): &&(Watch, Turn)| watch.is_met(lock, |_| true);
        let outlasted = self.within(Watch::Outlast, 0..=Serial::MAX).take_while(|watch| !in_doubt && is_met(watch));
        let passed = top_fence.checked_sub(1).into_iter().flat_map(|below| self.within(Watch::After, 0..=below));
        let lost = ended.iter().flat_map(|&fence| self.within(Watch::Ended, fence..=fence)).filter(is_met);
        let mut met = outlasted.chain(passed).chain(lost).map(|&(_, turn)| turn);
        let (mut turns, overflows): (Vec<_>, _) = (met.by_ref().take(count).collect(), met.next().is_some());
        drop(met);
        self.top_fence = if overflows { top_fence } else { 0 };
        if overflows {
            self.recheck();
        } else {
            self.take_missed(lock, count, &mut turns);
        }
        (turns, self.unchecked_from.is_some())
    }

    /// Goes on looking for holds that have ended unannounced, until `turns` has `count` or the looking has cost as much.
    fn take_missed(&mut self, lock: &Lock, count: usize, turns: &mut Vec<Turn>) {
        for _ in 0..count.saturating_mul(budget::WAKE / budget::HOLD) {
            let next = self.unchecked_from.and_then(|from| self.within(Watch::Ended, from..=Fence::MAX).next());
            let Some(&(watch @ Watch::Ended(fence), _)) = next else { return self.unchecked_from = None };
            if watch.is_met(lock, |_| true) {
                for &(_, turn) in self.within(Watch::Ended, fence..=fence) {
                    if turns.len() >= count {
                        return;
                    }
                    turns.push(turn);
                }
            }
            self.unchecked_from = Some(fence + 1);
        }
    }

    fn within(&self, kind: fn(u64) -> Watch, range: RangeInclusive<u64>) -> impl Iterator<Item = &(Watch, Turn)> {
        self.sorted.range((kind(*range.start()), 0)..=(kind(*range.end()), Turn::MAX))
    }
}
