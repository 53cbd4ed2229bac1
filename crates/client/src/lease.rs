//! What this process knows of one hold, and when it counts as lost.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::claim::{Claim, Grant};
use crate::clock::Moment;
use crate::link::Ticket;
use crate::{Loss, lock};

/// While a replica is away, the server renews a longer lease by only about this much.
const SHORT_LEASE: Duration = Duration::from_secs(30);

pub struct Lease {
    pub claim: Claim,
    pub seats: Vec<u32>,
    state: Mutex<State>,
    changed: Condvar,
}

pub struct State {
    pub fence: i64,
    /// The most holders that the hold may be tolerating. `u32::MAX` if it is shared.
    pub limit: u32,
    /// More than one after re-entry.
    pub guards: usize,
    /// The hold is sure to last until then.
    pub end: Moment,
    /// How long before the end the holder is told.
    notice: Duration,
    /// It never changes once it is set.
    pub loss: Option<Loss>,
    /// A renewal has been sent since the last one that succeeded.
    tried: bool,
    /// This process slept past the notice, and keep-alive may have kept the hold. A renewal has until then to show it.
    reprieve: Option<Moment>,
    /// Of the last request that went through the inbox.
    ticket: Option<Ticket>,
}

impl Lease {
    pub fn new(claim: Claim, Grant { fence, lease_end, seats }: Grant) -> Self {
        let (limit, notice) = (claim.terms.limit(), claim.ttl() / 5);
        let state = State {
            fence,
            limit,
            guards: 1,
            end: lease_end,
            notice,
            loss: None,
            tried: false,
            reprieve: None,
            ticket: None,
        };
        Self { claim, seats, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// The key that routes its commands.
    pub fn key(&self) -> &[u8] {
        &self.claim.keys[0]
    }

    /// Brought up to date with the clock, since a paused process may wake before its timer does.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.judge(lock(&self.state))
    }

    fn verdict_at(&self, state: &State) -> Moment {
        state.reprieve.unwrap_or(state.end - state.notice)
    }

    fn judge<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        if state.loss.is_none() && self.verdict_at(&state).has_come() {
            if self.claim.terms.keepalive && !state.tried && state.reprieve.is_none() {
                state.reprieve = Some(Moment::now() + self.claim.ttl());
            } else {
                self.mark(&mut state, Loss::Expired);
            }
        }
        state
    }

    fn mark(&self, state: &mut State, loss: Loss) -> Option<Loss> {
        let earlier = state.loss;
        state.loss.get_or_insert(loss);
        state.ticket = None;
        self.changed.notify_all();
        earlier
    }

    /// Gives the loss that came before this one, which then stands.
    pub fn lose(&self, loss: Loss) -> Option<Loss> {
        self.mark(&mut self.state(), loss)
    }

    /// Waits out a reprieve.
    pub fn check(&self) -> Option<Loss> {
        self.wait_while(|state| state.reprieve.is_some())
    }

    /// Ends early with a loss.
    pub fn wait_while(&self, condition: impl Fn(&State) -> bool) -> Option<Loss> {
        let mut state = self.state();
        while state.loss.is_none() && condition(&state) {
            let nap = self.verdict_at(&state).nap();
            state = self.judge(self.changed.wait_timeout(state, nap).unwrap_or_else(PoisonError::into_inner).0);
        }
        state.loss
    }

    /// False if there is nothing left to renew.
    pub fn begin_renewal(&self) -> bool {
        let mut state = self.state();
        state.tried = true;
        state.loss.is_none()
    }

    /// A hold is never revived, so this proves that there was no gap.
    pub fn renewed(&self, sent: Moment, sure_for: Duration) {
        let (mut state, ttl) = (lock(&self.state), self.claim.ttl());
        state.end = state.end.max(sent + sure_for);
        state.notice = ttl.min(sure_for.max(SHORT_LEASE)) / 5;
        // A hold that is drained, or at its `max_hold`, gets no reprieve.
        let is_running_out = sure_for < ttl && (state.end - state.notice).has_come();
        (state.tried, state.reprieve) = (is_running_out, None);
        self.changed.notify_all();
    }

    pub fn keep(&self, ticket: Option<Ticket>) {
        let mut state = lock(&self.state);
        state.ticket = ticket.filter(|_| state.loss.is_none());
    }
}
