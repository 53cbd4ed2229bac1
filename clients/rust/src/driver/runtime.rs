//! Where a caller's waits happen. The rules are written once, as async functions, and a blocking caller's never suspend.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use redis::Value;

use super::inbox::Listener;
use crate::lock;
use crate::protocol::failure::Result;

pub enum Runtime {
    Threads,
    #[cfg(feature = "tokio")]
    Tokio(crate::tokio::Couriers),
}

/// Runs work whose runtime is [`Runtime::Threads`].
pub fn finish<T>(work: impl Future<Output = T>) -> T {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("with threads, every wait blocks"),
    }
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Runtime {
    /// The waker with which `nap` can be ended early.
    pub async fn waker(&self) -> Waker {
        match self {
            Self::Threads => Arc::new(Unparker(thread::current())).into(),
            #[cfg(feature = "tokio")]
            Self::Tokio(_) => std::future::poll_fn(|context| Poll::Ready(context.waker().clone())).await,
        }
    }

    /// It may end sooner for no reason.
    pub async fn nap(&self, time: Duration) {
        match self {
            Self::Threads => thread::park_timeout(time),
            #[cfg(feature = "tokio")]
            Self::Tokio(_) => crate::tokio::nap(time).await,
        }
    }
}

/// For one reply, which another thread delivers.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Slot>>);

#[derive(Default)]
struct Slot {
    letter: Option<Result<Value>>,
    sleeper: Option<Waker>,
}

impl Mailbox {
    pub fn listener(&self) -> Listener {
        let mailbox = self.clone();
        Arc::new(move |reply| {
            let Slot { letter, sleeper } = &mut *lock(&mailbox.0);
            letter.get_or_insert(reply);
            if let Some(waker) = sleeper.take() {
                waker.wake();
            }
        })
    }

    /// If there is no reply yet, `waker` hears of it.
    pub fn take(&self, waker: &Waker) -> Option<Result<Value>> {
        let Slot { letter, sleeper } = &mut *lock(&self.0);
        *sleeper = Some(waker.clone());
        letter.take()
    }
}
