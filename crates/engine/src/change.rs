//! How a lock is altered, outside the short cut. The primary applies a change and sends it on; replicas and the AOF
//! loader apply the very same, consulting neither clock nor limits, and so reach the very same value.

use crate::bytes::Bytes;
use crate::history::Cause;
use crate::lock::Lock;
use crate::place::{Fence, Lease, Place, Serial, Tie};
use crate::settings::MAX_ENTRIES;
use crate::time::Micros;

#[derive(Clone, Debug)]
pub enum Change {
    Put(Place),
    Update {
        serial: Serial,
        lease: Lease,
    },
    AddEntry {
        serial: Serial,
        name: Bytes,
    },
    RemoveEntry {
        serial: Serial,
        name: Bytes,
    },
    Release {
        serial: Serial,
        time: Micros,
    },
    /// Ends whatever has lapsed by `time`: one record, however many places that is.
    Sweep {
        time: Micros,
    },
    /// With no fence, every place.
    Break {
        fence: Option<Fence>,
        time: Micros,
        reason: Bytes,
    },
    /// With no fence, every hold.
    Drain {
        fence: Option<Fence>,
        reason: Bytes,
    },
}

/// How a hold ended.
pub struct Ending<'a> {
    pub place: &'a Place,
    pub time: Micros,
    /// `None` for a release.
    pub cause: Option<Cause>,
    pub reason: &'a [u8],
}

impl<'a> Ending<'a> {
    pub(crate) fn lapse(place: &'a Place) -> Self {
        let (cause, reason): (_, &[u8]) = match (&place.terms().drain, place.terms().tie) {
            (Some(reason), _) => (Cause::Broken, reason),
            (None, Tie::Dropped) => (Cause::Disconnected, b""),
            (None, _) => (Cause::Expired, b""),
        };
        Self { place, time: place.next_lapse(), cause: Some(cause), reason }
    }
}

impl Change {
    /// The highest fence that the change brings into a lock.
    pub fn fence(&self) -> Fence {
        match self {
            Self::Put(place) => place.fence.max(place.serial()),
            Self::Update { lease, .. } => lease.fence,
            _ => 0,
        }
    }
}

impl Lock {
    /// Calls `ended` for each hold that ends, and each place that is broken. A change to an absent place does nothing.
    #[inline(always)]
    pub fn apply(&mut self, change: Change, mut ended: impl FnMut(Ending<'_>)) {
        match change {
            Change::Put(place) => self.put(place),
            Change::Update { serial, lease } => self.edit(serial, |place| place.set_lease(lease)),
            Change::AddEntry { serial, name } => self.edit(serial, |place| {
                if place.entries().len() < MAX_ENTRIES {
                    place.add_entry(name);
                }
            }),
            Change::RemoveEntry { serial, name } => self.edit(serial, |place| place.remove_entry(&name)),
            Change::Release { serial, time } => {
                if let Some(place) = self.take(serial) {
                    ended(Ending { place: &place, time, cause: None, reason: b"" });
                    self.vacate(place, time);
                }
            }
            Change::Sweep { time } => self.sweep(time, &mut ended),
            Change::Break { fence, time, reason } => {
                for place in self.targets(fence).into_iter().filter_map(|serial| self.take(serial)) {
                    ended(Ending { place: &place, time, cause: Some(Cause::Broken), reason: &reason });
                }
            }
            Change::Drain { fence, reason } => {
                for serial in self.targets(fence) {
                    self.edit(serial, |place| place.terms_mut().drain = Some(Box::new(reason.clone())));
                }
            }
        }
    }

    /// A place of the same serial or owner is there only on a replica that has diverged; the primary's word wins.
    #[inline(always)]
    fn put(&mut self, place: Place) {
        if !self.is_empty() {
            self.take(place.serial());
            if let Some(serial) = self.by_owner(&place.owner).map(Place::serial) {
                self.take(serial);
            }
        }
        self.insert(place);
    }

    fn sweep(&mut self, time: Micros, ended: &mut dyn FnMut(Ending<'_>)) {
        let mut mass = self.take_mass_lapse(time).into_iter();
        while let Some(place) = mass.next().or_else(|| self.take_next_lapse(time)) {
            if place.is_hold() {
                ended(Ending::lapse(&place));
                self.vacate(place, time);
            }
        }
    }

    fn take_next_lapse(&mut self, time: Micros) -> Option<Place> {
        self.take(self.next_lapse().filter(|&(lapse, _)| lapse <= time)?.1)
    }

    /// Puts back the place of a hold that has ended, if `MINHOLD` keeps it.
    #[inline(always)]
    fn vacate(&mut self, mut place: Place, time: Micros) {
        if place.terms().min_end > time {
            let terms = place.terms_mut();
            (terms.vacated, terms.tie, terms.entries) = (true, Tie::None, Vec::new());
            self.insert(place);
        }
    }

    fn targets(&self, fence: Option<Fence>) -> Vec<Serial> {
        match fence {
            Some(fence) => self.by_fence(fence).map(Place::serial).into_iter().collect(),
            None => self.places().map(Place::serial).collect(),
        }
    }
}
