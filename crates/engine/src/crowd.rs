//! The places of a lock that has many, indexed so that every question costs O(log n).

use std::collections::{BTreeMap, BTreeSet};

use crate::bytes::Bytes;
use crate::place::{Fence, Limit, Place, Serial};
use crate::time::Micros;

#[derive(Clone, Debug, Default)]
pub struct Crowd {
    pub places: BTreeMap<Serial, Place>,
    pub by_owner: BTreeMap<Bytes, Serial>,
    /// Vacated places first, so that the holds are one range.
    pub by_fence: BTreeSet<(bool, Fence, Serial)>,
    pub by_lapse: BTreeSet<(Micros, Serial)>,
    /// Only the places with a `MINHOLD`.
    pub by_min_end: BTreeSet<(Micros, Serial)>,
    /// Only the places that are not shared.
    pub by_limit: BTreeSet<(Limit, Serial)>,
    pub holds: BTreeSet<Serial>,
    pub ties: usize,
}

impl Crowd {
    /// A rough figure for `MEMORY USAGE`: B-tree nodes are about two thirds full.
    pub const BYTES_PER_PLACE: usize = (size_of::<Place>() + size_of::<Bytes>() + 64) * 3 / 2;

    pub fn insert(&mut self, place: Place) {
        let (serial, terms) = (place.serial(), place.terms());
        self.by_owner.insert(place.owner.clone(), serial);
        self.by_fence.insert((place.is_hold(), place.fence, serial));
        self.by_lapse.insert((place.next_lapse(), serial));
        if terms.min_end != 0 {
            self.by_min_end.insert((terms.min_end, serial));
        }
        if terms.limit != Limit::SHARED {
            self.by_limit.insert((terms.limit, serial));
        }
        if place.is_hold() {
            self.holds.insert(serial);
        }
        self.ties += usize::from(place.is_tied());
        self.places.insert(serial, place);
    }

    pub fn take(&mut self, serial: Serial) -> Option<Place> {
        let place = self.places.remove(&serial)?;
        self.by_owner.remove(&place.owner);
        self.by_fence.remove(&(place.is_hold(), place.fence, serial));
        self.by_lapse.remove(&(place.next_lapse(), serial));
        self.by_min_end.remove(&(place.terms().min_end, serial));
        self.by_limit.remove(&(place.terms().limit, serial));
        self.holds.remove(&serial);
        self.ties -= usize::from(place.is_tied());
        Some(place)
    }
}
