//! A short lease that begins only when the test is ready, however slow the machine is.

use testkit::{Client, Server};

use super::Locks;

/// A long hold, with the short lease of the owner `short` queued behind it.
pub struct Fuse {
    release: String,
    short: Client,
}

impl Fuse {
    pub const TTL: i64 = 50;

    #[track_caller]
    pub fn lay(server: &Server, key: &str) -> Self {
        server.hold(key, "long");
        let short = server.blocked(format!("LOCK.ACQUIRE {key} {} OWNER short WAIT 600000", Self::TTL));
        Self { release: format!("LOCK.RELEASE {key} long"), short }
    }

    /// Starts the short lease and runs `then` in the same instant. Gives the lease's fence.
    #[track_caller]
    pub fn light(mut self, server: &Server, then: &[&str]) -> i64 {
        assert_eq!(server.client().transaction(&[&[&*self.release], then].concat())[0], 1);
        self.short.read().grant().fence
    }
}
