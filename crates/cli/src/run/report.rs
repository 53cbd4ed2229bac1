//! Tells the server of a job that was killed or skipped, so that its log, its metrics and the alerts know.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use leaselock::Moment;
use redis::Cmd;

use super::order::{MAX_TEXT_BYTES, Order};
use crate::deployment::RETRY_PAUSE;
use crate::output::tell;

/// The job's own error has already waited for a server that is away, so the report need not wait long.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn killed(order: &Order, owner: &str, fence: i64, why: &str) {
    send(order, command(order, owner, why).arg("KILLED").arg("FENCE").arg(fence).clone());
}

/// Each attempt to acquire had an owner of its own, so this one only makes the report safe to resend.
pub fn skipped(order: &Order, why: &str) {
    send(order, command(order, &uuid::Uuid::new_v4().to_string(), why).arg("SKIPPED").clone());
}

fn command(order: &Order, owner: &str, why: &str) -> Cmd {
    let reason = &why.as_bytes()[..why.len().min(MAX_TEXT_BYTES)];
    let mut command = redis::cmd("LOCK.REPORT");
    command.arg(&order.keys[0]).arg(owner).arg("META").arg(&order.meta).arg("REASON").arg(reason);
    command
}

/// A server that does not get it tells of its own outage, and of a hold that nobody released.
fn send(order: &Order, command: Cmd) {
    let (servers, key) = (order.locks.servers(), order.keys[0].clone());
    if !servers.was_reached() {
        return;
    }
    let ((sender, outcome), end) = (mpsc::channel(), Moment::now() + PATIENCE);
    thread::spawn(move || {
        loop {
            match servers.call::<()>(&key, &command) {
                Err(failure) if failure.is_transient() => thread::sleep(RETRY_PAUSE),
                result => return sender.send(result),
            }
        }
    });
    if let Ok(Err(failure)) = outcome.recv_timeout(end.time_left())
        && failure.detail_of("NOPERM").is_some_and(|text| text.contains("lock.report"))
    {
        tell("the server's log will not tell of this; its ACL user needs +lock.report");
    }
}
