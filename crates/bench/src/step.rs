//! A command together with the reply that it must get.

use testkit::Reply;

/// Longer than any measurement, so that nothing lapses unless it is meant to.
pub const TTL_MS: u64 = 1_800_000;

enum Expect {
    Exactly(Reply),
    /// The module's `[owner, fence, valid]`.
    Grant {
        owner: String,
    },
    /// A bare fence.
    Fence,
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

    pub fn fenced(line: String) -> Self {
        Self { line, expect: Expect::Fence }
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
            (Expect::Fence, Reply::Int(fence @ 1..)) => return Some(*fence),
            (Expect::Grant { owner }, Reply::Array(items)) => {
                if let [granted, Reply::Int(fence @ 1..), Reply::Int(1..)] = &items[..]
                    && *granted == owner.as_str()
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

/// ...and a fresh owner of 36 for each attempt.
pub fn owner() -> String {
    uuid::Uuid::new_v4().to_string()
}
