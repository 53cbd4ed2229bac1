//! What a server finds when it starts, and how it goes on from there.

use std::io;

use super::base::{Base, Start, read_base, read_logs, write_base};
use super::fold::Fold;
use super::folder::{self, BASE, Folder, HEAD, if_present, log_name};
use super::head::Head;
use super::record::{Facts, Record};
use super::writer::Writer;
use crate::fences::Fence;
use crate::time::{Micros, from_ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// There is no journal, so this is a new server.
    Nothing,
    /// The server shut down, or only its process died.
    Everything,
    /// The machine went down, or the files are a copy. The latest records may be lost, but none that was synced.
    WhatWasSynced,
    /// Any record may be lost. No lock that was lost ends after the horizon, if that is known.
    Damage { horizon: Option<Micros> },
}

/// What a journal begins with.
#[derive(Clone, Copy)]
pub struct Beginning {
    /// As for [`Recovered::read`].
    pub boot: Option<u64>,
    pub facts: Facts,
    pub fence: Fence,
    /// No lock ends after this wall time, nor one that was lost.
    pub horizon_ms: u64,
    pub log_size: usize,
}

pub struct Recovered<F: Folder> {
    pub found: Found,
    pub fold: Fold<F::Content>,
    head: Option<Head>,
    /// How many records have been read, with those that the base stands for.
    count: u64,
}

impl<F: Folder> Recovered<F> {
    /// It alters no file. `boot` is the same number for as long as the kernel runs and the files stay where they are,
    /// or `None` if the system does not tell.
    pub fn read(folder: &F, boot: Option<u64>) -> io::Result<Self> {
        let (head_file, base_file) = (if_present(folder.read(HEAD))?, if_present(folder.read(BASE))?);
        let head = head_file.as_deref().map_or(Ok(None), Head::decode)?;
        let damage = Found::Damage { horizon: head.map(|head| from_ms(head.horizon_ms)) };
        let mut recovered = Self { found: damage, fold: Fold::default(), head, count: 0 };
        let Some(base_file) = base_file else {
            // The base is the last file to be made, so a first start that was cut short leaves the others.
            let is_unused = head_file.is_none() || head.is_some_and(|head| head.written == 0);
            let blanks = folder::logs(folder)?.into_iter().map(|log| is_blank(folder, log));
            if is_unused && !blanks.collect::<io::Result<Vec<_>>>()?.contains(&false) {
                recovered.found = Found::Nothing;
            }
            return Ok(recovered);
        };
        let Some(start) = read_base(&mut recovered.fold, base_file)? else { return Ok(recovered) };

        // While the kernel runs the head is exact. Records beyond it are half of a command that was never answered.
        let exact = head.filter(|_| boot == Some(start.boot));
        recovered.count = read_logs(folder, &mut recovered.fold, start, exact.map_or(u64::MAX, |head| head.written))?;
        let has_stopped = recovered.fold.last == Some(Record::Stopped);
        recovered.found = match head.filter(|_| recovered.fold.is_complete) {
            Some(head) if (exact.is_some() || has_stopped) && recovered.count >= head.written => Found::Everything,
            Some(head) if exact.is_none() && recovered.count >= head.synced => Found::WhatWasSynced,
            _ => damage,
        };
        Ok(recovered)
    }

    /// Starts a new log, after a new base with the locks that were found. The facts must tell of whatever was lost,
    /// since the files will then look whole.
    pub fn go_on(&mut self, folder: &F, beginning: Beginning) -> io::Result<(Writer<F::Pages>, Base)> {
        self.fold.is_complete = true;
        self.begin(folder, beginning)
    }

    /// Puts an empty journal in the place of whatever is there. It counts as damaged until the server has recorded each
    /// of its locks, and then [`Record::Complete`].
    pub fn start_over(folder: &F, beginning: Beginning) -> io::Result<(Writer<F::Pages>, Base)> {
        let old = if_present(folder.read(HEAD))?.as_deref().map_or(Ok(None), Head::decode)?.unwrap_or_default();
        let beginning = Beginning { horizon_ms: beginning.horizon_ms.max(old.horizon_ms), ..beginning };
        let found = Found::Damage { horizon: None };
        Self { found, fold: Fold::default(), head: None, count: old.written + 1 }.begin(folder, beginning)
    }

    fn begin(&mut self, folder: &F, beginning: Beginning) -> io::Result<(Writer<F::Pages>, Base)> {
        let Beginning { boot, facts, fence, horizon_ms, log_size } = beginning;
        (self.fold.facts, self.fold.fence) = (facts, self.fold.fence.max(fence));
        // On a full disk this is tried again and again, and must not leave a log behind each time.
        let mut logs = folder::logs(folder)?;
        while let Some(&last) = logs.last()
            && is_blank(folder, last)?
        {
            folder.remove(&log_name(last))?;
            logs.pop();
        }
        let first_log = logs.last().map_or(1, |last| last.saturating_add(1));
        let through = self.count.max(self.head.map_or(0, |head| head.written)) + 1;
        let log = folder.allocate(&log_name(first_log), log_size)?;
        if self.head.is_none() {
            // Until the new base is there, the old files must go on looking as they did: unused, or damaged.
            let written = if self.found == Found::Nothing { 0 } else { through };
            let head = Head { written, synced: written, horizon_ms };
            folder::replace(folder, HEAD, |file| file.write_all(&head.encode()))?;
        }
        let horizon_ms = horizon_ms.max(self.head.map_or(0, |head| head.horizon_ms));
        let writer = Writer::new(folder.map(HEAD)?, log, first_log, through, horizon_ms);
        Ok((writer, write_base(folder, &self.fold, Start { boot: boot.unwrap_or(0), through, first_log })?))
    }
}

fn is_blank(folder: &impl Folder, log: u64) -> io::Result<bool> {
    Ok(folder.read(&log_name(log))?.iter().take(8).all(|&byte| byte == 0))
}
