//! The commands that only look. They cannot sweep, so they must see past whatever has lapsed.

use super::Step;
use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::lock::Lock;
use crate::place::Place;
use crate::reply::{Answer, HoldState, HolderInfo, Info, Reply, WaiterInfo};
use crate::request::{Caller, Until};
use crate::server::{Server, Slot};
use crate::time::{Micros, to_ms};
use crate::watchers::Watch;

impl<S: Server> Step<'_, S> {
    /// How much longer a hold is sure to last; 0 if the place is no hold any more.
    fn sure_for(&self, key: &Key, place: &Place) -> Micros {
        let gone = self.engine.ties.gone(key, place).unwrap_or(self.now.wall);
        if place.is_hold() { place.end_if_gone(gone).saturating_sub(self.now.wall) } else { 0 }
    }

    pub(super) fn sure_ms(&self, key: &Key, owner: &Bytes, allow_string: bool) -> Result<Option<u64>, Error> {
        let slot = self.server.peek(key);
        slot.content().check(allow_string)?;
        Ok(slot.lock().by_owner(owner).and_then(|place| remaining_ms(self.sure_for(key, place))))
    }

    pub(super) fn is_met(&self, key: &Key, watch: Watch) -> bool {
        watch.is_met(self.server.peek(key).lock(), |place| self.sure_for(key, place) > 0)
    }

    pub(super) fn watch(&mut self, caller: Caller, key: &Key, wait: Micros, until: Until) -> Answer {
        let slot = self.server.peek(key);
        slot.content().check(false)?;
        let lock = slot.lock();
        self.ask_for_sweep(key, lock);
        let watch = match until {
            Until::PresentHoldsEnd => Watch::Outlast(lock.holds().next_back().map_or(0, Place::serial)),
            Until::Ended(fence) => Watch::Ended(fence),
            Until::After(fence) => Watch::After(fence),
        };
        let met = watch.is_met(lock, |place| self.sure_for(key, place) > 0);
        if met || wait == 0 || !caller.may_block {
            return Ok(Reply::Number(met.into()));
        }
        let queues = &mut self.engine.queues;
        queues.drop_stale_places(self.now.steady);
        if queues.len_of(key) >= self.engine.settings.max_waiters {
            return Err(Error::TooManyWaiters);
        }
        queues.watch(key, watch, caller.client, self.now.steady + wait);
        if let Some((lapse, _)) = lock.next_lapse() {
            queues.wake_by(key, lapse);
        }
        Ok(Reply::Blocked)
    }

    pub(super) fn info(&mut self, key: &Key, count: usize) -> Answer {
        let slot = self.server.peek(key);
        let lock = slot.lock();
        self.ask_for_sweep(key, lock);
        let (queues, now) = (&self.engine.queues, self.now);
        let line = queues.get(key).map(|queue| &queue.line);
        let waiters = line.map_or(0, |line| line.len());
        slot.content().check(waiters > 0)?;

        let untied = self.engine.ties.gone_serials(key).filter_map(|serial| lock.by_serial(serial));
        let doubtful = lock.lapsed(now.wall).chain(untied.filter(|place| place.next_lapse() > now.wall));
        let holds = lock.len() - doubtful.filter(|place| self.describe(key, place).is_none()).count();
        if holds == 0 && waiters == 0 {
            return Ok(Reply::Nil);
        }
        let holders = lock.places().filter_map(|place| self.describe(key, place)).take(count).collect();
        let queue =
            line.into_iter().flatten().filter_map(|&turn| queues.waiter(turn)).take(count).map(|waiter| WaiterInfo {
                owner: waiter.owner.clone(),
                limit: waiter.request.limit,
                waited_ms: to_ms(now.steady - waiter.queued),
                meta: waiter.request.meta.clone(),
                client: waiter.client,
            });
        Ok(Reply::Info(Box::new(Info { holds, waiters, holders, queue: queue.collect() })))
    }

    /// `None` for a place that has ended.
    fn describe(&self, key: &Key, place: &Place) -> Option<HolderInfo> {
        let (terms, wall) = (place.terms(), self.now.wall);
        let (state, left) = match self.sure_for(key, place) {
            0 => (HoldState::MinHold, terms.min_end.saturating_sub(wall)),
            left if place.is_draining() => (HoldState::Draining, left),
            left if place.is_tied() && self.engine.ties.gone(key, place).is_none() => (HoldState::KeepAlive, left),
            left => (HoldState::Held, left),
        };
        Some(HolderInfo {
            ttl_ms: remaining_ms(left)?,
            owner: place.owner.clone(),
            fence: place.fence,
            limit: terms.limit,
            age_ms: to_ms(wall.saturating_sub(place.granted)),
            meta: terms.meta.clone(),
            entries: if state == HoldState::MinHold { 0 } else { place.entries().len() },
            client: place.client,
            state,
        })
    }

    /// Without this, every look at a quiet lock would step over the same lapsed holds.
    fn ask_for_sweep(&mut self, key: &Key, lock: &Lock) {
        if let Some(end) = lock.lapsed(self.now.wall).next().and(lock.end()) {
            self.engine.ties.loosen(key.clone(), end);
        }
    }
}

/// At least 1 while any time is left.
fn remaining_ms(left: Micros) -> Option<u64> {
    (left > 0).then(|| to_ms(left).max(1))
}
