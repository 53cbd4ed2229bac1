//! What happens in the server without us, turned into notices. Nothing is granted here: a write from inside a keyspace
//! event would replicate before the command that caused it.

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lock_engine::journal::Record;
use lock_engine::{ClientId, Engine, Key, Lock, Notice};

use crate::expiry::{self, LockKey};
use crate::host::{self, Configured, Context, Flags, InfoValue, Listener, ServerEvent, Str, Waker};
use crate::keyspace::PROBE_COMMAND;
use crate::walk::{self, Walk};
use crate::{aside, census, cluster, config_file, eviction, journal, long_holds, notices, recovery, removals};
use crate::{replication, sentinels, settings, shown_settings, state};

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
        match event {
            ServerEvent::Promoted => {
                state::notice(Notice::Promoted);
                long_holds::forget();
                recovery::promoted();
            }
            ServerEvent::Demoted => {
                state::notice(Notice::Demoted);
                recovery::demoted();
            }
            ServerEvent::Loading => {
                removals::settle_all();
                // A full sync need not flush, and must replace these too.
                if !Flags::of_server().is_primary() {
                    long_holds::note_keyspace(ctx);
                    aside::relocate(|_| None);
                }
                recovery::loading();
                state::notice(Notice::Loading);
            }
            ServerEvent::LoadingEnded => {
                state::notice(Notice::Loading);
                if Flags::of_server().is_primary() {
                    aside::take_back_flushed();
                    state::notice(Notice::Promoted);
                }
                recovery::loading_ended(ctx, false);
            }
            ServerEvent::LoadingFailed => recovery::loading_ended(ctx, true),
            ServerEvent::Following => {
                state::notice(Notice::PrimaryLink { is_up: true });
                eviction::put_all_back(ctx);
                long_holds::look_for_them(ctx);
                recovery::following(ctx);
            }
            ServerEvent::PrimaryLost => state::notice(Notice::PrimaryLink { is_up: false }),
            ServerEvent::Forked => {
                eviction::follower_may_differ();
                replication::forked(ctx);
            }
            ServerEvent::Link(is_online) => {
                if is_online {
                    eviction::follower_may_differ();
                }
                replication::link_changed(is_online);
            }
            ServerEvent::Saving => eviction::put_all_back(ctx),
            ServerEvent::Flushing { db, is_lazy } if Flags::of_server().is_primary() => report_flush(ctx, db, is_lazy),
            // A replica's flush may be the start of a full sync, which ends no hold.
            ServerEvent::Flushing { .. } => long_holds::note_keyspace(ctx),
            ServerEvent::Flushed(only) => {
                record(&Record::Flush(only));
                only.map_or_else(aside::flush, |only| aside::relocate(|db| (only != db).then_some(db)));
                state::notice(Notice::Flushed(only));
            }
            ServerEvent::Swapped(a, b) => {
                record(&Record::Swap(a, b));
                aside::relocate(|db| Some(if db == a || db == b { a + b - db } else { db }));
                recovery::swapped();
                state::notice(Notice::Swapped(a, b));
            }
            ServerEvent::SlotsLeaving(ranges) => {
                for (first, last) in ranges {
                    record(&Record::SlotsLeft(first, last));
                    aside::keys_in_slots(first, last).iter().for_each(|key| drop(aside::take(key)));
                }
                state::follow_up();
            }
            ServerEvent::Disconnected(client) => {
                if let Some(client) = ClientId::new(client) {
                    state::notice(Notice::Disconnected(client));
                }
            }
            ServerEvent::Configured => {
                shown_settings::refresh(ctx);
                recovery::configured(ctx);
            }
            ServerEvent::ShuttingDown => recovery::shutting_down(ctx),
            ServerEvent::Cron => {
                state::notice(Notice::Tick);
                replication::tick(ctx);
                sentinels::tick(ctx);
                cluster::tick(ctx);
                recovery::tick(ctx);
                eviction::tick(ctx);
                census::tick(ctx);
            }
        }
    }

    fn message(sender: [u8; 40], message: &[u8]) {
        state::notice(Notice::Told(sender, message.into()));
    }

    #[inline]
    fn key_event(ctx: &Context, event: &CStr, name: Str<'_>) {
        let key = || Key::new(ctx.db(), name.bytes());
        if event == c"evicted" {
            return eviction::evicted(ctx, name);
        } else if removals::are_in_doubt() {
            removals::settle(name.bytes());
            state::follow_up();
        }
        if let Some(key) = expiry::on_key_event(ctx, event, name) {
            report_arrival(key, name.bytes());
        }
        match event.to_bytes() {
            b"move_from" => MOVED_FROM.store(ctx.db(), Relaxed),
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

    fn info(field: &mut dyn FnMut(&str, InfoValue)) {
        let of_engine = state::with_engine(|engine, now| {
            (engine.statistics(now), engine.trouble(now.steady), engine.lead_error(now.steady))
        });
        let (mut numbers, trouble, lead_error) = of_engine.unwrap_or_default();
        let journal = journal::get();
        numbers.extend(census::statistics());
        numbers.extend([
            ("aside", aside::count() as u64),
            ("journal_bytes", journal.size()),
            ("journal_syncs", journal.counts.syncs),
            ("journal_hurried_syncs", journal.counts.hurried_syncs),
            ("journal_compactions", journal.counts.compactions),
            ("journal_failures", journal.counts.failures),
            ("journal_trouble", trouble.is_some().into()),
            ("loads_at_start", config_file::loads_at_start().into()),
        ]);
        numbers.into_iter().for_each(|(name, number)| field(name, InfoValue::Number(number)));
        for (name, error) in [("journal_error", trouble), ("lead_error", lead_error)] {
            error.into_iter().for_each(|error| field(name, InfoValue::Text(error.to_string())));
        }
        if let Some(settings) = shown_settings::field() {
            field("settings", InfoValue::Text(settings));
        }
    }
}

impl Waker for Events {
    fn woken() {
        let mut journal = journal::get();
        journal.collect(false);
        if journal.is_new {
            recovery::come_back_at_once();
        }
        drop(journal);
        state::follow_up();
    }
}

/// Records a change to many locks, after whatever came before it.
fn record(record: &Record<'_>) {
    removals::settle_all();
    let mut journal = journal::get();
    journal.append(record);
    if matches!(record, Record::Swap(..)) {
        journal.miss_unless_sound();
    }
}

/// A lock may have come to the key from elsewhere, by `RESTORE`, `RENAME` or `MOVE`.
#[inline(never)]
fn report_arrival(open: LockKey<'_>, name: &[u8]) {
    // Not the context's database: for a `MOVE` in a transaction, Valkey 9.1 gives the one that the key has left.
    let Some((db, lock)) = open.db().zip(open.value()) else { return };
    let key = Key::new(db, name);
    if let Some(replaced) = aside::take(&key) {
        removals::report(key.clone(), &replaced.lock, host::wall_micros());
    }
    let (arrival, mut journal) = (Notice::arrived(key, lock), journal::get());
    journal.append_lock(db, name, lock);
    journal.miss_unless_sound();
    drop((journal, open));
    state::notice(arrival);
}

/// Redis does not tell a type of the keys that a flush removes, so they are looked for. A flush that is meant to take no
/// time gets one slice of that.
fn report_flush(ctx: &Context, only: Option<u32>, is_lazy: bool) {
    let wall = host::wall_micros();
    if expiry::latest_ms() < wall / 1000 {
        return;
    }
    let report = |db, name: &[u8], lock: &Lock| notices::leave(Notice::flushing(Key::new(db, name), lock, wall));
    aside::for_each(|key, entry| {
        if only.is_none_or(|only| only == key.db) {
            report(key.db, &key.name, &entry.lock);
        }
    });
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
