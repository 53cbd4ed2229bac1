//! The common case, a mutex that nobody else wants: no queue to serve, nothing to sweep and no tie to keep.
//!
//! Only a short cut, on borrowed arguments. It has the outcome that a [`crate::Step`] would, leaves no answer or timer
//! owing, and declines whatever needs a decision or an error.

use crate::bytes::{Bytes, Key};
use crate::encoding;
use crate::engine::Engine;
use crate::lock::Lock;
use crate::parse::PlainAcquire;
use crate::place::{ClientId, Place};
use crate::reply::Grant;
use crate::server::{Content, Event, Server, Slot};
use crate::time::{Micros, to_ms};

pub struct Lean<'a, S> {
    pub engine: &'a mut Engine,
    pub server: &'a S,
    pub db: u32,
    pub wall: Micros,
    /// Reads the steady clock, which only a grace needs.
    pub steady: &'a dyn Fn() -> Micros,
}

impl<S: Server> Lean<'_, S> {
    #[inline(always)]
    pub fn acquire(self, client: ClientId, request: PlainAcquire<'_>) -> Option<Grant> {
        let in_grace = self.engine.settings.failover_grace_ms > 0 && self.engine.grace_left((self.steady)()) > 0;
        if in_grace || !self.is_quiet(request.key) || self.engine.check_safe(self.server).is_err() {
            return None;
        }
        let Self { engine, server, db, wall, .. } = self;
        let mut slot = server.open(db, request.key);
        if slot.content() != Content::Nothing {
            slot.commit(&[]);
            return None;
        }
        let owner = request.owner.map_or_else(|| server.new_owner(), Bytes::from);
        let (fence, deadline) = (engine.fences.next(wall), wall + request.ttl);
        let place = Place { owner: owner.clone(), fence, granted: wall, deadline, client: Some(client), terms: None };
        encoding::put(&mut engine.spare_batch, &place);
        slot.commit_new(Lock::of(place), &engine.spare_batch);
        engine.spare_batch.clear();
        engine.history.grants += 1;
        slot.announce(Event::Acquire);
        Some(Grant { owner, fence, valid_ms: to_ms(request.ttl) })
    }

    /// False if it declines.
    #[inline(always)]
    pub fn release(self, key: &[u8], owner: &[u8]) -> bool {
        if !self.is_quiet(key) {
            return false;
        }
        let Self { engine, server, db, wall, .. } = self;
        let mut slot = server.open(db, key);
        let is_meant = |place: &&Place| place.is_hold() && place.deadline > wall && *place.owner == *owner;
        let leaves_nothing = |place: &&Place| !place.is_tied() && place.terms().min_end <= wall;
        let Some(place) = slot.lock().sole().filter(is_meant).filter(leaves_nothing) else {
            slot.commit(&[]);
            return false;
        };
        engine.history.holds.add(wall.saturating_sub(place.granted));
        slot.commit_last_release(owner);
        slot.announce(Event::Release);
        true
    }

    #[inline(always)]
    fn is_quiet(&self, name: &[u8]) -> bool {
        let Engine { queues, ties, .. } = &*self.engine;
        let is_known = |key: Key| queues.get(&key).is_some() || ties.is_loose(&key);
        self.server.is_primary() && ((queues.is_empty() && !ties.has_loose()) || !is_known(Key::new(self.db, name)))
    }
}
