//! The settings that are not about where the servers are.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};

use super::runtime::Runtime;
use crate::error::Error;
use crate::protocol::failure;

pub type Reporter = Box<dyn Fn(&str, &Error) + Send + Sync>;

pub struct Manner {
    pub prefix: Vec<u8>,
    pub report: Reporter,
    pub runtime: Runtime,
    /// For a fake, this answers each command in the place of a server.
    pub stand_in: Option<StandIn>,
    pub uses_inbox: bool,
    pub replicas: u32,
    /// For how long an outage is waited out by a request that has no wait left.
    pub outage: Duration,
}

/// It never blocks: a request that must wait gets its refusal at once, and keeps its place in the queue.
pub type StandIn = Arc<dyn Fn(&Cmd) -> failure::Result<Value> + Send + Sync>;
