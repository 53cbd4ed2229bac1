//! The `LOCK.AWAIT` calls on one lock, sorted so that a change finds those it satisfies without visiting the rest.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::lock::Lock;
use crate::place::{ClientId, Fence, Place, Serial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// Until no hold is this old or older.
    Outlast(Serial),
    Ended(Fence),
    After(Fence),
}

impl Watch {
    /// `live` tells which holds have not lapsed.
    pub fn is_met(self, lock: &Lock, live: impl Fn(&Place) -> bool) -> bool {
        match self {
            Self::Outlast(serial) => lock.holds().find(|hold| live(hold)).is_none_or(|hold| hold.serial() > serial),
            Self::Ended(fence) => !lock.by_fence(fence).is_some_and(|place| place.is_hold() && live(place)),
            Self::After(fence) => lock.top_fence(live).is_some_and(|top| top > fence),
        }
    }
}

#[derive(Default)]
pub struct Watchers(BTreeSet<(Watch, ClientId)>);

impl Watchers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, watch: Watch, client: ClientId) {
        self.0.insert((watch, client));
    }

    pub fn remove(&mut self, watch: Watch, client: ClientId) {
        self.0.remove(&(watch, client));
    }

    pub fn clients(&self) -> impl Iterator<Item = ClientId> {
        self.0.iter().map(|&(_, client)| client)
    }

    /// Those that a freshly swept lock satisfies. `ended` has the fences that ended since the last call, if known.
    pub fn satisfied(&self, lock: &Lock, ended: Option<&[Fence]>) -> Vec<ClientId> {
        let met = |(watch, _): &&(Watch, ClientId)| watch.is_met(lock, |_| true);
        let mut found: Vec<_> = self.within(Watch::Outlast, 0..=u64::MAX).take_while(met).collect();
        found.extend(self.within(Watch::After, 0..=u64::MAX).take_while(met));
        match ended {
            Some(fences) => found.extend(fences.iter().flat_map(|&fence| self.within(Watch::Ended, fence..=fence))),
            None => found.extend(self.within(Watch::Ended, 0..=u64::MAX).filter(met)),
        }
        found.into_iter().map(|&(_, client)| client).collect()
    }

    fn within(&self, kind: fn(u64) -> Watch, range: RangeInclusive<u64>) -> impl Iterator<Item = &(Watch, ClientId)> {
        self.0.range((kind(*range.start()), ClientId::MIN)..=(kind(*range.end()), ClientId::MAX))
    }
}
