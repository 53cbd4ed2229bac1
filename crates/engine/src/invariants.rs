//! What must be true of every lock, and a way to prove that it stays true when the code fails.

use std::collections::BTreeSet;

use crate::fences::MAX_SKEW;
use crate::state::State;
use crate::time::{Now, from_ms};
use crate::value::encoding::Malformed;
use crate::value::{Hold, Load, Lock};

/// Vets a lock that a client restores: it must obey the one rule, and not reach absurdly far ahead.
pub fn vet(state: &State, lock: &Lock, now: Now) -> Result<(), Malformed> {
    let load = Load::of(lock);
    let mut taken = BTreeSet::new();
    let has_own_seats =
        |hold: &Hold| hold.seats().iter().all(|&seat| seat < hold.terms().limit.0 && taken.insert(seat));
    if !load.smallest_limit.tolerates(load.weight) {
        Err(Malformed::Field("limit: the lock has more holds than that"))
    } else if !lock.holds().all(has_own_seats) {
        Err(Malformed::Field("seats: one is taken twice, or is beyond its hold's limit"))
    } else if !state.fences.plausible(lock.highest_fence(), now.wall) {
        Err(Malformed::Field("fence: it is far ahead of this server's counter and clock"))
    } else if lock.end() > Some(now.wall + from_ms(state.settings.max_ttl_ms) + MAX_SKEW) {
        Err(Malformed::Field("deadline: it is far beyond lock.max-ttl"))
    } else {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Read,
    Decide,
    Commit,
    Answer,
}

/// In a debug build with `REDIS_LOCK_PANIC_EVERY=n` in its environment, about one call in n panics. Not every
/// nth, or a task with n checkpoints could never end.
#[inline(always)]
pub fn checkpoint(phase: Phase) {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    static EVERY: LazyLock<Option<u64>> = LazyLock::new(|| std::env::var("REDIS_LOCK_PANIC_EVERY").ok()?.parse().ok());
    static CALLS: AtomicU64 = AtomicU64::new(1);
    let draw = || BuildHasherDefault::<DefaultHasher>::new().hash_one(CALLS.fetch_add(1, Relaxed));
    if cfg!(debug_assertions) && EVERY.is_some_and(|every| draw().is_multiple_of(every)) {
        panic!("injected in the phase {phase:?}");
    }
}
