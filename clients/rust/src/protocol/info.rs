//! Who holds a lock, and who waits for it.

use std::time::Duration;

use super::failure::Result;
use super::reply::Fields;

/// Who holds a lock and who waits for it, oldest first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// Those that only their `min_hold` keeps are among them.
    pub holders: Vec<Holder>,
    /// In the order in which they will be served.
    pub waiters: Vec<Waiter>,
}

/// One hold of a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Its name on the server.
    pub owner: String,
    /// It rises with every grant.
    pub fence: i64,
    /// `None` for a shared hold.
    pub limit: Option<u32>,
    /// It counts as this many holders.
    pub weight: u32,
    /// Empty unless it asked for them.
    pub seats: Vec<u32>,
    /// What it gave to [`Request::meta`](crate::Request::meta).
    pub meta: Vec<u8>,
    /// How long it is sure to last.
    pub ttl: Duration,
    /// The time since its grant.
    pub age: Duration,
    /// `held`, `keepalive`, `draining`, or `minhold` for a hold that has ended and that its `min_hold` keeps.
    pub state: String,
}

/// One request in a lock's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// Its name on the server.
    pub owner: String,
    /// `None` for a shared request.
    pub limit: Option<u32>,
    /// It counts as this many holders.
    pub weight: u32,
    /// What it gave to [`Request::meta`](crate::Request::meta).
    pub meta: Vec<u8>,
    /// The time since it joined the queue.
    pub waited: Duration,
}

/// The holder of a leader's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// What it gave to [`Request::meta`](crate::Request::meta).
    pub meta: Vec<u8>,
    /// It rises with each new leader.
    pub fence: i64,
}

impl Info {
    pub(crate) fn read(reply: &Fields) -> Result<Self> {
        let owner =
            |it: &Fields| Ok::<_, super::failure::Failure>(String::from_utf8_lossy(&it.bytes("owner")?).into_owned());
        let holder = |it: &Fields| {
            Ok(Holder {
                owner: owner(it)?,
                fence: it.get("fence")?,
                limit: it.get("limit")?,
                weight: it.get("weight")?,
                seats: it.get("seats")?,
                meta: it.bytes("meta")?,
                ttl: Duration::from_millis(it.get("ttl")?),
                age: Duration::from_millis(it.get("age")?),
                state: it.get("state")?,
            })
        };
        let waiter = |it: &Fields| {
            Ok(Waiter {
                owner: owner(it)?,
                limit: it.get("limit")?,
                weight: it.get("weight")?,
                meta: it.bytes("meta")?,
                waited: Duration::from_millis(it.get("waited")?),
            })
        };
        Ok(Self {
            holders: reply.maps("holders")?.iter().map(holder).collect::<Result<_>>()?,
            waiters: reply.maps("queue")?.iter().map(waiter).collect::<Result<_>>()?,
        })
    }
}
