//! The servers, for the subcommands that look at locks and hold none. The client library does the routing.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::thread;
use std::time::{Duration, Instant};

use leaselock::servers::{Connection, Servers};
use redis::{Cmd, FromRedisValue, cmd};

use crate::connection;
use crate::failure::{Failure, Result};

pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

const SCAN_BATCH: u32 = 1000;

pub struct Deployment {
    servers: Servers,
    /// How long to go on trying during a failover.
    timeout: Duration,
}

impl Deref for Deployment {
    type Target = Servers;

    fn deref(&self) -> &Servers {
        &self.servers
    }
}

impl Deployment {
    pub fn new(connection: &connection::Connection) -> Result<Self> {
        Ok(Self { servers: connection.config()?.servers(), timeout: connection.timeout })
    }

    /// Tries `work` again through a failover, for one timeout from its first failure. It must be safe to repeat.
    pub fn retry_transient<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut first_failure = None;
        loop {
            match work() {
                Err(failure)
                    if failure.is_transient
                        && self.was_reached()
                        && first_failure.get_or_insert_with(Instant::now).elapsed() < self.timeout =>
                {
                    thread::sleep(RETRY_PAUSE);
                }
                result => return result,
            }
        }
    }

    /// Tries again through a failover only for as long as the command surely has not run.
    pub fn call_at_most_once<T: FromRedisValue>(&self, key: &[u8], command: &Cmd) -> Result<T> {
        self.retry_transient(|| match self.call(key, command) {
            Err(failure) if failure.may_have_run() => {
                let message = format!("{failure}; the request may have taken effect");
                Err(Failure { message, is_transient: false, ..failure.into() })
            }
            reply => Ok(reply?),
        })
    }
}

/// Passes a node's keys of one type that match `pattern` to `visit`, a batch at a time. A key may come twice.
pub fn scan(
    node: &mut Connection,
    pattern: &[u8],
    type_name: &str,
    mut visit: impl FnMut(&mut Connection, BTreeSet<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    let mut cursor = 0;
    loop {
        let mut scan = cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("TYPE").arg(type_name).arg("COUNT").arg(SCAN_BATCH);
        let (next, keys): (u64, Vec<Vec<u8>>) = node.call(&scan)?;
        if !keys.is_empty() {
            visit(node, keys.into_iter().collect())?;
        }
        if next == 0 {
            return Ok(());
        }
        cursor = next;
    }
}
