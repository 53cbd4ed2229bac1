//! What the rules need from the server that they run in.

use crate::bytes::{Bytes, Key};
use crate::lock::Lock;

pub trait Server {
    type Slot: Slot;

    /// A key is never open twice at once.
    fn open(&self, db: u32, name: &[u8]) -> Self::Slot;

    /// Opens a key that will not be altered.
    fn peek(&self, key: &Key) -> Self::Slot;

    /// Whether the key may be written now, other than by a client's own command on it.
    fn gate(&self, key: &Key) -> Gate;

    fn is_primary(&self) -> bool;

    fn may_evict(&self) -> bool;

    fn new_owner(&self) -> Bytes;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Open,
    /// Writes are paused: touch nothing, and try again soon.
    Paused,
    /// With the cause.
    Closed(String),
}

/// An open key.
pub trait Slot {
    fn content(&self) -> Content;

    /// An empty lock, if the key holds none.
    fn lock(&self) -> &Lock;

    fn lock_mut(&mut self) -> &mut Lock;

    /// Makes the key mirror the lock (its expiry, or its absence), replicates `batch` and closes the key.
    fn commit(&mut self, batch: &[u8]);

    /// In place of `commit`, for a key that holds nothing: stores the lock that `batch` makes.
    /// Going through `lock_mut` would cost the short cut some 60 instructions.
    fn commit_new(&mut self, lock: Lock, batch: &[u8]);

    /// In place of `commit`, when `owner` releases the only place: deletes the key and replicates `LOCK.RELEASE`,
    /// which says all that a batch would. See [`crate::Step::replay_last_release`].
    fn commit_last_release(&mut self, owner: &[u8]);

    /// Gives the string under the key an expiry, on replicas too.
    fn expire_string(&mut self, expiry_ms: u64);

    /// Only after the commit.
    fn announce(&self, event: Event);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Nothing,
    Lock,
    String { expiry_ms: Option<u64> },
    Other,
}

/// A keyspace event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Acquire,
    Release,
    Convert,
    Break,
}
