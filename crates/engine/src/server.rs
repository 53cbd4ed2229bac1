//! What the rules need from the server that they run in.

use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::fences::Fence;
use crate::journal::Facts;
use crate::safety::JournalState;
use crate::value::{ClientId, Lock};

pub trait Server {
    type Open<'a>: OpenKey
    where
        Self: 'a;

    /// It borrows the server, so only one key is open at a time: opening or storing one runs other modules' listeners,
    /// which may free any other.
    fn open(&mut self, db: u32, name: &[u8], write: bool) -> Self::Open<'_>;

    /// Whether the key may be written now, other than by a client's own command on it.
    fn probe(&mut self, key: &Key) -> Probe;

    /// Whether the key is still this node's, or else the cause. One that has left with its slot reads as absent, and Redis
    /// need not say that it went.
    fn check_slot(&mut self, key: &Key) -> Result<(), String>;

    fn announce(&mut self, db: u32, name: &[u8], event: Event);

    fn is_primary(&self) -> bool;

    /// Whether this connection can be blocked for a moment without harm.
    fn can_block(&self, client: ClientId) -> bool;

    /// Records the facts, and returns once the journal is synced or has failed.
    fn sync_journal(&mut self, facts: Facts, fence: Fence);

    /// The journal's state, if it has failed during this step.
    fn journal_failure(&mut self) -> Option<JournalState>;

    fn is_out_of_memory(&self) -> bool;

    /// By `CLIENT PAUSE` or a failover.
    fn is_paused(&self) -> bool;

    /// A UUID.
    fn new_owner(&mut self) -> Bytes;

    /// The ACL user of a connection; `None` for a script's or another module's client.
    fn user(&self, client: ClientId) -> Option<Bytes>;

    /// Its user and address, for the log.
    fn who(&self, client: ClientId) -> Bytes;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Writable,
    /// Writes are paused: touch nothing, and try again soon.
    Paused,
    /// With the cause.
    Refused(String),
}

/// Dropping it closes the key, which must then be unaltered.
pub trait OpenKey {
    fn content(&self) -> Content;

    /// An empty lock, if the key holds none.
    fn lock(&self) -> &Lock;

    fn lock_mut(&mut self) -> &mut Lock;

    /// Makes the key mirror the lock (its expiry, or its absence), and journals and replicates `batch`.
    fn store(self, batch: &[u8]);

    /// For a key that holds nothing: stores the lock that `batch` makes.
    /// Going through `lock_mut` would cost the fast path some 60 instructions. False if the journal could not take it,
    /// and then nothing is stored.
    #[must_use]
    fn store_new(self, lock: Lock, batch: &[u8]) -> bool;

    /// When `owner` releases the only hold: deletes the key and replicates `LOCK.RELEASE`, which says all that a batch
    /// would. See [`crate::Engine::handle_last_release`].
    fn store_last_release(self, owner: &[u8]);

    /// Gives the string under the key an expiry, on replicas too.
    fn expire_string(self, expiry_ms: u64);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Nothing,
    Lock,
    String { expiry_ms: Option<u64> },
    Other,
}

impl Content {
    pub(crate) fn check(self, allow_string: bool) -> Result<(), Error> {
        match self {
            Self::Nothing | Self::Lock => Ok(()),
            Self::String { .. } if allow_string => Ok(()),
            Self::String { .. } | Self::Other => Err(Error::WrongType),
        }
    }
}

/// A keyspace event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Acquire,
    Release,
    Convert,
    Break,
}
