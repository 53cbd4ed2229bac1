//! The servers: starting them, harming them, and looking inside them.

mod amnesia;
pub mod audit;
mod deployment;
mod failover;
mod fault;
mod foreign;
mod laggard;
mod operator;
mod ordinary;
mod partition;
mod reshard;
mod scene;
mod start;

use std::time::{Duration, Instant};

use crate::keys::LONG_LEASE_MS;
use crate::wire::{Info, ask, ask_items};
pub use deployment::{Deployment, Shard};
pub use fault::{Blow, Fault, Impact, Pause};
pub use reshard::has_atomic_migration;

/// Whether `condition` came to hold in time. Polls slowly, as most conditions open connections.
pub fn within(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    true
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(within(testkit::PATIENCE, condition), "timed out waiting until {what}");
}

fn is_primary(port: u16) -> bool {
    Info::ask(port, "INFO replication").text("role") == Some("master")
}

fn follows(replica: u16, primary: u16) -> bool {
    Info::ask(replica, "INFO replication").is_linked_to(primary)
}

/// How much of the replication stream a server has written or applied.
fn offset(port: u16) -> Option<i64> {
    Info::ask(port, "INFO replication").number("master_repl_offset")
}

/// Waits out a grace.
fn grants(port: u16, tag: &str) -> bool {
    !ask_items(port, &format!("LOCK.ACQUIRE {tag}probe 200 SHARED WAIT 5000")).is_empty()
}

/// The same for a long lease, which must be on every replica.
pub fn grants_long(port: u16, tag: &str) -> bool {
    let granted = !ask_items(port, &format!("LOCK.ACQUIRE {tag}long-probe {LONG_LEASE_MS} OWNER probe")).is_empty();
    ask(port, &format!("LOCK.RELEASE {tag}long-probe probe"));
    granted
}
