//! The base: reading it with the logs that follow it, and writing a new one in their place.

use std::io::{self, ErrorKind};
use std::ops::Deref;

use super::fold::Fold;
use super::folder::{self, BASE, Folder, if_present, log_name};
use super::head::{MAGIC, after_magic};
use super::record::Record;
use crate::value::encoding::Malformed;

/// A base that has been written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Base {
    pub size: u64,
    pub locks: u64,
    pub first_log: u64,
}

/// What a base says of itself.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub boot: u64,
    pub through: u64,
    pub first_log: u64,
}

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(ErrorKind::InvalidData, error)
    }
}

/// Folds as much of a base as can be read. `None` unless that is all of it.
pub(super) fn read_base<C: Deref<Target = [u8]>>(fold: &mut Fold<C>, content: C) -> io::Result<Option<Start>> {
    if after_magic(&content)?.is_some() {
        fold.read(content, MAGIC.len(), 0, u64::MAX);
    }
    Ok(match (fold.start, fold.last) {
        (Some(Record::BaseStart { boot, through, first_log, .. }), Some(Record::BaseEnd)) => {
            Some(Start { boot, through, first_log })
        }
        _ => None,
    })
}

/// Folds the logs that follow a base, up to the record `until`, and gives the number that it has got to. A log that
/// was never used has no record, and after a gap no record has the right number.
pub(super) fn read_logs<F: Folder>(
    folder: &F,
    fold: &mut Fold<F::Content>,
    start: Start,
    until: u64,
) -> io::Result<u64> {
    let mut count = start.through;
    for number in folder::logs(folder)?.into_iter().filter(|&number| number >= start.first_log) {
        if count < until {
            count = fold.read(folder.read(&log_name(number))?, 0, count, until);
        }
    }
    Ok(count)
}

/// Puts the fold in the place of the base, and then removes the logs before `start.first_log`.
pub(super) fn write_base<F: Folder>(folder: &F, fold: &Fold<F::Content>, start: Start) -> io::Result<Base> {
    let Start { boot, through, first_log } = start;
    let mut base = Base { size: MAGIC.len() as u64, locks: 0, first_log };
    folder::replace(folder, BASE, |file| {
        file.write_all(MAGIC)?;
        let (mut number, mut bytes) = (0, Vec::new());
        let mut write = |record: Record<'_>| {
            bytes.resize(record.size(), 0);
            record.encode(number, &mut bytes);
            number += 1;
            base.size += bytes.len() as u64;
            base.locks += u64::from(matches!(record, Record::Batch { .. }));
            file.write_all(&bytes)
        };
        write(Record::BaseStart { boot, through, first_log, is_complete: fold.is_complete })?;
        write(Record::Facts(&fold.facts.encode(fold.fence)))?;
        fold.for_each_batch(|db, name, batch| write(Record::Batch { db, name, batch, fence: 0, is_whole: true }))?;
        write(Record::BaseEnd)
    })?;
    for number in folder::logs(folder)?.into_iter().filter(|&number| number < first_log) {
        if_present(folder.remove(&log_name(number)))?;
    }
    Ok(base)
}

/// Folds the first `through` records into the base. They are all those before the log `first_log`, and the commands that
/// made them have ended. An error of the kind `InvalidData` or `NotFound` says that the files are damaged.
pub fn compact(folder: &impl Folder, through: u64, first_log: u64) -> io::Result<Base> {
    let damaged = || io::Error::new(ErrorKind::InvalidData, "a file no longer has what was written to it");
    let mut fold = Fold::default();
    let start = read_base(&mut fold, folder.read(BASE)?)?.ok_or_else(damaged)?;
    if read_logs(folder, &mut fold, start, through)? != through {
        return Err(damaged());
    }
    write_base(folder, &fold, Start { through, first_log, ..start })
}
