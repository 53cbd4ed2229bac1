//! Serving queues: whatever frees a place hands it on in the same step.
//!
//! A single-key waiter is served while its key is open. A multi-key waiter is only marked ready on each key that has
//! room for it, and granted once it is ready on all of them.

use std::sync::Arc;
use std::{mem, slice};

use super::{Open, Step};
use crate::bytes::Key;
use crate::engine::PAUSE_RETRY;
use crate::error::Error;
use crate::queues::{Queue, Turn, Wait, Waiter};
use crate::reply::{Answer, Reply};
use crate::server::{Content, Gate, Server};
use crate::time::from_ms;

/// Keys looked at by one tick, so that a mass of them does not stall the server.
const TICK_KEYS: usize = 1000;

impl<S: Server> Step<'_, S> {
    /// Does what time, or news from outside, has made due.
    pub fn tick(&mut self) {
        // Grants first: a lease that lapsed before a wait ran out must not lose to a late timer.
        self.settle_due_keys();
        while let Some((time, client)) = self.engine.queues.first_timeout()
            && time <= self.now.steady
        {
            let reply = match self.engine.queues.abandon(client, self.now.steady) {
                Some(Wait::Watch(key, watch)) => Reply::Number(self.is_met(&key, watch).into()),
                Some(Wait::Turn(_)) | None => {
                    self.engine.history.wait_timeouts += 1;
                    Reply::Nil
                }
            };
            self.engine.answers.push_back((client, Ok(reply)));
        }
        self.engine.queues.drop_stale_places(self.now.steady);
        self.settle_due_keys();
    }

    fn settle_due_keys(&mut self) {
        for _ in 0..TICK_KEYS {
            let woken = self.engine.queues.first_wake().filter(|(time, _)| *time <= self.now.wall).map(|(_, key)| key);
            match woken.or(self.engine.ties.first_due()).cloned() {
                Some(key) if self.engine.paused_until <= self.now.steady => self.settle(&key),
                _ => break,
            }
        }
        self.ripple();
    }

    pub(super) fn catch_up(&mut self, keys: &[Key]) {
        self.engine.queues.drop_stale_places(self.now.steady);
        for key in keys {
            if self.engine.queues.get(key).is_some_and(|queue| queue.is_due(self.now.wall)) {
                self.settle(key);
            }
        }
        self.ripple();
    }

    pub(super) fn ripple(&mut self) {
        loop {
            if let Some(key) = self.stirred.pop() {
                if self.engine.queues.get(&key).is_some_and(Queue::is_attended) {
                    self.settle(&key);
                }
            } else if let Some(turn) = self.ready.pop_first() {
                self.grant_if_ready(turn);
            } else {
                break;
            }
        }
    }

    /// Looks at a key that no client's command has vouched for.
    fn settle(&mut self, key: &Key) {
        match self.server.gate(key) {
            Gate::Open => self.with_open(slice::from_ref(key), |_, _| ()),
            Gate::Paused => self.retry_after_pause(key),
            Gate::Closed(cause) => self.turn_away(key, &Err(Error::Unserved(cause))),
        }
    }

    fn retry_after_pause(&mut self, key: &Key) {
        self.engine.paused_until = self.now.steady + PAUSE_RETRY;
        if let Some(queue) = self.engine.queues.get_mut(key) {
            queue.ready = None;
        }
        self.engine.queues.wake_by(key, 0);
    }

    fn turn_away(&mut self, key: &Key, answer: &Answer) {
        self.engine.ties.postpone(key);
        self.engine.queues.clear_wake(key);
        let Some(queue) = self.engine.queues.get(key) else { return };
        let (turns, watchers): (Vec<_>, Vec<_>) =
            (queue.line.iter().copied().collect(), queue.watchers.clients().collect());
        turns.into_iter().for_each(|turn| self.dismiss(turn, answer.clone()));
        for client in watchers {
            self.engine.queues.abandon(client, self.now.steady);
            self.engine.answers.push_back((client, answer.clone()));
        }
    }

    /// Takes a request out of its queues, and answers it unless only its place was kept.
    pub(super) fn retire(&mut self, turn: Turn, answer: Answer) {
        let queues = &mut self.engine.queues;
        if let Some(waiter) = queues.waiter(turn).filter(|_| !queues.is_kept(turn)) {
            self.engine.answers.push_back((waiter.client, answer));
        }
        queues.remove(turn);
    }

    /// Retires a request that may have barred keys which are not open.
    pub(super) fn dismiss(&mut self, turn: Turn, answer: Answer) {
        if let Some(waiter) = self.engine.queues.waiter(turn).filter(|waiter| waiter.request.keys.len() > 1) {
            self.stirred.extend_from_slice(&waiter.request.keys);
        }
        self.retire(turn, answer);
    }

    /// Serves an open key's waiters and watchers, and says when to look again.
    pub(super) fn serve(&mut self, open: &mut Open<'_, S::Slot>) {
        let ready = self.serve_line(open);
        let (key, wall) = (open.key, self.now.wall);
        let Some(queue) = self.engine.queues.get_mut(key) else { return };
        if mem::replace(&mut queue.ready, ready) != ready {
            self.ready.extend(ready);
        }
        let was_due = queue.is_due(wall);
        let endings_known = !mem::take(&mut queue.disturbed) && open.content == Content::Lock;
        if queue.watchers.len() > 0 {
            for client in queue.watchers.satisfied(open.lock(), endings_known.then_some(&open.ended)) {
                if self.engine.queues.abandon(client, self.now.steady).is_some() {
                    self.engine.answers.push_back((client, Ok(Reply::Number(1))));
                }
            }
        }
        if was_due {
            self.engine.queues.clear_wake(key);
        }
        let lapse = match open.content {
            Content::String { expiry_ms } => expiry_ms.map(|ms| (ms + 1).saturating_mul(from_ms(1))),
            _ => open.lock().next_lapse().map(|(time, _)| time),
        };
        let grace_end = Some(wall + self.engine.grace_left(self.now.steady)).filter(|&end| end > wall);
        if let Some(time) = lapse.into_iter().chain(grace_end).min() {
            self.engine.queues.wake_by(key, time.max(wall + 1));
        }
    }

    /// Grants from the front of the line. Returns the multi-key waiter that it stopped at, if the lock has room for it.
    fn serve_line(&mut self, open: &mut Open<'_, S::Slot>) -> Option<Turn> {
        loop {
            let turn = *self.engine.queues.get(open.key)?.line.first()?;
            let waiter = Arc::clone(self.engine.queues.waiter(turn)?);
            if let Err(error) = open.content.check(waiter.request.legacy) {
                self.dismiss(turn, Err(error));
                continue;
            }
            self.heal(open, &waiter.request);
            if !self.can_take(open, &waiter) {
                return None;
            } else if waiter.request.keys.len() > 1 {
                return Some(turn);
            }
            self.hand_over(slice::from_mut(open), turn, &waiter);
        }
    }

    fn can_take(&self, open: &Open<'_, S::Slot>, waiter: &Waiter) -> bool {
        self.admits(open, &waiter.request, &waiter.owner) && !self.is_full(open)
    }

    fn hand_over(&mut self, opens: &mut [Open<'_, S::Slot>], turn: Turn, waiter: &Waiter) {
        let answer = self.engine.check_safe(self.server).map(|()| {
            self.engine.history.waits.add(self.now.steady - waiter.queued);
            let waited = self.now.steady - waiter.arrived;
            Reply::Grant(self.grant(opens, &waiter.request, &waiter.owner, waiter.client, waited))
        });
        self.retire(turn, answer);
    }

    fn grant_if_ready(&mut self, turn: Turn) {
        let queues = &self.engine.queues;
        let Some(waiter) = queues.waiter(turn).cloned() else { return };
        let keys = &waiter.request.keys;
        if !keys.iter().all(|key| queues.get(key).is_some_and(|queue| queue.ready == Some(turn))) {
            return;
        }
        // Even inside a command: in a migrating slot, a key that is absent here may be held on the other node.
        for key in keys {
            match self.server.gate(key) {
                Gate::Open => {}
                Gate::Paused => return self.retry_after_pause(key),
                Gate::Closed(cause) => return self.dismiss(turn, Err(Error::Unserved(cause))),
            }
        }
        self.with_open(keys, |step, opens| {
            if opens.iter().all(|open| step.can_take(open, &waiter)) {
                step.hand_over(opens, turn, &waiter);
            }
        });
    }
}
