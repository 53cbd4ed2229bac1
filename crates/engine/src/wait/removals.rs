//! Locks that Redis has removed: expired, deleted, overwritten, renamed, evicted or flushed. Their holds are logged and
//! freed here, in slices, since Redis removes a lock of any size at once.

use std::collections::LinkedList;

use super::budget::{self, Budget};
use super::keepalive::KeepAlive;
use crate::bytes::Key;
use crate::history::History;
use crate::time::Micros;
use crate::value::{Cause, Ending, Lock, Order, Serial};

/// A lock of up to this many holds is accounted for at once.
const SMALL: usize = 64;

pub struct Removal {
    pub key: Key,
    lock: Lock,
    time: Micros,
    cause: Cause,
    is_flush: bool,
    /// The first hold that is not accounted for; `None` once only freeing is left.
    next: Option<Serial>,
}

impl Removal {
    pub fn new(key: Key, lock: &Lock, time: Micros) -> Self {
        Self { key, lock: lock.clone(), time, cause: Cause::Deleted, is_flush: false, next: Some(0) }
    }

    fn account(&mut self, context: &mut RemovalContext<'_>, count: usize) {
        let Some(next) = self.next else { return };
        let order = self.is_flush.then(|| Order::because(b"flush"[..].into()));
        if self.lock.is_empty() {
            let order = Order::because(b"flush of too many keys to list their locks"[..].into());
            context.history.note(&self.key, self.time, self.cause, order, context.log_length);
        }
        let mut holds = self.lock.holds_from(next);
        for hold in holds.by_ref().take(count) {
            let removal = |hold| Ending { hold, time: self.time, cause: Some(self.cause), order: order.as_ref() };
            if hold.is_held() && hold.next_lapse() > self.time {
                context.history.ended(&self.key, &removal(hold), context.log_length);
            } else {
                if hold.is_held() {
                    context.history.ended(&self.key, &Ending::lapse(hold), context.log_length);
                }
                // Only `MINHOLD` kept it, and its job can now run again too soon.
                if hold.terms().min_end > self.time {
                    let mut vacated = hold.clone();
                    vacated.terms_mut().vacated = true;
                    context.history.ended(&self.key, &Ending { hold: &vacated, ..removal(hold) }, context.log_length);
                }
            }
            context.keepalive.unbind_hold(&self.key, hold);
        }
        self.next = holds.next().map(|hold| hold.serial());
    }
}

/// What a removal is accounted for in.
pub struct RemovalContext<'a> {
    pub history: &'a mut History,
    pub keepalive: &'a mut KeepAlive,
    pub log_length: usize,
}

#[derive(Default)]
pub struct Removals {
    pending: LinkedList<Removal>,
    /// Redis tells why only after a deletion: its key, and how many deletions have been logged for it.
    pub last: Option<(Key, u64)>,
}

impl Removals {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn add(&mut self, mut removal: Removal, context: &mut RemovalContext<'_>) {
        let (key, before) = (removal.key.clone(), context.history.count(Cause::Deleted));
        if removal.lock.len() <= SMALL {
            removal.account(context, SMALL);
        } else {
            self.pending.push_back(removal);
        }
        self.last = Some((key, context.history.count(Cause::Deleted) - before));
    }

    /// It is left to the agenda, because a flush may turn out to be the first half of a reload.
    pub fn add_flushed(&mut self, removal: Removal) {
        self.pending.push_back(Removal { is_flush: true, ..removal });
    }

    /// The server is loading data in place of what it has just flushed.
    pub fn cancel_flush(&mut self) {
        for removal in self.pending.iter_mut().filter(|removal| removal.is_flush && removal.next == Some(0)) {
            removal.next = None;
        }
    }

    pub fn relabel(&mut self, key: &Key, cause: Cause, history: &mut History) {
        if let Some((_, count)) = self.last.take_if(|(deleted, _)| deleted == key) {
            history.relabel(count, cause);
            if let Some(removal) =
                self.pending.back_mut().filter(|removal| removal.key == *key && removal.next == Some(0))
            {
                removal.cause = cause;
            }
        }
    }

    pub fn work(&mut self, context: &mut RemovalContext<'_>, budget: &mut Budget) {
        while !budget.is_spent()
            && let Some(removal) = self.pending.front_mut()
        {
            let cost = if removal.next.is_some() { budget::HOLD } else { budget::ENTRY };
            let count = budget.allows(cost).min(removal.lock.len());
            budget.spend(count * cost);
            if removal.next.is_some() {
                removal.account(context, count);
            } else if removal.lock.shed(count) {
                self.pending.pop_front();
            }
        }
    }
}
