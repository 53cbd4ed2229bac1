//! The holds of a lock that has many, indexed so that every question costs O(log n).

use std::collections::{BTreeMap, BTreeSet};

use super::hold::{Hold, Limit, Serial};
use super::seats::Taken;
use crate::bytes::Bytes;
use crate::fences::Fence;
use crate::time::Micros;

#[derive(Clone, Debug, Default)]
pub struct Index {
    pub holds: BTreeMap<Serial, Hold>,
    pub by_owner: BTreeMap<Bytes, Serial>,
    /// Vacated holds first, so that the others are one range.
    pub by_fence: BTreeSet<(bool, Fence, Serial)>,
    pub by_lapse: BTreeSet<(Micros, Serial)>,
    /// Only the holds with a `MINHOLD`.
    pub by_min_end: BTreeSet<(Micros, Serial)>,
    /// Only the holds that are not shared.
    pub by_limit: BTreeSet<(Limit, Serial)>,
    pub held: BTreeSet<Serial>,
    pub bindings: usize,
    /// What the holds have allocated for their owners and terms.
    pub heap_size: usize,
    /// Of the vacated holds, and of the others.
    pub weights: [u64; 2],
    pub seats: Taken,
}

impl Index {
    /// A rough figure for `MEMORY USAGE`: B-tree nodes are about two thirds full.
    pub const BYTES_PER_HOLD: usize = (size_of::<Hold>() + size_of::<Bytes>() + 64) * 3 / 2;

    pub fn of(holds: Vec<Hold>) -> Self {
        let mut index = Self::default();
        holds.into_iter().for_each(|hold| index.insert(hold));
        index
    }

    pub fn insert(&mut self, hold: Hold) {
        let (serial, terms) = (hold.serial(), hold.terms());
        self.by_owner.insert(hold.owner.clone(), serial);
        self.by_fence.insert((hold.is_held(), hold.fence, serial));
        self.by_lapse.insert((hold.next_lapse(), serial));
        if terms.min_end != 0 {
            self.by_min_end.insert((terms.min_end, serial));
        }
        if terms.limit != Limit::SHARED {
            self.by_limit.insert((terms.limit, serial));
        }
        if hold.is_held() {
            self.held.insert(serial);
        }
        self.heap_size += hold.heap_size();
        self.bindings += usize::from(hold.is_bound());
        self.weights[usize::from(hold.is_held())] += hold.weight();
        self.seats.flip(hold.seats());
        self.holds.insert(serial, hold);
    }

    pub fn take(&mut self, serial: Serial) -> Option<Hold> {
        let hold = self.holds.remove(&serial)?;
        self.by_owner.remove(&hold.owner);
        self.by_fence.remove(&(hold.is_held(), hold.fence, serial));
        self.by_lapse.remove(&(hold.next_lapse(), serial));
        self.by_min_end.remove(&(hold.terms().min_end, serial));
        self.by_limit.remove(&(hold.terms().limit, serial));
        self.held.remove(&serial);
        self.heap_size -= hold.heap_size();
        self.bindings -= usize::from(hold.is_bound());
        self.weights[usize::from(hold.is_held())] -= hold.weight();
        self.seats.flip(hold.seats());
        Some(hold)
    }

    /// Frees one entry of each tree, which leaves them fit for nothing but more of the same.
    pub fn shed(&mut self) {
        self.seats.shed(self.holds.pop_first().map_or(0, |(_, hold)| 2 * hold.seats().len()));
        self.by_owner.pop_first();
        self.by_fence.pop_first();
        self.by_lapse.pop_first();
        self.by_min_end.pop_first();
        self.by_limit.pop_first();
        self.held.pop_first();
    }
}
