//! What the journal needs from a file system, and the names of its files.

use std::io::{self, ErrorKind, Write};
use std::ops::{Deref, Range, RangeInclusive};

pub const HEAD: &str = "head";
pub const BASE: &str = "base";

/// A folder that no other process writes. What is written survives the process at once, but a loss of power only once
/// it is synced: a file's content by [`Self::sync`], and its name by [`Self::sync_names`].
pub trait Folder {
    type Content: Deref<Target = [u8]>;
    type Pages: Pages;

    fn names(&self) -> io::Result<Vec<String>>;

    fn read(&self, name: &str) -> io::Result<Self::Content>;

    /// Makes a file of zeros, and reserves its room on the disk.
    fn allocate(&self, name: &str, size: usize) -> io::Result<Self::Pages>;

    /// Opens a file to be altered in place.
    fn map(&self, name: &str) -> io::Result<Self::Pages>;

    fn write(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()>;

    fn sync(&self, name: &str) -> io::Result<()>;

    fn sync_names(&self) -> io::Result<()>;

    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;
}

/// A file that is mapped into memory.
pub trait Pages {
    fn size(&self) -> usize;

    /// Edits reach the file in the order in which they are made, and one of 8 aligned bytes is never torn.
    fn edit(&mut self, range: Range<usize>, edit: impl FnOnce(&mut [u8]));
}

pub fn log_name(number: u64) -> String {
    format!("{number}.log")
}

/// The numbers of the folder's logs, lowest first.
pub(super) fn logs(folder: &impl Folder) -> io::Result<Vec<u64>> {
    let mut numbers: Vec<u64> = folder.names()?.iter().filter_map(|it| it.strip_suffix(".log")?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// `None` in place of the error for a file that is not there.
pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Gives a file a new content. Whatever happens meanwhile, the file has all of the old or all of the new.
pub(super) fn replace(
    folder: &impl Folder,
    name: &str,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let draft = format!("{name}.new");
    if let Err(error) = folder.write(&draft, fill).and_then(|()| folder.sync(&draft)) {
        // On a full disk the draft would take the last room. The first error is the one to tell of.
        drop(folder.remove(&draft));
        return Err(error);
    }
    folder.rename(&draft, name)?;
    folder.sync_names()
}

/// Makes these logs outlast a loss of power. The first one's name has been synced before. `with_head` is for when
/// there is time: the head only helps to tell damage, so no promise waits for it.
pub fn sync_logs(folder: &impl Folder, numbers: RangeInclusive<u64>, with_head: bool) -> io::Result<()> {
    if numbers.start() != numbers.end() {
        folder.sync_names()?;
    }
    for number in numbers {
        // Compacting removes a log only once a synced base has its records.
        if_present(folder.sync(&log_name(number)))?;
    }
    if with_head { folder.sync(HEAD) } else { Ok(()) }
}
