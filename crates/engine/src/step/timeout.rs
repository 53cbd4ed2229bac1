//! One slice of the agenda.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::visit::{Rest, Step};
use crate::error::Error;
use crate::reply::{Answer, Reply};
use crate::request::{Address, Request};
use crate::rules::deadlock::Search;
use crate::rules::plan::Moment;
use crate::rules::view::Asker;
use crate::rules::{inspect, why};
use crate::server::{OpenKey, Probe, Server};
use crate::value::ClientId;
use crate::wait::agenda::Task;
use crate::wait::budget::{self, Budget};
use crate::wait::waiter::{Turn, Waiter};

impl<S: Server> Step<'_, S> {
    pub fn timeout(&mut self, search: &mut Option<Box<Search>>) {
        (self.is_timer, self.budget) = (true, Budget(self.state.settings.slice));
        while self.drain(&[])
            && !self.budget.is_spent()
            && let Some(task) = self.state.agenda.pop(self.now)
        {
            self.running.push(task.clone());
            let is_done = match task {
                Task::Tidy(_) | Task::Key(_) | Task::Grant(_) => {
                    self.work.insert(task);
                    true
                }
                Task::GiveUp(turn) => self.give_up(turn),
                Task::StopWatching(turn) => self.stop_watching(turn),
                Task::Postponed => self.run_postponed(),
                Task::Orphan(client) => self.orphan(client),
                Task::Recheck => self.recheck(),
                Task::Confirm => {
                    if let Some(planned) = self.state.confirm_at.take() {
                        self.state.agenda.remove_at(planned, Task::Confirm);
                    }
                    self.state.end_due_promises(self.now.steady, &mut self.budget);
                    true
                }
                Task::Inbox(inbox) => self.tend_inbox(inbox),
                Task::Deadlocks => self.find_deadlocks(search),
                Task::Bookkeeping => self.keep_books(),
            };
            if is_done {
                self.running.pop();
                continue;
            }
            // Waits end in the order of their times, since one that leaves may let the next in.
            if let Some(task) = self.running.pop_if(|task| matches!(task, Task::GiveUp(_) | Task::StopWatching(_))) {
                self.state.agenda.add_at(0, task);
            }
            break;
        }
        self.state.slice = (self.budget, self.now.steady);
    }

    /// Its keys come first: a lease that lapsed before a wait ran out must not lose to a late timer.
    fn give_up(&mut self, turn: Turn) -> bool {
        // A newer request may have taken the turn over since this was put off.
        let is_due = |waiter: &&Arc<Waiter>| waiter.gives_up() <= self.now.steady;
        let Some(waiter) = self.state.queues.waiter(turn).filter(is_due).cloned() else { return true };
        let is_settled = self.settle(&waiter.request.keys, &[]);
        if is_settled && waiter.is_waiting() {
            let answer = self.refusal(&waiter);
            self.take_out(&waiter, waiter.after_leaving(self.now.steady), Rest::Unseen);
            self.budget.spend(budget::WAKE);
            self.state.history.wait_timeouts += 1;
            self.state.outbox.send(waiter.address, answer);
        }
        is_settled
    }

    /// The reply to a wait that ends with nothing.
    fn refusal(&mut self, waiter: &Waiter) -> Answer {
        let Waiter { request, owner, turn, .. } = waiter;
        let (asker, keys) =
            (Asker { owner, entry: None, acquire: Some(request) }, if request.why { &request.keys[..] } else { &[] });
        self.budget.spend(keys.iter().map(budget::key).sum());
        let views: Vec<_> = keys.iter().map(|key| self.read(key, false, asker)).collect();
        why::refusal(&self.moment(), request, *turn, &views)
    }

    /// `CLIENT UNBLOCK`: ends the client's wait, with the reply that it would get if its time had run out.
    pub fn interrupt(&mut self, client: ClientId) -> Answer {
        let (address, state) = (Address::Blocked(client), &mut *self.state);
        if let Some(inbox) = state.outbox.inboxes.read_by(client) {
            return Ok(state.outbox.inboxes.read(inbox, self.now.steady, &mut state.agenda));
        } else if let Some((ticket, promise)) = state.outbox.take(address) {
            return Err(state.fail_promise(ticket, &promise.holds, promise.lane));
        }
        let Some(turn) = state.queues.turn_of(address) else { return Ok(Reply::Nil) };
        let answer = match (state.queues.waiter(turn).cloned(), state.queues.postponed(turn).map(|it| &it.request)) {
            (Some(waiter), _) => self.refusal(&waiter),
            (None, None | Some(Request::Await { .. })) => Ok(Reply::Number(0)),
            (None, Some(_)) => Ok(Reply::Nil),
        };
        self.state.abandon(address, self.now);
        answer
    }

    fn stop_watching(&mut self, turn: Turn) -> bool {
        let Some(watcher) = self.state.queues.watcher(turn) else { return true };
        let (key, watch) = (watcher.key.clone(), watcher.watch);
        if !self.settle(std::slice::from_ref(&key), &[]) {
            return false;
        }
        let answer = self.server.check_slot(&key).map_err(Error::Unserved).map(|()| {
            let (open, moment) = (self.server.open(key.db, &key.name, false), Moment::new(self.state, self.now));
            Reply::Number(inspect::is_met(&moment, &key, open.lock(), watch).into())
        });
        self.dismiss(turn, answer);
        true
    }

    fn run_postponed(&mut self) -> bool {
        while let Some((turn, postponed)) = self.state.queues.first_postponed() {
            if self.budget.is_spent() {
                return false;
            }
            let (caller, request) = (postponed.caller, &postponed.request);
            let is_abandoned = caller.slip.is_some_and(|slip| self.state.outbox.inboxes.closed_at(slip).is_none());
            let probe = |key| match request.writes() {
                true => self.server.probe(key),
                false => self.server.check_slot(key).map_or_else(Probe::Refused, |()| Probe::Writable),
            };
            let answer = match request.keys().iter().map(probe).find(|probe| *probe != Probe::Writable) {
                _ if is_abandoned => Ok(Reply::Nil),
                Some(Probe::Refused(cause)) => Err(Error::Unserved(cause)),
                Some(_) => {
                    self.wait_for_pause(Task::Postponed);
                    return true;
                }
                None => match self.attempt(caller, request, true) {
                    Some(answer) => answer,
                    None => return false,
                },
            };
            self.budget.spend(request.keys().iter().map(budget::key).sum());
            if answer == Ok(Reply::Blocked) {
                self.state.queues.resume(turn, &mut self.state.agenda);
            } else {
                self.dismiss(turn, answer);
            }
        }
        true
    }

    fn orphan(&mut self, client: ClientId) -> bool {
        while self.drain(&[]) && !self.budget.is_spent() && !self.is_paused {
            let Some(key) = self.state.keepalive.next_key_of(client) else { return true };
            self.work.insert(Task::Key(key));
        }
        false
    }

    /// Goes round the keys that are waited for, and those whose orphans are not stored yet.
    fn recheck(&mut self) -> bool {
        while self.drain(&[]) && !self.budget.is_spent() && !self.is_paused {
            let (last, left) = &mut self.state.recheck;
            let from = last.as_ref().map_or(Unbounded, Excluded);
            let next =
                self.state.queues.keys(from).take(1).chain(self.state.keepalive.strays(from).take(1)).min().cloned();
            match next {
                None => (*last, *left) = (None, Budget(0)),
                Some(_) if left.is_spent() => {}
                Some(key) => {
                    left.spend(budget::key(&key));
                    self.work.insert(Task::Key(last.insert(key).clone()));
                    continue;
                }
            }
            return true;
        }
        false
    }

    fn keep_books(&mut self) -> bool {
        let log_length = self.state.settings.log_length;
        let count = self.state.history.excess(log_length).min(self.budget.allows(budget::ENTRY));
        self.state.history.trim(log_length, count);
        self.budget.spend(count * budget::ENTRY);
        let (removals, mut context) = self.state.removal_context();
        removals.work(&mut context, &mut self.budget);
        removals.is_empty() && context.history.excess(log_length) == 0
    }
}
