//! What has happened on this server: the bounded log behind `LOCK.LOG`, and the counters behind `INFO lock`.

use std::collections::LinkedList;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;

use crate::bytes::{Bytes, Key};
use crate::fences::Fence;
use crate::glob::Glob;
use crate::request::Incident;
use crate::settings::MAX_TEXT_BYTES;
use crate::stats::{Sample, Times};
use crate::time::{Micros, to_ms};
use crate::top::Top;
use crate::value::{Cause, Ending, Order};

/// How many owners that have lost a hold are remembered.
const LOSERS: usize = 16_384;

#[derive(Clone, Debug, PartialEq)]
pub struct LogEntry {
    pub time_ms: u64,
    pub key: Key,
    pub owner: Bytes,
    pub fence: Fence,
    pub meta: Bytes,
    pub held_ms: u64,
    pub order: Order,
    pub cause: Cause,
}

impl LogEntry {
    fn new(key: &Key, time: Micros, cause: Cause) -> Self {
        // Redis allows keys of 512 MB; the log must stay small.
        let (key, none, order) = (key.cut(MAX_TEXT_BYTES), Bytes::default, Order::default());
        Self { time_ms: to_ms(time), key, owner: none(), fence: 0, meta: none(), held_ms: 0, order, cause }
    }
}

#[derive(Default)]
pub struct History {
    /// Oldest first. A list, so that growing copies nothing and trimming gives the memory back.
    log: LinkedList<LogEntry>,
    by_cause: [u64; Cause::COUNT],
    /// The hashes of owners that have lost a hold, by their remainder. Empty until the first.
    losers: Vec<u64>,
    /// The same for the reports that have been logged, so that a resend adds no second entry.
    reported: Vec<u64>,
    /// The latest release that found nothing. Its own look at the key may be what reveals the lapse.
    unexplained: Option<(u64, Micros)>,
    pub top: Top,
    pub deadlocks: u64,
    pub grants: u64,
    pub refusals: u64,
    pub wait_timeouts: u64,
    pub late_releases: u64,
    pub confirm_timeouts: u64,
    /// Requests that were refused at once for want of replicas.
    pub no_replicas: u64,
    /// One for each reply that waited for replicas, and got them.
    pub confirmations: Sample,
    /// One for each hand-over.
    pub waits: Sample,
    /// One for each hold that has ended.
    pub holds: Times,
}

impl History {
    #[inline(always)]
    pub fn ended(&mut self, key: &Key, ending: &Ending<'_>, log_length: usize) {
        let Ending { hold, time, cause, order } = *ending;
        let held = time.saturating_sub(hold.granted);
        if hold.is_held() {
            self.holds.add(held);
        }
        if let Some(cause) = cause {
            let (owner, meta) = (hold.owner.clone(), hold.terms().meta.clone());
            let (fence, held_ms, order) = (hold.fence, to_ms(held), order.cloned().unwrap_or_default());
            if hold.is_held() && cause != Cause::Drained {
                self.lost(&owner, time);
            }
            self.push(LogEntry { owner, fence, meta, held_ms, order, ..LogEntry::new(key, time, cause) }, log_length);
        }
    }

    fn lost(&mut self, owner: &[u8], time: Micros) {
        let hash = hash(owner);
        if self.unexplained.take_if(|(other, released)| *other == hash && time <= *released).is_some() {
            self.late_releases += 1;
        } else {
            self.losers.resize(LOSERS, 0);
            self.losers[hash as usize % LOSERS] = hash;
        }
    }

    /// A release has found nothing. It is late only if its owner had a hold, and lost it.
    pub fn released_nothing(&mut self, owner: &[u8], wall: Micros) {
        let hash = hash(owner);
        let is_late = self.losers.get(hash as usize % LOSERS) == Some(&hash);
        if is_late {
            self.losers[hash as usize % LOSERS] = 0;
            self.late_releases += 1;
        }
        self.unexplained = (!is_late).then_some((hash, wall));
    }

    /// Logs what an owner says of its job, and gives false if it has said so before.
    pub fn report(&mut self, incident: &Incident, by: Bytes, time: Micros, log_length: usize) -> bool {
        let Incident { key, owner, cause, fence, meta, reason } = incident.clone();
        let hash = hash(&owner).wrapping_add(cause as u64);
        self.reported.resize(LOSERS, 0);
        if mem::replace(&mut self.reported[hash as usize % LOSERS], hash) == hash {
            return false;
        }
        let order = Order { reason, by };
        self.push(LogEntry { owner, fence, meta, order, ..LogEntry::new(&key, time, cause) }, log_length);
        true
    }

    /// In a grace, a renewal has found no hold. Unless its end has been logged, the failover or the restart has lost it.
    pub fn renewed_nothing(&mut self, key: &Key, owner: &Bytes, time: Micros, log_length: usize) {
        let hash = hash(owner);
        if self.losers.get(hash as usize % LOSERS) != Some(&hash) {
            self.report(&Incident::new(key.clone(), owner.clone(), Cause::Lost), Bytes::EMPTY, time, log_length);
        }
    }

    /// An entry that is of no one hold.
    pub fn note(&mut self, key: &Key, time: Micros, cause: Cause, order: Order, log_length: usize) {
        self.push(LogEntry { order, ..LogEntry::new(key, time, cause) }, log_length);
    }

    fn push(&mut self, entry: LogEntry, log_length: usize) {
        self.by_cause[entry.cause as usize] += 1;
        self.log.push_back(entry);
        self.trim(log_length, 1);
    }

    /// The last `count` deletions turn out to have had another cause.
    pub fn relabel(&mut self, count: u64, cause: Cause) {
        self.by_cause[Cause::Deleted as usize] -= count;
        self.by_cause[cause as usize] += count;
        let deletions = self.log.iter_mut().rev().filter(|entry| entry.cause == Cause::Deleted);
        deletions.take(count as usize).for_each(|entry| entry.cause = cause);
    }

    pub fn excess(&self, log_length: usize) -> usize {
        self.log.len().saturating_sub(log_length)
    }

    pub fn trim(&mut self, log_length: usize, at_most: usize) {
        (0..self.excess(log_length).min(at_most)).for_each(|_| drop(self.log.pop_front()));
    }

    pub fn count(&self, cause: Cause) -> u64 {
        self.by_cause[cause as usize]
    }

    /// Newest first.
    pub fn read(&self, log_length: usize, count: usize, pattern: Option<&[u8]>) -> Vec<LogEntry> {
        let glob = pattern.map(Glob::new);
        let wanted = |entry: &&LogEntry| glob.as_ref().is_none_or(|glob| glob.matches(&entry.key.name));
        self.log.iter().rev().take(log_length).filter(wanted).take(count).cloned().collect()
    }
}

fn hash(owner: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(owner)
}
