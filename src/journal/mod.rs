//! The journal's files and threads. The format, and the order of the steps on the disk, are the engine's; `recovery.rs`
//! joins the journal to the keyspace.

mod directory;
mod lifecycle;
mod recorder;
mod workers;

use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use lock_engine::journal::{Record, Recovered};
use lock_engine::{Lock, encoding};

pub use lifecycle::Journal;

static WAKE: OnceLock<fn()> = OnceLock::new();

/// Never contended: the workers have copies of what they need. Nothing that can call the module back runs under it.
static JOURNAL: LazyLock<Mutex<Journal>> =
    LazyLock::new(|| Mutex::new(Journal::new(|| WAKE.get().into_iter().for_each(|wake| wake()))));

/// `wake` is called on a worker's thread when there is something for [`Journal::collect`].
pub fn set_waker(wake: fn()) {
    WAKE.get_or_init(|| wake);
}

#[inline(always)]
pub fn get() -> MutexGuard<'static, Journal> {
    JOURNAL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads the journal, if there is one that can be read, and alters nothing.
pub fn peek() -> Option<Recovered<directory::Directory>> {
    crate::host::guard_mappings();
    let directory = directory::expected_path().exists().then(directory::Directory::open)?.ok()?;
    Recovered::read(&directory, directory.boot()).ok()
}

impl Journal {
    /// Records all of a lock, or that there is none.
    pub fn append_lock(&mut self, db: u32, name: &[u8], lock: &Lock) {
        if lock.is_empty() {
            self.append(&Record::Gone { db, name });
        } else {
            let (batch, fence) = (&encoding::whole(lock), lock.highest_fence());
            self.append(&Record::Batch { db, name, batch, fence, is_whole: true });
        }
    }
}
