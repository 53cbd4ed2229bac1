//! Locks that live beside the keyspace: because Redis has evicted their key, or because their key holds other data.
//!
//! A lock that went straight back after its eviction would be picked again, and Redis would count the same bytes as freed
//! for ever. Here commands, the journal and saves find it, and `eviction.rs` returns it later. A batch applies to a lock in either
//! place, and returns it to its key if that is free.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use lock_engine::{Key, Lock, slot_of};

use crate::expiry;

pub struct Entry {
    pub lock: Box<Lock>,
    /// Its key was seen to hold other data. No save has such a lock.
    pub is_displaced: bool,
}

/// By slot first, so that a slot which is about to move finds its own.
type Table = BTreeMap<(u16, Key), Entry>;

static TABLE: Mutex<Table> = Mutex::new(BTreeMap::new());
/// What the latest flush of all databases removed, for a moment.
static FLUSHED: Mutex<Table> = Mutex::new(BTreeMap::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn with_table<R>(work: impl FnOnce(&mut Table) -> R) -> R {
    let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
    let result = work(&mut table);
    COUNT.store(table.len(), Relaxed);
    result
}

fn place(key: &Key) -> (u16, Key) {
    (slot_of(&key.name), key.clone())
}

#[inline(always)]
pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// An empty lock is dropped.
pub fn put(key: &Key, entry: Entry) {
    if !entry.lock.is_empty() {
        expiry::note_end(&entry.lock);
        with_table(|table| table.insert(place(key), entry));
    }
}

pub fn has(key: &Key) -> bool {
    with_table(|table| table.contains_key(&place(key)))
}

pub fn take(key: &Key) -> Option<Entry> {
    with_table(|table| table.remove(&place(key)))
}

/// Visits the next `count` locks after `after`, and gives the last one's key if there may be more. `visit` must not touch
/// this table.
pub fn visit_next(after: Option<&Key>, count: usize, mut visit: impl FnMut(&Key, &Entry)) -> Option<Key> {
    with_table(|table| {
        let from: Bound<_> = after.map_or(Unbounded, |key| Excluded(place(key)));
        let visited = table.range((from, Unbounded)).take(count).inspect(|((_, key), entry)| visit(key, entry));
        visited.enumerate().last().filter(|(index, _)| index + 1 == count).map(|(_, ((_, key), _))| key.clone())
    })
}

/// The keys of those of the same locks that pass `is_wanted`, and what [`visit_next`] gives.
pub fn next_keys(after: Option<&Key>, count: usize, is_wanted: impl Fn(&Entry) -> bool) -> (Vec<Key>, Option<Key>) {
    let mut keys = Vec::new();
    let last = visit_next(after, count, |key, entry| {
        if is_wanted(entry) {
            keys.push(key.clone());
        }
    });
    (keys, last)
}

pub fn keys_in_slots(first: u16, last: u16) -> Vec<Key> {
    with_table(|table| {
        let places = table.range((Included((first, Key::default())), Unbounded)).map(|(place, _)| place);
        places.take_while(|(slot, _)| *slot <= last).map(|(_, key)| key.clone()).collect()
    })
}

/// `visit` must not touch this table.
pub fn for_each(mut visit: impl FnMut(&Key, &Entry)) {
    with_table(|table| table.iter().for_each(|((_, key), entry)| visit(key, entry)));
}

/// For each database, `fate` gives where its keys now are, if anywhere.
pub fn relocate(fate: impl Fn(u32) -> Option<u32>) {
    let moved = |((slot, key), entry): ((u16, Key), Entry)| Some(((slot, Key { db: fate(key.db)?, ..key }), entry));
    with_table(|table| *table = mem::take(table).into_iter().filter_map(moved).collect());
}

fn swap_flushed(table: Table) -> Table {
    mem::replace(&mut FLUSHED.lock().unwrap_or_else(PoisonError::into_inner), table)
}

/// Every database has been flushed. That is also how `DEBUG RELOAD` begins, whose file lacks the displaced locks.
pub fn flush() {
    swap_flushed(with_table(mem::take));
}

/// The flush was only the start of a primary's loading its own data again.
pub fn take_back_flushed() {
    with_table(|table| table.extend(swap_flushed(Table::new()).into_iter().filter(|(_, entry)| entry.is_displaced)));
}

pub fn forget_flushed() {
    swap_flushed(Table::new());
}

/// A lock that a command has open. Dropping this puts it back, so that a panic cannot lose it.
pub struct Borrowed {
    key: Key,
    entry: Option<Entry>,
}

impl Borrowed {
    #[cold]
    pub fn take(db: u32, name: &[u8]) -> Option<Box<Self>> {
        let key = Key::new(db, name);
        take(&key).map(|entry| Box::new(Self { key, entry: Some(entry) }))
    }

    pub fn entry(&self) -> &Entry {
        self.entry.as_ref().expect("only its end takes the entry")
    }

    pub fn lock_mut(&mut self) -> &mut Lock {
        &mut self.entry.as_mut().expect("only its end takes the entry").lock
    }

    pub fn keep(mut self) -> Entry {
        self.entry.take().expect("only its end takes the entry")
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(entry) = self.entry.take() {
            put(&self.key, entry);
        }
    }
}
