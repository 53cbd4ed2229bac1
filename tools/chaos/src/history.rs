//! What a run records. All times are read from the machine's clock, which the servers read too.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

use testkit::Reply;

use crate::servers::{Fault, Impact};

pub fn now_us() -> i64 {
    UNIX_EPOCH.elapsed().expect("a clock").as_micros() as i64
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from_us: i64,
    pub until_us: i64,
}

impl Span {
    pub fn since(from_us: i64) -> Self {
        Self { from_us, until_us: now_us() }
    }
}

/// One command as it was sent, kept to explain a violation.
#[derive(Debug)]
pub struct Call {
    pub span: Span,
    pub port: u16,
    pub connection: u64,
    pub line: String,
    /// `None` if it was dropped or never came.
    pub reply: Option<Reply>,
}

/// The limit of a `SHARED` hold.
pub const SHARED: usize = usize::MAX;

/// A time in which a client had the server's word that its place in a lock was taken.
#[derive(Clone, Debug)]
pub struct Claim {
    pub key: String,
    pub owner: String,
    /// A `SET NX` lock has none.
    pub fence: Option<i64>,
    pub limit: usize,
    pub weight: usize,
    pub seats: Vec<i64>,
    /// When the hold was first asked for.
    pub asked_us: i64,
    pub span: Span,
}

/// A number that a key gave to an owner at some instant of `span`: a fence, or a counter's next value.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub key: String,
    pub owner: String,
    pub number: i64,
    pub span: Span,
}

/// A client was told, at the end of `span`, that it no longer holds.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub key: String,
    pub owner: String,
    /// From when the hold was first asked for.
    pub span: Span,
    pub promised_until_us: i64,
}

#[derive(Debug, Default)]
pub struct Counter {
    /// The acknowledged increments, each with the value that it wrote.
    pub increments: Vec<Ticket>,
    /// Each key's value once the clients have stopped.
    pub totals: Vec<Ticket>,
}

#[derive(Debug)]
pub struct TtlSample {
    pub at_us: i64,
    pub port: u16,
    pub key: String,
    pub ttl_ms: i64,
}

/// A primary and a replica at the same point of the replication stream.
#[derive(Debug, Default)]
pub struct Digests {
    pub at_us: i64,
    pub primary: String,
    pub replica: String,
    /// The keys that differ, as each server describes them.
    pub differences: Vec<String>,
}

#[derive(Debug)]
pub struct Injection {
    pub fault: Fault,
    /// Until the deployment was whole again.
    pub span: Span,
    /// When a replica took over; or else when the servers were left alone again.
    pub ended_us: i64,
    pub took_effect: bool,
}

impl Injection {
    pub fn impact(&self) -> Impact {
        // It failed to be ordinary, by promoting the replica that was behind.
        if self.fault == Fault::OrdinaryFailover && !self.took_effect { Impact::Loss } else { self.fault.impact() }
    }
}

/// A job has been told, at that time, that it holds until the deadline.
#[derive(Clone, Debug)]
pub struct Renewal {
    pub key: String,
    pub at_us: i64,
    pub deadline_us: i64,
}

/// When each stage of an ordinary failover was first seen.
#[derive(Debug, Default)]
pub struct Failover {
    pub killed_us: i64,
    pub promoted_us: i64,
    /// The other replica has been told of its new primary, which ends the deployment's own share.
    pub repointed_us: i64,
    /// The new primary lists that replica as online.
    pub online_us: i64,
    /// When the last request for a free lock that was not granted was sent.
    pub refused_us: i64,
    pub granted_us: i64,
    /// Whether a hold from before the kill was renewed. `None` if the answer came after it could have lapsed.
    pub hold_kept: Option<bool>,
}

/// Things that must happen in a run for its checks to mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Seen {
    MutexGrant,
    SharedGrant,
    SemaphoreGrant,
    MultiKeyGrant,
    KeepAliveGrant,
    MinHoldGrant,
    LegacyGrant,
    WeightedGrant,
    SeatedGrant,
    NxGrant,
    /// After `PENDING`.
    InboxGrant,
    /// With `HOLDING`.
    NestedGrant,
    SetNxGrant,
    QueuedGrant,
    PatientGrant,
    Reentry,
    Renewal,
    ExactRenewal,
    UptoRenewal,
    NxRefusedHolder,
    ReleaseNow,
    Deadlock,
    Tightening,
    /// With `WAIT`.
    PatientTightening,
    Loosening,
    Await,
    Drain,
    Break,
    ExpiryMeddled,
    KeptAlivePastTtl,
    ClientFrozePastLease,
    ClientDied,
    ReplyDropped,
    ResendAnswered,
    StoreIncrement,
    StoreRefusedStaleHolder,
    RedisIncrement,
    TtlOnPrimary,
    TtlOnReplica,
    DigestWithLocks,
    PipelinedTry,
    /// `NOREPLICAS` or `LOCKUNCONFIRMED`.
    Unconfirmed,
    LongGrant,
    /// Another primary has renewed its hold, during a grace.
    JobWentOnInGrace,
    /// By a shipped client, in a way that shows whether it ran twice.
    GuardedWrite,
}

#[derive(Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// `LOCK.*` commands that were answered, other than by a redirection or a passing error.
    pub operations: u64,
    pub claims: Vec<Claim>,
    pub grants: Vec<Ticket>,
    /// By the server, against the hold's `valid` time.
    pub lapses: Vec<Rejection>,
    /// By the server, on the connection that a `KEEPALIVE` hold was tied to, against its `MAXHOLD`.
    pub tied_lapses: Vec<Rejection>,
    /// By the fenced store, against the hold's `valid` time.
    pub fenced_off: Vec<Rejection>,
    pub store_counter: Counter,
    pub redis_counter: Counter,
    pub ttls: Vec<TtlSample>,
    pub digests: Vec<Digests>,
    pub injections: Vec<Injection>,
    /// The steps of the faults, each with its time.
    pub notes: Vec<(i64, String)>,
    pub failovers: Vec<Failover>,
    /// When every node refused a free lock, and one of them said why.
    pub refusals: Vec<(i64, String)>,
    /// While writes were paused, for the digests.
    pub audit_pauses: Vec<Span>,
    pub renewals: Vec<Renewal>,
    /// The last renewal of each job whose hold ran out.
    pub lost_jobs: Vec<Renewal>,
    /// The patient waiters that have not been granted yet, by owner, each with when it began.
    pub waiting: BTreeMap<String, i64>,
    /// Waiters and locks that were still there long after a fault had ended.
    pub stuck: Vec<String>,
    /// How many holds each shipped client was granted.
    pub holds_by_client: BTreeMap<String, u64>,
    /// The guarded writes that a shipped client ran twice.
    pub repeated_writes: Vec<String>,
    /// The holds that a shipped client left on a server that was answering it.
    pub leftovers: Vec<Rejection>,
    pub crashes: Vec<String>,
    /// Replies that the command may not give.
    pub surprises: Vec<String>,
    pub seen: BTreeMap<Seen, u64>,
}

impl History {
    pub fn saw(&mut self, what: Seen) {
        *self.seen.entry(what).or_default() += 1;
    }

    pub fn count(&self, what: Seen) -> u64 {
        self.seen.get(&what).copied().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Recorder(Mutex<History>);

impl Recorder {
    /// The history of a run in which a thread panicked is still wanted.
    pub fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> History {
        std::mem::take(&mut self.lock())
    }
}
