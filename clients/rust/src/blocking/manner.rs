//! The settings that are not about where the servers are.

use std::time::Duration;

use crate::error::Error;

pub type Reporter = Box<dyn Fn(&str, &Error) + Send + Sync>;

pub struct Manner {
    pub prefix: Vec<u8>,
    pub report: Reporter,
    pub uses_inbox: bool,
    pub replicas: u32,
    /// For how long an outage is waited out by a request that has no wait left.
    pub outage: Duration,
}
