//! The same locks for async code on tokio. Every future is safe to drop, and no call blocks its thread.
//!
//! A wait takes no thread. Each round trip takes one of tokio's blocking threads for as long as it lasts, and the renewals
//! have threads of their own, so a runtime that is blocked loses no hold.

mod couriers;
mod guard;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use couriers::{Couriers, nap};
use couriers::{detached, off_the_runtime};
pub use guard::{Guard, Hold};

use crate::driver::client::Client;
use crate::driver::looking::Watch;
use crate::driver::passing::take_over;
use crate::driver::runtime::Runtime;
use crate::{Config, Info, Leader, Result};

/// The terms on which to take a lock.
pub type Request = crate::Request<Guard>;

/// A client for any number of locks and tasks. Its clones share its connections.
#[derive(Clone)]
pub struct Locks(Arc<Client>);

impl Config {
    /// As [`build`](Self::build), for async code.
    pub fn build_async(mut self) -> Result<Locks> {
        self.manner.runtime = Runtime::Tokio(Couriers::default());
        Ok(Locks(self.start()?.into()))
    }
}

impl Locks {
    /// See [`crate::Locks::new`].
    pub fn new(client: &redis::Client) -> Result<Self> {
        Config::new(client)?.build_async()
    }

    /// See [`crate::Locks::open`].
    pub fn open(url: &str) -> Result<Self> {
        Config::from_url(url)?.build_async()
    }

    /// Begins a request for one key.
    pub fn lock(&self, key: impl AsRef<[u8]>) -> Request {
        self.lock_all([key])
    }

    /// Begins a request for all of the keys or none. In a cluster they must share a slot.
    pub fn lock_all(&self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Request {
        Request::new(self.0.clone(), keys.into_iter().map(|key| self.0.prefixed(key)).collect())
    }

    /// See [`crate::Locks::leader`].
    pub async fn leader(&self, key: impl AsRef<[u8]>, after: i64, wait: Duration) -> Result<Option<Leader>> {
        Watch::new(&self.0, &self.0.prefixed(key), wait).leader(after).await
    }

    /// See [`crate::Locks::info`].
    pub async fn info(&self, key: impl AsRef<[u8]>) -> Result<Option<Info>> {
        Watch::new(&self.0, &self.0.prefixed(key), Duration::ZERO).info().await
    }

    /// See [`crate::Locks::wait_free`].
    pub async fn wait_free(&self, key: impl AsRef<[u8]>, wait: Duration) -> Result<bool> {
        Watch::new(&self.0, &self.0.prefixed(key), wait).is_free().await
    }

    /// See [`crate::Locks::take_over`]. If the future is dropped once it has been polled, the hold is released.
    pub async fn take_over(&self, token: &str) -> Result<Guard> {
        let (client, token) = (self.0.clone(), token.to_owned());
        let mut guard =
            detached(|_| async move { Ok(Guard::new(take_over(&client, &token).await?, Vec::new())) }).await?;
        guard.has_arrived = true;
        Ok(guard)
    }

    /// See [`crate::Locks::close`]. It waits for every guard, so drop this task's own first.
    pub async fn close(&self) -> Result<()> {
        self.close_after(None).await
    }

    /// See [`crate::Locks::close_within`].
    pub async fn close_within(&self, timeout: Duration) -> Result<()> {
        self.close_after(Some(timeout)).await
    }

    async fn close_after(&self, timeout: Option<Duration>) -> Result<()> {
        let client = self.0.clone();
        off_the_runtime(move || client.close(timeout, |_| false)).await?
    }
}

impl Request {
    /// Says that `outer` will not be released while this request waits. The server can then find a deadlock, and a
    /// [`reentrant`](Self::reentrant) request can share that hold.
    pub fn within(mut self, outer: &Hold) -> Self {
        self.within.extend(outer.nesting());
        self
    }

    /// Waits until the lock is held. Dropping the future withdraws the request, and leaves nothing held or queued.
    pub async fn acquire(&self) -> Result<Guard> {
        let mut request = self.clone();
        let mut guard = detached(|cancel| async move {
            request.cancel = Some(cancel);
            Ok(Guard::new(request.take(&request.within).await?, request.within.clone()))
        })
        .await?;
        guard.has_arrived = true;
        Ok(guard)
    }
}
