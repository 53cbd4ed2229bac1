//! A step, and its visit to one key.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, thread};

use smallvec::SmallVec;

use crate::bytes::Key;
use crate::commit::{Committed, commit};
use crate::error::Error;
use crate::fences::Fence;
use crate::invariants::{Phase, checkpoint};
use crate::reply::{Answer, Reply};
use crate::request::Address;
use crate::rules::handover::{self, HandOver, Line, Next};
use crate::rules::plan::{Moment, Served, Write};
use crate::rules::upkeep::{self, Upkeep};
use crate::rules::view::string_lapse;
use crate::server::{Content, Event, OpenKey, Server};
use crate::state::State;
use crate::time::{Micros, Now, from_ms};
use crate::value::{Cause, Change, Order};
use crate::wait::agenda::Task;
use crate::wait::budget::{self, Budget};
use crate::wait::outbox::Patience;
use crate::wait::unconfirmed::Promised;
use crate::wait::waiter::{Presence, Turn, Waiter};

/// How long a task that has panicked rests, so that a bug cannot fill the log or a core.
const REST_AFTER_PANIC: Micros = from_ms(100);

/// Whether this step has looked at those who stand behind a waiter that leaves its line.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rest {
    Seen,
    Unseen,
}

pub struct Step<'a, S: Server> {
    pub(super) state: &'a mut State,
    pub(super) server: &'a mut S,
    pub(super) now: Now,
    pub(super) budget: Budget,
    /// Only a timer begins a task that is larger than what is left of the budget.
    pub(super) is_timer: bool,
    /// It has found writes paused.
    pub(super) is_paused: bool,
    pub(super) work: BTreeSet<Task>,
    /// The tasks that have begun and not ended.
    pub(super) running: Vec<Task>,
    events: SmallVec<[(Key, SmallVec<[Event; 8]>); 1]>,
}

/// However the step ends, no task is lost.
impl<S: Server> Drop for Step<'_, S> {
    fn drop(&mut self) {
        while let Some(task) = self.running.pop().or_else(|| self.work.pop_first()) {
            if thread::panicking() {
                self.state.agenda.add_at(self.now.steady + REST_AFTER_PANIC, task);
            } else if self.is_paused {
                self.state.agenda.add(task);
            } else {
                self.state.agenda.put_off(task);
            }
        }
    }
}

impl<'a, S: Server> Step<'a, S> {
    pub fn new(state: &'a mut State, server: &'a mut S, now: Now) -> Self {
        let budget = Budget(0);
        let (work, running, events) = Default::default();
        Self { state, server, now, budget, is_timer: false, is_paused: false, work, running, events }
    }

