//! What has happened on this server: the bounded log behind `LOCK.LOG`, and the counters behind `INFO lock`.

use std::collections::VecDeque;

use crate::bytes::{Bytes, Key};
use crate::change::Ending;
use crate::glob;
use crate::place::Fence;
use crate::settings::MAX_TEXT_BYTES;
use crate::time::{Micros, to_ms};

/// Why a hold ended, if not by release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Expired,
    Disconnected,
    Broken,
    Deleted,
    Evicted,
    /// Not an ending: `HEAL` gave a string a TTL.
    Healed,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Disconnected => "disconnected",
            Self::Broken => "broken",
            Self::Deleted => "deleted",
            Self::Evicted => "evicted",
            Self::Healed => "healed",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogEntry {
    pub time_ms: u64,
    pub key: Key,
    pub owner: Bytes,
    pub fence: Fence,
    pub meta: Bytes,
    pub held_ms: u64,
    pub reason: Bytes,
    pub cause: Cause,
}

impl LogEntry {
    fn new(key: &Key, time: Micros, cause: Cause) -> Self {
        // Redis allows keys of 512 MB; the log must stay small.
        let key = Key::new(key.db, &key.name[..key.name.len().min(MAX_TEXT_BYTES)]);
        let none = Bytes::default;
        Self { time_ms: to_ms(time), key, owner: none(), fence: 0, meta: none(), held_ms: 0, reason: none(), cause }
    }
}

/// Lengths of time, summed up.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub count: u64,
    pub total: Micros,
    pub max: Micros,
}

impl Times {
    pub fn add(&mut self, time: Micros) {
        self.merge(Self { count: 1, total: time, max: time });
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
    }
}

#[derive(Default)]
pub struct History {
    /// Oldest first.
    log: VecDeque<LogEntry>,
    by_cause: [u64; 6],
    pub grants: u64,
    pub refusals: u64,
    pub wait_timeouts: u64,
    pub late_releases: u64,
    /// One for each hand-over.
    pub waits: Times,
    /// One for each hold that has ended.
    pub holds: Times,
}

impl History {
    #[inline(always)]
    pub fn ended(&mut self, key: &Key, ending: &Ending<'_>, log_length: usize) {
        let Ending { place, time, cause, reason } = *ending;
        let held = time.saturating_sub(place.granted);
        if place.is_hold() {
            self.holds.add(held);
        }
        if let Some(cause) = cause {
            let (owner, meta) = (place.owner.clone(), place.terms().meta.clone());
            let (fence, held_ms, reason) = (place.fence, to_ms(held), reason.into());
            self.push(LogEntry { owner, fence, meta, held_ms, reason, ..LogEntry::new(key, time, cause) }, log_length);
        }
    }

    pub fn healed(&mut self, key: &Key, time: Micros, log_length: usize) {
        self.push(LogEntry::new(key, time, Cause::Healed), log_length);
    }

    fn push(&mut self, entry: LogEntry, log_length: usize) {
        self.by_cause[entry.cause as usize] += 1;
        self.log.push_back(entry);
        self.trim(log_length);
    }

    /// Takes over the endings that `other` recorded.
    pub fn absorb(&mut self, other: Self, log_length: usize) {
        self.log.extend(other.log);
        self.trim(log_length);
        self.holds.merge(other.holds);
        self.by_cause.iter_mut().zip(other.by_cause).for_each(|(ours, theirs)| *ours += theirs);
    }

    /// The last `count` deletions turn out to have been evictions.
    pub fn relabel_as_evicted(&mut self, count: u64) {
        self.by_cause[Cause::Deleted as usize] -= count;
        self.by_cause[Cause::Evicted as usize] += count;
        let deletions = self.log.iter_mut().rev().filter(|entry| entry.cause == Cause::Deleted);
        deletions.take(count as usize).for_each(|entry| entry.cause = Cause::Evicted);
    }

    pub fn trim(&mut self, log_length: usize) {
        self.log.drain(..self.log.len().saturating_sub(log_length));
    }

    pub fn count(&self, cause: Cause) -> u64 {
        self.by_cause[cause as usize]
    }

    /// Newest first.
    pub fn read(&self, count: usize, pattern: Option<&[u8]>) -> Vec<LogEntry> {
        let wanted = |entry: &&LogEntry| pattern.is_none_or(|pattern| glob::matches(pattern, &entry.key.name));
        self.log.iter().rev().filter(wanted).take(count).cloned().collect()
    }
}
