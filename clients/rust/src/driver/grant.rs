//! One hold on the server, as its guards and the renewer share it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::inbox::Ticket;
use super::observation::{Observation, Operation};
use crate::clock::Moment;
use crate::error::{Loss, Result};
use crate::lock;
use crate::protocol::claim::{Claim, Granted};
use crate::protocol::lease::Lease;
use crate::protocol::tenure::Tenure;

/// Hears of each renewal: the hold's new deadline, or why it has none.
pub type RenewalHook = Arc<dyn Fn(Result<Moment>) + Send + Sync>;

pub struct Grant {
    pub claim: Arc<Claim>,
    pub seats: Vec<u32>,
    /// An acquire of its owner got no reply, and may yet arrive.
    pub has_stray: bool,
    pub on_renewal: Option<RenewalHook>,
    state: Mutex<State>,
    changed: Condvar,
}

pub struct State {
    pub lease: Lease,
    pub tenure: Tenure,
    /// Of the last request that went through the inbox.
    pub ticket: Option<Ticket>,
    /// Of the hold, until its outcome is known.
    pub observation: Option<Observation>,
    /// The tasks that wait for the next change.
    pub sleepers: Vec<Waker>,
    was_loss_observed: bool,
}

impl Grant {
    pub fn new(claim: Arc<Claim>, granted: Granted, has_stray: bool, on_renewal: Option<RenewalHook>) -> Self {
        let (lease, tenure) = (Lease::new(&claim, granted.lease_end), Tenure::new(granted.fence, claim.terms.limit()));
        let observation = Some(Observation::begin(Operation::Hold, &claim));
        let state = Mutex::new(State {
            lease,
            tenure,
            ticket: None,
            observation,
            sleepers: Vec::new(),
            was_loss_observed: false,
        });
        Self { claim, seats: granted.seats, has_stray, on_renewal, state, changed: Condvar::new() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Whoever waits for a loss or for the end of a reprieve then looks again.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let before = (state.lease.told, state.lease.reprieve);
        let outcome = change(&mut state);
        if before != (state.lease.told, state.lease.reprieve) {
            self.changed.notify_all();
        }
        state.sleepers.drain(..).for_each(Waker::wake);
        let is_loss = |loss: &Loss| matches!(loss, Loss::Gone | Loss::Expired) && !state.was_loss_observed;
        if let Some(loss) = state.lease.told.filter(is_loss) {
            state.was_loss_observed = true;
            drop(state);
            Observation::begin(Operation::Loss, &self.claim).end(loss);
        }
        outcome
    }

    /// Why the holder must stop, if it must. It waits out a reprieve.
    pub fn check(&self) -> Option<Loss> {
        self.wait_while(|lease| lease.reprieve.is_some())
    }

    /// Ends early with a loss. It reads the clock itself, since a paused process may wake before its timer does.
    pub fn wait_while(&self, condition: impl Fn(&Lease) -> bool) -> Option<Loss> {
        let mut state = self.state();
        loop {
            state.lease.review(Moment::now());
            if state.lease.told.is_some() || !condition(&state.lease) {
                return state.lease.told;
            }
            let nap = state.lease.due_at().nap();
            state = self.changed.wait_timeout(state, nap).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
