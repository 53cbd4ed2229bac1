//! Says when a job will be stopped, once an operator has drained its hold.

use std::sync::mpsc::{self, SyncSender};
use std::thread;

use leaselock::Moment;

use super::held::Held;
use super::order::name;
use crate::output::{duration, tell};
use crate::records::Lock;

/// A job beside more holders than this goes without the notice.
const HOLDERS_ASKED_FOR: u32 = 1000;

/// A thread of its own asks the server and writes to stderr, since the supervisor may wait for neither.
pub struct DrainNotice(SyncSender<Moment>);

impl DrainNotice {
    pub fn start(held: &Held) -> Self {
        let (servers, keys, owner) = (held.order.locks.servers(), held.order.keys.clone(), held.owner().to_owned());
        let (sender, suspicions) = mpsc::sync_channel::<Moment>(1);
        thread::spawn(move || {
            let is_drained = || {
                let locks = keys.iter().filter_map(|key| Lock::fetch(&servers, key, HOLDERS_ASKED_FOR).ok()?);
                locks.flat_map(|lock| lock.holders).any(|it| it.party.owner == owner.as_bytes() && it.is_draining())
            };
            if let Some(term) = suspicions.iter().find(|_| is_drained()) {
                let left = duration(term.time_left().as_millis() as i64);
                tell(&format!("{} is drained: the command gets TERM in {left}, unless it ends first", name(&keys)));
            }
        });
        Self(sender)
    }

    /// A renewal has gained no time, for which there are other causes too. `term` is when the command gets TERM.
    pub fn suspect(&self, term: Moment) {
        // If the thread is busy, the next renewal will ask again. If it has ended, it has given the notice.
        let _ = self.0.try_send(term);
    }
}
