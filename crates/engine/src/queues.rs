//! Who waits for what. Never saved or replicated.
//!
//! Every request takes a turn from one counter and has that turn in all of its queues. So the queues agree on one
//! order, the earliest waiter is first in each of its own, and nobody starves or waits in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use crate::bytes::{Bytes, Key};
use crate::place::ClientId;
use crate::request::Acquire;
use crate::time::{Micros, from_ms};
use crate::watchers::{Watch, Watchers};

/// How long a place is kept for a request that timed out or disconnected.
const KEEP_PLACE: Micros = from_ms(5000);

/// A position in the order of arrival.
pub type Turn = u64;

/// A request that waits, or whose place is kept.
pub struct Waiter {
    pub request: Acquire,
    pub owner: Bytes,
    pub client: ClientId,
    /// On the steady clock, as are all the times of waits.
    pub arrived: Micros,
    /// When the first request for this turn arrived.
    pub queued: Micros,
}

struct Entry {
    waiter: Arc<Waiter>,
    kept_until: Option<Micros>,
}

pub enum Wait {
    Turn(Turn),
    Watch(Key, Watch),
}

#[derive(Default)]
pub struct Queue {
    /// Waiters that are present.
    pub line: BTreeSet<Turn>,
    /// Waiters and kept places.
    by_owner: BTreeMap<Bytes, Turn>,
    pub watchers: Watchers,
    /// The multi-key waiter that is first in line, and that this lock had room for when last seen.
    pub ready: Option<Turn>,
    /// The key was altered from outside since it was last seen.
    pub disturbed: bool,
    /// When to look at the key next, on the wall clock.
    wake: Option<Micros>,
}

impl Queue {
    fn len(&self) -> usize {
        self.by_owner.len() + self.watchers.len()
    }

    pub fn turn_of(&self, owner: &Bytes) -> Option<Turn> {
        self.by_owner.get(owner).copied()
    }

    pub fn is_attended(&self) -> bool {
        !self.line.is_empty() || self.watchers.len() > 0
    }

    pub fn is_due(&self, wall: Micros) -> bool {
        self.wake.is_some_and(|wake| wake <= wall)
    }
}

#[derive(Default)]
pub struct Queues {
    by_key: BTreeMap<Key, Box<Queue>>,
    entries: BTreeMap<Turn, Entry>,
    /// A connection is blocked on one thing at a time. With the time at which it gives up.
    blocked: BTreeMap<ClientId, (Wait, Micros)>,
    timeouts: BTreeSet<(Micros, ClientId)>,
    kept: BTreeSet<(Micros, Turn)>,
    wakes: BTreeSet<(Micros, Key)>,
    /// How many entries were made with `LEGACY`.
    pub legacy: usize,
    last_turn: Turn,
    patrolled: Option<Key>,
}

impl Queues {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<&Queue> {
        if self.is_empty() { None } else { self.by_key.get(key).map(|queue| &**queue) }
    }

    pub fn get_mut(&mut self, key: &Key) -> Option<&mut Queue> {
        self.by_key.get_mut(key).map(|queue| &mut **queue)
    }

    /// What `lock.max-waiters` bounds.
    pub fn len_of(&self, key: &Key) -> usize {
        self.get(key).map_or(0, Queue::len)
    }

    pub fn waiter(&self, turn: Turn) -> Option<&Arc<Waiter>> {
        self.entries.get(&turn).map(|entry| &entry.waiter)
    }

    pub fn is_kept(&self, turn: Turn) -> bool {
        self.entries.get(&turn).is_some_and(|entry| entry.kept_until.is_some())
    }

    /// Waiters, kept places and watchers.
    pub fn counts(&self) -> [usize; 3] {
        let waiters = self.entries.len() - self.kept.len();
        [waiters, self.kept.len(), self.blocked.len() - waiters]
    }

    pub fn new_turn(&mut self) -> Turn {
        self.last_turn += 1;
        self.last_turn
    }

    pub fn enqueue(&mut self, turn: Turn, waiter: Waiter, give_up: Micros) {
        for key in &waiter.request.keys {
            let queue = self.by_key.entry(key.clone()).or_default();
            queue.line.insert(turn);
            queue.by_owner.insert(waiter.owner.clone(), turn);
        }
        self.legacy += usize::from(waiter.request.legacy);
        self.block(waiter.client, Wait::Turn(turn), give_up);
        self.entries.insert(turn, Entry { waiter: Arc::new(waiter), kept_until: None });
    }

    pub fn watch(&mut self, key: &Key, watch: Watch, client: ClientId, give_up: Micros) {
        self.by_key.entry(key.clone()).or_default().watchers.insert(watch, client);
        self.block(client, Wait::Watch(key.clone(), watch), give_up);
    }

