//! `LOCK.CONVERT`: at once, or from the front of the line when the other holds have left.

use std::slice;
use std::sync::Arc;

use super::plan::{Decision, Join, Moment, Place, Plan, Tally, Write};
use super::view::View;
use super::{acquire, admit};
use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::parse::quoted;
use crate::reply::Reply;
use crate::request::{Acquire, Caller};
use crate::safety::Ask;
use crate::server::Event;
use crate::settings::MAX_CONVERSIONS;
use crate::value::{Change, Hold, Lease, Limit, Load};
use crate::wait::unconfirmed::Kind;
use crate::wait::waiter::{Presence, Waiter};

pub fn decide(moment: &mut Moment<'_>, caller: Caller, request: &Acquire, owner: &Bytes, view: &View) -> Decision {
    view.content.check(false)?;
    let (key, hold) = (&request.keys[0], view.held().ok_or(Error::NotHeld)?);
    let queue = moment.state.queues.get(key);
    let earlier = queue.and_then(|queue| queue.of_owner(owner, moment.now.steady));
    let old = earlier.filter(|earlier| earlier.converts());
    let is_rival = |other: &Arc<Waiter>| {
        let (weight, limit) = (u64::from(other.request.weight) + hold.weight(), other.request.limit.max(request.limit));
        other.owner != *owner && !limit.tolerates(weight)
    };
    let mut plan = match lease(moment, key, hold, view.load, request.limit, caller.may_block)? {
        Some(lease) => {
            let event = (lease.limit != hold.terms().limit).then_some(Event::Convert);
            let write = Write::of(Change::Update { serial: hold.serial(), lease }, event);
            let promised = [moment.term(key, hold, lease.deadline, 0, Kind::Room)].into();
            Plan { promised, ..Plan::write([write], Reply::Number(lease.fence)) }
        }
        None if request.wait == 0 || !caller.may_block => Plan::refusal(0),
        None if old.is_none() && earlier.is_some_and(|earlier| earlier.is_waiting()) => return Err(Error::OtherWait),
        None if old.is_none() && queue.is_some_and(|queue| queue.conversions().count() >= MAX_CONVERSIONS) => {
            return Err(Error::TooManyConversions);
        }
        // Two readers that both want to write are too common to be left to the search.
        None if queue.is_some_and(|queue| queue.conversions().any(is_rival)) => {
            return Err(Error::Deadlock(quoted(&key.name)));
        }
        None => {
            acquire::check_room(moment, &request.keys, Some(owner))?;
            let turn = old.map_or(moment.state.queues.next_arrival(), |old| old.turn);
            let request = &Acquire { weight: hold.terms().weight, ..request.clone() };
            let waiter = moment.waiter(caller, request, owner, Place { turn, old: old.map(|old| &**old), obstacle: 0 });
            let join = Some(Join::Line(waiter, Presence::Waiting));
            Plan { join, tally: old.is_none().then_some(Tally::Wait(0)), ..Plan::reply(Reply::Blocked) }
        }
    };
    // An owner has one request on a key, so a conversion that waits also replaces a reservation.
    plan.dismiss.extend(if plan.join.is_some() { earlier } else { old }.map(|earlier| earlier.turn));
    Ok(plan)
}

/// The hold's lease with the new limit, unless other holds or a grace are in the way.
pub fn lease(
    moment: &mut Moment<'_>,
    key: &Key,
    hold: &Hold,
    load: Load,
    limit: Limit,
    can_wait: bool,
) -> Result<Option<Lease>, Error> {
    if hold.is_draining() {
        return Err(Error::Draining);
    } else if !hold.seats().is_empty() {
        return Err(Error::Seated);
    } else if !limit.tolerates(hold.weight()) {
        return Err(Error::TooHeavy(hold.terms().weight));
    }
    let (safety, tightens) = (&moment.state.safety, limit < hold.terms().limit);
    let mut lease = Lease { limit, ..hold.lease() };
    if tightens {
        safety.may_renew(key, hold, moment.now)?;
        if !admit::tolerates(load, limit) || moment.grace_left(key) > 0 {
            return Ok(None);
        }
    } else {
        safety.may_restate(key, hold, moment.now)?;
    }
    safety
        .may_promise(Ask { length: 0, keys: slice::from_ref(key), restates: true, tightens, can_wait }, moment.now)?;
    if tightens {
        lease.fence = moment.new_fence()?;
    }
    Ok(Some(lease))
}
