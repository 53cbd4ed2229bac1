//! The journal: every change to a lock, kept in files so that a restart loses none. This folder has the format and the
//! order of the steps. The module supplies the files, as a [`Folder`], and the threads. docs/formats.md has the bytes.
//!
//! | file | has |
//! |---|---|
//! | `base` | the locks as they were after some record, and the number of the first log that follows |
//! | `N.log` | the records since. It is mapped into memory, so a record that is stored survives the process |
//! | `head` | how many records there are, how many of them are synced, and when the last lock ends |
//!
//! Records are numbered, and each checksum is seeded with the number. So a reader that stops at the first bad one has
//! a true past state, whatever a loss of power has dropped or reordered. The head then tells it whether what it lacks
//! could have been lost in that way, or whether the files are damaged.
//!
//! A log that is full is never written again. Compacting folds the base and such logs into a new base, which takes the
//! old one's place by a rename. It needs nothing from the keyspace, so it can run on another thread.

mod base;
mod fold;
mod folder;
pub(crate) mod group;
mod head;
mod record;
mod recovery;
mod writer;

pub use base::{Base, compact};
pub use fold::Fold;
pub use folder::{BASE, Folder, HEAD, Pages, log_name, sync_logs};
pub use head::HEAD_SIZE;
pub use record::{Facts, Record};
pub use recovery::{Beginning, Found, Recovered};
pub use writer::{Full, Writer};
