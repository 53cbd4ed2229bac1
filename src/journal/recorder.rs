//! An open journal: appending to it, and deciding when it gets a new log, a sync or a new base.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use lock_engine::journal::{self, BASE, Base, Folder, Full, HEAD, HEAD_SIZE, Pages, Record, Writer, log_name};
use lock_engine::safety::Ticket;

use super::directory::Directory;
use super::workers::{Lane, Workers};
use crate::host::Mapping;

pub const SMALLEST_LOG: usize = 2 << 20;
const LARGEST_LOG: usize = 256 << 20;

/// What a job gives. A job that gives an error fails the journal.
pub enum Done {
    Synced(Sync),
    /// Without room for it the journal goes on, until its present log is full.
    NextLog(u64, io::Result<Mapping>),
    /// Likewise.
    Compacted(io::Result<Base>),
    Verified,
    Reopened(Box<Recorder>),
}

/// What a sync covers.
#[derive(Clone, Copy)]
pub struct Sync {
    pub ticket: Ticket,
    count: u64,
    log: u64,
}

pub struct Recorder {
    pub directory: Arc<Directory>,
    pub writer: Writer<Mapping>,
    base: Base,
    /// The number and the size of each log since the base. The last is being written.
    logs: Vec<(u64, usize)>,
    /// A blank log that a worker has made.
    spare: Option<(u64, Mapping)>,
    last_number: u64,
    synced: Sync,
    /// How many locks have gone since the base was begun.
    removals: u64,
}

impl Recorder {
    pub fn new(directory: Arc<Directory>, (writer, base): (Writer<Mapping>, Base)) -> Self {
        let (log, synced) = (base.first_log, Sync { ticket: 0, count: writer.count(), log: base.first_log });
        Self {
            directory,
            writer,
            base,
            logs: vec![(log, SMALLEST_LOG)],
            spare: None,
            last_number: log,
            synced,
            removals: 0,
        }
    }

    #[inline(always)]
    pub fn append(&mut self, record: &Record<'_>) -> Result<(), Full> {
        self.writer.append(record)?;
        match record {
            Record::Gone { .. } => self.removals += 1,
            Record::Flush(_) | Record::SlotsLeft(..) => self.removals += self.base.locks,
            _ => {}
        }
        Ok(())
    }

    /// The bytes of all its files.
    pub fn size(&self) -> u64 {
        let logs = self.logs.iter().map(|&(_, size)| size).chain(self.spare.iter().map(|(_, spare)| spare.size()));
        self.base.size + logs.sum::<usize>() as u64
    }

    fn sealed_size(&self) -> u64 {
        self.logs.iter().rev().skip(1).map(|&(_, size)| size as u64).sum()
    }

    /// Logs grow with the journal, so that there are never many.
    fn log_size(&self) -> usize {
        (self.base.size.max(self.sealed_size()) as usize / 4).clamp(SMALLEST_LOG, LARGEST_LOG)
    }

    /// Goes on in a new log, which has room for a record of `size`. Only if no worker has made one in time does the
    /// server itself wait for the file system.
    pub fn roll(&mut self, size: usize, workers: &mut Workers<Done>) -> io::Result<()> {
        if u32::try_from(size).is_err() {
            return Err(io::Error::other("a lock is larger than 4 GB"));
        }
        let fitting = size..=size.max(2 * self.log_size());
        let (number, log) = match self.spare.take().filter(|(_, spare)| fitting.contains(&spare.size())) {
            Some(spare) => spare,
            None => {
                self.last_number += 1;
                (self.last_number, self.directory.allocate(&log_name(self.last_number), size.max(self.log_size()))?)
            }
        };
        self.logs.push((number, log.size()));
        let full = self.writer.switch(number, log);
        self.order_spare(Some(full), workers);
        Ok(())
    }

    /// Unmapping a large log takes a while, so the worker does that too.
    pub fn order_spare(&mut self, full: Option<Mapping>, workers: &mut Workers<Done>) {
        self.last_number += 1;
        let (directory, number, size) = (Arc::clone(&self.directory), self.last_number, self.log_size());
        workers.run(Lane::NextLog, move || {
            let spare = directory.allocate(&log_name(number), size);
            drop(full);
            Ok(Done::NextLog(number, spare))
        });
    }

    pub fn has_spare(&self) -> bool {
        self.spare.is_some()
    }

    /// One that has come too late is left to the next compaction.
    pub fn take_spare(&mut self, number: u64, log: Mapping) {
        if number > self.writer.log_number() {
            self.spare = Some((number, log));
        }
    }

    pub fn has_unsynced(&self) -> bool {
        self.writer.count() > self.synced.count
    }

    /// The job that syncs all that has been appended so far, on any thread.
    pub fn sync(&self, ticket: Ticket, with_head: bool) -> impl FnOnce() -> io::Result<Done> + use<> {
        let (directory, first) = (Arc::clone(&self.directory), self.synced.log);
        let sync = Sync { ticket, count: self.writer.committed(), log: self.writer.log_number() };
        move || journal::sync_logs(&*directory, first..=sync.log, with_head).map(|()| Done::Synced(sync))
    }

    pub fn note_synced(&mut self, sync: Sync) {
        if sync.count > self.synced.count {
            self.synced = sync;
            self.writer.note_synced(sync.count);
        }
    }

    /// Compacts once the full logs are as large as the base, so each record is rewritten about once. And once half of the
    /// base's locks may have gone, so the files shrink on a server that then falls idle. No command may be running.
    pub fn compact_if_due(&mut self, workers: &mut Workers<Done>) -> io::Result<()> {
        let has_dwindled = self.base.size > SMALLEST_LOG as u64 && 2 * self.removals >= self.base.locks;
        let has_oversized_logs = self.logs.len() == 1 && self.size() - self.base.size > 4 * self.log_size() as u64;
        if has_dwindled || has_oversized_logs {
            self.roll(0, workers)?;
        } else if self.sealed_size() < self.base.size {
            return Ok(());
        }
        self.removals = 0;
        let (directory, through, first_log) =
            (Arc::clone(&self.directory), self.writer.sealed(), self.writer.log_number());
        workers.run(Lane::Compact, move || match journal::compact(&*directory, through, first_log) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotFound) => {
                Err(io::Error::new(ErrorKind::InvalidData, error))
            }
            result => Ok(Done::Compacted(result)),
        });
        Ok(())
    }

    pub fn note_compacted(&mut self, base: Base) {
        self.base = base;
        self.logs.retain(|&(number, _)| number >= base.first_log);
    }

    /// Has a worker look whether somebody has removed or truncated a file. No compaction may be running.
    pub fn verify(&self, workers: &mut Workers<Done>) {
        let logs = self.logs.iter().map(|&(number, size)| (log_name(number), size as u64));
        let spare = self.spare.iter().map(|(number, log)| (log_name(*number), log.size() as u64));
        let files: Vec<_> =
            logs.chain(spare).chain([(HEAD.into(), HEAD_SIZE as u64), (BASE.into(), self.base.size)]).collect();
        let directory = Arc::clone(&self.directory);
        workers.run(Lane::Compact, move || directory.verify(&files).map(|()| Done::Verified));
    }
}
