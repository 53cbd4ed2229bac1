//! The servers themselves, for tools that inspect them. Holding a lock needs none of this.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue};

pub use crate::driver::connection::{Connection, HOW_TO_LOAD};
use crate::driver::pool::Sending;
use crate::driver::router::{Router, Via};
pub use crate::protocol::failure::{Cause, Failure, Result, escape};
pub use crate::protocol::reply::{Fields, decode};
use crate::protocol::resend::Lane;
pub use crate::topology::members::Member;
pub use crate::topology::target::Address;

/// One server, a cluster or a Sentinel group. Its clones share its connections. Nothing here is sent twice.
#[derive(Clone)]
pub struct Servers(Arc<Router>);

impl Servers {
    pub(crate) fn on(router: Arc<Router>) -> Self {
        Self(router)
    }

    /// Sends a command to the primary that has `key`, following Sentinel and a cluster's redirections.
    pub fn call<T: FromRedisValue>(&self, key: &[u8], command: &Cmd) -> Result<T> {
        let sending = Sending { lane: Lane::Once, patience: self.0.timeout, replicas: 0, holds: false };
        decode(self.0.send(key, command, sending, Via::Pool)?.0)
    }

    /// Every data node that the cluster or Sentinel knows of just now, or else the one that was named.
    pub fn members(&self) -> Result<Vec<Member>> {
        self.0.with_locator(|locator| locator.members(self.0.timeout))
    }

    /// A new connection to a data node, with or without the module.
    pub fn connect(&self, address: &Address) -> Result<Connection> {
        Connection::to_node(&self.0.target, address, self.0.timeout)
    }

    /// Sends `SENTINEL subcommand service` to the Sentinel that answered last, if one has. Gives its address too.
    pub fn ask_sentinel<T: FromRedisValue>(&self, subcommand: &str) -> Option<(Address, Result<T>)> {
        self.0.with_locator(|locator| locator.ask_sentinel(subcommand))
    }

    /// Whether any server has ever answered, which tells an outage from a wrong address.
    pub fn was_reached(&self) -> bool {
        self.0.was_reached()
    }
}
