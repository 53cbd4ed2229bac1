//! The client.

use std::sync::Arc;
use std::time::Duration;

use crate::blocking::client::Client;
use crate::blocking::wait::Approach;
use crate::guard::innermost;
use crate::protocol::reply::{Fields, decode};
use crate::protocol::resend::Lane;
use crate::servers::Servers;
use crate::{Config, Error, Owner, Request, Result};

/// A client for any number of locks and threads. Its clones share its connections.
#[derive(Clone)]
pub struct Locks(Arc<Client>);

/// The holder of a leader's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// What it gave to [`Request::meta`].
    pub meta: Vec<u8>,
    /// It rises with each new leader.
    pub fence: i64,
}

impl Locks {
    /// With the settings of `client`, which names one server or any node of a cluster. See [`Config`] for more.
    pub fn new(client: &redis::Client) -> Result<Self> {
        Config::new(client)?.build()
    }

    /// With a URL, as for [`Config::from_url`].
    pub fn open(url: &str) -> Result<Self> {
        Config::from_url(url)?.build()
    }

    pub(crate) fn on(client: Client) -> Self {
        Self(Arc::new(client))
    }

    /// Begins a request for one key.
    pub fn lock(&self, key: impl AsRef<[u8]>) -> Request {
        self.lock_all([key])
    }

    /// Begins a request for all of the keys or none. In a cluster they must share a slot.
    pub fn lock_all(&self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Request {
        Request::new(self.0.clone(), keys.into_iter().map(|key| self.0.prefixed(key)).collect())
    }

    /// For a hold of these keys that another process took.
    pub fn owner(&self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>, name: &str) -> Result<Owner> {
        let keys: Vec<_> = keys.into_iter().map(|key| self.0.prefixed(key)).collect();
        if keys.is_empty() {
            return Err(Error::Other("a lock needs at least one key".into()));
        }
        Ok(Owner { client: self.0.clone(), keys, name: name.into() })
    }

    /// The servers that it uses, over the same connections.
    pub fn servers(&self) -> Servers {
        Servers::on(self.0.router.clone())
    }

    /// Waits up to `wait`, without queueing, for `key` to have a holder whose fence is above `after`. Give 0 for any.
    pub fn leader(&self, key: impl AsRef<[u8]>, after: i64, wait: Duration) -> Result<Option<Leader>> {
        let key = self.0.prefixed(key);
        let (mut wait, mut count) = (self.0.wait(&key, Lane::Ordinary, wait), 100);
        wait.closing = Some(&self.0.closing);
        let watch = |turn: Duration| {
            redis::cmd("LOCK.AWAIT").arg(&key).arg(turn.as_micros().div_ceil(1000)).arg("AFTER").arg(after).clone()
        };
        loop {
            wait.go_on()?;
            let reply = wait.send(redis::cmd("LOCK.INFO").arg(&key).arg("COUNT").arg(count));
            wait.go_on()?;
            if let Some(info) = decode::<Option<Fields>>(reply?)? {
                for holder in info.maps("holders")? {
                    let leader = Leader { meta: holder.bytes("meta")?, fence: holder.get("fence")? };
                    if leader.fence > after && holder.bytes("state")? != b"minhold" {
                        return Ok(Some(leader));
                    }
                }
                if info.get::<u64>("holds")? > count {
                    count = info.get("holds")?;
                    continue;
                }
            }
            if wait.is_over() {
                return Ok(None);
            }
            wait.ask(Approach::Queue, watch)?;
        }
    }

    /// As [`close_within`](Self::close_within), and gives each holder its `ttl`.
    ///
    /// There is no need to call it once every guard has gone, unless a release has failed and is being retried.
    pub fn close(&self) -> Result<()> {
        self.close_after(None)
    }

    /// Fails the waits, tells the holders, and waits until they have released, except for this thread's own guards.
    ///
    /// Work that is still running keeps its lock. After `timeout` that lock is left to lapse, and this fails.
    pub fn close_within(&self, timeout: Duration) -> Result<()> {
        self.close_after(Some(timeout))
    }

    fn close_after(&self, timeout: Option<Duration>) -> Result<()> {
        self.0.close(timeout, |grant| innermost(|hold| Arc::ptr_eq(&hold.grant, grant)).is_some())
    }
}
