//! A lock as it would be after some changes, so that a step can decide what follows them before it alters anything.

use std::collections::BTreeSet;

use super::change::Change;
use super::hold::{Hold, Limit, Serial};
use super::lock::Lock;
use crate::bytes::Bytes;

static NO_LOCK: Lock = Lock::EMPTY;

/// What the grant rule needs to know of a lock.
#[derive(Clone, Copy)]
pub struct Load {
    pub holds: usize,
    pub weight: u64,
    pub smallest_limit: Limit,
}

impl Load {
    pub fn of(lock: &Lock) -> Self {
        Self { holds: lock.len(), weight: lock.weight(), smallest_limit: lock.smallest_limit(|_| true) }
    }
}

/// The holds that a change touches are copied, and altered by the same code that will alter the lock.
pub struct Draft<'a> {
    stored: &'a Lock,
    /// The stored holds that have been copied.
    hidden: BTreeSet<Serial>,
    hidden_weight: u64,
    copies: Lock,
}

impl<'a> Draft<'a> {
    pub fn new(stored: &'a Lock) -> Self {
        Self { stored, hidden: BTreeSet::new(), hidden_weight: 0, copies: Lock::EMPTY }
    }

    pub fn apply(&mut self, change: &Change) {
        let stored = self.stored;
        match *change {
            Change::Put(_) => {}
            Change::Update { serial, .. } | Change::Release { serial, .. } => self.copy(stored.by_serial(serial)),
            Change::Sweep { time } => self.copy(stored.lapsed(time)),
            Change::Break { fence: Some(fence), .. } => self.copy(stored.by_fence(fence)),
            Change::Break { fence: None, .. } => return *self = Self::new(&NO_LOCK),
            // These make no room and take none.
            Change::AddEntry { .. } | Change::RemoveEntry { .. } | Change::Drain { .. } => return,
        }
        self.copies.apply(change.clone(), |_| ());
    }

    fn copy(&mut self, holds: impl IntoIterator<Item = &'a Hold>) {
        for hold in holds {
            if self.hidden.insert(hold.serial()) {
                self.hidden_weight += hold.weight();
                self.copies.insert(hold.clone());
            }
        }
    }

    pub fn load(&self) -> Load {
        let stored_limit = self.stored.smallest_limit(|serial| !self.hidden.contains(&serial));
        Load {
            holds: self.stored.len() - self.hidden.len() + self.copies.len(),
            weight: self.stored.weight() - self.hidden_weight + self.copies.weight(),
            smallest_limit: stored_limit.min(self.copies.smallest_limit(|_| true)),
        }
    }

    /// Lowest first.
    pub fn free_seats(&self) -> Box<dyn Iterator<Item = u32> + 'a> {
        let hidden = self.hidden.iter().filter_map(|&serial| self.stored.by_serial(serial));
        self.stored.free_seats(hidden.chain(self.copies.holds()))
    }

    pub fn by_owner(&self, owner: &Bytes) -> Option<&Hold> {
        let stored = || self.stored.by_owner(owner).filter(|hold| !self.hidden.contains(&hold.serial()));
        self.copies.by_owner(owner).or_else(stored)
    }
}