    fn block(&mut self, client: ClientId, wait: Wait, give_up: Micros) {
        self.blocked.insert(client, (wait, give_up));
        self.timeouts.insert((give_up, client));
    }

    fn unblock(&mut self, client: ClientId) -> Option<Wait> {
        let (wait, give_up) = self.blocked.remove(&client)?;
        self.timeouts.remove(&(give_up, client));
        Some(wait)
    }

    /// Removes a waiter or a kept place from all its queues.
    pub fn remove(&mut self, turn: Turn) {
        let Some(Entry { waiter, kept_until }) = self.entries.remove(&turn) else { return };
        self.legacy -= usize::from(waiter.request.legacy);
        match kept_until {
            Some(until) => drop(self.kept.remove(&(until, turn))),
            None => drop(self.unblock(waiter.client)),
        }
        for key in &waiter.request.keys {
            self.edit(key, |queue| {
                queue.step_out(turn);
                queue.by_owner.remove(&waiter.owner);
            });
        }
    }

    /// Ends a client's wait with nothing gained. A waiter that can come back keeps its place.
    pub fn abandon(&mut self, client: ClientId, steady: Micros) -> Option<Wait> {
        let wait = self.unblock(client)?;
        match &wait {
            Wait::Watch(key, watch) => self.edit(key, |queue| queue.watchers.remove(*watch, client)),
            Wait::Turn(turn) => self.keep(*turn, steady + KEEP_PLACE),
        }
        Some(wait)
    }

    fn keep(&mut self, turn: Turn, until: Micros) {
        let Some(entry) = self.entries.get_mut(&turn) else { return };
        entry.kept_until = Some(until);
        let waiter = Arc::clone(&entry.waiter);
        self.kept.insert((until, turn));
        for key in &waiter.request.keys {
            if self.get_mut(key).is_some_and(|queue| queue.step_out(turn)) {
                self.wake_by(key, 0);
            }
        }
        if waiter.request.owner.is_none() {
            self.remove(turn);
        }
    }

    /// A queue goes with its last member.
    fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Queue)) {
        let Some(queue) = self.by_key.get_mut(key) else { return };
        edit(queue);
        if queue.len() == 0 {
            self.clear_wake(key);
            self.by_key.remove(key);
        }
    }

    /// Has the key looked at no later than `time`. An earlier wake stands: looking too soon is cheap and harmless.
    pub fn wake_by(&mut self, key: &Key, time: Micros) {
        let Some(queue) = self.by_key.get_mut(key) else { return };
        if queue.is_attended() && queue.wake.is_none_or(|wake| time < wake) {
            if let Some(old) = queue.wake.replace(time) {
                self.wakes.remove(&(old, key.clone()));
            }
            self.wakes.insert((time, key.clone()));
        }
    }

    pub fn clear_wake(&mut self, key: &Key) {
        if let Some(time) = self.get_mut(key).and_then(|queue| queue.wake.take()) {
            self.wakes.remove(&(time, key.clone()));
        }
    }

    pub fn disturb(&mut self, key: &Key) {
        if let Some(queue) = self.get_mut(key) {
            queue.disturbed = true;
            self.wake_by(key, 0);
        }
    }

    pub fn disturb_databases(&mut self, affected: impl Fn(u32) -> bool) {
        let keys: Vec<_> = self.by_key.keys().filter(|key| affected(key.db)).cloned().collect();
        keys.iter().for_each(|key| self.disturb(key));
    }

    /// Wakes the next `count` keys, going round.
    pub fn patrol(&mut self, count: usize) {
        let from = self.patrolled.take().map_or(Unbounded, Excluded);
        let keys: Vec<_> = self.by_key.range((from, Unbounded)).take(count).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.wake_by(key, 0));
        self.patrolled = keys.get(count - 1).cloned();
    }

    pub fn first_wake(&self) -> Option<&(Micros, Key)> {
        self.wakes.first()
    }

    pub fn first_timeout(&self) -> Option<(Micros, ClientId)> {
        self.timeouts.first().copied()
    }

    pub fn first_kept_end(&self) -> Option<Micros> {
        self.kept.first().map(|&(until, _)| until)
    }

    pub fn drop_stale_places(&mut self, steady: Micros) {
        while let Some(&(until, turn)) = self.kept.first()
            && until <= steady
        {
            self.remove(turn);
        }
    }

    pub fn into_blocked(self) -> impl Iterator<Item = ClientId> {
        self.blocked.into_keys()
    }
}

impl Queue {
    /// Whether the waiter was first in line.
    fn step_out(&mut self, turn: Turn) -> bool {
        let was_first = self.line.first() == Some(&turn);
        self.line.remove(&turn);
        self.ready.take_if(|ready| *ready == turn);
        was_first
    }
}
