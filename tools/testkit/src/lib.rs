//! Throwaway Redis deployments on loopback, with the built module loaded.
//!
//! `REDIS_SERVER` picks the server binary, `REDIS_SERVER_CONFIG` adds lines to every redis.conf that is not bare,
//! `REDIS_LOCK_MODULE` is a module that is already built, and `REDIS_SERVER_WRAPPER` a command to run servers under,
//! such as valgrind. Whatever fails here panics.

mod client;
pub mod clock;
mod cluster;
pub mod network;
mod paths;
mod port;
mod reply;
mod sentinel;
mod server;

use std::time::{Duration, Instant};

pub use client::Client;
pub use cluster::Cluster;
pub use paths::{compile, debug_module_path, module_path, project_root, released_module, server_binary};
pub use port::Port;
pub use reply::{Grant, Reply};
pub use sentinel::Sentinel;
pub use server::{Server, ServerBuilder, Version};

/// How long anything may take before it counts as hung. Generous, so that a busy machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        // What takes seconds need not be asked about so often.
        std::thread::sleep((start.elapsed() / 50).clamp(Duration::from_millis(3), Duration::from_millis(50)));
    }
}

/// Enough for a crowd of 5,000 clients.
pub const OPEN_FILES: u64 = 10_240;

/// Lifts this process's limit on open files as near to [`OPEN_FILES`] as it may, and gives it. Servers inherit it.
pub fn allow_many_connections() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(OPEN_FILES).max(limit.current.unwrap_or(0));
    setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).expect("a limit within the maximum");
    wanted
}
