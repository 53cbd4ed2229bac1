//! The locks that clients contend for.

/// Hash tags. The keys of one tag share a slot, and the three slots start on three primaries.
pub const TAGS: [&str; 3] = ["{a}", "{b}", "{c}"];

pub const MUTEXES: [&str; 2] = ["mutex-1", "mutex-2"];
pub const READ_WRITE: &str = "read-write";
pub const SEMAPHORE: &str = "semaphore";
/// Shared with `SET NX` clients.
pub const LEGACY: &str = "legacy";
pub const BUSY: [&str; 5] = [MUTEXES[0], MUTEXES[1], READ_WRITE, SEMAPHORE, LEGACY];
/// One client each, so nothing but the module can wake its waiter.
pub const QUIET: [&str; 2] = ["quiet-1", "quiet-2"];
/// Its one client waits for it while holding it.
pub const DEADLOCKED: &str = "deadlocked";

/// No `ttl`, `MINHOLD` or `MAXHOLD` of the workers is longer.
pub const LONGEST_LEASE_MS: i64 = 1200;
/// For the defaults. Below about 13 s no short hold could outlast a failover.
pub const GRACE_MS: i64 = 15_000;
pub const LONG_LEASE_MS: i64 = 25_000;
/// The jobs' keys, and their `ttl`.
pub const JOBS: [(&str, i64); 2] = [("short-job", GRACE_MS), ("long-job", LONG_LEASE_MS)];

pub fn busy() -> impl Iterator<Item = String> {
    TAGS.into_iter().flat_map(|tag| BUSY.map(|name| format!("{tag}{name}")))
}

pub fn tag(key: &str) -> &str {
    key.split_inclusive('}').next().unwrap_or(key)
}

pub fn is_legacy(key: &str) -> bool {
    key.ends_with(LEGACY)
}

/// The Redis string that the holder of `key` increments.
pub fn counter(key: &str) -> String {
    format!("{key}:count")
}
