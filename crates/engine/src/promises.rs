//! A reply that promises something is kept until nothing can make this server forget it. `safety` says when that is.

use crate::error::Error;
use crate::safety::{Beat, Needs, Report, Safety, Ticket};
use crate::state::State;
use crate::time::{Micros, Now, from_ms, to_ms};
use crate::wait::agenda::Task;
use crate::wait::budget::{self, Budget};
use crate::wait::outbox::{Lane, Promise};
use crate::wait::unconfirmed::Term;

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
        // Without confirming, the server reports from this timer, and not before it sleeps.
        if !self.safety.waits_for_replicas() && self.outbox.has_unstamped(Lane::EveryReplica) {
            self.confirm_by(steady);
        }
        self.plan_confirming(steady);
    }

    /// Gives up on a promise, takes back what it newly granted, and gives the error for its client.
    pub fn fail_promise(&mut self, ticket: Ticket, holds: &[Term], lane: Lane) -> Error {
        for term in holds {
            if self.unconfirmed.fail(ticket, term) {
                self.agenda.add(Task::Key(term.hold.0.clone()));
            }
        }
        match self.safety.check_journal() {
            _ if holds.is_empty() => Error::WriteNotConfirmed,
            Err(error) => error,
            Ok(()) if lane == Lane::EveryReplica => Error::NotOnEveryReplica(to_ms(self.safety.grace())),
            Ok(()) if self.safety.waits_for_replicas() => Error::NotConfirmed,
            Ok(()) => Error::NotSynced,
        }
    }

    /// Every promise of the lane up to this ticket has all the replicas that it needs.
    fn confirmed(&self, lane: Lane) -> Ticket {
        let usual = if self.safety.waits_for_replicas() { self.outbox.confirmed(Lane::Usual) } else { Ticket::MAX };
        match lane {
            Lane::EveryReplica if self.safety.has_roster() => usual.min(self.outbox.confirmed(lane)),
            _ => usual,
        }
    }

    /// Every promise up to this ticket has all that any could need, from the replicas and from the disk.
    fn safe(&self) -> Ticket {
        self.confirmed(Lane::EveryReplica).min(self.safety.durable())
    }

    /// What is to become of the lane's oldest promise now, if anything. A slow disk is waited for, however long it takes.
    fn fate_of_oldest(&self, lane: Lane, steady: Micros) -> Option<(Lane, Fate)> {
        let (ticket, promise) = self.outbox.oldest(lane)?;
        let (is_confirmed, is_synced) = (ticket <= self.confirmed(lane), promise.sync <= self.safety.durable());
        if is_confirmed && is_synced {
            Some((lane, Fate::Kept))
        } else if !is_confirmed && promise.since + from_ms(self.settings.confirm_timeout_ms) <= steady {
            Some((lane, Fate::TimedOut))
        } else {
            (!is_synced && self.safety.check_journal().is_err()).then_some((lane, Fate::JournalFailed))
        }
    }

    fn next_fate(&self, steady: Micros) -> Option<(Lane, Fate)> {
        Lane::ALL.into_iter().find_map(|lane| self.fate_of_oldest(lane, steady))
    }

    /// Answers the promises that need wait no longer or cannot be kept, as far as the budget goes.
    pub fn end_due_promises(&mut self, steady: Micros, budget: &mut Budget) {
        while !budget.is_spent()
            && let Some((lane, fate)) = self.next_fate(steady)
            && let Some((ticket, Promise { address, answer, holds, since, .. })) = self.outbox.take_oldest(lane)
        {
            let answer = if fate == Fate::Kept {
                holds.iter().for_each(|term| self.unconfirmed.confirm(ticket, term));
                self.history.confirmations.add(steady - since);
                answer
            } else {
                self.history.confirm_timeouts += u64::from(fate == Fate::TimedOut);
                Err(self.fail_promise(ticket, &holds, lane))
            };
            self.outbox.send(address, answer);
            budget.spend(budget::WAKE + holds.len() * budget::ENTRY);
        }
        self.unconfirmed.catch_up(self.safe(), budget.allows(budget::ENTRY));
        self.safety.replicated(self.outbox.confirmed(Lane::EveryReplica), budget.allows(budget::ENTRY));
        self.plan_confirming(steady);
    }

    /// Ends every promise at once, with this error for a hold.
    pub fn fail_all_promises(&mut self, error: &Error) {
        for lane in Lane::ALL {
            while let Some((_, Promise { address, holds, .. })) = self.outbox.take_oldest(lane) {
                self.outbox.send(address, Err(if holds.is_empty() { Error::WriteNotConfirmed } else { error.clone() }));
            }
        }
    }

    fn needs(&self, has_locks: bool) -> Needs {
        Needs { frequent_beats: self.keepalive.live > 0 || self.unconfirmed.first_failed().is_some(), has_locks }
    }

    /// Whether any lane passes the test, among those whose promises wait for replicas.
    fn any_lane(&self, test: impl Fn(Lane) -> bool) -> bool {
        test(Lane::EveryReplica) || (self.safety.waits_for_replicas() && test(Lane::Usual))
    }

    fn awaits_replicas(&self) -> bool {
        self.any_lane(|lane| self.outbox.oldest(lane).is_some())
    }

    pub fn plan_confirming(&mut self, steady: Micros) {
        let has_work =
            self.next_fate(steady).is_some() || self.unconfirmed.first_failed().is_some_and(|it| it <= self.safe());
        if has_work || self.awaits_replicas() {
            self.confirm_by(steady + WHILE_WAITING);
        } else if let Some(time) = self.safety.next_report(self.needs(false), steady) {
            self.confirm_by(time.max(steady + WHILE_WAITING));
        }
    }

    fn confirm_by(&mut self, time: Micros) {
        if self.confirm_at.is_none_or(|planned| time < planned) {
            if let Some(planned) = self.confirm_at.replace(time) {
                self.agenda.remove_at(planned, Task::Confirm);
            }
            self.agenda.add_at(time, Task::Confirm);
        }
    }

    pub fn wants_report(&self, steady: Micros) -> bool {
        self.safety.is_primary() && (self.awaits_replicas() || self.safety.wants_report(self.needs(false), steady))
    }

    /// Gives the beat to stream, if one is due and `may_write`.
    pub fn take_report(&mut self, report: Report, may_write: bool, now: Now) -> Option<Beat> {
        let (offset, needs) = (report.offset, self.needs(report.has_locks));
        let has_new_promises = self.any_lane(|lane| self.outbox.has_unstamped(lane));
        let confirmed = self.watching_doubt(now, |safety| safety.acknowledged(report, has_new_promises, now));
        self.outbox.stamp(offset, [confirmed.majority, confirmed.all]);
        // Waking their clients brings another turn, and with it another report and the next slice.
        self.end_due_promises(now.steady, &mut Budget(self.settings.slice));
        let beat = if may_write { self.safety.take_beat(needs, offset, now) } else { None };
        if beat.as_ref().is_some_and(|beat| beat.status.is_some()) {
            self.safety.note_group(now.steady);
        }
        self.plan_confirming(now.steady);
        beat
    }

    /// Serves the waiters if `change` ends a grace before its time.
    pub fn watching_doubt<R>(&mut self, now: Now, change: impl FnOnce(&mut Safety) -> R) -> R {
        let was_in_doubt = self.safety.is_in_any_doubt(now.steady);
        let result = change(&mut self.safety);
        if was_in_doubt && !self.safety.is_in_any_doubt(now.steady) {
            self.recheck_all();
        }
        result
    }
}
