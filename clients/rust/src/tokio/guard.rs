//! What an async holder can do.

use std::future::poll_fn;
use std::ops::Deref;
use std::task::Poll;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use super::detached;
use crate::driver::passing::hand_over;
use crate::protocol::lease::Lease;
use crate::protocol::reply::decode;
use crate::{Error, Loss, Mode, Moment, Result};

/// A hold, as its guard derefs to it. A clone can go to another task, and does not keep the lock.
#[derive(Clone, Debug)]
pub struct Hold {
    inner: crate::Hold,
    /// The holds that it was taken within, outermost first.
    outer: Vec<crate::Hold>,
}

/// Keeps a lock. Dropping it releases the lock in the background, and tells nobody of a loss.
#[derive(Debug)]
#[must_use = "the lock is released at once if the guard is dropped"]
pub struct Guard {
    hold: Hold,
    /// Until it reaches its caller no work is done, so `min_hold` has nothing to protect.
    pub(super) has_arrived: bool,
    has_left: bool,
}

impl Hold {
    /// See [`crate::Hold::owner`].
    pub fn owner(&self) -> &str {
        self.inner.owner()
    }

    /// See [`crate::Hold::fence`].
    pub fn fence(&self) -> i64 {
        self.inner.fence()
    }

    /// See [`crate::Hold::seats`].
    pub fn seats(&self) -> &[u32] {
        self.inner.seats()
    }

    /// See [`crate::Hold::check`]. It is ready at once, unless a keep-alive hold has to prove itself after a pause.
    pub async fn check(&self) -> Result<()> {
        self.wait_while(|lease| lease.reprieve.is_some()).await.map_or(Ok(()), |loss| Err(Error::Lost(loss)))
    }

    /// Is ready once the hold is lost or released. Put it in a `select!` beside the work.
    pub async fn lost(&self) -> Loss {
        self.wait_while(|_| true).await.expect("only a loss ends the wait")
    }

    /// See [`crate::Hold::execute`]. Dropping the future does not call the command back.
    pub async fn execute<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let (hold, command) = (self.inner.clone(), command.clone());
        Ok(decode(detached(|_| async move { hold.write(&command).await }).await?)?)
    }

    /// See [`crate::Hold::convert`]. If the future is dropped, the looser of the two limits counts.
    pub async fn convert(&self, mode: Mode, wait: Duration) -> Result<i64> {
        self.check().await?;
        let (hold, outer) = (self.inner.clone(), self.nesting());
        detached(|cancel| async move { hold.convert_inside(&outer, mode, wait, Some(&cancel)).await }).await
    }

    /// See [`crate::Hold::hand_over`]. If the future is dropped, the hold may be left to lapse.
    pub async fn hand_over(&self) -> Result<String> {
        self.check().await?;
        let hold = self.inner.clone();
        detached(|_| async move { hand_over(&hold).await }).await
    }

    /// Itself and its outer holds, unless they have been released.
    pub(super) fn nesting(&self) -> Vec<crate::Hold> {
        self.outer.iter().chain([&self.inner]).filter(|hold| hold.grant.state().tenure.guards > 0).cloned().collect()
    }

    async fn wait_while(&self, condition: fn(&Lease) -> bool) -> Option<Loss> {
        poll_fn(|context| {
            let mut state = self.inner.grant.state();
            state.lease.review(Moment::now());
            if state.lease.told.is_some() || !condition(&state.lease) {
                return Poll::Ready(state.lease.told);
            }
            if !state.sleepers.iter().any(|waker| waker.will_wake(context.waker())) {
                state.sleepers.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}

impl Guard {
    pub(super) fn new(inner: crate::Hold, outer: Vec<crate::Hold>) -> Self {
        Self { hold: Hold { inner, outer }, has_arrived: false, has_left: false }
    }

    /// Fails if the hold may not have covered the work, or if the server did not answer. The release goes on if the
    /// future is dropped.
    pub async fn release(self) -> Result<()> {
        self.leave(false).await
    }

    /// Like `release`, and ends `min_hold` too, so that a failed job can be tried again.
    pub async fn release_now(self) -> Result<()> {
        self.leave(true).await
    }

    async fn leave(mut self, skips_min_hold: bool) -> Result<()> {
        // The guard goes along, so that it still releases if the runtime never runs the task.
        detached(|_| async move {
            let guard = &mut self;
            guard.has_left = true;
            guard.hold.inner.leave(skips_min_hold).await
        })
        .await
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let hold = &self.hold.inner;
        if !self.has_left
            && let Some(ending) = hold.begin_leaving(!self.has_arrived)
        {
            hold.client.release_later(ending);
            hold.client.forget(&hold.grant);
        }
    }
}

impl Deref for Guard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.hold
    }
}
