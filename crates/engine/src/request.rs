//! Typed requests. A command for one key is a request for a set of one.

use smallvec::SmallVec;

use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::place::{ClientId, Fence, Limit};
use crate::time::Micros;

/// Sorted, and each key once.
pub type Keys = SmallVec<[Key; 1]>;

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub client: ClientId,
    /// False inside `MULTI` or a script, where a wait tries once.
    pub may_block: bool,
    pub in_script: bool,
}

impl Caller {
    /// The connection to tie a hold to, if `KEEPALIVE` was given.
    pub(crate) fn tie(self, keepalive: bool) -> Result<Option<ClientId>, Error> {
        if keepalive && self.in_script { Err(Error::KeepAliveInScript) } else { Ok(keepalive.then_some(self.client)) }
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    Acquire(Acquire),
    Renew {
        keys: Keys,
        owner: Bytes,
        ttl: Micros,
        keepalive: bool,
    },
    Release {
        keys: Keys,
        owner: Bytes,
        entry: Option<Bytes>,
    },
    Check {
        key: Key,
        owner: Bytes,
    },
    /// The test that `LOCK.EXEC` makes before it runs a command.
    Guard {
        key: Key,
        owner: Bytes,
    },
    Convert {
        key: Key,
        owner: Bytes,
        limit: Limit,
    },
    Await {
        key: Key,
        wait: Micros,
        until: Until,
    },
    Info {
        key: Key,
        count: usize,
    },
    /// With no fence, all places.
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
}

#[derive(Clone, Debug)]
pub struct Acquire {
    pub keys: Keys,
    pub ttl: Micros,
    pub owner: Option<Bytes>,
    pub wait: Micros,
    pub limit: Limit,
    pub meta: Bytes,
    pub entry: Bytes,
    pub min_hold: Micros,
    pub max_hold: Option<Micros>,
    pub keepalive: bool,
    pub legacy: bool,
    pub heal: Option<Micros>,
}

#[derive(Clone, Copy, Debug)]
pub enum Until {
    PresentHoldsEnd,
    Ended(Fence),
    After(Fence),
}
