//! What can be done to a hold: renew, release, convert and break.

use super::{Open, Step};
use crate::bytes::Bytes;
use crate::change::Change;
use crate::error::Error;
use crate::place::{ClientId, Fence, Lease, Limit, Place, Tie};
use crate::reply::{Answer, Reply};
use crate::server::{Event, Server};
use crate::time::Micros;

impl<S: Server> Step<'_, S> {
    pub(super) fn renew(
        &mut self,
        opens: &mut [Open<'_, S::Slot>],
        owner: &Bytes,
        ttl: Micros,
        tie: Option<ClientId>,
    ) -> Answer {
        opens.iter().try_for_each(|open| open.content.check(true))?;
        let (mut uncapped, mut too_long) = (false, false);
        for open in opens.iter() {
            let Some(hold) = open.hold(owner).filter(|hold| !hold.is_draining()) else { return Ok(Reply::Number(0)) };
            uncapped |= hold.terms().cap.is_none();
            too_long |= hold.terms().cap.is_some_and(|cap| self.now.wall + ttl > cap);
        }
        if tie.is_some() && uncapped {
            return Err(Error::NoMaxHold);
        }
        if !too_long {
            opens.iter_mut().for_each(|open| self.extend(open, owner, ttl, tie));
        }
        Ok(Reply::Number((!too_long).into()))
    }

    /// Replicates even when nothing moves, so that a following `WAIT` covers the hold.
    pub(super) fn extend(&mut self, open: &mut Open<'_, S::Slot>, owner: &Bytes, ttl: Micros, tie: Option<ClientId>) {
        let Some(hold) = open.hold(owner) else { return };
        let (serial, wall) = (hold.serial(), self.now.wall);
        let mut lease = Lease { deadline: hold.extended(wall + ttl), ..hold.lease() };
        if let (Some(client), Some(cap)) = (tie, hold.terms().cap) {
            // The old tie's ttl may have been longer, and has been promised.
            lease.deadline = lease.deadline.max(hold.end_if_gone(wall));
            (lease.tie, lease.client) = (Tie::Alive(ttl), Some(client));
            self.engine.ties.remove(open.key, hold);
            self.engine.ties.add(client, open.key, serial, cap);
        } else if lease.tie == Tie::Dropped {
            lease.tie = Tie::None;
        }
        self.change(open, Change::Update { serial, lease });
    }

    pub(super) fn release(&mut self, opens: &mut [Open<'_, S::Slot>], owner: &Bytes, entry: Option<&Bytes>) -> Answer {
        opens.iter().try_for_each(|open| open.content.check(true))?;
        let (mut released, mut withdrawn) = (0, false);
        for open in opens {
            withdrawn |= self.withdraw(open, owner, entry);
            let Some(hold) = open.hold(owner).filter(|hold| entry.is_none_or(|name| hold.has_entry(name))) else {
                continue;
            };
            let serial = hold.serial();
            match entry {
                Some(name) if hold.entries().len() > 1 => {
                    self.change(open, Change::RemoveEntry { serial, name: name.clone() })
                }
                _ => {
                    self.change(open, Change::Release { serial, time: self.now.wall });
                    open.events.push(Event::Release);
                }
            }
            released += 1;
        }
        self.engine.history.late_releases += u64::from(released == 0 && !withdrawn);
        Ok(Reply::Number(released))
    }

    /// Drops the owner's queued request or kept place.
    #[inline]
    fn withdraw(&mut self, open: &Open<'_, S::Slot>, owner: &Bytes, entry: Option<&Bytes>) -> bool {
        let queues = &self.engine.queues;
        let Some(turn) = queues.get(open.key).and_then(|queue| queue.turn_of(owner)) else { return false };
        let meant = entry.is_none_or(|name| queues.waiter(turn).is_some_and(|waiter| waiter.request.entry == *name));
        if meant {
            self.dismiss(turn, Ok(Reply::Nil));
        }
        meant
    }

    pub(super) fn convert(&mut self, open: &mut Open<'_, S::Slot>, owner: &Bytes, limit: Limit) -> Answer {
        open.content.check(false)?;
        let hold = open.hold(owner).ok_or(Error::NotHeld)?;
        if hold.is_draining() {
            return Err(Error::Draining);
        }
        let (serial, old) = (hold.serial(), hold.lease());
        let mut lease = Lease { limit, ..old };
        if limit < old.limit {
            if !limit.tolerates(open.lock().len()) || self.engine.grace_left(self.now.steady) > 0 {
                self.engine.history.refusals += 1;
                return Ok(Reply::Nil);
            } else if self.engine.fences.exhausted() {
                return Err(Error::FencesExhausted);
            }
            lease.fence = self.engine.fences.next(self.now.wall);
            open.ended.push(old.fence);
        }
        self.change(open, Change::Update { serial, lease });
        if limit != old.limit {
            open.events.push(Event::Convert);
        }
        Ok(Reply::Number(lease.fence))
    }

    pub(super) fn break_places(
        &mut self,
        open: &mut Open<'_, S::Slot>,
        fence: Option<Fence>,
        drain: bool,
        reason: &Bytes,
    ) -> Answer {
        open.content.check(false)?;
        let affected = |place: &&Place| !drain || place.is_hold();
        let count = match fence {
            Some(fence) => open.lock().by_fence(fence).into_iter().filter(affected).count(),
            None => open.lock().places().filter(affected).count(),
        };
        if count > 0 {
            let (reason, time) = (reason.clone(), self.now.wall);
            self.change(
                open,
                if drain { Change::Drain { fence, reason } } else { Change::Break { fence, time, reason } },
            );
            open.events.push(Event::Break);
        }
        Ok(Reply::Number(count as u64))
    }
}
