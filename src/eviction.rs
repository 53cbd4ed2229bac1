//! An eviction ends no hold: the lock is set aside, and returns to its key once the server has stopped evicting locks.
//!
//! Ordinary commands see only the keyspace, so they have the same effect on a replica, or in the AOF, only if a lock is in
//! the same place there. The primary therefore decides where it is. It announces each eviction, and after each return it
//! *tells* its followers the whole lock, which also mends whatever such a command has done meanwhile.
//!
//! In a cluster, the tools that move a slot see only its keys. So while a lock is aside the commands are watched, and it
//! returns before its slot begins to move. A lock that is evicted from a moving slot goes straight back.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lock_engine::{Key, Lock, Micros, Notice, OpenKey, SECOND, Server, encoding, slot_of};

use crate::aside::{self, Entry};
use crate::host::{self, Alarm, Context, Filter, Flags, KeyKind, Name, Str, Timer, Watcher};
use crate::keyspace::{CHANGES_COMMAND, Keyspace, PROBE_COMMAND};
use crate::{expiry, removals, state};

const ALL_SLOTS: (u16, u16) = (0, u16::MAX);

/// How many locks are looked at in a slice.
const SLICE: usize = 1000;

/// Times are on the steady clock.
struct Eviction {
    last_eviction: Option<Micros>,
    /// Where the round through the locks that are aside has got to.
    last_seen: Option<Key>,
    /// This round returns every lock, and tells of each.
    is_owed: bool,
    /// Keys whose lock has changed its place, of which the followers have yet to be told.
    untold: BTreeSet<Key>,
    filter: Option<Filter>,
    /// The slots, first and last, that may be about to move, and until when.
    pinned: Option<((u16, u16), Micros)>,
    has_timer: bool,
}

static EVICTION: Mutex<Eviction> = Mutex::new(Eviction {
    last_eviction: None,
    last_seen: None,
    is_owed: false,
    untold: BTreeSet::new(),
    filter: None,
    pinned: None,
    has_timer: false,
});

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
            put_back_and_tell_later(ctx, &key);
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
    fn before_command<'a>(ctx: &Context, word: impl Fn(usize) -> Option<&'a [u8]>, _: impl Fn() -> Option<u64>) {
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
            aside::keys_in_slots(slots.0, slots.1).iter().for_each(|key| put_back_and_tell_later(ctx, key));
        }
    }
}

/// Returns a lock to its key, if that is free. Nothing is journalled, since the lock is as it was. Gives whether there is
/// news for the followers: it has returned, or is newly found displaced.
fn put_back(ctx: &Context, key: &Key) -> bool {
    let name = Name::copy(&key.name);
    assert!(ctx.select(key.db), "the database has had a lock, so it exists");
    let mut open = ctx.open::<Lock>(name.as_str(), true);
    let Some(entry) = aside::take(key) else { return false };
    if open.kind() == KeyKind::Empty {
        expiry::store(&mut open, &key.name, entry.lock);
        return true;
    }
    aside::put(key, Entry { is_displaced: true, lock: entry.lock });
    !entry.is_displaced
}

/// For the places in which nothing may be replicated.
fn put_back_and_tell_later(ctx: &Context, key: &Key) {
    if put_back(ctx, key) && Flags::of_server().is_primary() {
        get().untold.insert(key.clone());
        come_back_at_once();
    }
}

/// A save takes the locks as ordinary keys; in a forked child this alters only the child's copy of the keyspace. A replica
/// does the same when its link comes up, since its primary may have restarted from such a save.
pub fn put_all_back(ctx: &Context) {
    // Opening a key with other data could expire that, and a child has no thread to free it on.
    let (keys, _) = aside::next_keys(None, usize::MAX, |entry| !entry.is_displaced);
    keys.iter().for_each(|key| put_back_and_tell_later(ctx, key));
}

/// A follower may start from a save that has been forked off, or has just connected. It then has in their keys the locks
/// that are aside here, and lacks the displaced ones.
pub fn follower_may_differ() {
    if aside::count() > 0 {
        let mut eviction = get();
        (eviction.is_owed, eviction.last_seen) = (true, None);
        drop(eviction);
        come_back_at_once();
    }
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
    if !flags.is_loading() {
        aside::forget_flushed();
    }
    let mut eviction = get();
    eviction.has_timer = false;
    // A snapshot may be waiting for the child that is running now.
    eviction.pinned.take_if(|(_, until)| *until < steady && !flags.has_child());
    let is_quiet = eviction.last_eviction.is_none_or(|time| time + SECOND <= steady);
    if aside::count() == 0 && eviction.last_eviction.take_if(|time| *time + 60 * SECOND <= steady).is_some() {
        eviction.filter = None;
    }
    let has_work = aside::count() > 0 || !eviction.untold.is_empty();
    if !has_work || flags.is_loading() || (flags.is_primary() && host::writes_are_paused()) {
        drop(eviction);
        return state::follow_up();
    }
    let untold: Vec<_> = (0..SLICE).map_while(|_| eviction.untold.pop_first()).collect();
    let is_owed = eviction.is_owed;
    let is_wanted = |entry: &Entry| {
        if flags.is_primary() {
            is_quiet || is_owed || removals::has_ended(&entry.lock, wall)
        } else {
            // Its primary has long dealt with such a lock, unless it has restarted without it.
            removals::has_ended(&entry.lock, wall.saturating_sub(60 * SECOND))
        }
    };
    let (keys, last) = aside::next_keys(eviction.last_seen.as_ref(), SLICE, is_wanted);
    eviction.is_owed &= last.is_some();
    eviction.last_seen = last;
    let (is_urgent, before) = (eviction.is_owed || !eviction.untold.is_empty(), aside::count());
    drop(eviction);
    if flags.is_primary() {
        untold.iter().for_each(|key| look_at(ctx, key, true, wall));
        keys.iter().for_each(|key| look_at(ctx, key, is_owed, wall));
    } else {
        keys.iter().for_each(|key| _ = drop_if_ended(key, wall));
    }
    // Ten slices a second may not keep up.
    if is_urgent || aside::count() + SLICE / 4 < before {
        come_back_at_once();
    }
    state::follow_up();
}

/// On a primary. A lock that has ended returns too, so that Redis expires it as any other.
fn look_at(ctx: &Context, key: &Key, must_tell: bool, wall: Micros) {
    let mut keyspace = Keyspace::new(ctx, None);
    let is_ours = keyspace.check_slot(key).is_ok();
    let has_news = (is_ours && put_back(ctx, key)) | drop_if_ended(key, wall);
    // A follower that was told of a lock in another node's slot would put it in its key.
    if (has_news || must_tell) && (is_ours || !aside::has(key)) {
        let batch = encoding::replacement(keyspace.open(key.db, &key.name, false).lock());
        ctx.replicate(CHANGES_COMMAND, Name::copy(&key.name).as_str(), &batch);
    }
}

fn drop_if_ended(key: &Key, wall: Micros) -> bool {
    let Some(entry) = aside::take(key) else { return false };
    let has_ended = removals::has_ended(&entry.lock, wall);
    if has_ended {
        removals::report(key.clone(), &entry.lock, wall)
    } else {
        aside::put(key, entry)
    }
    has_ended
}
