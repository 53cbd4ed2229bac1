//! The settings of a client.

use std::time::Duration;

use redis::{ConnectionInfo, RedisConnectionInfo};

use crate::driver::client::Client;
use crate::driver::manner::Manner;
use crate::driver::router::Router;
use crate::driver::runtime::Runtime;
use crate::servers::Servers;
use crate::topology::target::{Service, Target};
use crate::{Error, Locks, Result};

/// How to reach the servers, for a [`Locks`] that needs more than the defaults.
#[must_use]
pub struct Config {
    target: Target,
    timeout: Duration,
    pub(crate) manner: Manner,
}

impl Config {
    /// Copies the address, login, database, protocol, and TLS and TCP settings of one server, or of any node of a cluster.
    pub fn new(client: &redis::Client) -> Result<Self> {
        Self::with_nodes([client.get_connection_info().clone()])
    }

    /// Several nodes of a cluster, or several Sentinels. The settings of the first count for all.
    pub fn with_nodes(nodes: impl IntoIterator<Item = ConnectionInfo>) -> Result<Self> {
        let mut targets = nodes.into_iter().map(Target::new);
        let mut target = targets.next().ok_or(Error::Settings("no node was given".into()))??;
        for other in targets {
            target.seeds.extend(other?.seeds);
        }
        Ok(Self::with_target(target))
    }

    /// Takes `redis[s]://[USER:PASSWORD@]HOST[:PORT][,...][/DB]`, `unix:///PATH`, or
    /// `redis[s]+sentinel://[USER:PASSWORD@]HOST[:PORT][,...]/SERVICE[/DB][?sentinel_user=U&sentinel_pass=P&sentinel_tls=no]`.
    pub fn from_url(url: &str) -> Result<Self> {
        Ok(Self::with_target(Target::parse(url)?))
    }

    fn with_target(target: Target) -> Self {
        let report = Box::new(|keys: &str, error: &Error| {
            use std::io::Write;
            // `eprintln!` would panic, in a drop, if stderr were closed.
            let _ = writeln!(std::io::stderr(), "leaselock: {keys}: {error}");
        });
        let (runtime, stand_in) = (Runtime::Threads, None);
        let manner = Manner {
            runtime,
            stand_in,
            prefix: Vec::new(),
            report,
            uses_inbox: true,
            replicas: 0,
            outage: Duration::ZERO,
        };
        Self { target, timeout: Duration::from_secs(5), manner }
    }

    /// The nodes are Sentinels, which know the primary as `service`. `login` is for the primary.
    pub fn sentinel(mut self, service: &str, login: RedisConnectionInfo) -> Self {
        let login = std::mem::replace(&mut self.target.login, login);
        self.target.sentinel = Some(Service { name: service.into(), login, is_plain: false });
        self
    }

    /// Only the data nodes have TLS. It goes after [`sentinel`](Self::sentinel).
    pub fn plain_sentinels(mut self) -> Self {
        if let Some(service) = &mut self.target.sentinel {
            service.is_plain = true;
        }
        self
    }

    /// Lets `change` replace the TLS and TCP settings, as with `redis::Client::build_with_tls`. Its host does not count.
    pub fn transport<E>(
        mut self,
        change: impl FnOnce(ConnectionInfo) -> std::result::Result<ConnectionInfo, E>,
    ) -> std::result::Result<Self, E> {
        self.target.transport = change(self.target.transport)?;
        Ok(self)
    }

    /// A request waits an outage out for this long, even if it has no wait left.
    pub fn retry_for(mut self, time: Duration) -> Self {
        self.manner.outage = time;
        self
    }

    /// Never sends `LOCK.INBOX`, for an ACL user that may not. Each wait then takes a connection and a thread of its own,
    /// and there is no keep-alive.
    pub fn without_inbox(mut self) -> Self {
        self.manner.uses_inbox = false;
        self
    }

    /// Counts a grant or a renewal only once this many replicas have it, by Redis's `WAIT`. Any but 0 implies
    /// [`without_inbox`](Self::without_inbox). The server's confirmed grants do this better.
    pub fn replicas(mut self, count: u32) -> Self {
        self.manner.replicas = count;
        self.manner.uses_inbox &= count == 0;
        self
    }

    /// Goes before every lock's key, but not before the keys in [`Hold::execute`](crate::Hold::execute).
    pub fn prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.manner.prefix = prefix.as_ref().into();
        self
    }

    /// The limit on connecting, and on each reply: 5 s by default, and from 1 ms to a day.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400));
        self
    }

    /// Gets the keys and the error of a release that has no caller to return it to: that of a dropped guard, or the one
    /// after a failed request. By default it goes to stderr.
    pub fn on_release_error(mut self, report: impl Fn(&str, &Error) + Send + Sync + 'static) -> Self {
        self.manner.report = Box::new(report);
        self
    }

    /// Starts the timer thread. It connects when it is first used.
    pub fn build(self) -> Result<Locks> {
        self.start().map(Locks::on)
    }

    pub(crate) fn start(self) -> Result<Client> {
        Client::start(Router::new(self.target, self.timeout), self.manner)
    }

    /// The servers alone, for a tool that holds no locks. It starts no thread.
    pub fn servers(self) -> Servers {
        Servers::on(Router::new(self.target, self.timeout).into())
    }
}
