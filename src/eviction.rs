//! An eviction ends no hold: the lock is set aside, and returns to its key once the server has stopped evicting locks.
//!
//! In a cluster, the tools that move a slot see only its keys. So while a lock is aside the commands are watched, and it
//! returns before its slot begins to move. A lock that is evicted from a moving slot goes straight back.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lock_engine::{Key, Lock, Micros, Notice, Server, encoding, slot_of};

use crate::aside::{self, Entry};
use crate::host::{self, Alarm, Context, Filter, Flags, KeyKind, Name, Str, Timer, Watcher};
use crate::keyspace::{CHANGES_COMMAND, Keyspace, PROBE_COMMAND};
use crate::{expiry, removals, state};

const SECOND: Micros = 1_000_000;
const ALL_SLOTS: (u16, u16) = (0, u16::MAX);

/// How many locks are looked at in a slice.
const SLICE: usize = 1000;

/// Times are on the steady clock.
struct Eviction {
    last_eviction: Option<Micros>,
    /// Where the round through the locks that are aside has got to.
    last_seen: Option<Key>,
    filter: Option<Filter>,
    /// The slots, first and last, that may be about to move, and until when.
    pinned: Option<((u16, u16), Micros)>,
    has_timer: bool,
}

static EVICTION: Mutex<Eviction> =
    Mutex::new(Eviction { last_eviction: None, last_seen: None, filter: None, pinned: None, has_timer: false });

/// It is never held while a key is opened, since that may call back.
fn get() -> MutexGuard<'static, Eviction> {
    EVICTION.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Hooks;

/// Redis has unlinked a lock that still has holds.
pub fn unlinked(key: Key, lock: &Lock) {
    removals::unlinked(key, lock);
    if removals::are_in_doubt() {
        come_back_at_once();
    }
    state::follow_up();
}

fn come_back_at_once() {
    if !mem::replace(&mut get().has_timer, true) {
        Timer::start::<Hooks>(0);
    }
}

/// Redis has evicted a key, and has yet to replicate its deletion.
pub fn evicted(ctx: &Context, name: Str<'_>) {
    let key = Key::new(ctx.db(), name.bytes());
    let Some(lock) = removals::take_evicted(&key) else { return state::notice(Notice::Evicted(key)) };
    ctx.replicate(CHANGES_COMMAND, name, encoding::BEFORE_EVICTION);
    removals::set_aside(&key, lock);
    let (flags, steady) = (Flags::of_server(), host::monotonic_micros());
    get().last_eviction = Some(steady);
    if flags.is_cluster() && flags.is_primary() {
        watch_commands(ctx, steady);
        let is_pinned = get().pinned.is_some_and(|((first, last), _)| (first..=last).contains(&slot_of(&key.name)));
        // A key that is absent from a slot that is leaving is refused.
        if is_pinned || ctx.call(PROBE_COMMAND, &[name]).error().is_some() {
            put_back(ctx, &key);
        }
    }
}

fn watch_commands(ctx: &Context, steady: Micros) {
    let mut eviction = get();
    if eviction.filter.is_none() {
        eviction.filter = Filter::start::<Hooks>(ctx);
        // The command that this eviction makes room for has not been seen.
        eviction.pinned = Some((ALL_SLOTS, steady));
    }
}

impl Watcher for Hooks {
    #[inline]
    fn before_command<'a>(ctx: &Context, word: impl Fn(usize) -> Option<&'a [u8]>) {
        let is = |at: usize, name: &str| word(at).is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()));
        let (slots, time) = if !is(0, "CLUSTER") {
            return;
        } else if is(1, "SETSLOT") && is(3, "MIGRATING") {
            let Some(slot) = word(2).and_then(|slot| str::from_utf8(slot).ok()?.parse().ok()) else { return };
            ((slot, slot), SECOND)
        } else if is(1, "MIGRATESLOTS") || (is(1, "SYNCSLOTS") && is(2, "SYNC")) {
            // An atomic migration takes its snapshot a little later. What is evicted after that is announced in its stream.
            (ALL_SLOTS, 10 * SECOND)
        } else {
            return;
        };
        let until = host::monotonic_micros() + time;
        let mut eviction = get();
        if eviction.pinned.is_none_or(|(_, other)| other < until) {
            eviction.pinned = Some((slots, until));
        }
        drop(eviction);
        // Inside another command, Redis would file every key under that command's slot.
        if !Flags::of_server().is_atomic() {
            aside::keys_in_slots(slots.0, slots.1).iter().for_each(|key| _ = put_back(ctx, key));
        }
    }
}

