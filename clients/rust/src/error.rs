//! What a caller can be told.

use std::fmt;

use crate::protocol::failure::{Cause, Failure};

/// The result of any call of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Keys and the server's words are escaped in every message.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There was no grant or conversion within the wait.
    #[error("the lock is busy ({0})")]
    Busy(Obstacle),
    /// The hold may not have covered the work.
    #[error("the lock was lost ({0})")]
    Lost(Loss),
    /// The wait could never end. Release the outer holds, and start again.
    #[error("deadlock: {0}")]
    Deadlock(String),
    /// The server cannot use its journal, or cannot confirm this lock.
    #[error("{0}")]
    Unsafe(String),
    /// The server lacks the redis-lock module, or has one that is older than this client.
    #[error("{0}")]
    NoModule(String),
    /// The server did not answer the release, which is retried until the hold would lapse.
    #[error("the lock is not released yet: {0}")]
    Release(String),
    /// [`Locks::close`](crate::Locks::close) was called.
    #[error("the client is closed")]
    Closed,
    /// [`Cancel::cancel`](crate::Cancel::cancel) was called.
    #[error("the request was cancelled")]
    Cancelled,
    /// An outage or a failover outlasted the wait.
    #[error("{0}")]
    Unavailable(String),
    /// The server refused the login, or its ACLs the command.
    #[error("{0}")]
    Denied(String),
    /// The URL or another setting is wrong.
    #[error("{0}")]
    Settings(String),
    /// Bad input, or another error of the server's.
    #[error("{0}")]
    Other(String),
}

/// What was in the way of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// Other holds.
    Held,
    /// There is room, but an earlier waiter comes first.
    Queue,
    /// A hold that has ended, and that its `min_hold` keeps.
    MinHold,
    /// The server grants nothing so soon after a restart or a failover.
    Grace,
    /// A `SET NX` lock.
    Legacy,
    /// This request's own grant, which an operator has drained.
    Owner,
}

/// Why a hold can no longer be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The server says that it has ended: it was broken or deleted, or a failover lost it.
    Gone,
    /// It could not be renewed, and at most a fifth of its `ttl` is left.
    Expired,
    /// [`Locks::close`](crate::Locks::close) was called. The lock stays until its guard goes, or the closing gives up.
    Closed,
    /// Its guard has released it.
    Released,
    /// [`Hold::hand_over`](crate::Hold::hand_over) has given it to another process.
    HandedOver,
}

/// The server's word for it.
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").replace("Over", "_over").to_lowercase())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        use Obstacle::{Grace, Held, Legacy, MinHold, Owner, Queue};
        if let Some(word) = failure.detail_of("LOCKBUSY").and_then(|detail| detail.split(' ').next()) {
            let known = [Queue, MinHold, Grace, Legacy, Owner].into_iter().find(|it| it.to_string() == word);
            return Self::Busy(known.unwrap_or(Held));
        }
        match (failure.code(), failure.cause) {
            (Some("LOCKLOST"), _) => Self::Lost(Loss::Gone),
            (Some("LOCKDEADLOCK"), _) => Self::Deadlock(failure.detail_of("LOCKDEADLOCK").unwrap_or_default().into()),
            (Some("LOCKUNSAFE"), _) => Self::Unsafe(failure.message),
            (_, Cause::Unreachable) if failure.may_have_run() => {
                Self::Unavailable(failure.message + "; the request may have taken effect")
            }
            (_, Cause::Unreachable) => Self::Unavailable(failure.message),
            (_, Cause::NoModule) => Self::NoModule(failure.message),
            (_, Cause::Denied) => Self::Denied(failure.message),
            (_, Cause::Settings) => Self::Settings(failure.message),
            (_, Cause::Refused) => Self::Other(failure.message),
        }
    }
}
