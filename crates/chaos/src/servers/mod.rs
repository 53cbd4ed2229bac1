//! The servers: starting them, harming them, and looking inside them.

pub mod audit;
mod deployment;
mod failover;
mod fault;
mod reshard;

use std::time::{Duration, Instant};

pub use deployment::{Deployment, Shard};
pub use fault::{Blow, Fault, Impact};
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