/// Returns a lock to its key, if that is free. Nothing is journalled or replicated, since the lock is as it was.
fn put_back(ctx: &Context, key: &Key) -> bool {
    let name = Name::copy(&key.name);
    assert!(ctx.select(key.db), "the database has had a lock, so it exists");
    let mut open = ctx.open::<Lock>(name.as_str(), true);
    let Some(entry) = aside::take(key) else { return true };
    let is_free = open.kind() == KeyKind::Empty;
    if is_free {
        expiry::store(&mut open, &key.name, entry.lock);
    } else {
        aside::put(key, Entry { is_displaced: true, ..entry });
    }
    is_free
}

/// A save takes the locks as ordinary keys. In a forked child this alters only the child's copy of the keyspace.
pub fn before_save(ctx: &Context) {
    // Opening a key with other data could expire that, and a child has no thread to free it on.
    let (keys, _) = aside::next_keys(None, usize::MAX, |entry| !entry.is_displaced);
    keys.iter().for_each(|key| _ = put_back(ctx, key));
}

/// A replica has come online, perhaps from a save.
pub fn replica_came() {
    aside::for_each(|_, entry| entry.is_owed_to_replicas = entry.is_displaced);
}

impl Alarm for Hooks {
    fn ring(ctx: &Context) {
        tick(ctx);
    }
}

/// One slice of the round through the locks that are aside. It changes the context's database.
pub fn tick(ctx: &Context) {
    removals::settle_all();
    let (flags, steady, wall) = (Flags::of_server(), host::monotonic_micros(), host::wall_micros());
    let mut eviction = get();
    eviction.has_timer = false;
    // A snapshot may be waiting for the child that is running now.
    eviction.pinned.take_if(|(_, until)| *until < steady && !flags.has_child());
    let is_quiet = eviction.last_eviction.is_none_or(|time| time + SECOND <= steady);
    if aside::count() == 0 && eviction.last_eviction.take_if(|time| *time + 60 * SECOND <= steady).is_some() {
        eviction.filter = None;
    }
    if aside::count() > 0 && !flags.is_loading() && !(flags.is_primary() && host::writes_are_paused()) {
        let is_wanted = |entry: &Entry| is_quiet || entry.is_owed_to_replicas || removals::has_ended(&entry.lock, wall);
        let (keys, last) = aside::next_keys(eviction.last_seen.as_ref(), SLICE, is_wanted);
        eviction.last_seen = last;
        drop(eviction);
        let before = aside::count();
        keys.iter().for_each(|key| look_at(ctx, key, wall));
        // Ten slices a second may not keep up.
        if aside::count() + SLICE / 4 < before {
            come_back_at_once();
        }
    } else {
        drop(eviction);
    }
    state::follow_up();
}

/// A lock that has ended returns too, so that Redis expires it on the replicas as well.
fn look_at(ctx: &Context, key: &Key, wall: Micros) {
    let mut keyspace = Keyspace::new(ctx, None);
    let is_ours = !keyspace.is_primary() || keyspace.check_slot(key).is_ok();
    if is_ours && put_back(ctx, key) {
        return;
    }
    let Some(mut entry) = aside::take(key) else { return };
    if removals::has_ended(&entry.lock, wall) {
        return removals::report(key.clone(), &entry.lock, wall);
    } else if mem::take(&mut entry.is_owed_to_replicas) && is_ours && keyspace.is_primary() {
        let batch = encoding::whole(&entry.lock);
        ctx.replicate_to_replicas(CHANGES_COMMAND, Name::copy(&key.name).as_str(), &batch);
    }
    aside::put(key, entry);
}