    pub(super) fn moment(&self) -> Moment<'_> {
        Moment::new(self.state, self.now)
    }

    /// Stores `write`, or with an empty one brings the lock up to date, and hands on whatever room that makes.
    /// `granted` is a waiter that `write` grants to. False if the hold that `write` renews has gone since it was read.
    pub(super) fn visit(&mut self, key: &Key, write: &mut Write, granted: Option<Turn>) -> bool {
        let open = self.server.open(key.db, &key.name, true);
        checkpoint(Phase::Read);
        let (mut content, lock) = (open.content(), open.lock());
        let is_lost =
            |change: &Change| matches!(change, Change::Update { serial, .. } if lock.by_serial(*serial).is_none());
        let intact = !write.changes.iter().any(is_lost);
        // Since the read phase, another module's listener may have put its own data there.
        if !intact || (content.check(false).is_err() && !write.changes.is_empty()) {
            *write = Write::default();
        }

        let mut moment = Moment::new(self.state, self.now).after(write);
        let upkeep = (write.changes.is_empty())
            .then(|| upkeep::decide(&moment, key, lock, self.budget.allows(budget::HOLD), write));
        let queue = self.state.queues.get(key).filter(|_| !upkeep.as_ref().is_some_and(|upkeep| upkeep.is_partial));
        let mut handover = queue.map_or_else(HandOver::default, |queue| {
            let line = Line { key, queue, granted, count: self.budget.allows(budget::WAKE) };
            handover::decide(&mut moment, line, content, lock, write)
        });
        checkpoint(Phase::Decide);

        let Write { changes, events, heal } = write;
        if events.iter().any(|event| matches!(event, Event::Acquire | Event::Convert)) {
            self.state.queues.note_change(key);
        }
        let committed = match heal.filter(|_| content == Content::String { expiry_ms: None }) {
            Some(expiry_ms) => {
                open.expire_string(expiry_ms);
                content = Content::String { expiry_ms: Some(expiry_ms) };
                let log_length = self.state.settings.log_length;
                self.state.history.note(key, self.now.wall, Cause::Healed, Order::default(), log_length);
                Committed::default()
            }
            None => commit(self.state, open, key, changes.drain(..), self.now.wall),
        };

        checkpoint(Phase::Answer);
        if committed.has_orphans {
            self.state.safety.orphaned(self.now);
        }
        if !events.is_empty() {
            self.events.push((key.clone(), mem::take(events)));
        }
        let work = upkeep.map_or(0, |upkeep| self.note_upkeep(key, upkeep)) + handover.conversions / 8;
        self.follow_up(key, content, &mut handover, &committed);
        // Last, so that a visit which was begun within the budget gets somewhere.
        self.budget.spend(budget::key(key) + work * budget::HOLD);
        intact
    }

    fn note_upkeep(&mut self, key: &Key, upkeep: Upkeep) -> usize {
        self.state.keepalive.set_foreign_from(key, upkeep.foreign_from);
        upkeep.unknown.into_iter().for_each(|(client, serial)| self.state.keepalive.unbind(key, client, serial));
        upkeep.revoked.into_iter().for_each(|(serial, _)| self.state.unconfirmed.settle(key, serial));
        upkeep.work
    }

    /// Answers those who were served, and says when to look again.
    fn follow_up(&mut self, key: &Key, content: Content, handover: &mut HandOver, committed: &Committed) {
        let wall = self.now.wall;
        handover.served.drain(..).for_each(|served| self.serve(served, Rest::Seen));
        self.state.agenda.visited(key, wall);
        let is_stale = committed.next_lapse.is_some_and(|time| time <= wall) || self.state.has_upkeep(key);
        let more_watchers = self.wake_watchers(key, content, &committed.ended);
        if is_stale || more_watchers || matches!(handover.next, Next::More) {
            self.work.insert(Task::Key(key.clone()));
        } else if !self.work.is_empty() {
            self.work.remove(&Task::Key(key.clone()));
        }
        match handover.next {
            Next::Wide(turn) => _ = self.work.insert(Task::Grant(turn)),
            Next::Left(turn) => _ = self.work.insert(Task::Tidy(turn)),
            Next::Nothing | Next::More => {}
        }
        self.plan_next_look(key, string_lapse(content).or(committed.next_lapse));
    }

    /// Whether more are left to wake.
    fn wake_watchers(&mut self, key: &Key, content: Content, ended: &[Fence]) -> bool {
        if self.state.queues.watcher_count() == 0 {
            return false;
        }
        let in_doubt = self.moment().is_in_doubt(key);
        let Some(queue) = self.state.queues.get_mut(key).filter(|queue| queue.watchers.len() > 0) else { return false };
        if content != Content::Lock {
            queue.watchers.recheck();
        }
        let open = self.server.open(key.db, &key.name, false);
        let count = self.budget.allows(budget::WAKE);
        let (met, more) = queue.watchers.take_met(open.lock(), ended, in_doubt, self.now.wall, count);
        drop(open);
        met.into_iter().for_each(|turn| self.dismiss(turn, Ok(Reply::Number(1))));
        if more {
            // Looking for the next ones has used the slice up, even if few were found.
            self.budget.spend(count.saturating_mul(budget::WAKE));
        }
        more
    }

    pub(super) fn plan_next_look(&mut self, key: &Key, lapse: Option<Micros>) {
        if self.state.queues.get(key).is_some_and(|queue| queue.is_attended()) {
            let wall = self.now.wall;
            let grace_end = Some(wall + self.moment().grace_left(key)).filter(|&end| end > wall);
            if let Some(time) = lapse.into_iter().chain(grace_end).min() {
                self.state.agenda.add_lapse(key, time.max(wall + 1));
            }
        }
    }

    /// Ends a wait of any kind, or a reservation, with this answer.
    pub(super) fn dismiss(&mut self, turn: Turn, answer: Answer) {
        self.serve((turn, answer, None), Rest::Unseen);
    }

    /// `term` is what the answer to a conversion promises.
    fn serve(&mut self, (turn, answer, term): Served, rest: Rest) {
        let mut promised = Promised::new();
        if let Some(term) = term {
            promised.push(*term);
        }
        if let (Ok(Reply::Grant(grant)), Some(waiter)) = (&answer, self.state.queues.waiter(turn)) {
            for key in &waiter.request.keys {
                promised.push(self.moment().new_term((key.clone(), grant.fence), &waiter.request));
            }
        }
        let State { queues, agenda, history, outbox, .. } = self.state;
        let address = match queues.waiter(turn).cloned() {
            Some(waiter) => {
                if let Ok(Reply::Grant(grant)) = &answer {
                    history.grants += 1;
                    history.waits.add(self.now.steady - waiter.queued);
                    if let Address::Inbox(slip) = waiter.address {
                        outbox.inboxes.granted(slip, &waiter.request.keys, grant);
                    }
                }
                self.take_out(&waiter, Presence::Gone, rest).then_some(waiter.address)
            }
            None => queues.unwatch(turn, agenda).or_else(|| queues.resume(turn, agenda)),
        };
        if let Some(address) = address {
            self.budget.spend(budget::WAKE);
            if let Some(answer) = self.promise(address, answer, promised, Patience::Waits) {
                self.state.outbox.send(address, answer);
            }
        }
    }

    /// Whether it was waiting.
    pub(super) fn take_out(&mut self, waiter: &Waiter, presence: Presence, rest: Rest) -> bool {
        let was_waiting = waiter.is_waiting();
        if was_waiting {
            let (key, waited) =
                (&waiter.request.keys[waiter.last_obstacle.load(Relaxed)], self.now.steady - waiter.arrived);
            self.state.history.top.count(key, |counts| counts.waited += waited);
        }
        self.state.queues.set_presence(waiter, presence, &mut self.state.agenda);
        if waiter.is_wide() {
            self.work.insert(Task::Tidy(waiter.turn));
        } else {
            self.tidy(waiter.turn, rest);
        }
        was_waiting
    }

    pub(super) fn tidy(&mut self, turn: Turn, rest: Rest) {
        let Self { state: State { queues, agenda, .. }, work, .. } = self;
        queues.tidy(turn, self.now.steady, agenda, |key| {
            if rest == Rest::Unseen {
                work.insert(Task::Key(key.clone()));
            }
        });
    }

    /// Tells everybody who waits for the key, as far as the budget goes, that this server cannot serve them.
    pub(super) fn turn_away(&mut self, key: &Key, cause: String) {
        self.state.keepalive.strand(key, self.now.wall, self.budget.allows(budget::HOLD));
        let revoked: Vec<_> = self.state.unconfirmed.revoked(key).collect();
        revoked.into_iter().for_each(|(serial, _)| self.state.unconfirmed.settle(key, serial));
        self.state.agenda.visited(key, Micros::MAX);
        let Some(queue) = self.state.queues.get(key) else { return };
        let mut turns = queue.line().map(|waiter| waiter.turn).chain(queue.watchers.turns());
        let (now, more): (Vec<_>, _) = (turns.by_ref().take(self.budget.allows(budget::WAKE)).collect(), turns.next());
        drop(turns);
        now.into_iter().for_each(|turn| self.dismiss(turn, Err(Error::Unserved(cause.clone()))));
        self.work.extend(more.map(|_| Task::Key(key.clone())));
    }

    /// After all the keys of a request are stored, so that a listener in another module never sees half of it.
    pub(super) fn announce(&mut self) {
        for (key, events) in self.events.drain(..) {
            events.iter().for_each(|&event| self.server.announce(key.db, &key.name, event));
        }
    }
}
