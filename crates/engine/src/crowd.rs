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

    pub fn of(places: Vec<Place>) -> Self {
        let all = || places.iter().map(|place| (place, place.serial()));
        let by_min_end = all().map(|(place, serial)| (place.terms().min_end, serial));
        let by_limit = all().map(|(place, serial)| (place.terms().limit, serial));
        Self {
            by_owner: all().map(|(place, serial)| (place.owner.clone(), serial)).collect(),
            by_fence: all().map(|(place, serial)| (place.is_hold(), place.fence, serial)).collect(),
            by_lapse: all().map(|(place, serial)| (place.next_lapse(), serial)).collect(),
            by_min_end: by_min_end.filter(|&(min_end, _)| min_end != 0).collect(),
            by_limit: by_limit.filter(|&(limit, _)| limit != Limit::SHARED).collect(),
            holds: places.iter().filter(|place| place.is_hold()).map(Place::serial).collect(),
            ties: places.iter().filter(|place| place.is_tied()).count(),
            places: places.into_iter().map(|place| (place.serial(), place)).collect(),
        }
    }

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::place::{Terms, Tie};

    #[test]
    fn indexing_all_at_once_gives_what_inserting_does() {
        let place = |n: u64| {
            let terms = Terms {
                limit: if n.is_multiple_of(2) { Limit::SHARED } else { Limit(99 - n as u32) },
                tie: if n % 3 == 1 { Tie::Alive(5) } else { Tie::None },
                serial: Some(n),
                min_end: n % 4 * 100,
                vacated: n.is_multiple_of(3),
                ..Terms::PLAIN
            };
            let (owner, terms) = (n.to_string().as_bytes().into(), Some(Box::new(terms)));
            Place { owner, fence: 100 - n, granted: 0, deadline: n % 7, client: None, terms }
        };
        let mut inserted = Crowd::default();
        (1..30).for_each(|n| inserted.insert(place(n)));
        assert_eq!(format!("{:?}", Crowd::of((1..30).map(place).collect())), format!("{inserted:?}"));
    }
}
