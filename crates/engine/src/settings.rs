//! The limits: those an operator can set, and the fixed ones.

pub const MAX_OWNER_BYTES: usize = 256;
pub const MAX_ENTRY_BYTES: usize = 256;
/// For `META`, `REASON` and `MATCH`.
pub const MAX_TEXT_BYTES: usize = 1024;
pub const MAX_ENTRIES: usize = 1024;
pub const MAX_KEYS: usize = 1024;
pub const MAX_SEATS: u32 = 1024;
/// The owners of one `HOLDING`.
pub const MAX_HOLDING: usize = 64;
/// The conversions that wait on one lock. Each change to the lock looks at them all.
pub const MAX_CONVERSIONS: usize = 1024;
pub const MAX_TAG_BYTES: usize = 256;
/// The requests that one inbox is waiting for or has the reply to.
pub const MAX_INBOX: usize = 100_000;
/// All the keys of a request that waits or has `KEEPALIVE`.
pub const MAX_WAITED_KEY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub max_ttl_ms: u64,
    pub max_holds: usize,
    pub max_waiters: usize,
    /// On all locks together.
    pub max_queued: usize,
    pub failover_grace_ms: u64,
    /// 0 for no confirming.
    pub confirm_replicas: usize,
    pub confirm_timeout_ms: u64,
    pub log_length: usize,
    /// The work that may be done in one slice, in rough microseconds. Only tests alter it.
    pub slice: usize,
}

impl Settings {
    pub const DEFAULT: Self = Self {
        max_ttl_ms: 7 * 24 * 3600 * 1000,
        max_holds: 100_000,
        max_waiters: 100_000,
        max_queued: 1_000_000,
        failover_grace_ms: 0,
        confirm_replicas: 0,
        confirm_timeout_ms: 1500,
        log_length: 1024,
        slice: 2500,
    };

    /// The largest value of a setting that is a time: ten years, far from any overflow.
    pub const LONGEST_MS: u64 = 3650 * 24 * 3600 * 1000;
}
