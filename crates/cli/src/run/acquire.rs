//! Getting the lock, and saying who is in the way.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use leaselock::servers::Servers;
use leaselock::{Error, Moment, Obstacle, SendGuard};

use super::order::{Order, name};
use crate::failure::{Kind, Result};
use crate::output::{duration, tell};
use crate::records::Lock;
use crate::server_info::Info;

/// How often to try during a grace, which an operator may cut short.
const GRACE_POLL: Duration = Duration::from_millis(250);

pub enum Outcome {
    Granted(SendGuard),
    /// Who is in the way.
    Busy(String),
}

/// Finds out what keeps the lock from us.
struct Observer {
    servers: Servers,
    keys: Vec<Vec<u8>>,
    /// What the terminal was last told about, without the times, which always change.
    shown: Mutex<Option<Vec<u8>>>,
}

pub fn acquire(order: &Order) -> Result<Outcome> {
    let wait_end = Moment::now() + order.wait;
    let observer =
        Arc::new(Observer { servers: order.locks.servers(), keys: order.keys.clone(), shown: Mutex::default() });
    let on_terminal = Some(observer.clone()).filter(|_| io::stderr().is_terminal());
    let show = move |reason: &Error| on_terminal.iter().for_each(|observer| observer.show(reason));
    loop {
        let obstacle = match order.request.clone().on_wait(show.clone()).wait(wait_end.time_left()).acquire() {
            Ok(guard) => return Ok(Outcome::Granted(guard.detach())),
            // No rival is in the way, so this must not pass for a job that another host has run.
            Err(Error::Busy(Obstacle::Owner)) => {
                return Err(Kind::Refused.because("our own grant was drained, or lapsed unseen"));
            }
            Err(Error::Busy(obstacle)) => obstacle,
            Err(error @ Error::Deadlock(_)) => {
                return Err(
                    Kind::Refused.because(format!("{error}; take nested locks in one order, or all in one `run`"))
                );
            }
            Err(error) => return Err(error.into()),
        };
        let lock = observer.lock();
        // A grace refuses every host alike, so taking it for a rival would have them all skip the job.
        let has_rival = order.is_exclusive && lock.as_ref().is_some_and(|lock| !lock.holders.is_empty());
        if obstacle != Obstacle::Grace || has_rival {
            return Ok(Outcome::Busy(observer.describe(lock, obstacle)));
        }
        show(&Error::Busy(obstacle));
        thread::sleep(GRACE_POLL);
    }
}

impl Observer {
    /// The lock that is most in the way. It is a courtesy, which a user without the right to `LOCK.INFO` goes without.
    fn lock(&self) -> Option<Lock> {
        let locks = self.keys.iter().map_while(|key| Lock::fetch(&self.servers, key, 1).ok());
        locks.flatten().min_by_key(|lock| lock.holders.is_empty())
    }

    fn describe(&self, lock: Option<Lock>, obstacle: Obstacle) -> String {
        let state = match obstacle {
            Obstacle::MinHold => "is kept by --min-hold",
            Obstacle::Queue => "has earlier waiters",
            Obstacle::Grace => "is not granted so soon after a restart or failover",
            _ => "is held",
        };
        lock.map_or_else(|| format!("{} {state}", name(&self.keys)), |lock| lock.summary())
    }

    /// `INFO` does not show the grace of a slot that has moved, and not every user may send it.
    fn describe_grace(&self) -> Option<String> {
        let info: Info = self.servers.call(&self.keys[0], redis::cmd("INFO").arg("lock")).ok()?;
        let left_ms = info.number("lock_grace_ms_left").filter(|ms| *ms > 0)?;
        Some(format!("after a restart or failover, nothing is granted for {}", duration(left_ms)))
    }

    /// Tells the terminal why we wait, unless it knows already.
    fn show(&self, reason: &Error) {
        let (subject, description) = match *reason {
            Error::Busy(obstacle) => {
                let lock = self.lock();
                match lock.as_ref().and_then(|lock| lock.holders.first()) {
                    Some(holder) => (holder.party.owner.clone(), self.describe(lock, obstacle)),
                    None => (Vec::new(), self.describe_grace().unwrap_or_else(|| self.describe(lock, obstacle))),
                }
            }
            _ => (reason.to_string().into(), reason.to_string()),
        };
        let before = self.shown.lock().expect("only the acquiring thread gets here").replace(subject.clone());
        if before != Some(subject) {
            tell(&format!("waiting: {description}"));
        }
    }
}
