//! Appending records.

use std::mem;

use super::folder::Pages;
use super::head::{self, Field};
use super::record::Record;

/// The log has no room for a record of this size.
#[derive(Debug)]
pub struct Full(pub usize);

pub struct Writer<P> {
    head: P,
    log: P,
    log_number: u64,
    used: usize,
    /// How many records there are, with those that the base stands for.
    count: u64,
    committed: u64,
    /// How many of them lie before the present log.
    sealed: u64,
    horizon_ms: u64,
}

impl<P: Pages> Writer<P> {
    pub(super) fn new(head: P, log: P, log_number: u64, count: u64, horizon_ms: u64) -> Self {
        Self { head, log, log_number, used: 0, count, committed: count, sealed: count, horizon_ms }
    }

    /// The record counts once [`Self::commit`] has been called.
    #[inline(always)]
    pub fn append(&mut self, record: &Record<'_>) -> Result<(), Full> {
        let size = record.size();
        if size > self.log.size() - self.used {
            return Err(Full(size));
        }
        self.log.edit(
            self.used..self.used + size,
            #[inline(always)]
            |bytes| record.encode(self.count, bytes),
        );
        self.used += size;
        self.count += 1;
        Ok(())
    }

    /// Ends a command, so that a process that is killed leaves all of its records or none. No lock ends after
    /// `horizon_ms`.
    #[inline(always)]
    pub fn commit(&mut self, horizon_ms: u64) {
        self.horizon_ms = self.horizon_ms.max(horizon_ms);
        head::store(&mut self.head, Field::Horizon, self.horizon_ms);
        head::store(&mut self.head, Field::Written, self.count);
        self.committed = self.count;
    }

    /// A lock has come or changed that could not be recorded. The journal counts as damaged from now on, and nothing
    /// more may be appended.
    pub fn miss(&mut self, horizon_ms: u64) {
        self.horizon_ms = self.horizon_ms.max(horizon_ms);
        head::store(&mut self.head, Field::Horizon, self.horizon_ms);
        head::store(&mut self.head, Field::Written, self.count + 1);
        head::store(&mut self.head, Field::Synced, self.count + 1);
    }

    /// This many records have been synced. It must not be fewer than the last time.
    pub fn note_synced(&mut self, count: u64) {
        head::store(&mut self.head, Field::Synced, count);
    }

    /// Goes on in a blank log with a higher number, and gives the old one back.
    pub fn switch(&mut self, log_number: u64, log: P) -> P {
        (self.log_number, self.used, self.sealed) = (log_number, 0, self.count);
        mem::replace(&mut self.log, log)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn committed(&self) -> u64 {
        self.committed
    }

    pub fn log_number(&self) -> u64 {
        self.log_number
    }

    /// How many records lie before the present log.
    pub fn sealed(&self) -> u64 {
        self.sealed
    }
}
