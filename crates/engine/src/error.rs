//! Every error reply. The first word is the code that programs match on.

use crate::settings::{MAX_CONVERSIONS, MAX_ENTRIES, MAX_INBOX};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("ERR {0}")]
    Syntax(String),
    #[error("ERR {0} is not allowed in a script, which has no connection of its own")]
    NotInScript(&'static str),
    #[error("ERR this server cannot make a subscribed connection wait; use another connection, or REPLYTO")]
    CannotBlock,
    #[error("LOCKBUSY {reason} retry={retry_ms} waiters={waiters}")]
    Busy { reason: &'static str, retry_ms: u64, waiters: usize },
    #[error("LOCKDEADLOCK this request waits, in a circle, for holds that wait for it, on the keys {0}")]
    Deadlock(String),
    #[error("LOCKNOINBOX this user has no open inbox with that id on this server")]
    NoInbox,
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("LOCKLOST the owner does not hold this lock")]
    NotHeld,
    #[error("LOCKLOST the hold is draining and cannot be converted")]
    Draining,
    #[error("LOCKMODE the owner holds this lock with a larger limit; use LOCK.CONVERT to tighten it")]
    LargerLimitHeld,
    #[error("LOCKMODE the owner holds this lock with a smaller weight, or without seats")]
    LighterHeld,
    #[error("LOCKMODE a hold with seats cannot be converted")]
    Seated,
    #[error("LOCKMODE the hold has the weight {0}, which is above that limit")]
    TooHeavy(u32),
    #[error("LOCKMODE the owner cannot wait to acquire and to convert the same lock")]
    OtherWait,
    #[error("LOCKMODE the owner holds only some of these keys")]
    SomeKeysHeld,
    #[error("LOCKMODE the owner already waits for a different set of keys that overlaps this one")]
    OtherKeysAwaited,
    #[error("LOCKMODE KEEPALIVE needs a hold that was acquired with MAXHOLD")]
    NoMaxHold,
    #[error("LOCKFULL the lock has as many holds as lock.max-holds allows")]
    TooManyHolds,
    #[error("LOCKFULL the lock has as many waiters as lock.max-waiters allows")]
    TooManyWaiters,
    #[error("LOCKFULL the server has as many waiters as lock.max-queued allows")]
    TooManyQueued,
    #[error("LOCKFULL at most {MAX_CONVERSIONS} conversions can wait on one lock")]
    TooManyConversions,
    #[error(
        "LOCKFULL an inbox can have at most {MAX_INBOX} requests and unread replies, and all inboxes lock.max-queued"
    )]
    InboxFull,
    #[error("LOCKFULL a hold can have at most {MAX_ENTRIES} entries")]
    TooManyEntries,
    #[error("LOCKFULL the fence counter has reached 2^53")]
    FencesExhausted,
    #[error("LOCKUNSAFE {0}")]
    Journal(String),
    #[error(
        "LOCKUNSAFE the journal was damaged, so holds that this server has forgotten may last for {0} ms more; wait, or \
         make sure that no holder is at work and send LOCK.RESUME"
    )]
    Damaged(u64),
    #[error("TRYAGAIN the wait for the journal's sync was cut short")]
    NotSynced,
    #[error("TRYAGAIN the locks are being restored from the journal")]
    Restoring,
    #[error("LOCKUNSAFE lock.confirm-replicas is set, and inside MULTI or a script a reply cannot wait for replicas")]
    CannotConfirm,
    #[error(
        "LOCKUNSAFE a lease above {0} ms, or a tightening, must wait for the replicas, and inside MULTI or a script a reply \
         cannot wait; send the command by itself, or raise lock.failover-grace"
    )]
    CannotReplicate(u64),
    #[error(
        "LOCKUNSAFE this node was out of step when it was promoted, so holds that it lacks may last for {0} ms more; wait, \
         or make sure that no holder is at work and send LOCK.RESUME"
    )]
    OutOfStep(u64),
    #[error("NOREPLICAS this node cannot be sure that it is the primary: {0}")]
    NoLead(String),
    #[error("NOREPLICAS the old primary may have let this hold lapse, so it cannot be relied on or renewed")]
    MayHaveLapsed,
    #[error(
        "NOREPLICAS a lease above {grace_ms} ms must be on every replica, and one is away or there has just been a \
         failover; ask for less, wait up to {left} ms, or if the node is gone for good, send LOCK.RESUME"
    )]
    LongLeaseMustWait { grace_ms: u64, left: u64 },
    #[error(
        "NOREPLICAS a tightened or shortened hold on this key must be on every replica first; wait up to {0} ms, or if a \
         node is gone for good, send LOCK.RESUME"
    )]
    CutMustWait(u64),
    #[error(
        "NOREPLICAS lock.confirm-replicas is set, and of the {0} replicas that must confirm, {1} are online and able to"
    )]
    TooFewReplicas(usize, usize),
    #[error("NOREPLICAS this primary has not yet proved that it has every confirmed grant")]
    Unproven,
    #[error("NOREPLICAS this primary may have lost grants, and promises nothing for {0} ms more")]
    InGrace(u64),
    #[error("NOREPLICAS too few replicas acknowledged within lock.confirm-timeout")]
    NotConfirmed,
    #[error(
        "NOREPLICAS a lease above {0} ms, or one that follows a tightening or a shortening, must be on every replica, and \
         one has not acknowledged within lock.confirm-timeout; try again, or ask for less"
    )]
    NotOnEveryReplica(u64),
    #[error(
        "LOCKUNCONFIRMED the command has run, but too few replicas have acknowledged it, so a failover may undo it"
    )]
    WriteNotConfirmed,
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error("READONLY this server is a replica; only LOCK.INFO, LOCK.LOG and LOCK.TOP answer here")]
    Replica,
    #[error("TRYAGAIN a lock command cannot run from inside another lock command's callback")]
    Reentered,
    #[error("TRYAGAIN the hold went while the command was running")]
    Vanished,
    #[error("TRYAGAIN this server can no longer serve the wait: {0}")]
    Unserved(String),
}

impl Error {
    /// Whether it is a `NOREPLICAS` that was given at once.
    pub(crate) fn is_for_lack_of_nodes(&self) -> bool {
        use Error::*;
        matches!(self, TooFewReplicas(..) | InGrace(_) | Unproven | NoLead(_) | MayHaveLapsed)
            || matches!(self, LongLeaseMustWait { .. } | CutMustWait(_))
    }
}
