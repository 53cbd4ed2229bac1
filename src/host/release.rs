//! Which release of which server this is, and the faults that it has.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{self, RedisModuleCtx};

use super::context::Context;
use super::status::OK;

/// As 0x00MMmmpp; 0 for a server too old to tell. Valkey counts on from Redis 7.2.
static VERSION: AtomicI32 = AtomicI32::new(0);
static VALKEY_VERSION: AtomicI32 = AtomicI32::new(0);

/// Learns the release, and refuses one that we cannot be safe on.
pub(super) fn check(ctx: &Context) -> Result<(), &'static str> {
    type GetApi = unsafe extern "C" fn(*const std::ffi::c_char, *mut *mut RedisModuleCtx) -> i32;
    // SAFETY: the table is filled by now. The first word of a loading context is the function that looks names up.
    let (version, is_valkey) = unsafe {
        let get_api = *ctx.raw.cast::<GetApi>();
        let is_valkey = get_api(c"ValkeyModule_Alloc".as_ptr(), &mut std::ptr::null_mut()) == OK;
        (raw::RedisModule_GetServerVersion.map_or(0, |version| version()), is_valkey)
    };
    VERSION.store(version, Relaxed);
    VALKEY_VERSION.store(if is_valkey { version } else { 0 }, Relaxed);
    match version {
        // Up to 7.0.4 a key cannot be given its expiry, up to 7.0.5 listening for disconnects can crash the server,
        // and up to 7.0.11 `WAIT` confirms a queued grant that no replica has.
        ..0x07_00_0C => Err("it needs Redis 7.0.12 or newer, or Valkey; this server is older"),
        // It reads the old object after the `restore` event, in which giving the lock its expiry has moved it.
        0x08_06_00 if !is_valkey => Err("RESTORE of a lock can crash Redis 8.6.0; it needs 8.6.1 or newer"),
        _ => Ok(()),
    }
}

/// Whether a key can go during the very millisecond of its expiry, as in Redis 8, and not only after it.
#[inline]
pub fn expires_keys_early() -> bool {
    VERSION.load(Relaxed) >= 0x08_00_00
}

pub(super) fn is_valkey() -> bool {
    VALKEY_VERSION.load(Relaxed) != 0
}

/// Whether a pipeline stalls for good if a command blocks while the server has read only a part of a later one
/// (valkey-io/valkey pull 4531). No release is known to be sound yet.
pub(super) fn stalls_pipelines() -> bool {
    VALKEY_VERSION.load(Relaxed) >= 0x09_00_00
}

/// Whether `CLIENT UNBLOCK` is safe on a client that has been answered in the same turn of the event loop. Redis 7.0
/// would send it no reply, and 7.2.0 to 7.2.7 abort. Valkey 7.2 and 8.0 have the same code, and 9.0 is the first known
/// to be sound.
pub(super) fn can_interrupt_waits() -> bool {
    match VALKEY_VERSION.load(Relaxed) {
        0 => VERSION.load(Relaxed) >= 0x07_02_08,
        valkey => valkey >= 0x09_00_00,
    }
}
