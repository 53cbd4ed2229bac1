//! A reply that promises something is kept until nothing can make this server forget it. `safety` says when that is.

use crate::error::Error;
use crate::reply::Answer;
use crate::request::Address;
use crate::safety::{Beat, Report};
use crate::state::State;
use crate::time::{Micros, Now, from_ms};
use crate::wait::agenda::Task;
use crate::wait::budget::{self, Budget};
use crate::wait::outbox::Promise;
use crate::wait::unconfirmed::{Promised, Ticket};

/// With `io-threads`, nothing else may wake Redis 8.8 for an acknowledgement.
const WHILE_WAITING: Micros = from_ms(1);

impl State {
    /// The writes that `answer` promises have just been committed.
    pub fn promise(&mut self, address: Address, answer: Answer, holds: Promised, steady: Micros) {
        holds.iter().for_each(|term| self.unconfirmed.promise(self.outbox.next_ticket(), term));
        self.outbox.keep(Promise { address, answer, holds, since: steady });
        self.plan_confirming(steady);
    }

    /// Gives up on a promise, takes back what it newly granted, and gives the error for its client.
    pub fn fail_promise(&mut self, ticket: Ticket, promise: &Promise) -> Error {
        for term in &promise.holds {
            if self.unconfirmed.fail(ticket, term) {
                self.agenda.add(Task::Key(term.hold.0.clone()));
            }
        }
        if promise.holds.is_empty() { Error::WriteNotConfirmed } else { Error::NotConfirmed }
    }

    /// One slice of the promises that need wait no longer, or have waited too long.
    pub fn end_due_promises(&mut self, steady: Micros, budget: &mut Budget) {
        self.keep_promises(steady, budget);
        let timeout = from_ms(self.settings.confirm_timeout_ms);
        while !budget.is_spent()
            && self.safety.waits_for_replicas()
            && let Some((ticket, promise)) = self.outbox.take_oldest(|_, promise| promise.since + timeout <= steady)
        {
            let error = self.fail_promise(ticket, &promise);
            self.history.confirm_timeouts += 1;
            self.outbox.send(promise.address, Err(error));
            budget.spend(budget::WAKE + promise.holds.len() * budget::ENTRY);
        }
        self.confirm_at = None;
        self.plan_confirming(steady);
    }

    /// Ends every promise at once, with this error for a hold.
    pub fn fail_all_promises(&mut self, error: &Error) {
        while let Some((_, Promise { address, holds, .. })) = self.outbox.take_oldest(|_, _| true) {
            self.outbox.send(address, Err(if holds.is_empty() { Error::WriteNotConfirmed } else { error.clone() }));
        }
    }

    /// A keep-alive hold is vouched for only from the last instant that is confirmed, and a promise that has failed may
    /// yet be confirmed.
    fn needs_beats(&self) -> bool {
        self.keepalive.live > 0 || self.unconfirmed.has_failed()
    }

    pub fn plan_confirming(&mut self, steady: Micros) {
        let next_beat = || self.safety.next_beat(self.needs_beats(), steady);
        let is_left_over = !self.safety.waits_for_replicas() && self.unconfirmed.has_failed();
        let time = if self.outbox.unconfirmed() > 0 || is_left_over { Some(steady) } else { next_beat() };
        if let Some(time) = time.map(|time| time.max(steady + WHILE_WAITING))
            && self.confirm_at.is_none_or(|planned| time < planned)
        {
            if let Some(planned) = self.confirm_at.replace(time) {
                self.agenda.remove_at(planned, Task::Confirm);
            }
            self.agenda.add_at(time, Task::Confirm);
        }
    }

    pub fn wants_report(&self, steady: Micros) -> bool {
        let is_beat_due = || self.safety.next_beat(self.needs_beats(), steady).is_some_and(|time| time <= steady);
        self.safety.is_primary()
            && (self.safety.has_news_for_replicas() || self.outbox.unconfirmed() > 0 || is_beat_due())
    }

    /// Gives the beat to stream, if one is due and `may_write`.
    pub fn take_report(&mut self, report: Report, may_write: bool, now: Now) -> Option<Beat> {
        let (offset, was_in_doubt) = (report.offset, self.safety.doubt_left(now.steady) > 0);
        if let Some(confirmed) = self.safety.acknowledged(report, self.outbox.has_unstamped(), now) {
            if was_in_doubt && self.safety.doubt_left(now.steady) == 0 {
                self.recheck_all();
            }
            self.outbox.stamp(offset, confirmed);
            // Waking their clients brings another turn, and with it another report and the next slice.
            self.keep_promises(now.steady, &mut Budget(self.settings.slice));
        }
        let beat = if may_write { self.safety.take_beat(self.needs_beats(), offset, now.steady) } else { None };
        self.plan_confirming(now.steady);
        beat
    }

    /// Sends the replies that need wait no longer, as far as the budget goes.
    fn keep_promises(&mut self, steady: Micros, budget: &mut Budget) {
        let confirmed = if self.safety.waits_for_replicas() { self.outbox.confirmed() } else { Ticket::MAX };
        while !budget.is_spent()
            && let Some((ticket, promise)) = self.outbox.take_oldest(|ticket, _| ticket <= confirmed)
        {
            promise.holds.iter().for_each(|term| self.unconfirmed.confirm(ticket, term));
            self.history.confirmations.add(steady - promise.since);
            self.outbox.send(promise.address, promise.answer);
            budget.spend(budget::WAKE + promise.holds.len() * budget::ENTRY);
        }
        self.unconfirmed.catch_up(confirmed, budget.allows(budget::ENTRY));
    }
}
