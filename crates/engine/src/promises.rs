//! A reply that promises something is kept until nothing can make this server forget it. `safety` says when that is.

use crate::error::Error;
use crate::safety::{Beat, Report, Ticket};
use crate::state::State;
use crate::time::{Micros, Now, from_ms};
use crate::wait::agenda::Task;
use crate::wait::budget::{self, Budget};
use crate::wait::outbox::Promise;
use crate::wait::unconfirmed::Promised;

/// With `io-threads`, nothing else may wake Redis 8.8 for an acknowledgement.
const WHILE_WAITING: Micros = from_ms(1);

#[derive(PartialEq)]
enum Fate {
    Kept,
    TimedOut,
    JournalFailed,
}

impl State {
    /// The writes that it promises have just been committed.
    pub fn keep_back(&mut self, ticket: Ticket, promise: Promise) {
        let steady = promise.since;
        promise.holds.iter().for_each(|term| self.unconfirmed.promise(ticket, term));
        self.outbox.keep(ticket, promise);
        self.plan_confirming(steady);
    }

    /// Gives up on a promise, takes back what it newly granted, and gives the error for its client.
    pub fn fail_promise(&mut self, ticket: Ticket, holds: &Promised) -> Error {
        for term in holds {
            if self.unconfirmed.fail(ticket, term) {
                self.agenda.add(Task::Key(term.hold.0.clone()));
            }
        }
        match self.safety.check_journal() {
            _ if holds.is_empty() => Error::WriteNotConfirmed,
            Err(error) => error,
            Ok(()) if self.safety.waits_for_replicas() => Error::NotConfirmed,
            Ok(()) => Error::NotSynced,
        }
    }

    /// Every promise up to this ticket has all the replicas that it needs.
    fn confirmed(&self) -> Ticket {
        if self.safety.waits_for_replicas() { self.outbox.confirmed() } else { Ticket::MAX }
    }

    /// Every promise up to this ticket has all that it needs, from the replicas and from the disk.
    fn safe(&self) -> Ticket {
        self.confirmed().min(self.safety.durable())
    }

    /// What is to become of the oldest promise now, if anything. A slow disk is waited for, however long it takes.
    fn fate_of_oldest(&self, steady: Micros) -> Option<Fate> {
        let (ticket, promise) = self.outbox.oldest()?;
        let (is_confirmed, is_synced) = (ticket <= self.confirmed(), promise.sync <= self.safety.durable());
        if is_confirmed && is_synced {
            Some(Fate::Kept)
        } else if !is_confirmed && promise.since + from_ms(self.settings.confirm_timeout_ms) <= steady {
            Some(Fate::TimedOut)
        } else {
            (!is_synced && self.safety.check_journal().is_err()).then_some(Fate::JournalFailed)
        }
    }

    /// Answers the promises that need wait no longer or cannot be kept, as far as the budget goes.
    pub fn end_due_promises(&mut self, steady: Micros, budget: &mut Budget) {
        while !budget.is_spent()
            && let Some(fate) = self.fate_of_oldest(steady)
            && let Some((ticket, Promise { address, answer, holds, since, .. })) = self.outbox.take_oldest()
        {
            let answer = if fate == Fate::Kept {
                holds.iter().for_each(|term| self.unconfirmed.confirm(ticket, term));
                self.history.confirmations.add(steady - since);
                answer
            } else {
                self.history.confirm_timeouts += u64::from(fate == Fate::TimedOut);
                Err(self.fail_promise(ticket, &holds))
            };
            self.outbox.send(address, answer);
            budget.spend(budget::WAKE + holds.len() * budget::ENTRY);
        }
        self.unconfirmed.catch_up(self.safe(), budget.allows(budget::ENTRY));
        self.plan_confirming(steady);
    }

    /// Ends every promise at once, with this error for a hold.
    pub fn fail_all_promises(&mut self, error: &Error) {
        while let Some((_, Promise { address, holds, .. })) = self.outbox.take_oldest() {
            self.outbox.send(address, Err(if holds.is_empty() { Error::WriteNotConfirmed } else { error.clone() }));
        }
    }

    /// A keep-alive hold is vouched for only from the last instant that is confirmed, and a promise that has failed may
    /// yet be confirmed.
    fn needs_beats(&self) -> bool {
        self.keepalive.live > 0 || self.unconfirmed.first_failed().is_some()
    }

    fn awaits_replicas(&self) -> bool {
        self.safety.waits_for_replicas() && self.outbox.unconfirmed() > 0
    }

    pub fn plan_confirming(&mut self, steady: Micros) {
        let next_beat = || self.safety.next_beat(self.needs_beats(), steady);
        let has_work = self.fate_of_oldest(steady).is_some()
            || self.unconfirmed.first_failed().is_some_and(|it| it <= self.safe());
        let time = if has_work || self.awaits_replicas() { Some(steady) } else { next_beat() };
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
        self.safety.is_primary() && (self.safety.has_news_for_replicas() || self.awaits_replicas() || is_beat_due())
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
            self.end_due_promises(now.steady, &mut Budget(self.settings.slice));
        }
        let beat = if may_write { self.safety.take_beat(self.needs_beats(), offset, now.steady) } else { None };
        self.plan_confirming(now.steady);
        beat
    }
}
