//! Typed replies.

use crate::bytes::Bytes;
use crate::error::Error;
use crate::fences::Fence;
use crate::history::LogEntry;
use crate::top::Contention;
use crate::value::{ClientId, Limit, Seats};

pub type Answer = Result<Reply, Error>;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Nil,
    /// `OK`.
    Done,
    Number(u64),
    Grant(Grant),
    Info(Box<Info>),
    Log(Vec<LogEntry>),
    Top(Vec<Contention>),
    /// Its id, and each reply with its tag.
    Inbox(Bytes, Vec<(Bytes, Answer)>),
    /// The answer will be in the inbox.
    Pending,
    /// The reply of the command under `LOCK.EXEC`, as on the wire.
    Wire(Box<[u8]>),
    /// The caller waits; its answer comes from [`crate::Engine::poll_answer`].
    Blocked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub owner: Bytes,
    pub fence: Fence,
    pub valid_ms: u64,
    pub seats: Option<Seats>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Info {
    pub holds: usize,
    pub waiters: usize,
    pub holders: Vec<HolderInfo>,
    pub queue: Vec<WaiterInfo>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HolderInfo {
    pub owner: Bytes,
    pub fence: Fence,
    pub limit: Limit,
    pub weight: u32,
    pub seats: Option<Seats>,
    pub ttl_ms: u64,
    pub age_ms: u64,
    pub meta: Bytes,
    pub entries: usize,
    pub client: Option<ClientId>,
    pub state: HoldState,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WaiterInfo {
    pub owner: Bytes,
    pub limit: Limit,
    pub weight: u32,
    pub waited_ms: u64,
    pub meta: Bytes,
    pub client: ClientId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HoldState {
    Held,
    KeepAlive,
    Draining,
    MinHold,
}

impl HoldState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::KeepAlive => "keepalive",
            Self::Draining => "draining",
            Self::MinHold => "minhold",
        }
    }
}
