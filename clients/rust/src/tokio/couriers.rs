//! What the driver needs from tokio.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use crate::driver::inbox::{Listener, Ticket};
use crate::driver::pool::Sending;
use crate::driver::router::{Router, Via};
use crate::protocol::failure::{self, Failure};
use crate::protocol::resend::Lane;
use crate::{Cancel, Error, Result};

/// The most of tokio's blocking threads that one kind of traffic takes, so that a crowd leaves the rest to the application.
const THREADS: usize = 8;

/// Carries each command to its server on a blocking thread. Releases never wait for the threads of other requests.
pub struct Couriers {
    for_releases: Arc<Semaphore>,
    for_the_rest: Arc<Semaphore>,
}

impl Default for Couriers {
    fn default() -> Self {
        Self { for_releases: Semaphore::new(THREADS).into(), for_the_rest: Semaphore::new(THREADS).into() }
    }
}

impl Couriers {
    pub async fn send(
        &self,
        router: &Arc<Router>,
        key: &[u8],
        command: &Cmd,
        sending: Sending,
        listener: Option<&Listener>,
    ) -> failure::Result<(Value, Option<Ticket>)> {
        let threads = if sending.lane == Lane::Releases { &self.for_releases } else { &self.for_the_rest };
        let mut turn = pin!(threads.clone().acquire_owned());
        let permit = loop {
            match tokio::time::timeout(sending.patience, &mut turn).await {
                Ok(permit) => break permit,
                // Those who have waited behind a silent server share its timeout.
                Err(_) if router.known(key).is_none_or(|pool| pool.is_suspect.load(Relaxed)) => {
                    return Err(Failure::silence("the server did not answer earlier requests in time").unsent());
                }
                Err(_) => {}
            }
        };
        let (router, key, command, listener) = (router.clone(), key.to_vec(), command.clone(), listener.cloned());
        let send = move || {
            let _permit = permit;
            router.send(&key, &command, sending, listener.as_ref().map_or(Via::Pool, Via::Inbox))
        };
        off_the_runtime(send).await.unwrap_or_else(|error| Err(Failure::unreachable(error.to_string())))
    }
}

/// Ends when the task is next woken, or after `time`.
pub async fn nap(time: Duration) {
    let (mut timer, mut has_slept) = (pin!(tokio::time::sleep(time)), false);
    std::future::poll_fn(|context| match std::mem::replace(&mut has_slept, true) {
        true => Poll::Ready(()),
        false => timer.as_mut().poll(context),
    })
    .await;
}

pub async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(explain)
}

/// Runs `work` as a task of its own, so that it can clean up after a caller that has dropped this future. It learns of
/// that through its `Cancel`.
pub async fn detached<T: Send + 'static, Work>(work: impl FnOnce(Cancel) -> Work) -> Result<T>
where
    Work: Future<Output = Result<T>> + Send + 'static,
{
    struct CancelOnDrop(Cancel);

    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }

    let caller = CancelOnDrop(Cancel::new());
    let work = work(caller.0.clone());
    #[cfg(feature = "tracing")]
    let work = tracing::Instrument::in_current_span(work);
    tokio::spawn(work).await.map_err(explain)?
}

/// A task ends early only by a panic, or because the runtime is shutting down.
fn explain(error: JoinError) -> Error {
    error.try_into_panic().map_or(Error::Closed, |panic| std::panic::resume_unwind(panic))
}
