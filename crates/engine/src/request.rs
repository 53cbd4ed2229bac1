//! Typed requests. A command for one key is a request for a set of one.

use std::slice;

use smallvec::SmallVec;

use crate::bytes::{Bytes, Key};
use crate::fences::Fence;
use crate::time::Micros;
use crate::value::{Cause, ClientId, Limit};

/// Sorted, and each key once.
pub type Keys = SmallVec<[Key; 1]>;

/// One request that came with `REPLYTO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slip {
    pub(crate) inbox: u64,
    pub(crate) number: u64,
}

/// Where a reply goes that is not ready when its command ends. An address waits for one thing at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Blocked(ClientId),
    Inbox(Slip),
}

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// With a slip, the inbox's connection.
    pub client: ClientId,
    /// The engine fills it in, for `REPLYTO`.
    pub slip: Option<Slip>,
    /// If not, a wait tries once.
    pub may_block: bool,
    /// Inside `MULTI` or a script, whose next command must see all that this one leads to.
    pub is_atomic: bool,
    pub in_script: bool,
}

impl Caller {
    pub(crate) fn address(self) -> Address {
        self.slip.map_or(Address::Blocked(self.client), Address::Inbox)
    }
}

#[derive(Clone, Debug)]
pub struct ReplyTo {
    pub inbox: Bytes,
    pub tag: Bytes,
}

#[derive(Clone, Debug)]
pub enum Request {
    Acquire(Acquire),
    Renew(Renew),
    Release {
        keys: Keys,
        owner: Bytes,
        entry: Option<Bytes>,
        /// `MINHOLD` is to keep nothing.
        now: bool,
    },
    Check {
        key: Key,
        owner: Bytes,
        fence: Option<Fence>,
    },
    /// The test that `LOCK.EXEC` makes before it runs a command.
    Guard {
        key: Key,
        owner: Bytes,
        fence: Option<Fence>,
    },
    /// It waits in line as an acquire does, so it has the same form.
    Convert(Acquire),
    Await {
        key: Key,
        wait: Micros,
        until: Until,
        reply_to: Option<Box<ReplyTo>>,
    },
    Info {
        key: Key,
        count: usize,
    },
    /// With no fence, all holds.
    Break {
        key: Key,
        fence: Option<Fence>,
        drain: bool,
        reason: Bytes,
    },
    Log {
        count: usize,
        pattern: Option<Bytes>,
    },
    Top {
        count: usize,
        reset: bool,
    },
    Inbox {
        wait: Micros,
    },
    Resume,
    Report(Box<Incident>),
}

/// What has befallen one owner's job.
#[derive(Clone, Debug)]
pub struct Incident {
    pub key: Key,
    pub owner: Bytes,
    pub cause: Cause,
    /// It is 0 if the owner had no hold, or does not say.
    pub fence: Fence,
    pub meta: Bytes,
    pub reason: Bytes,
}

impl Incident {
    pub(crate) fn new(key: Key, owner: Bytes, cause: Cause) -> Self {
        Self { key, owner, cause, fence: 0, meta: Bytes::EMPTY, reason: Bytes::EMPTY }
    }
}

impl Request {
    pub(crate) fn keys(&self) -> &[Key] {
        match self {
            Self::Acquire(Acquire { keys, .. })
            | Self::Convert(Acquire { keys, .. })
            | Self::Renew(Renew { keys, .. })
            | Self::Release { keys, .. } => keys,
            Self::Check { key, .. }
            | Self::Guard { key, .. }
            | Self::Await { key, .. }
            | Self::Info { key, .. }
            | Self::Break { key, .. } => slice::from_ref(key),
            Self::Log { .. } | Self::Top { .. } | Self::Inbox { .. } | Self::Resume | Self::Report(_) => &[],
        }
    }

    /// The owner that it names.
    pub(crate) fn owner(&self) -> Option<&Bytes> {
        match self {
            Self::Acquire(request) | Self::Convert(request) => request.owner.as_ref(),
            Self::Renew(Renew { owner, .. })
            | Self::Release { owner, .. }
            | Self::Check { owner, .. }
            | Self::Guard { owner, .. } => Some(owner),
            _ => None,
        }
    }

    pub(crate) fn reply_to(&self) -> Option<&ReplyTo> {
        match self {
            Self::Acquire(Acquire { reply_to, .. })
            | Self::Convert(Acquire { reply_to, .. })
            | Self::Renew(Renew { reply_to, .. })
            | Self::Await { reply_to, .. } => reply_to.as_deref(),
            _ => None,
        }
    }

    /// Whether its reply may promise time.
    pub(crate) fn promises(&self) -> bool {
        matches!(self, Self::Acquire(_) | Self::Renew(_) | Self::Convert(_))
    }

    /// Whether it comes by a command that Redis treats as a write.
    pub(crate) fn writes(&self) -> bool {
        self.promises() || matches!(self, Self::Release { .. } | Self::Break { .. })
    }

    /// Whether it has a time to wait, which `CLIENT UNBLOCK` can cut short.
    pub fn waits(&self) -> bool {
        matches!(
            self,
            Self::Acquire(_) | Self::Convert(Acquire { wait: 1.., .. }) | Self::Await { .. } | Self::Inbox { .. }
        )
    }

    pub(crate) fn keeps_alive(&self) -> bool {
        matches!(self, Self::Acquire(Acquire { keepalive: true, .. }) | Self::Renew(Renew { keepalive: true, .. }))
    }
}

#[derive(Clone, Debug)]
pub struct Acquire {
    pub keys: Keys,
    pub ttl: Micros,
    pub owner: Option<Bytes>,
    pub wait: Micros,
    pub limit: Limit,
    pub weight: u32,
    pub seats: bool,
    pub meta: Bytes,
    pub entry: Bytes,
    pub min_hold: Micros,
    pub max_hold: Option<Micros>,
    pub keepalive: bool,
    pub legacy: bool,
    pub heal: Option<Micros>,
    pub why: bool,
    pub nx: bool,
    /// Sorted, and each owner once.
    pub holding: Box<[Bytes]>,
    pub reply_to: Option<Box<ReplyTo>>,
}

impl Acquire {
    /// With no option.
    #[inline(always)]
    pub(crate) fn new(keys: Keys, ttl: Micros) -> Self {
        Self {
            keys,
            ttl,
            owner: None,
            wait: 0,
            limit: Limit::EXCLUSIVE,
            weight: 1,
            seats: false,
            meta: Bytes::EMPTY,
            entry: Bytes::EMPTY,
            min_hold: 0,
            max_hold: None,
            keepalive: false,
            legacy: false,
            heal: None,
            why: false,
            nx: false,
            holding: Box::default(),
            reply_to: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Renew {
    pub keys: Keys,
    pub owner: Bytes,
    pub ttl: Micros,
    pub keepalive: bool,
    pub exact: bool,
    pub upto: bool,
    /// The owner holds only if its hold has this fence.
    pub fence: Option<Fence>,
    pub reply_to: Option<Box<ReplyTo>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Until {
    PresentHoldsEnd,
    Ended(Fence),
    After(Fence),
}

impl Acquire {
    /// `MINHOLD` is promised time too. `MAXHOLD` is not.
    pub(crate) fn promised_length(&self) -> Micros {
        self.ttl.max(self.min_hold)
    }
}
