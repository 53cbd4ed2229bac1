//! What happens in the server without us, turned into notices. Nothing is granted here: a write from inside a keyspace
//! event would replicate before the command that caused it.

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lock_engine::{ClientId, Key, Notice};

use crate::host::{Context, Flags, Listener, Name, ServerEvent, Str};
use crate::stored::{self, LeaseLock};
use crate::{lock_names, state};

/// The database that the running `MOVE` was sent in.
static MOVED_FROM: AtomicU32 = AtomicU32::new(0);

pub struct Events;

impl Listener for Events {
    fn server_event(event: ServerEvent) {
        let notice = match event {
            ServerEvent::Promoted => Some(Notice::Promoted),
            ServerEvent::LoadingEnded => Flags::of_server().is_primary().then_some(Notice::Promoted),
            ServerEvent::Demoted => Some(Notice::Demoted),
            ServerEvent::Flushed(db) => Some(Notice::Flushed(db)),
            ServerEvent::Swapped(a, b) => Some(Notice::Swapped(a, b)),
            ServerEvent::Disconnected(client) => ClientId::new(client).map(Notice::Disconnected),
            ServerEvent::Cron => Some(Notice::Patrol),
        };
        notice.into_iter().for_each(state::notice);
    }

    #[inline]
    fn key_event(ctx: &Context, event: &CStr, name: Str<'_>) {
        let key = || Key::new(ctx.db(), name.bytes());
        match event.to_bytes() {
            b"expire" | b"persist" if lock_names::may_include(name.bytes()) => drop(repair_expiry(ctx, name)),
            b"loaded" if stored::take_just_loaded() => drop(repair_expiry(ctx, Name::copy(name.bytes()).as_str())),
            b"restore" if stored::take_just_loaded() => adopt(ctx, name),
            b"rename_to" | b"move_to" => adopt(ctx, name),
            b"move_from" => MOVED_FROM.store(ctx.db(), Relaxed),
            b"evicted" => return state::notice(Notice::Evicted(key())),
            _ => {}
        }
        // A string that somebody waits for with `LEGACY` has no `unlink` of ours.
        if state::has_legacy_waiters() {
            state::notice(Notice::Touched(key()));
        }
        // Valkey 9.1.0 runs this callback on the caller's own connection, and would leave that in the new database.
        if event == c"move_to" {
            ctx.select(MOVED_FROM.load(Relaxed));
        }
    }

    fn info(field: &mut dyn FnMut(&str, u64)) {
        for (name, value) in state::with_engine(|engine, now| engine.statistics(now)).into_iter().flatten() {
            field(name, value);
        }
    }
}

/// Puts a lock's expiry back. Every node does so for itself: if the primary replicated the repair, it would reach a
/// replica before the command that made it necessary.
#[inline]
fn repair_expiry<'a>(ctx: &'a Context, name: Str<'_>) -> crate::host::Key<'a, LeaseLock> {
    let mut key = ctx.open::<LeaseLock>(name, true);
    if let Some(expiry_ms) = key.value().and_then(stored::key_expiry_ms)
        && key.expiry_ms() != Some(expiry_ms)
    {
        key.set_expiry_ms(expiry_ms);
    }
    key
}

fn adopt(ctx: &Context, name: Str<'_>) {
    let key = repair_expiry(ctx, name);
    // Not the context's database: for a `MOVE` in a transaction, Valkey 9.1 gives the one that the key has left.
    if let Some((db, lock)) = key.db().zip(key.value()) {
        lock_names::add(name.bytes());
        state::notice(Notice::arrived(Key::new(db, name.bytes()), lock));
    }
}
