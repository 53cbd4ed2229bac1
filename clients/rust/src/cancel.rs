//! Ending another thread's wait.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use crate::lock;

/// Cancels the requests that were given it, or a clone of it, by [`Request::cancel_on`](crate::Request::cancel_on).
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    cancelled: bool,
    sleepers: HashMap<u64, Waker>,
    last_sleeper: u64,
}

impl Cancel {
    /// One that is not cancelled yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails its requests, present and future. The holds that they have already returned stay.
    pub fn cancel(&self) {
        let mut state = lock(&self.0);
        state.cancelled = true;
        state.sleepers.values().for_each(Waker::wake_by_ref);
    }

    /// Whether `cancel` has been called.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    /// For as long as the result lives, `cancel` wakes the waker.
    pub(crate) fn alarm(&self, waker: &Waker) -> Alarm<'_> {
        let mut state = lock(&self.0);
        state.last_sleeper += 1;
        let id = state.last_sleeper;
        state.sleepers.insert(id, waker.clone());
        Alarm(self, id)
    }
}

pub(crate) struct Alarm<'a>(&'a Cancel, u64);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        let Self(Cancel(state), id) = self;
        lock(state).sleepers.remove(id);
    }
}
