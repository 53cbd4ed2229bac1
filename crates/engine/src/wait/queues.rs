//! Who waits for what.
//!
//! Every request takes a turn from one counter and has that turn in all of its queues. So the queues agree on one
//! order, the earliest waiter is first in each of its own, and nobody starves or waits in a circle. Conversions have one key
//! each, and stand ahead of that order.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::agenda::{Agenda, Task};
use super::waiter::{Presence, Turn, Waiter};
use super::watchers::{Watcher, Watchers};
use crate::bytes::{Bytes, Key};
use crate::request::{Address, Caller, Request};
use crate::time::Micros;

/// A command that waits for the work that its keys are owed.
pub struct Postponed {
    pub caller: Caller,
    pub request: Request,
}

impl Postponed {
    fn owner(&self) -> Bytes {
        self.request.owner().cloned().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Queue {
    /// Waiters, and those that have left but are not tidied away yet.
    line: BTreeMap<Turn, Arc<Waiter>>,
    /// The same, and reservations.
    by_owner: BTreeMap<Bytes, Arc<Waiter>>,
    /// How many in the line pin a hold or wait for other keys too. Without any, the key can be in no deadlock.
    entangled: usize,
    pub watchers: Watchers,
    /// By owner.
    pub postponed: BTreeSet<(Bytes, Turn)>,
}

impl Queue {
    /// What `lock.max-waiters` bounds.
    pub fn len(&self) -> usize {
        self.by_owner.len() + self.watchers.len()
    }

    pub fn is_attended(&self) -> bool {
        !self.line.is_empty() || self.watchers.len() > 0
    }

    /// Earliest first, with those that have left.
    pub fn line(&self) -> impl ExactSizeIterator<Item = &Arc<Waiter>> {
        self.line.values()
    }

    pub fn line_from(&self, turn: Turn) -> impl Iterator<Item = &Arc<Waiter>> {
        self.line.range(turn..).map(|(_, waiter)| waiter)
    }

    pub fn conversions(&self) -> impl Iterator<Item = &Arc<Waiter>> {
        self.line().take_while(|waiter| waiter.converts()).filter(|waiter| waiter.is_waiting())
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Arc<Waiter>> {
        self.line().filter(|waiter| waiter.is_waiting())
    }

    /// The owner's waiting request or reservation.
    pub fn of_owner(&self, owner: &Bytes, steady: Micros) -> Option<&Arc<Waiter>> {
        self.by_owner.get(owner).filter(|waiter| match waiter.presence() {
            Presence::Waiting => true,
            Presence::Reserved(until) => until > steady,
            Presence::Gone => false,
        })
    }
}

#[derive(Default)]
pub struct Queues {
    by_key: BTreeMap<Key, Box<Queue>>,
    waiters: BTreeMap<Turn, Arc<Waiter>>,
    watchers: BTreeMap<Turn, Watcher>,
    postponed: BTreeMap<Turn, Arc<Postponed>>,
    blocked: BTreeMap<Address, Turn>,
    /// The waiters that [pin](Waiter::pins) a hold.
    pub pinners: BTreeSet<Turn>,
    last_arrival: u64,
    /// Those that no longer wait, and are still in their lines.
    untidied: BTreeSet<Turn>,
    /// How often something has happened that could close a circle of waiters. See [`Self::note_change`].
    pub changes: u64,
    pub waiting: usize,
    pub reserved: usize,
    /// What `lock.max-queued` bounds: each waiter, reservation and watcher, once for each of its keys.
    pub size: usize,
    /// The same for postponed commands.
    pub postponed_size: usize,
    /// How many of `waiters` were made with `LEGACY`.
    pub legacy: usize,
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

    pub fn keys(&self, from: Bound<&Key>) -> impl Iterator<Item = &Key> {
        self.by_key.range((from, Bound::Unbounded)).map(|(key, _)| key)
    }

    pub fn waiter(&self, turn: Turn) -> Option<&Arc<Waiter>> {
        self.waiters.get(&turn)
    }

    pub fn watcher(&self, turn: Turn) -> Option<&Watcher> {
        self.watchers.get(&turn)
    }

    pub fn watcher_count(&self) -> usize {
        self.watchers.len()
    }

    pub fn postponed(&self, turn: Turn) -> Option<&Arc<Postponed>> {
        self.postponed.get(&turn)
    }

    /// Whether any command waits for one of these keys to be settled.
    pub fn has_postponed(&self, keys: &[Key]) -> bool {
        !self.postponed.is_empty() && keys.iter().filter_map(|key| self.get(key)).any(|it| !it.postponed.is_empty())
    }

    pub fn postponed_count(&self) -> usize {
        self.postponed.len()
    }

    pub fn first_postponed(&self) -> Option<(Turn, Arc<Postponed>)> {
        self.postponed.first_key_value().map(|(turn, postponed)| (*turn, Arc::clone(postponed)))
    }

    pub fn turn_of(&self, address: Address) -> Option<Turn> {
        self.blocked.get(&address).copied()
    }

    pub fn blocked(&self) -> impl Iterator<Item = Address> {
        self.blocked.keys().copied()
    }

    pub fn next_arrival(&self) -> u64 {
        self.last_arrival + 1
    }

    /// How many wait in the key's line. `closed` are the requests of closed inboxes, which leave without telling the
    /// queues. The cost follows those who have left and are not tidied away yet, not those who wait.
    pub fn waiting_for(&self, key: &Key, closed: impl Iterator<Item = Address>) -> usize {
        let Some(queue) = self.get(key) else { return 0 };
        let mut left = self.untidied.iter().copied().chain(closed.filter_map(|address| self.turn_of(address)));
        let left_this_line = left.by_ref().take(queue.line.len()).filter(|turn| queue.line.contains_key(turn)).count();
        if left.next().is_some() { queue.waiters().count() } else { queue.line.len() - left_this_line }
    }

    /// The key has a new hold or a tighter one, or others have altered it. Only that and a new waiter can close a circle.
    pub fn note_change(&mut self, key: &Key) {
        self.changes += u64::from(self.get(key).is_some_and(|queue| queue.entangled > 0));
    }

    /// Whether the address was still waiting for that turn.
    pub fn unblock(&mut self, address: Address, turn: Turn) -> bool {
        match self.blocked.entry(address) {
            Entry::Occupied(entry) if *entry.get() == turn => entry.remove() == turn,
            _ => false,
        }
    }

    /// No other request may have its turn.
    pub fn enqueue(&mut self, waiter: Arc<Waiter>, presence: Presence, agenda: &mut Agenda) {
        let turn = waiter.turn;
        self.last_arrival = self.last_arrival.max(waiter.arrival());
        for key in &waiter.request.keys {
            let queue = self.by_key.entry(key.clone()).or_default();
            if presence == Presence::Waiting {
                queue.line.insert(turn, Arc::clone(&waiter));
                queue.entangled += usize::from(waiter.is_entangled());
                self.changes += u64::from(queue.entangled > 0);
            }
            queue.by_owner.insert(waiter.owner.clone(), Arc::clone(&waiter));
        }
        self.size += waiter.request.keys.len();
        self.legacy += usize::from(waiter.request.legacy);
        waiter.set_presence(Presence::Gone);
        self.set_presence(&waiter, presence, agenda);
        assert!(self.waiters.insert(turn, waiter).is_none(), "two requests have one turn");
    }

    /// Costs the same however many keys it has. One that no longer waits then needs [`Self::tidy`].
    pub fn set_presence(&mut self, waiter: &Waiter, presence: Presence, agenda: &mut Agenda) {
        let turn = waiter.turn;
        match waiter.counted_as() {
            Presence::Waiting => {
                self.waiting -= 1;
                self.untidied.insert(turn);
                if waiter.pins() {
                    self.pinners.remove(&turn);
                }
                self.unblock(waiter.address, turn);
                agenda.remove_at(waiter.gives_up(), Task::GiveUp(turn));
            }
            Presence::Reserved(until) => {
                self.reserved -= 1;
                agenda.remove_at(until, Task::Tidy(turn));
            }
            Presence::Gone => {}
        }
        waiter.set_presence(presence);
        match presence {
            Presence::Waiting => {
                self.waiting += 1;
                self.pinners.extend(waiter.pins().then_some(turn));
                self.blocked.insert(waiter.address, turn);
                agenda.add_at(waiter.gives_up(), Task::GiveUp(turn));
            }
            Presence::Reserved(until) => {
                self.reserved += 1;
                agenda.add_at(until, Task::Tidy(turn));
            }
            Presence::Gone => {}
        }
    }

    /// Makes a request's queues agree with its presence. Calls `unbarred` for each key where somebody is now first.
    pub fn tidy(&mut self, turn: Turn, steady: Micros, agenda: &mut Agenda, mut unbarred: impl FnMut(&Key)) {
        let Some(waiter) = self.waiters.get(&turn).filter(|waiter| !waiter.is_waiting()).cloned() else { return };
        let presence = match waiter.presence() {
            Presence::Reserved(until) if until <= steady => Presence::Gone,
            presence => presence,
        };
        if presence != waiter.counted_as() {
            self.set_presence(&waiter, presence, agenda);
        }
        self.untidied.remove(&turn);
        let gone = presence == Presence::Gone;
        for key in &waiter.request.keys {
            self.edit(key, agenda, |queue| {
                let was_first = queue.line.first_key_value().is_some_and(|(&first, _)| first == turn);
                if queue.line.remove(&turn).is_some() {
                    queue.entangled -= usize::from(waiter.is_entangled());
                }
                if was_first && !queue.line.is_empty() {
                    unbarred(key);
                }
                if gone
                    && let Entry::Occupied(entry) = queue.by_owner.entry(waiter.owner.clone())
                    && entry.get().turn == turn
                {
                    entry.remove();
                }
            });
        }
        if gone {
            self.waiters.remove(&turn);
            self.size -= waiter.request.keys.len();
            self.legacy -= usize::from(waiter.request.legacy);
        }
    }

    pub fn watch(&mut self, watcher: Watcher, agenda: &mut Agenda) {
        let turn = self.block(watcher.address);
        self.by_key.entry(watcher.key.clone()).or_default().watchers.insert(watcher.watch, turn);
        agenda.add_at(watcher.gives_up, Task::StopWatching(turn));
        self.size += 1;
        self.watchers.insert(turn, watcher);
    }

    /// Gives the address that was waiting.
    pub fn unwatch(&mut self, turn: Turn, agenda: &mut Agenda) -> Option<Address> {
        let watcher = self.watchers.remove(&turn)?;
        self.edit(&watcher.key, agenda, |queue| queue.watchers.remove(watcher.watch, turn));
        agenda.remove_at(watcher.gives_up, Task::StopWatching(turn));
        self.size -= 1;
        self.unblock(watcher.address, turn).then_some(watcher.address)
    }

    pub fn postpone(&mut self, postponed: Postponed) {
        let turn = self.block(postponed.caller.address());
        for key in postponed.request.keys() {
            self.by_key.entry(key.clone()).or_default().postponed.insert((postponed.owner(), turn));
        }
        self.postponed_size += postponed.request.keys().len();
        self.postponed.insert(turn, Arc::new(postponed));
    }

    /// Gives the address, if it still waits for this command and for nothing that the command has led to.
    pub fn resume(&mut self, turn: Turn, agenda: &mut Agenda) -> Option<Address> {
        let postponed = self.postponed.remove(&turn)?;
        for key in postponed.request.keys() {
            self.edit(key, agenda, |queue| _ = queue.postponed.remove(&(postponed.owner(), turn)));
        }
        self.postponed_size -= postponed.request.keys().len();
        Some(postponed.caller.address()).filter(|&address| self.unblock(address, turn))
    }

    fn block(&mut self, address: Address) -> Turn {
        self.last_arrival += 1;
        self.blocked.insert(address, self.last_arrival);
        self.last_arrival
    }

    /// A queue goes with its last member, and only a queue that somebody attends needs a timer.
    fn edit(&mut self, key: &Key, agenda: &mut Agenda, edit: impl FnOnce(&mut Queue)) {
        let Some(queue) = self.by_key.get_mut(key) else { return };
        edit(queue);
        if !queue.is_attended() {
            agenda.remove_lapse(key, Micros::MAX);
            if queue.len() == 0 && queue.postponed.is_empty() {
                self.by_key.remove(key);
            }
        }
    }
}
