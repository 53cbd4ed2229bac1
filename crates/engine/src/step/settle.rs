//! The work list: what keys are owed, and doing it within the budget.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::visit::{Rest, Step};
use crate::bytes::Key;
use crate::error::Error;
use crate::invariants::{Phase, checkpoint};
use crate::reply::Reply;
use crate::rules::admit::has_earlier_waiter;
use crate::rules::plan::{Moment, Write};
use crate::rules::view::{Asker, View};
use crate::rules::{acquire, why};
use crate::server::{Probe, Server};
use crate::wait::agenda::Task;
use crate::wait::budget;
use crate::wait::waiter::{Turn, Waiter};

impl<S: Server> Step<'_, S> {
    /// Does what the agenda has for these keys, so that its being late changes no outcome. False if the budget ran out.
    /// `vouched` are the keys of a client's write, which need no probe.
    pub(super) fn settle(&mut self, keys: &[Key], vouched: &[Key]) -> bool {
        loop {
            if !self.drain(vouched) {
                return false;
            }
            let owed = if self.is_paused { Vec::new() } else { self.owed(keys) };
            if owed.is_empty() {
                return true;
            }
            self.work.extend(owed);
        }
    }

    /// Some of the due tasks that these keys depend on; none only if there is none. A key depends on the other keys of
    /// the first in its line.
    pub(super) fn owed(&self, keys: &[Key]) -> Vec<Task> {
        let (agenda, mut owed) = (&self.state.agenda, Vec::new());
        if !agenda.has_due(self.now) {
            return owed;
        }
        let (mut groups, mut seen) = (vec![keys], BTreeSet::new());
        while owed.is_empty()
            && let Some(keys) = groups.pop()
        {
            for key in keys {
                owed.extend(agenda.is_due(key, self.now.wall).then(|| Task::Key(key.clone())));
                let Some(first) = self.state.queues.get(key).and_then(|queue| queue.line().next()) else { continue };
                if !first.is_waiting() {
                    owed.push(Task::Tidy(first.turn));
                } else if first.is_wide() && seen.insert(first.turn) {
                    owed.extend(Some(Task::Grant(first.turn)).filter(|task| agenda.has(task)));
                    groups.push(&first.request.keys);
                }
            }
        }
        owed
    }

    /// Empties the work list. False if the budget ran out first.
    #[inline]
    pub(super) fn drain(&mut self, vouched: &[Key]) -> bool {
        self.work.is_empty() || self.do_work(vouched)
    }

    fn do_work(&mut self, vouched: &[Key]) -> bool {
        while !self.budget.is_spent()
            && let Some(task) = self.work.pop_first()
        {
            self.running.push(task.clone());
            match task {
                Task::Tidy(turn) => {
                    let keys = self.state.queues.waiter(turn).map_or(1, |waiter| waiter.request.keys.len());
                    self.budget.spend(keys * budget::QUEUE);
                    self.tidy(turn, Rest::Unseen);
                }
                Task::Key(key) => self.look_at(&key, vouched.binary_search(&key).is_ok()),
                Task::Grant(turn) => self.grant_wide(turn),
                _ => unreachable!("only the timer runs {task:?}"),
            }
            self.running.pop();
            self.announce();
        }
        self.work.is_empty()
    }

    fn look_at(&mut self, key: &Key, vouched: bool) {
        match if vouched { Probe::Writable } else { self.server.probe(key) } {
            Probe::Writable => _ = self.visit(key, &mut Write::default(), None),
            Probe::Paused => self.wait_for_pause(Task::Key(key.clone())),
            Probe::Refused(cause) => {
                self.turn_away(key, cause);
                self.budget.spend(budget::key(key));
            }
        }
    }

    pub(super) fn wait_for_pause(&mut self, task: Task) {
        self.is_paused = true;
        self.budget.spend(budget::ENTRY);
        self.state.agenda.pause(self.now.steady);
        self.state.agenda.add(task);
    }

    pub(super) fn read(&mut self, key: &Key, write: bool, asker: Asker<'_>) -> View {
        let open = self.server.open(key.db, &key.name, write);
        checkpoint(Phase::Read);
        View::of(&Moment::new(self.state, self.now), key, &open, asker)
    }

    /// Grants a waiter all its keys, if it can have them. If not, whatever frees the key that is in its way leads here
    /// again.
    fn grant_wide(&mut self, turn: Turn) {
        self.state.agenda.remove(&Task::Grant(turn));
        let Some(waiter) = self.state.queues.waiter(turn).filter(|waiter| waiter.is_waiting()).map(Arc::clone) else {
            return;
        };
        let keys = &waiter.request.keys;
        if !self.has_room(&waiter, waiter.last_obstacle.load(Relaxed)) {
            return;
        }
        let cost: usize = keys.iter().map(|key| 2 * budget::key(key)).sum();
        if cost > self.budget.0 && !(self.is_timer && self.budget.0 >= self.state.settings.slice / 2) {
            self.budget.spend(cost);
            self.work.insert(Task::Grant(turn));
            return;
        } else if !(0..keys.len()).all(|index| self.has_room(&waiter, index)) {
            return;
        }
        // Even inside a command: in a migrating slot, a key that is absent here may be held on the other node.
        for key in keys {
            match self.server.probe(key) {
                Probe::Writable => {}
                Probe::Paused => return self.wait_for_pause(Task::Grant(turn)),
                Probe::Refused(cause) => return self.dismiss(turn, Err(Error::Unserved(cause))),
            }
        }
        let waited = self.now.steady - waiter.arrived;
        let granted = acquire::grant(&mut self.moment(), &waiter.request, &waiter.owner, waiter.client, waited, None);
        checkpoint(Phase::Decide);
        let answer = granted.map(|(hold, grant)| {
            keys.iter().for_each(|key| _ = self.visit(key, &mut acquire::put(hold.clone()), Some(turn)));
            Reply::Grant(grant)
        });
        let is_granted = answer.is_ok();
        self.dismiss(turn, answer);
        if is_granted {
            // Its keys have been served past it already.
            self.state.queues.tidy(turn, self.now.steady, &mut self.state.agenda, |_| ());
        }
    }

    fn has_room(&mut self, waiter: &Waiter, index: usize) -> bool {
        let key = &waiter.request.keys[index];
        self.budget.spend(budget::ENTRY);
        let has_room = !has_earlier_waiter(&self.moment(), key, waiter.turn) && {
            let view = self.read(key, false, Asker { owner: &waiter.owner, entry: None, acquire: None });
            let has_room = why::obstacle(&self.moment(), key, &view, &waiter.request, waiter.turn).is_none();
            self.work.extend((view.is_stale && !has_room && !self.is_paused).then(|| Task::Key(key.clone())));
            has_room
        };
        if !has_room {
            waiter.last_obstacle.store(index, Relaxed);
        }
        has_room
    }
}
