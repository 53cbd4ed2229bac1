//! A server that uses the journal as the module does, and keeps its locks in a plain map to compare it with.

use std::collections::BTreeMap;
use std::io;

use fastrand::Rng;
use lock_engine::journal::{self, Beginning, Facts, Fold, Folder, Full, Record, Recovered, Writer, log_name};
use lock_engine::{Key, Lock, Settings, encoding, slot_of};

use super::disk::{Disk, Mapped};
use crate::sim::Sim;

/// Small, so that logs fill up all the time.
const LOG_SIZE: usize = 400;
pub const HORIZON_MS: u64 = 5_000_000;

/// Each lock as one batch.
pub type Locks = BTreeMap<Key, Vec<u8>>;

pub fn locks_of(fold: &Fold<Vec<u8>>) -> Locks {
    fold.locks().map(|(db, name, lock)| (Key::new(db, name), encoding::whole(&lock.unwrap()))).collect()
}

pub fn beginning(boot: u64) -> Beginning {
    Beginning { boot: Some(boot), facts: Facts::default(), fence: 0, horizon_ms: 0, log_size: LOG_SIZE }
}

pub struct Server {
    disk: Disk,
    boot: u64,
    pub writer: Writer<Mapped>,
    synced_log: u64,
    pub locks: Locks,
    /// Makes real batches.
    source: Sim,
}

impl Server {
    pub fn start(disk: &Disk, boot: u64) -> Self {
        let mut recovered = Recovered::read(disk, Some(boot)).unwrap();
        let (writer, base) = recovered.go_on(disk, beginning(boot)).unwrap();
        let (locks, source) = (locks_of(&recovered.fold), Sim::new(Settings::DEFAULT));
        Self { disk: disk.clone(), boot, writer, synced_log: base.first_log, locks, source }
    }

    /// Whether all is synced afterwards.
    pub fn do_anything(&mut self, rng: &mut Rng) -> bool {
        match rng.u8(..20) {
            0 => *self = Self::start(&self.disk, self.boot),
            1 => {
                self.stop();
                *self = Self::start(&self.disk, self.boot);
            }
            2 | 3 => self.sync(rng.bool()),
            4 | 5 => return self.compact().map(|()| false).unwrap(),
            _ => {
                self.command(rng);
                return false;
            }
        }
        true
    }

    pub fn command(&mut self, rng: &mut Rng) {
        let (db, name) = (rng.u32(..3), [b'a' + rng.u8(..3)]);
        match rng.u8(..20) {
            0 => {
                let only = rng.bool().then_some(db);
                self.locks.retain(|key, _| only.is_some_and(|only| only != key.db));
                self.append(&Record::Flush(only));
            }
            1 => {
                let moved = |(key, lock): (&Key, &Vec<u8>)| {
                    let swapped = if key.db == db {
                        0
                    } else if key.db == 0 {
                        db
                    } else {
                        key.db
                    };
                    (Key::new(swapped, &key.name), lock.clone())
                };
                self.locks = self.locks.iter().map(moved).collect();
                self.append(&Record::Swap(0, db));
            }
            2 => {
                self.locks.retain(|key, _| *key.name != name);
                self.append(&Record::SlotsLeft(slot_of(&name), slot_of(&name)));
            }
            3..8 => {
                self.locks.remove(&Key::new(db, &name));
                self.append(&Record::Gone { db, name: &name });
            }
            // One command on two keys.
            8..12 => [db, (db + 1) % 3].into_iter().for_each(|db| self.add_hold(db, &name, rng)),
            _ => self.add_hold(db, &name, rng),
        }
        self.writer.commit(HORIZON_MS);
    }

    pub fn take_lock(&mut self, rng: &mut Rng) {
        self.add_hold(rng.u32(..3), &[b'a' + rng.u8(..3)], rng);
        self.writer.commit(HORIZON_MS);
    }

    fn add_hold(&mut self, db: u32, name: &[u8], rng: &mut Rng) {
        // Now and then it is larger than a log.
        let meta = "m".repeat(if rng.u8(..20) == 0 { LOG_SIZE } else { 1 });
        self.source.jump(rng.u64(1..1000));
        self.source.call(1, &format!("LOCK.ACQUIRE k 1 SHARED OWNER o{} META {meta}", rng.u32(..))).unwrap();
        let batch = self.source.replicated.pop().unwrap();
        let (old, mut lock) = (self.locks.remove(&Key::new(db, name)), Lock::EMPTY);
        for batch in old.iter().chain([&batch]) {
            encoding::decode(batch).unwrap().into_iter().for_each(|change| lock.apply(change, |_| ()));
        }
        self.append(&Record::Batch { db, name, batch: &batch, fence: lock.highest_fence(), is_whole: old.is_none() });
        self.locks.insert(Key::new(db, name), encoding::whole(&lock));
    }

    fn append(&mut self, record: &Record<'_>) {
        if let Err(Full(size)) = self.writer.append(record) {
            self.roll(size);
            self.writer.append(record).unwrap();
        }
    }

    pub fn roll(&mut self, size: usize) {
        let number = self.writer.log_number() + 1;
        self.writer.switch(number, self.disk.allocate(&log_name(number), size.max(LOG_SIZE)).unwrap());
    }

    fn sync(&mut self, with_head: bool) {
        journal::sync_logs(&self.disk, self.synced_log..=self.writer.log_number(), with_head).unwrap();
        self.synced_log = self.writer.log_number();
        self.writer.note_synced(self.writer.committed());
    }

    pub fn compact(&mut self) -> io::Result<()> {
        journal::compact(&self.disk, self.writer.sealed(), self.writer.log_number()).map(drop)
    }

    pub fn stop(&mut self) {
        self.append(&Record::Stopped);
        self.writer.commit(HORIZON_MS);
        self.sync(false);
        self.sync(true);
    }
}
