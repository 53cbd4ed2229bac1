//! `LOCK.ACQUIRE` and `LOCK.MACQUIRE`: a resend, a grant, a refusal or a place in line.

use super::{Open, Step};
use crate::bytes::Bytes;
use crate::change::Change;
use crate::error::Error;
use crate::place::{ClientId, Fence, Limit, Place, Terms, Tie};
use crate::queues::{Turn, Waiter};
use crate::reply::{Answer, Grant, Reply};
use crate::request::{Acquire, Caller};
use crate::server::{Content, Event, Server, Slot};
use crate::settings::MAX_ENTRIES;
use crate::time::{Micros, to_ms};

impl<S: Server> Step<'_, S> {
    pub(super) fn acquire(&mut self, caller: Caller, request: &Acquire) -> Answer {
        let tie = caller.tie(request.keepalive)?;
        self.write(&request.keys, |step, opens| {
            opens.iter().try_for_each(|open| open.content.check(request.legacy))?;
            let Some(owner) = &request.owner else {
                return step.contend(opens, caller, request, &step.server.new_owner());
            };
            let holds = opens.iter().filter_map(|open| open.hold(owner));
            let (held, draining) = holds.fold((0, false), |(count, any), hold| (count + 1, any || hold.is_draining()));
            if held != 0 && held != opens.len() {
                Err(Error::SomeKeysHeld)
            } else if held != 0 && !draining {
                step.resend(opens, request, owner, tie)
            } else {
                step.contend(opens, caller, request, owner)
            }
        })
    }

    fn resend(
        &mut self,
        opens: &mut [Open<'_, S::Slot>],
        request: &Acquire,
        owner: &Bytes,
        tie: Option<ClientId>,
    ) -> Answer {
        for hold in opens.iter().filter_map(|open| open.hold(owner)) {
            if request.limit < hold.terms().limit {
                return Err(Error::LargerLimitHeld);
            } else if tie.is_some() && hold.terms().cap.is_none() {
                return Err(Error::NoMaxHold);
            } else if hold.entries().len() >= MAX_ENTRIES && !hold.has_entry(&request.entry) {
                return Err(Error::TooManyEntries);
            }
        }
        let mut grant = Grant { owner: owner.clone(), fence: u64::MAX, valid_ms: u64::MAX };
        for open in opens {
            self.extend(open, owner, request.ttl, tie);
            let Some(hold) = open.hold(owner) else { continue };
            grant.fence = grant.fence.min(hold.fence);
            grant.valid_ms = grant.valid_ms.min(to_ms(hold.end_if_gone(self.now.wall) - self.now.wall));
            if !hold.has_entry(&request.entry) {
                self.change(open, Change::AddEntry { serial: hold.serial(), name: request.entry.clone() });
            }
        }
        Ok(Reply::Grant(grant))
    }

    fn contend(&mut self, opens: &mut [Open<'_, S::Slot>], caller: Caller, request: &Acquire, owner: &Bytes) -> Answer {
        self.engine.check_safe(self.server)?;
        let old_turn = self.old_turn(request, owner)?;
        let queues = &self.engine.queues;
        let overtakes = |open: &Open<'_, S::Slot>| {
            let first = queues.get(open.key).and_then(|queue| queue.line.first());
            first.is_some_and(|&first| old_turn.is_none_or(|turn| first < turn))
        };
        let admitted = opens.iter().all(|open| self.admits(open, request, owner) && !overtakes(open));
        if admitted && !opens.iter().any(|open| self.is_full(open)) {
            self.clear_turns(request, owner);
            return Ok(Reply::Grant(self.grant(opens, request, owner, caller.client, 0)));
        }
        // A waiter that is already queued just waits on.
        if admitted && old_turn.is_none_or(|turn| queues.is_kept(turn)) {
            return Err(Error::TooManyHolds);
        }
        self.line_up(opens, caller, request, owner, old_turn)
    }

    fn line_up(
        &mut self,
        opens: &mut [Open<'_, S::Slot>],
        caller: Caller,
        request: &Acquire,
        owner: &Bytes,
        old_turn: Option<Turn>,
    ) -> Answer {
        let waits = request.wait > 0 && caller.may_block;
        let (queues, steady) = (&self.engine.queues, self.now.steady);
        let mut joined =
            request.keys.iter().filter(|key| queues.get(key).and_then(|queue| queue.turn_of(owner)).is_none());
        if waits && joined.any(|key| queues.len_of(key) >= self.engine.settings.max_waiters) {
            return Err(Error::TooManyWaiters);
        }
        let queued = old_turn.and_then(|turn| queues.waiter(turn)).map_or(steady, |waiter| waiter.queued);
        opens.iter_mut().for_each(|open| self.heal(open, request));
        if waits || old_turn.is_some() {
            self.clear_turns(request, owner);
            let turn = old_turn.unwrap_or_else(|| self.engine.queues.new_turn());
            let waiter = Waiter {
                request: request.clone(),
                owner: owner.clone(),
                client: caller.client,
                arrived: steady,
                queued,
            };
            self.engine.queues.enqueue(turn, waiter, steady + request.wait);
        }
        if waits {
            return Ok(Reply::Blocked);
        }
        // A try that took over a place is a wait that times out at once.
        self.engine.queues.abandon(caller.client, steady);
        self.engine.history.refusals += 1;
        Ok(Reply::Nil)
    }

    /// The turn that the owner already has for exactly these keys, queued or kept.
    #[inline]
    fn old_turn(&self, request: &Acquire, owner: &Bytes) -> Result<Option<Turn>, Error> {
        let queues = &self.engine.queues;
        for turn in request.keys.iter().filter_map(|key| queues.get(key)?.turn_of(owner)) {
            if queues.waiter(turn).is_some_and(|waiter| waiter.request.keys == request.keys) {
                return Ok(Some(turn));
            } else if !queues.is_kept(turn) {
                return Err(Error::OtherKeysAwaited);
            }
        }
        Ok(None)
    }

    /// The owner's earlier requests for these keys give way to this one.
    #[inline]
    fn clear_turns(&mut self, request: &Acquire, owner: &Bytes) {
        for key in &request.keys {
            if let Some(turn) = self.engine.queues.get(key).and_then(|queue| queue.turn_of(owner)) {
                self.retire(turn, Ok(Reply::Nil));
            }
        }
    }

    /// Whether the lock could take this request now, were nobody ahead of it.
    pub(super) fn admits(&self, open: &Open<'_, S::Slot>, request: &Acquire, owner: &Bytes) -> bool {
        matches!(open.content, Content::Nothing | Content::Lock)
            && open.lock().has_room(request.limit)
            && open.lock().by_owner(owner).is_none()
            && self.engine.grace_left(self.now.steady) == 0
    }

    pub(super) fn is_full(&self, open: &Open<'_, S::Slot>) -> bool {
        open.lock().len() >= self.engine.settings.max_holds
    }

    pub(super) fn grant(
        &mut self,
        opens: &mut [Open<'_, S::Slot>],
        request: &Acquire,
        owner: &Bytes,
        client: ClientId,
        waited: Micros,
    ) -> Grant {
        let fence = self.engine.fences.next(self.now.wall);
        for open in opens {
            let place = new_place(request, owner, client, fence, self.now.wall);
            if request.keepalive {
                self.engine.ties.add(client, open.key, fence, place.next_lapse());
            }
            self.change(open, Change::Put(place));
            open.events.push(Event::Acquire);
        }
        self.engine.history.grants += 1;
        Grant { owner: owner.clone(), fence, valid_ms: to_ms(waited + request.ttl) }
    }

    pub(super) fn heal(&mut self, open: &mut Open<'_, S::Slot>, request: &Acquire) {
        if let (Content::String { expiry_ms: None }, Some(ttl)) = (open.content, request.heal) {
            let expiry_ms = to_ms(self.now.wall + ttl);
            open.slot.expire_string(expiry_ms);
            open.content = Content::String { expiry_ms: Some(expiry_ms) };
            self.engine.history.healed(open.key, self.now.wall, self.engine.settings.log_length);
        }
    }
}

fn new_place(request: &Acquire, owner: &Bytes, client: ClientId, fence: Fence, granted: Micros) -> Place {
    let (deadline, terms) = (granted + request.ttl, terms(request, granted));
    Place { owner: owner.clone(), fence, granted, deadline, client: Some(client), terms }
}

/// `None` for a plain mutex.
fn terms(request: &Acquire, granted: Micros) -> Option<Box<Terms>> {
    let Acquire { limit, meta, entry, min_hold, max_hold, .. } = request;
    let plain =
        *limit == Limit::EXCLUSIVE && meta.is_empty() && entry.is_empty() && *min_hold == 0 && max_hold.is_none();
    (!plain).then(|| {
        Box::new(Terms {
            limit: *limit,
            tie: if request.keepalive { Tie::Alive(request.ttl) } else { Tie::None },
            min_end: if *min_hold == 0 { 0 } else { granted + min_hold },
            cap: max_hold.map(|max_hold| granted + max_hold),
            meta: meta.clone(),
            entries: if entry.is_empty() { Vec::new() } else { vec![entry.clone()] },
            ..Terms::PLAIN
        })
    })
}
