//! The common case, a mutex that nobody else wants: no queue to serve, nothing to sweep and no tie to keep.
//!
//! Only a short cut. It makes the same change as the full path would, and declines whatever needs a decision.

use super::Step;
use super::acquire::new_place;
use crate::bytes::{Bytes, Key};
use crate::change::Change;
use crate::encoding;
use crate::place::{Limit, Place};
use crate::reply::{Grant, Reply};
use crate::request::{Acquire, Caller, Request};
use crate::server::{Content, Event, Server, Slot};
use crate::time::to_ms;

impl<S: Server> Step<'_, S> {
    #[inline(always)]
    pub(super) fn try_lean(&mut self, caller: Caller, request: &Request) -> Option<Reply> {
        match request {
            Request::Acquire(request @ Acquire { limit: Limit::EXCLUSIVE, keepalive: false, .. }) => {
                self.take_free_mutex(caller, self.quiet_key(&request.keys)?, request)
            }
            Request::Release { keys, owner, entry: None } => self.release_sole_hold(self.quiet_key(keys)?, owner),
            _ => None,
        }
    }

    #[inline(always)]
    fn quiet_key<'k>(&self, keys: &'k [Key]) -> Option<&'k Key> {
        let [key] = keys else { return None };
        let quiet =
            self.server.is_primary() && self.engine.queues.get(key).is_none() && !self.engine.ties.is_loose(key);
        quiet.then_some(key)
    }

    #[inline(always)]
    fn take_free_mutex(&mut self, caller: Caller, key: &Key, request: &Acquire) -> Option<Reply> {
        let mut slot = self.server.open(key);
        if slot.content() != Content::Nothing || self.check_safe().is_err() || self.engine.grace_left(self.now) > 0 {
            slot.commit(&[]);
            return None;
        }
        let owner = request.owner.clone().unwrap_or_else(|| self.server.new_owner());
        let fence = self.engine.fences.next(self.now.wall);
        let place = new_place(request, &owner, caller.client, fence, self.now.wall);
        self.store(key, &mut slot, Change::Put(place), Event::Acquire);
        self.engine.history.grants += 1;
        Some(Reply::Grant(Grant { owner, fence, valid_ms: to_ms(request.ttl) }))
    }

    #[inline(always)]
    fn release_sole_hold(&mut self, key: &Key, owner: &Bytes) -> Option<Reply> {
        let (mut slot, time) = (self.server.open(key), self.now.wall);
        let is_meant = |place: &&Place| place.is_hold() && !place.is_tied() && place.deadline > time;
        let Some(serial) = slot.lock().sole().filter(is_meant).filter(|place| place.owner == *owner).map(Place::serial)
        else {
            slot.commit(&[]);
            return None;
        };
        self.store(key, &mut slot, Change::Release { serial, time }, Event::Release);
        Some(Reply::Number(1))
    }

    #[inline(always)]
    fn store(&mut self, key: &Key, slot: &mut S::Slot, change: Change, event: Event) {
        let engine = &mut *self.engine;
        encoding::append(&mut engine.spare_batch, &change);
        slot.lock_mut().apply(change, |ending| engine.history.ended(key, &ending, engine.settings.log_length));
        slot.commit(&engine.spare_batch);
        engine.spare_batch.clear();
        slot.announce(event);
    }
}
