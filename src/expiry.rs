//! Never without a TTL. A lock's deadlines are inside its value, and its key's expiry mirrors the last of them.
//!
//! | a lock's expiry could be lost or moved by | here |
//! |---|---|
//! | a command of ours, or a replayed batch | [`store`] and [`mirror`] set it before the key is closed |
//! | `EXPIRE`, `PERSIST` and their kin | [`on_key_event`] puts it back within the same command |
//! | loading, `RESTORE`, `RENAME`, `MOVE` | the same |
//!
//! Every node repairs for itself: if the primary replicated a repair, it would reach a replica before the command that
//! made it necessary.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lock_engine::Lock;

use crate::host::{self, Context, KeyKind, Name, Str};

pub type LockKey<'a> = host::Key<'a, Lock>;

impl host::Value for Lock {}

/// The expiry that keeps the key until the lock's last hold has ended, which may be in the middle of a millisecond.
#[inline(always)]
fn expiry_ms(lock: &Lock) -> Option<u64> {
    let expiry_ms = lock.expiry_ms()? + u64::from(host::expires_keys_early());
    LATEST_MS.store(latest_ms().max(expiry_ms), Relaxed);
    Some(expiry_ms)
}

/// For a lock that is not in the keyspace, or not yet.
#[inline(always)]
pub fn note_end(lock: &Lock) {
    expiry_ms(lock);
}

static LATEST_MS: AtomicU64 = AtomicU64::new(0);

/// The latest expiry that any lock has had, or 0 if there has been no lock. It spares a server that is only a cache
/// the search for locks.
#[inline(always)]
pub fn latest_ms() -> u64 {
    LATEST_MS.load(Relaxed)
}

/// The only way for a lock of our making to enter the keyspace. An empty one does not.
#[inline(always)]
pub fn store(key: &mut LockKey<'_>, name: &[u8], lock: Box<Lock>) {
    if let Some(expiry_ms) = expiry_ms(&lock) {
        mark(name).store(true, Relaxed);
        key.set_value(lock);
        key.set_expiry_ms(expiry_ms);
    }
}

/// For a lock that has been altered where it lies. The key goes with its last hold.
#[inline]
pub fn mirror(key: &mut LockKey<'_>) {
    match key.value().and_then(expiry_ms) {
        Some(expiry_ms) => key.set_expiry_ms(expiry_ms),
        None if key.kind() == KeyKind::Ours => key.delete(),
        None => {}
    }
}

/// Repairs what the event may have done. Gives the key if a lock may have come to it from elsewhere.
#[inline]
pub fn on_key_event<'a>(ctx: &'a Context, event: &CStr, name: Str<'_>) -> Option<LockKey<'a>> {
    match event.to_bytes() {
        b"expire" | b"persist" if mark(name.bytes()).load(Relaxed) => drop(repair(ctx, name)),
        b"loaded" if JUST_LOADED.swap(false, Relaxed) => drop(repair(ctx, Name::copy(name.bytes()).as_str())),
        b"restore" if JUST_LOADED.swap(false, Relaxed) => return Some(repair(ctx, name)),
        b"rename_to" | b"move_to" => return Some(repair(ctx, name)),
        _ => {}
    }
    None
}

#[inline]
fn repair<'a>(ctx: &'a Context, name: Str<'_>) -> LockKey<'a> {
    let mut key = ctx.open::<Lock>(name, true);
    if let Some(expiry_ms) = key.value().and_then(expiry_ms) {
        mark(name.bytes()).store(true, Relaxed);
        if key.expiry_ms() != Some(expiry_ms) {
            key.set_expiry_ms(expiry_ms);
        }
    }
    key
}

/// Whether the key that Redis has just loaded or restored may be a lock. It spares opening every other key.
static JUST_LOADED: AtomicBool = AtomicBool::new(false);

/// A lock has been read from a file or a `RESTORE`. Its name is noted now, since the `loaded` event cannot open the new
/// keys during a diskless load.
pub fn note_loaded(name: &[u8], lock: &Lock) {
    note_end(lock);
    mark(name).store(true, Relaxed);
    JUST_LOADED.store(true, Relaxed);
}

/// Whether a name might be a lock's, so that `EXPIRE` on other people's keys need not open them.
///
/// Only a name's length and first four bytes are noted, and never forgotten: applications name their locks after a few
/// patterns, so this stays sparse however many come and go. A false yes costs one look-up.
#[inline]
fn mark(name: &[u8]) -> &'static AtomicBool {
    const BITS: u32 = 14;
    static SEEN: [AtomicBool; 1 << BITS] = [const { AtomicBool::new(false) }; 1 << BITS];
    let shape = (name.len() as u64) << 32 | u64::from(name.first_chunk().map_or(0, |start| u32::from_le_bytes(*start)));
    // Fibonacci hashing.
    &SEEN[(shape.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - BITS)) as usize]
}
