//! The journal's folder in the server's `dir`, and the lock that keeps other servers out of it.

use std::env;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use lock_engine::journal::Folder;
use rustix::fs::{FallocateFlags, FlockOperation};
use rustix::io::Errno;
use uuid::Uuid;

use crate::host::Mapping;

const NAME: &str = "redis-lock.journal";
const LOCK: &str = "lock";

pub struct Directory {
    /// With no link in it, so that it stays the same when `dir` changes.
    pub path: PathBuf,
    /// It has an `fcntl` lock, which a forked child does not inherit. Closing any other handle of it would drop that.
    lock: File,
}

/// Where a server that started now would look for the journal.
pub fn expected_path() -> PathBuf {
    env::current_dir().unwrap_or_default().join(NAME)
}

/// Owners are in the files, and whoever knows an owner can release its lock.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

impl Directory {
    /// Makes the folder if there is none. An error of the kind `ResourceBusy` says that another server has it.
    pub fn open() -> io::Result<Self> {
        let path = expected_path();
        match DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => sync_folder(Path::new("."))?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        let path = path.canonicalize()?;
        let lock = options().create(true).open(path.join(LOCK))?;
        match rustix::fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Self { path, lock }),
            Err(Errno::AGAIN | Errno::ACCESS) => Err(ErrorKind::ResourceBusy.into()),
            Err(error) => Err(error.into()),
        }
    }

    /// For a server whose own folder has gone, and with it what a link that it made was for.
    pub fn open_anew() -> io::Result<Self> {
        let path = expected_path();
        if path.is_symlink() && !path.exists() {
            fs::remove_file(path)?;
        }
        Self::open()
    }

    /// Whether somebody has removed or replaced the folder.
    pub fn is_gone(&self) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        fs::metadata(self.path.join(LOCK)).map(identity).ok() != self.lock.metadata().map(identity).ok()
    }

    /// After `CONFIG SET dir` the next start may be in either folder, so the new one gets a link to the journal.
    pub fn link_from_dir(&self) -> io::Result<()> {
        let link = expected_path();
        if link.canonicalize().is_ok_and(|target| target == self.path) {
            return Ok(());
        }
        symlink(&self.path, link)?;
        sync_folder(Path::new("."))
    }

    /// Whether these files are still there, with these sizes.
    pub fn verify(&self, files: &[(String, u64)]) -> io::Result<()> {
        let is_intact =
            |(name, size): &(String, u64)| fs::metadata(self.path.join(name)).is_ok_and(|it| it.len() == *size);
        if self.is_gone() || !files.iter().all(is_intact) {
            return Err(io::Error::new(ErrorKind::InvalidData, "a file was removed or truncated"));
        }
        Ok(())
    }

    /// A number for this run of the kernel and this copy of the folder. While it stays the same, the files have all
    /// that was ever stored in them. Only Linux names its runs.
    pub fn boot(&self) -> Option<u64> {
        let run = Uuid::try_parse(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim()).ok()?;
        Some(run.as_u64_pair().1 ^ self.lock.metadata().ok()?.ino())
    }

    /// The folder is renamed first, so that a crash leaves either the whole journal or none.
    pub fn delete(&self) -> io::Result<()> {
        let doomed = self.path.with_extension("deleted");
        fs::rename(&self.path, &doomed)?;
        if expected_path().is_symlink() {
            fs::remove_file(expected_path())?;
        }
        sync_folder(doomed.parent().unwrap_or(&doomed))?;
        fs::remove_dir_all(doomed)
    }
}

impl Folder for Directory {
    type Content = Mapping;
    type Pages = Mapping;

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn read(&self, name: &str) -> io::Result<Mapping> {
        Mapping::new(&File::open(self.path.join(name))?, false)
    }

    fn allocate(&self, name: &str, size: usize) -> io::Result<Mapping> {
        let file = options().create_new(true).open(self.path.join(name))?;
        let reserved = match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size as u64) {
            // On such a file system a full disk shows only when a page is written, which the mapping survives.
            Err(Errno::OPNOTSUPP) => file.set_len(size as u64),
            result => result.map_err(Into::into),
        };
        reserved.and_then(|()| Mapping::new(&file, true)).inspect_err(|_| drop(self.remove(name)))
    }

    fn map(&self, name: &str) -> io::Result<Mapping> {
        Mapping::new(&options().open(self.path.join(name))?, true)
    }

    fn write(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let file = options().create(true).truncate(true).open(self.path.join(name))?;
        let mut file = BufWriter::with_capacity(1 << 16, file);
        fill(&mut file)?;
        file.flush()
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        options().open(self.path.join(name))?.sync_data()
    }

    fn sync_names(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }
}

/// What is wrong with the journal at `path`, and the cure.
pub fn explain(path: &Path, error: &io::Error) -> String {
    let (cause, cure) = match error.kind() {
        ErrorKind::ResourceBusy => ("another server uses it".into(), "give each server a dir of its own"),
        ErrorKind::AlreadyExists => {
            ("the new dir has another journal".into(), "set dir back, or remove that one if no server uses it")
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => (error.to_string(), "make room on its disk"),
        ErrorKind::InvalidData => (error.to_string(), "it is being written anew, so try again"),
        ErrorKind::Unsupported => (error.to_string(), "load that version, or remove the journal once no lock is held"),
        ErrorKind::NotFound if expected_path().is_symlink() => {
            ("it is a link to a folder that is gone".into(), "bring that back, or remove the link once no lock is held")
        }
        _ => (error.to_string(), "make it, and dir, writable for the server's user"),
    };
    format!(
        "the journal {path:?} cannot be used: {cause}; {cure}, or accept two owners by lock.prefer-availability yes"
    )
}
