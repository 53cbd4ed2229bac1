//! The client.

use std::sync::Arc;
use std::time::Duration;

use crate::driver::client::Client;
use crate::driver::looking::Watch;
use crate::driver::passing::take_over;
use crate::driver::runtime::finish;
use crate::guard::innermost;
use crate::servers::Servers;
use crate::{Config, Error, Info, Leader, Owner, Request, Result, SendGuard};

/// A client for any number of locks and threads. Its clones share its connections.
#[derive(Clone)]
pub struct Locks(Arc<Client>);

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
        finish(Watch::new(&self.0, &self.0.prefixed(key), wait).leader(after))
    }

    /// Who holds `key` and who waits for it, or `None` if nobody does.
    pub fn info(&self, key: impl AsRef<[u8]>) -> Result<Option<Info>> {
        finish(Watch::new(&self.0, &self.0.prefixed(key), Duration::ZERO).info())
    }

    /// Waits up to `wait`, without queueing, until the present holds of `key` have ended. Says whether they have.
    pub fn wait_free(&self, key: impl AsRef<[u8]>, wait: Duration) -> Result<bool> {
        finish(Watch::new(&self.0, &self.0.prefixed(key), wait).is_free())
    }

    /// The hold of a token from [`Hold::hand_over`](crate::Hold::hand_over), renewed from now on. It is lost if that has
    /// lapsed, or if the token has been used.
    pub fn take_over(&self, token: &str) -> Result<SendGuard> {
        finish(take_over(&self.0, token)).map(SendGuard::new)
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
