//! A client's command.
//!
//! It first settles what its keys are owed. If that is more than the budget covers, a holder's renewal or release goes
//! ahead, since a crowd's progress cannot alter its outcome. Any other command is postponed until the timer has done the
//! work, or does it all itself where it cannot block. Inside `MULTI` or a script nothing new is put off.

use std::mem;

use smallvec::SmallVec;

use super::visit::{Rest, Step};
use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::invariants::{Phase, checkpoint};
use crate::reply::{Answer, Reply};
use crate::request::{Caller, Renew, Request};
use crate::rules::plan::{Decision, Join, Moment, Plan, Tally};
use crate::rules::view::{Asker, View};
use crate::rules::{acquire, convert, inspect, release, renew, why};
use crate::server::{OpenKey, Server};
use crate::time::{Micros, from_ms};
use crate::top::Top;
use crate::value::Order;
use crate::wait::agenda::Task;
use crate::wait::budget::{self, Budget};
use crate::wait::outbox::Patience;
use crate::wait::queues::Postponed;
use crate::wait::waiter::{Presence, Turn};

/// The commands of one turn share one slice. Without a timer to mark the turn, it is filled again after this long.
const REFILL: Micros = from_ms(10);

type Views = SmallVec<[View; 1]>;

impl<S: Server> Step<'_, S> {
    pub fn command(&mut self, caller: Caller, request: &Request) -> Answer {
        let history = &mut self.state.history;
        match *request {
            Request::Log { count, ref pattern } => {
                Ok(Reply::Log(history.read(self.state.settings.log_length, count, pattern.as_deref())))
            }
            Request::Top { count, reset } => {
                let top = history.top.read(count);
                if reset {
                    history.top = Top::default();
                }
                Ok(Reply::Top(top))
            }
            Request::Inbox { wait } => self.read_inbox(caller, wait),
            _ if !matches!(request, Request::Info { .. }) && !self.server.is_primary() => Err(Error::Replica),
            Request::Resume => {
                let order = Order { by: self.server.who(caller.client), ..Order::default() };
                self.state.resume(order, self.now);
                Ok(Reply::Done)
            }
            Request::Report(ref incident) => {
                let by = self.server.who(caller.client);
                Ok(Reply::Number(history.report(incident, by, self.now.wall, self.state.settings.log_length).into()))
            }
            _ if caller.in_script && request.keeps_alive() => Err(Error::NotInScript("KEEPALIVE")),
            _ if request.promises() && !caller.may_block && self.state.safety.waits_for_replicas() => {
                Err(Error::CannotConfirm)
            }
            // Unlike a blocked connection, an inbox can have any number of them, and the command is no write.
            Request::Await { wait: 1.., reply_to: Some(_), .. } if self.server.is_out_of_memory() => {
                Err(Error::OutOfMemory)
            }
            _ => match request.reply_to() {
                Some(to) => self.reply_to(caller, to, |step, caller| step.on_keys(caller, request)),
                None => self.on_keys(caller, request),
            },
        }
    }

    fn on_keys(&mut self, caller: Caller, request: &Request) -> Answer {
        if !matches!(request, Request::Info { .. }) {
            self.state.safety.may_answer()?;
        }
        let full = self.state.settings.slice;
        if self.now.steady >= self.state.slice.1 + REFILL {
            self.state.slice = (Budget(full), self.now.steady);
        }
        // An ordinary hand-over goes on beside a crowd, but the crowd's own commands do not add to its pauses.
        let in_crowd = request.keys().iter().any(|key| self.state.agenda.was_put_off(key));
        let least = if caller.is_atomic { Budget::UNLIMITED.0 } else { full / 8 };
        let allowance = self.state.slice.0.0.max(if in_crowd { 0 } else { least });
        self.budget = Budget(allowance);
        let answer = self.attempt(caller, request, false);
        self.state.slice.0.spend(allowance.saturating_sub(self.budget.0));
        self.state.history.no_replicas +=
            u64::from(matches!(&answer, Some(Err(error)) if error.is_for_lack_of_nodes()));
        answer.unwrap_or_else(|| {
            // Only inbox requests need this cap. A blocking request takes a connection, so `maxclients` limits those.
            if caller.slip.is_some() && self.state.queues.postponed_size >= self.state.settings.max_queued {
                return Err(Error::TooManyQueued);
            }
            self.state.queues.postpone(Postponed { caller, request: request.clone() });
            // As a timed task, since a read is answered even while writes are paused.
            self.state.agenda.add_at(0, Task::Postponed);
            Ok(Reply::Blocked)
        })
    }

    /// `None` if the command has to be postponed, or to stay so.
    pub(super) fn attempt(&mut self, caller: Caller, request: &Request, is_postponed: bool) -> Option<Answer> {
        if !request.writes() {
            return self.look(caller, request, is_postponed);
        }
        let keys = request.keys();
        let needs_settling = self.needs_settling(request);
        if needs_settling && caller.may_block && !is_postponed && self.state.queues.has_postponed(keys) {
            return None;
        }
        let (entry, acquire) = match request {
            Request::Acquire(request) => (Some(&request.entry), Some(request)),
            Request::Release { entry, .. } => (entry.as_ref(), None),
            _ => (None, None),
        };
        let owner = &request.owner().cloned().or_else(|| acquire.map(|_| self.server.new_owner())).unwrap_or_default();
        let asker = Asker { owner, entry, acquire };

        let budget = self.budget;
        let must_finish = needs_settling && !caller.may_block;
        if must_finish {
            self.budget = Budget::UNLIMITED;
        }
        let views = &mut Views::new();
        if !self.read_settled(keys, asker, needs_settling, views) {
            return None;
        }
        if must_finish {
            self.budget = Budget(budget.0.saturating_sub(Budget::UNLIMITED.0 - self.budget.0));
        }

        self.state.outbox.inboxes.heard(keys, owner);
        let decision = &mut self.decide(caller, request, asker, views);
        checkpoint(Phase::Decide);
        let answer = decision.as_mut().map_err(|error| error.clone()).and_then(|plan| {
            let reply = self.carry_out(keys, owner, plan, |index| views[index].next_lapse)?;
            if plan.promised.is_empty() {
                return Ok(reply);
            }
            let is_new = matches!(plan.tally, Some(Tally::Grant));
            let new_grant = if let (Reply::Grant(grant), true) = (&reply, is_new) { Some(grant) } else { None };
            let for_inbox = caller.slip.zip(new_grant).map(|(slip, grant)| (slip, grant.clone()));
            let patience = match (is_postponed, caller.may_block) {
                (true, _) => Patience::Waits,
                (false, true) => Patience::MayBlock,
                (false, false) => Patience::None,
            };
            self.promise(caller.address(), Ok(reply), mem::take(&mut plan.promised), patience).unwrap_or_else(|| {
                if let Some((slip, grant)) = for_inbox {
                    self.state.outbox.inboxes.granted(slip, keys, &grant);
                }
                Ok(Reply::Blocked)
            })
        });
        self.state.history.deadlocks += u64::from(matches!(answer, Err(Error::Deadlock(_))));
        self.drain(keys);
        Some(answer)
    }

    fn needs_settling(&self, request: &Request) -> bool {
        let (Request::Renew(Renew { keys, owner, .. }) | Request::Release { keys, owner, .. }) = request else {
            return true;
        };
        keys.iter().any(|key| {
            let queued = self.state.queues.get(key).and_then(|queue| queue.of_owner(owner, self.now.steady));
            queued.is_some_and(|waiter| waiter.is_waiting()) || self.state.keepalive.foreign_from(key).is_some()
        })
    }

    /// Fills `views`. False if the keys could not be brought up to date, and `needed` is true.
    fn read_settled(&mut self, keys: &[Key], asker: Asker<'_>, needed: bool, views: &mut Views) -> bool {
        loop {
            let is_settled = self.settle(keys, keys);
            if needed && !is_settled {
                return false;
            }
            views.clear();
            for key in keys {
                let view = self.read(key, true, asker);
                if view.is_stale {
                    self.work.insert(Task::Key(key.clone()));
                }
                views.push(view);
            }
            if !is_settled || self.work.is_empty() {
                return true;
            }
        }
    }

    fn decide(&mut self, caller: Caller, request: &Request, asker: Asker<'_>, views: &[View]) -> Decision {
        let moment = &mut Moment::new(self.state, self.now);
        match request {
            Request::Acquire(request) => acquire::decide(moment, caller, request, asker.owner, views),
            Request::Renew(request) => renew::decide(moment, caller, request, views),
            Request::Release { keys, now, .. } => release::decide(moment, keys, asker, *now, views),
            Request::Convert(request) => convert::decide(moment, caller, request, asker.owner, &views[0]),
            Request::Break { key, fence, drain, reason } => {
                let order = Order { reason: reason.clone(), by: self.server.who(caller.client) };
                release::break_holds(moment, &self.server.open(key.db, &key.name, true), *fence, *drain, order)
            }
            _ => unreachable!("{request:?} is no write"),
        }
    }

    /// `next_lapse` gives what the read phase saw for each key.
    fn carry_out(
        &mut self,
        keys: &[Key],
        owner: &Bytes,
        plan: &mut Plan,
        next_lapse: impl Fn(usize) -> Option<Micros>,
    ) -> Answer {
        let Plan { writes, dismiss, join, tally, answer, .. } = plan;
        // First, since the hand-over must not serve those who leave, nor overtake the one who joins.
        dismiss.iter().for_each(|&turn| self.withdraw(turn));
        if let Some(join) = join.take() {
            match join {
                Join::Line(waiter, presence) => {
                    if presence == Presence::Waiting {
                        self.suspect(&waiter);
                    }
                    // What it replaces may not have been tidied away yet.
                    self.tidy(waiter.turn, Rest::Unseen);
                    self.state.queues.enqueue(waiter, presence, &mut self.state.agenda);
                }
                Join::Watchers(watcher) => self.state.queues.watch(*watcher, &mut self.state.agenda),
            }
            keys.iter().enumerate().for_each(|(index, key)| self.plan_next_look(key, next_lapse(index)));
        }
        let mut intact = true;
        for (key, write) in keys.iter().zip(writes).filter(|(_, write)| !write.is_empty()) {
            // The client sent this work itself, so only what it leads to is charged.
            self.budget.0 = self.budget.0.saturating_add(usize::from(!self.budget.is_spent()) * budget::key(key));
            intact &= self.visit(key, write, None);
        }
        checkpoint(Phase::Answer);
        let history = &mut self.state.history;
        match *tally {
            Some(Tally::Grant) => history.grants += 1,
            Some(Tally::Refusal(index)) => {
                history.refusals += 1;
                history.top.count(&keys[index], |counts| counts.refusals += 1);
            }
            Some(Tally::Wait(index)) => history.top.count(&keys[index], |counts| counts.waits += 1),
            Some(Tally::NothingReleased) => history.released_nothing(owner, self.now.wall),
            Some(Tally::NothingRenewed(index)) => {
                history.renewed_nothing(&keys[index], owner, self.now.wall, self.state.settings.log_length);
            }
            None => {}
        }
        self.announce();
        if intact { mem::replace(answer, Ok(Reply::Nil)) } else { Err(Error::Vanished) }
    }

    /// Ends a request that its owner has released or replaced.
    fn withdraw(&mut self, turn: Turn) {
        let queues = &self.state.queues;
        let request = match queues.postponed(turn).map(|postponed| &postponed.request) {
            Some(Request::Acquire(request)) => Some(request),
            _ => queues.waiter(turn).map(|waiter| &waiter.request),
        };
        self.dismiss(turn, request.map_or(Ok(Reply::Nil), |request| why::withdrawal(&self.moment(), request, turn)));
    }

    /// A command that Redis takes for a read must not write, so it leaves all settling to the timer.
    fn look(&mut self, caller: Caller, request: &Request, is_postponed: bool) -> Option<Answer> {
        let keys = request.keys();
        let key = &keys[0];
        let sees_others = matches!(request, Request::Info { .. } | Request::Await { .. }) && self.server.is_primary();
        let may_postpone = sees_others && caller.may_block && !is_postponed;
        if (is_postponed && !self.settle(keys, &[]))
            || (may_postpone && self.state.agenda.is_behind() && !self.owed(keys).is_empty())
        {
            return None;
        }
        if let Some(owner) = request.owner() {
            self.state.outbox.inboxes.heard(keys, owner);
        }
        let open = self.server.open(key.db, &key.name, false);
        checkpoint(Phase::Read);
        let next_lapse = open.lock().next_lapse().map(|(time, _)| time);
        if sees_others && next_lapse.is_some_and(|time| time <= self.now.wall) {
            // Without this, every look at a quiet lock would step over the same lapsed holds.
            self.state.agenda.add(Task::Key(key.clone()));
            if may_postpone && open.lock().lapsed(self.now.wall).nth(self.state.settings.slice).is_some() {
                return None;
            }
        }
        let moment = &Moment::new(self.state, self.now);
        let decision = match request {
            Request::Check { owner, fence, .. } => inspect::check(moment, key, &open, owner, *fence),
            Request::Guard { owner, fence, .. } => inspect::guard(moment, caller, key, &open, owner, *fence),
            Request::Await { wait, until, .. } => inspect::watch(moment, caller, key, &open, *wait, *until),
            Request::Info { count, .. } => inspect::info(moment, key, &open, *count),
            _ => unreachable!("{request:?} is a write"),
        };
        drop(open);
        Some(decision.and_then(|mut plan| self.carry_out(keys, &Bytes::EMPTY, &mut plan, |_| next_lapse)))
    }
}
