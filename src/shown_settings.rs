//! The settings that matter to locks, as a field of `INFO lock`.
//!
//! `redis-lock doctor` needs them, but no ACL rule can allow `CONFIG GET` for these and deny it for the server's passwords.

use std::sync::{Mutex, PoisonError};

use crate::host::Context;

const NAMES: [&str; 10] = [
    "lock.*",
    "appendfsync",
    "no-appendfsync-on-rewrite",
    "save",
    "stop-writes-on-bgsave-error",
    "timeout",
    "min-replicas-to-write",
    "min-replicas-max-lag",
    "replica-read-only",
    "cluster-node-timeout",
];

/// It is kept, because no command can be called while the server is making up `INFO`.
static FIELD: Mutex<String> = Mutex::new(String::new());

/// To be called at the start, and after each `CONFIG SET`.
pub fn refresh(ctx: &Context) {
    let reply = ctx.call_words(c"CONFIG", &[&["GET"], &NAMES[..]].concat());
    let word = |index| Some(String::from_utf8_lossy(reply.whole()?.at(index)?.text()?));
    let mut pairs: Vec<_> = (0..).step_by(2).map_while(|at| Some(format!("{}={}", word(at)?, word(at + 1)?))).collect();
    pairs.sort_unstable();
    *FIELD.lock().unwrap_or_else(PoisonError::into_inner) = pairs.join(",");
}

/// Such as `appendfsync=everysec,timeout=0`. It is `None` if `CONFIG` has been renamed.
pub fn field() -> Option<String> {
    Some(FIELD.lock().unwrap_or_else(PoisonError::into_inner).clone()).filter(|text| !text.is_empty())
}
