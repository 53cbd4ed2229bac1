//! A command together with the reply that it must get.

use testkit::{Reply, Server};

/// Longer than any measurement, so that nothing lapses unless it is meant to. Its grant waits for the disk,
/// except on a server that has had [`raise_grace`].
pub const TTL_MS: u64 = 1_800_000;
/// The clients' default lease: longer than any round, and as long as a usual grace allows.
pub const LEASE_MS: u64 = 30_000;

/// Makes [`TTL_MS`] a short lease, as 30 s is by default, so that a server can be filled with holds that last.
pub fn raise_grace(server: &Server) {
    let mut client = server.client();
    client.ok(format!("CONFIG SET lock.failover-grace {}", 2 * TTL_MS));
    client.ok("LOCK.RESUME");
}

enum Expect {
    Exactly(Reply),
    /// The module's `[owner, fence, valid]`, and seats if the command asks for them.
    Grant {
        owner: String,
    },
    /// An error that starts so.
    Error(&'static str),
    Positive,
}

pub struct Step {
    /// Words separated by spaces.
    pub line: String,
    expect: Expect,
}

impl Step {
    pub fn exactly(line: impl Into<String>, reply: Reply) -> Self {
        Self { line: line.into(), expect: Expect::Exactly(reply) }
    }

    pub fn text(line: impl Into<String>, text: &str) -> Self {
        Self::exactly(line, Reply::Text(text.into()))
    }

    pub fn ok(line: impl Into<String>) -> Self {
        Self::text(line, "OK")
    }

    pub fn one(line: impl Into<String>) -> Self {
        Self::exactly(line, Reply::Int(1))
    }

    pub fn positive(line: String) -> Self {
        Self { line, expect: Expect::Positive }
    }

    pub fn error(line: String, start: &'static str) -> Self {
        Self { line, expect: Expect::Error(start) }
    }

    pub fn grant(line: String, owner: &str) -> Self {
        Self { line, expect: Expect::Grant { owner: owner.into() } }
    }

    pub fn acquire(key: &str, owner: &str, ttl_ms: u64, options: &str) -> Self {
        Self::grant(format!("LOCK.ACQUIRE {key} {ttl_ms} OWNER {owner} {options}"), owner)
    }

    /// An acquire that waits for as long as it takes.
    pub fn queue(key: &str, owner: &str, ttl_ms: u64, options: &str) -> Self {
        Self::acquire(key, owner, ttl_ms, &format!("WAIT {TTL_MS} {options}"))
    }

    pub fn release(key: &str, owner: &str) -> Self {
        Self::one(format!("LOCK.RELEASE {key} {owner}"))
    }

    pub fn set_nx(key: &str, owner: &str, ttl_ms: u64) -> Self {
        Self::ok(format!("SET {key} {owner} NX PX {ttl_ms}"))
    }

    /// Panics at any reply but the right one. Gives the fence, if the reply has one.
    pub fn check(&self, reply: &Reply) -> Option<i64> {
        match (&self.expect, reply) {
            (Expect::Exactly(expected), _) if expected == reply => return None,
            (Expect::Positive, Reply::Int(1..)) => return None,
            (Expect::Error(start), Reply::Error(text)) if text.starts_with(start) => return None,
            (Expect::Grant { owner }, Reply::Array(items)) => {
                if let [granted, Reply::Int(fence @ 1..), Reply::Int(1..), seats @ ..] = &items[..]
                    && *granted == owner.as_str()
                    && seats.len() == usize::from(self.line.ends_with(" SEATS"))
                {
                    return Some(*fence);
                }
            }
            _ => {}
        }
        panic!("wrong reply to `{}`: {reply:?}", self.line)
    }
}

/// Every contender gets keys of 12 bytes...
pub fn key(number: usize) -> String {
    format!("lock:{number:07}")
}

/// ...which can also be one that has not been used before...
pub fn fresh_key() -> String {
    format!("lock:{}", &owner()[..7])
}

/// ...and a fresh owner of 36 for each attempt.
pub fn owner() -> String {
    uuid::Uuid::new_v4().to_string()
}
