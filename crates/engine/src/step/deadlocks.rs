//! When the search for deadlocks runs, and what follows from it.

use std::mem;
use std::sync::Arc;

use super::visit::Step;
use crate::rules::deadlock::Search;
use crate::rules::plan::Moment;
use crate::server::Server;
use crate::time::{Micros, from_ms};
use crate::wait::waiter::{BEHIND, Waiter};

/// How long a wait lasts before it is looked into, and the pause between two searches.
const PATIENCE: Micros = from_ms(200);

impl<S: Server> Step<'_, S> {
    /// For a waiter that is about to join its queues.
    pub(super) fn suspect(&mut self, waiter: &Waiter) {
        if waiter.pins() {
            self.state.plan_search(self.now.steady + PATIENCE);
        }
    }

    /// False if the budget ran out first.
    pub(super) fn find_deadlocks(&mut self, running: &mut Option<Box<Search>>) -> bool {
        // Taken out, so that a search which panics is not gone on with.
        let Some(mut search) = running.take().or_else(|| self.begin_search()) else { return true };
        while !self.budget.is_spent() {
            if let Some((victim, error)) = search.victims.pop() {
                // Another deadlock may have been hidden behind this one.
                (self.state.searches.clean_at, self.state.searches.is_urgent) = (None, true);
                self.state.plan_search(self.now.steady);
                if victim.is_waiting()
                    && self.state.queues.waiter(victim.turn).is_some_and(|it| Arc::ptr_eq(it, &victim))
                {
                    self.state.history.deadlocks += 1;
                    self.dismiss(victim.turn, Err(error));
                }
            } else if !search.step(&Moment::new(self.state, self.now), self.server, &mut self.budget) {
                self.state.plan_search(self.now.steady + PATIENCE);
                return true;
            }
        }
        *running = Some(search);
        false
    }

    fn begin_search(&mut self) -> Option<Box<Search>> {
        let (state, steady) = (&mut *self.state, self.now.steady);
        state.searches.next.take_if(|time| *time <= steady)?;
        let is_urgent = mem::take(&mut state.searches.is_urgent);
        // The first conversion, and the first acquire.
        let firsts = [0, BEHIND].map(|from| state.queues.pinners.range(from..).next());
        let oldest = firsts.into_iter().filter_map(|turn| Some(state.queues.waiter(*turn?)?.queued)).min()?;
        let changes = Some(state.queues.changes);
        if !is_urgent && oldest + PATIENCE > steady {
            state.plan_search(oldest + PATIENCE);
        } else if mem::replace(&mut state.searches.clean_at, changes) == changes {
            state.plan_search(steady + PATIENCE);
        } else {
            return Some(Box::new(Search::new(&self.moment())));
        }
        None
    }
}
