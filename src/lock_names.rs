//! Which names might be a lock's, so that `EXPIRE` on other people's keys need not open them.
//!
//! Only a name's length and first four bytes are noted, and never forgotten: applications name their locks after a few
//! patterns, so this stays sparse however many come and go. A false yes costs one look-up.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const BITS: u32 = 14;

static SEEN: [AtomicBool; 1 << BITS] = [const { AtomicBool::new(false) }; 1 << BITS];

#[inline]
fn mark(name: &[u8]) -> &'static AtomicBool {
    let shape = (name.len() as u64) << 32 | u64::from(name.first_chunk().map_or(0, |start| u32::from_le_bytes(*start)));
    // Fibonacci hashing.
    &SEEN[(shape.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - BITS)) as usize]
}

/// Must be called whenever a lock comes to be under a name: made, loaded, restored or renamed.
#[inline]
pub fn add(name: &[u8]) {
    mark(name).store(true, Relaxed);
}

#[inline]
pub fn may_include(name: &[u8]) -> bool {
    mark(name).load(Relaxed)
}
