//! The common case, a mutex that nobody else wants: no queue to serve, nothing to sweep and no binding to keep.
//!
//! It works on borrowed arguments. It has the outcome that a full step would, leaves no answer or task owing, and
//! declines whatever needs a decision or an error.

use crate::bytes::{Bytes, Key};
use crate::invariants::{Phase, checkpoint};
use crate::parse::PlainAcquire;
use crate::reply::Grant;
use crate::server::{Content, Event, OpenKey, Server};
use crate::state::State;
use crate::time::{Micros, to_ms};
use crate::value::{ClientId, Hold, Lock, Terms, encoding};

pub struct FastPath<'a, S> {
    pub(crate) state: &'a mut State,
    pub(crate) server: &'a mut S,
    pub(crate) db: u32,
    pub(crate) wall: Micros,
}

impl<S: Server> FastPath<'_, S> {
    /// `steady` reads that clock, which only a grace or a lead needs.
    #[inline(always)]
    pub fn acquire(self, client: ClientId, request: PlainAcquire<'_>, steady: impl Fn() -> Micros) -> Option<Grant> {
        if !self.state.safety.may_grant_at_once(request.ttl, steady)
            || self.state.fences.exhausted()
            || !self.is_quiet(request.key)
        {
            return None;
        }
        let Self { state, server, db, wall } = self;
        let owner = request.owner.map_or_else(|| server.new_owner(), Bytes::from);
        let open = server.open(db, request.key, true);
        if open.content() != Content::Nothing {
            return None;
        }
        checkpoint(Phase::Decide);
        let (fence, deadline) = (state.fences.next(wall), wall + request.ttl);
        let terms = (!request.meta.is_empty()).then(|| Box::new(Terms { meta: request.meta.into(), ..Terms::PLAIN }));
        let hold = Hold { owner: owner.clone(), fence, granted: wall, deadline, client: Some(client), terms };
        encoding::put(&mut state.spare_batch, &hold);
        let is_stored = open.store_new(Lock::of(hold), &state.spare_batch);
        state.spare_batch.clear();
        if !is_stored {
            return None;
        }
        checkpoint(Phase::Answer);
        state.history.grants += 1;
        server.announce(db, request.key, Event::Acquire);
        Some(Grant { owner, fence, valid_ms: to_ms(request.ttl), seats: None })
    }

    /// False if it declines.
    #[inline(always)]
    pub fn release(self, key: &[u8], owner: &[u8]) -> bool {
        if !self.is_quiet(key) || self.state.safety.may_answer().is_err() {
            return false;
        }
        let Self { state, server, db, wall } = self;
        let open = server.open(db, key, true);
        let is_meant = |hold: &&Hold| hold.is_held() && hold.deadline > wall && *hold.owner == *owner;
        let leaves_nothing = |hold: &&Hold| !hold.is_bound() && !hold.is_draining() && hold.terms().min_end <= wall;
        let Some(hold) = open.lock().sole().filter(is_meant).filter(leaves_nothing) else { return false };
        state.history.holds.add(wall.saturating_sub(hold.granted));
        open.store_last_release(owner);
        server.announce(db, key, Event::Release);
        true
    }

    #[inline(always)]
    fn is_quiet(&self, name: &[u8]) -> bool {
        let queues = &self.state.queues;
        self.server.is_primary() && (queues.is_empty() || queues.get(&Key::new(self.db, name)).is_none())
    }
}
