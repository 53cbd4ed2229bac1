//! What a lock's leaving its key means.
//!
//! Redis unlinks the value first, and says only afterwards that this was an eviction. While the server may evict, a
//! removal is therefore kept *in doubt*, and neither journalled nor logged, until the next event for its key, the next
//! command on it, or the end of the turn. A replica is sent a plain `DEL`, so its primary warns it beforehand.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use lock_engine::journal::Record;
use lock_engine::{Bytes, Key, Lock, Micros, Notice};

use crate::aside::{self, Entry};
use crate::host::{self, Flags};
use crate::{journal, notices, settings};

struct Removals {
    /// By name and database, with the time of each.
    in_doubt: BTreeMap<(Bytes, u32), (Lock, Micros)>,
    /// The key that the primary or the AOF is about to evict.
    announced: Option<Key>,
}

static REMOVALS: Mutex<Removals> = Mutex::new(Removals { in_doubt: BTreeMap::new(), announced: None });
static ARE_IN_DOUBT: AtomicBool = AtomicBool::new(false);
static ARE_IGNORED: AtomicBool = AtomicBool::new(false);

fn with<R>(work: impl FnOnce(&mut Removals) -> R) -> R {
    let mut removals = REMOVALS.lock().unwrap_or_else(PoisonError::into_inner);
    let result = work(&mut removals);
    ARE_IN_DOUBT.store(!removals.in_doubt.is_empty(), Relaxed);
    result
}

#[inline(always)]
pub fn are_in_doubt() -> bool {
    ARE_IN_DOUBT.load(Relaxed)
}

/// Redis has unlinked a lock that still has holds.
pub fn unlinked(key: Key, lock: &Lock) {
    if ARE_IGNORED.load(Relaxed) {
        return;
    }
    let wall = host::wall_micros();
    let may_be_evicted = || !settings::allow_eviction() && Flags::of_server().may_evict() && !has_ended(lock, wall);
    if with(|removals| removals.announced.take_if(|announced| *announced == key)).is_some() {
        set_aside(&key, lock.clone());
    } else if may_be_evicted() {
        settle(&key.name);
        with(|removals| removals.in_doubt.insert((key.name, key.db), (lock.clone(), wall)));
    } else {
        report(key, lock, wall);
    }
}

/// A walk that is recording the keyspace in a new journal would miss the lock, so it is then recorded here.
pub fn set_aside(key: &Key, lock: Lock) {
    let mut journal = journal::get();
    if journal.is_incomplete {
        journal.append_lock(key.db, &key.name, &lock);
    }
    aside::put(key, Entry { lock: Box::new(lock), is_displaced: false });
}

pub fn has_ended(lock: &Lock, wall: Micros) -> bool {
    lock.expiry_ms().is_none_or(|expiry_ms| expiry_ms < wall / 1000)
}

/// The lock has gone for good.
pub fn report(key: Key, lock: &Lock, wall: Micros) {
    journal::get().append(&Record::Gone { db: key.db, name: &key.name });
    notices::leave(Notice::removed(key, lock, wall));
}

pub fn announce_eviction(key: Key) {
    with(|removals| removals.announced = Some(key));
}

/// The lock that was under an evicted key, if it is to be kept.
pub fn take_evicted(key: &Key) -> Option<Lock> {
    with(|removals| removals.in_doubt.remove(&(key.name.clone(), key.db))).map(|(lock, _)| lock)
}

/// Whatever has left a key of this name, in any database, was not evicted.
#[cold]
pub fn settle(name: &[u8]) {
    let of_name = (Bytes::from(name), 0)..=(Bytes::from(name), u32::MAX);
    while let Some(((name, db), (lock, wall))) = with(|removals| {
        let place = removals.in_doubt.range(of_name.clone()).next()?.0.clone();
        removals.in_doubt.remove_entry(&place)
    }) {
        report(Key { db, name }, &lock, wall);
    }
}

pub fn settle_all() {
    for ((name, db), (lock, wall)) in with(|removals| mem::take(&mut removals.in_doubt)) {
        report(Key { db, name }, &lock, wall);
    }
}

/// What leaves the keyspace during `work` is a stale copy that a file had, and no hold of anybody's.
pub fn ignore_during(work: impl FnOnce()) {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            ARE_IGNORED.store(false, Relaxed);
        }
    }
    ARE_IGNORED.store(true, Relaxed);
    let _reset = Reset;
    work();
}
