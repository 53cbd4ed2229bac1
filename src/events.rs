//! What happens in the server without us, turned into notices. Nothing is granted here: a write from inside a keyspace
//! event would replicate before the command that caused it.

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lock_engine::{ClientId, Engine, Key, Lock, Notice};

use crate::host::{self, Configured, Context, Flags, Listener, ServerEvent, Str};
use crate::keyspace::PROBE_COMMAND;
use crate::walk::{self, Walk};
use crate::{expiry, replication, settings, state};

/// The database that the running `MOVE` was sent in.
static MOVED_FROM: AtomicU32 = AtomicU32::new(0);

pub struct Events;

impl Configured for Events {
    fn changed(ctx: &Context) {
        let was_off = !state::ask(Engine::confirms_writes);
        state::notice(Notice::Configured(settings::current()));
        replication::listen(ctx);
        // Or the very next command would find no replica. No promise is open, so the offset need not be exact.
        if was_off {
            replication::report(ctx, false);
        }
    }
}

impl Listener for Events {
    fn server_event(ctx: &Context, event: ServerEvent) {
        if matches!(event, ServerEvent::LoadingEnded) {
            state::notice(Notice::Loading);
        }
        let is_cron = matches!(event, ServerEvent::Cron);
        let notice = match event {
            ServerEvent::Promoted => Some(Notice::Promoted),
            ServerEvent::LoadingEnded => Flags::of_server().is_primary().then_some(Notice::Promoted),
            ServerEvent::Loading => Some(Notice::Loading),
            ServerEvent::Link(is_online) => Some(Notice::Link { is_online }),
            ServerEvent::Demoted => Some(Notice::Demoted),
            ServerEvent::Flushing { db, is_lazy } => return report_flush(ctx, db, is_lazy),
            ServerEvent::Flushed(db) => Some(Notice::Flushed(db)),
            ServerEvent::Swapped(a, b) => Some(Notice::Swapped(a, b)),
            ServerEvent::Disconnected(client) => ClientId::new(client).map(Notice::Disconnected),
            ServerEvent::Cron => Some(Notice::Tick),
        };
        notice.into_iter().for_each(state::notice);
        if is_cron {
            replication::tick(ctx);
        }
    }

    fn message(sender: [u8; 40], message: &[u8]) {
        state::notice(Notice::Told(sender, message.into()));
    }

    #[inline]
    fn key_event(ctx: &Context, event: &CStr, name: Str<'_>) {
        let key = || Key::new(ctx.db(), name.bytes());
        if let Some(key) = expiry::on_key_event(ctx, event, name) {
            // Not the context's database: for a `MOVE` in a transaction, Valkey 9.1 gives the one that the key has left.
            let arrival = key.db().zip(key.value()).map(|(db, lock)| Notice::arrived(Key::new(db, name.bytes()), lock));
            drop(key);
            arrival.into_iter().for_each(state::notice);
        }
        match event.to_bytes() {
            b"move_from" => MOVED_FROM.store(ctx.db(), Relaxed),
            b"evicted" => return state::notice(Notice::Evicted(key())),
            b"del" if has_moved(ctx, name) => state::notice(Notice::Moved(key())),
            _ => {}
        }
        // A string that somebody waits for with `LEGACY` has no `unlink` of ours.
        if state::has_legacy_waiters() {
            state::notice(Notice::Touched(key()));
        }
        // Valkey 9.1.0 runs this callback on the caller's own connection, and would leave that in the new database.
        if event == c"move_to" {
            assert!(ctx.select(MOVED_FROM.load(Relaxed)), "the key has just left that database");
        }
    }

    fn info(field: &mut dyn FnMut(&str, u64)) {
        for (name, value) in state::with_engine(|engine, now| engine.statistics(now)).into_iter().flatten() {
            field(name, value);
        }
    }
}

/// Redis does not tell a type of the keys that a flush removes, so they are looked for. A flush that is meant to take no
/// time gets one slice of that. A replica's flush may be the start of a full sync, which ends no hold.
fn report_flush(ctx: &Context, only: Option<u32>, is_lazy: bool) {
    let wall = host::wall_micros();
    if !Flags::of_server().is_primary() || expiry::latest_ms() < wall / 1000 {
        return;
    }
    let report = |db, name: &[u8], lock: &Lock| state::notice(Notice::flushing(Key::new(db, name), lock, wall));
    if !Walk::new(only).go_on(ctx, if is_lazy { walk::SLICE } else { usize::MAX }, report) {
        report(only.unwrap_or(0), b"", &Lock::EMPTY);
    }
}

/// Whether the key that has just been deleted was a lock, and the cluster now sends its commands to another node.
fn has_moved(ctx: &Context, name: Str<'_>) -> bool {
    state::ask(|engine| engine.has_just_removed(name.bytes()))
        && Some(Flags::of_server()).is_some_and(|flags| flags.is_cluster() && flags.is_primary() && !flags.is_loading())
        && ctx.call(PROBE_COMMAND, &[name]).error().is_some()
}
