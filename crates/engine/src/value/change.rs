//! How a lock is altered, outside the fast path. The primary applies a change and sends it on; replicas and the AOF
//! loader apply the very same, consulting neither clock nor limits, and so reach the very same value.

use std::sync::Arc;

use super::hold::{Binding, Hold, Lease, Order, Serial};
use super::lock::Lock;
use crate::bytes::Bytes;
use crate::fences::Fence;
use crate::settings::MAX_ENTRIES;
use crate::time::Micros;

#[derive(Clone, Debug)]
pub enum Change {
    Put(Hold),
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
    /// If the hold has lapsed by `time`, this is its lapse: that is how part of a crowd is swept.
    Release {
        serial: Serial,
        time: Micros,
    },
    /// Ends whatever has lapsed by `time`: one record, however many holds that is.
    Sweep {
        time: Micros,
    },
    /// With no fence, every hold.
    Break {
        fence: Option<Fence>,
        time: Micros,
        order: Order,
    },
    /// With no fence, every hold that is not vacated.
    Drain {
        fence: Option<Fence>,
        order: Order,
    },
}

/// What an entry of the log tells of. Most are ways for a hold to end other than by an ordinary release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Expired,
    Disconnected,
    Broken,
    /// Released while it was draining.
    Drained,
    Deleted,
    Evicted,
    /// Its slot took it to another node.
    Moved,
    /// Not an ending: `HEAL` gave a string a TTL.
    Healed,
    /// Not an ending: an operator sent `LOCK.RESUME`.
    Resumed,
    /// A client has reported that it ended its job, because it could not keep the hold.
    Killed,
    /// A client has reported that its job did not start, because it could not get a hold.
    Skipped,
    /// In a grace, an owner tried to renew a hold that this server does not have.
    Lost,
    /// Not an ending: a grace began.
    Grace,
    /// Not an ending: this primary began to refuse grants.
    Stopped,
    /// Not an ending: this primary started from its journal.
    Restarted,
}

impl Cause {
    pub const COUNT: usize = Self::Restarted as usize + 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Disconnected => "disconnected",
            Self::Broken => "broken",
            Self::Drained => "drained",
            Self::Moved => "moved",
            Self::Deleted => "deleted",
            Self::Evicted => "evicted",
            Self::Healed => "healed",
            Self::Resumed => "resumed",
            Self::Killed => "killed",
            Self::Skipped => "skipped",
            Self::Lost => "lost",
            Self::Grace => "grace",
            Self::Stopped => "stopped",
            Self::Restarted => "restarted",
        }
    }
}

/// How a hold ended.
pub struct Ending<'a> {
    pub hold: &'a Hold,
    pub time: Micros,
    /// `None` for a release.
    pub cause: Option<Cause>,
    pub order: Option<&'a Order>,
}

impl<'a> Ending<'a> {
    pub(crate) fn lapse(hold: &'a Hold) -> Self {
        let order = hold.terms().drain.as_deref();
        let cause = match (order, hold.terms().binding) {
            (Some(_), _) => Cause::Broken,
            (None, Binding::Orphaned) => Cause::Disconnected,
            (None, _) => Cause::Expired,
        };
        Self { hold, time: hold.next_lapse(), cause: Some(cause), order }
    }
}

impl Change {
    /// The highest fence that the change brings into a lock.
    pub fn fence(&self) -> Fence {
        match self {
            Self::Put(hold) => hold.fence.max(hold.serial()),
            Self::Update { lease, .. } => lease.fence,
            _ => 0,
        }
    }
}

impl Lock {
    /// Calls `ended` for each hold that its owner loses, and each vacated one that is broken. A change to an absent hold does nothing.
    #[inline(always)]
    pub fn apply(&mut self, change: Change, mut ended: impl FnMut(Ending<'_>)) {
        match change {
            Change::Put(hold) => self.put(hold),
            Change::Update { serial, lease } => self.edit(serial, |hold| hold.set_lease(lease)),
            Change::AddEntry { serial, name } => self.edit(serial, |hold| {
                if hold.entries().len() < MAX_ENTRIES {
                    hold.add_entry(name);
                }
            }),
            Change::RemoveEntry { serial, name } => self.edit(serial, |hold| hold.remove_entry(&name)),
            Change::Release { serial, time } => {
                if let Some(hold) = self.take(serial) {
                    self.end_hold(hold, time, &mut ended);
                }
            }
            Change::Sweep { time } => {
                while let Some(hold) = self.take_next_lapse(time) {
                    self.end_hold(hold, time, &mut ended);
                }
            }
            Change::Break { fence, time, order } => {
                for hold in self.targets(fence).into_iter().filter_map(|serial| self.take(serial)) {
                    ended(Ending { hold: &hold, time, cause: Some(Cause::Broken), order: Some(&order) });
                }
            }
            Change::Drain { fence, order } => {
                let order = Arc::new(order);
                for serial in self.targets(fence) {
                    self.edit(serial, |hold| hold.terms_mut().drain = Some(Arc::clone(&order)));
                }
            }
        }
    }

    /// A hold of the same serial or owner is there only on a replica that has diverged; the primary's word wins.
    #[inline(always)]
    fn put(&mut self, hold: Hold) {
        if !self.is_empty() {
            self.take(hold.serial());
            if let Some(serial) = self.by_owner(&hold.owner).map(Hold::serial) {
                self.take(serial);
            }
        }
        self.insert(hold);
    }

    fn take_next_lapse(&mut self, time: Micros) -> Option<Hold> {
        self.take(self.next_lapse().filter(|&(lapse, _)| lapse <= time)?.1)
    }

    /// Ends a hold that has been taken out, and puts it back vacated if `MINHOLD` keeps it.
    fn end_hold(&mut self, mut hold: Hold, time: Micros, ended: &mut dyn FnMut(Ending<'_>)) {
        if hold.is_held() {
            let order = hold.terms().drain.as_deref();
            let release = Ending { hold: &hold, time, cause: order.map(|_| Cause::Drained), order };
            ended(if hold.next_lapse() <= time { Ending::lapse(&hold) } else { release });
        }
        if hold.terms().min_end > time {
            let terms = hold.terms_mut();
            (terms.vacated, terms.binding, terms.entries) = (true, Binding::None, Vec::new());
            self.insert(hold);
        }
    }

    fn targets(&self, fence: Option<Fence>) -> Vec<Serial> {
        match fence {
            Some(fence) => self.by_fence(fence).map(Hold::serial).into_iter().collect(),
            None => self.holds().map(Hold::serial).collect(),
        }
    }
}
