//! `LOCK.RENEW` and `LOCK.MRENEW`.

use super::plan::{Decision, Moment, Plan, Tally, Write};
use super::view::View;
use crate::error::Error;
use crate::reply::Reply;
use crate::request::{Caller, Renew};
use crate::safety::Ask;
use crate::time::{Micros, to_ms};
use crate::value::{Binding, Change, ClientId, Hold, Lease};
use crate::wait::unconfirmed::{Kind, Promised};

pub fn decide(moment: &Moment<'_>, caller: Caller, request: &Renew, views: &[View]) -> Decision {
    let Renew { ttl, keepalive, exact, upto, fence, .. } = *request;
    views.iter().try_for_each(|view| view.content.check(true))?;
    // A primary that has been replaced does not know the holds that its successor has granted.
    let safety = &moment.state.safety;
    safety.check_lead(moment.now.steady)?;
    let (wall, holds) = (moment.now.wall, || views.iter().filter_map(View::held).filter(|hold| hold.has_fence(fence)));
    if holds().filter(|hold| upto || !hold.is_draining()).count() < views.len() {
        let is_lost = |&index: &usize| views[index].own.is_none() && moment.grace_left(&request.keys[index]) > 0;
        let tally = (0..views.len()).find(is_lost).map(Tally::NothingRenewed);
        return Ok(Plan { tally, ..Plan::reply(Reply::Number(0)) });
    } else if keepalive && holds().any(|hold| hold.terms().cap.is_none()) {
        return Err(Error::NoMaxHold);
    } else if !upto && holds().any(|hold| hold.terms().cap.is_some_and(|cap| wall + ttl > cap)) {
        return Ok(Plan::reply(Reply::Number(0)));
    }
    let held = || request.keys.iter().zip(holds());
    held().try_for_each(|(key, hold)| safety.may_renew(key, hold, moment.now))?;
    let ask = Ask { length: ttl, keys: &[], restates: true, tightens: false, can_wait: caller.may_block };
    let granted = match safety.may_promise(ask, moment.now) {
        Err(_) if upto => safety.grace(),
        allowed => allowed.map(|()| ttl)?,
    };
    let (kind, mut promised) = (if exact { Kind::ExactRenewal } else { Kind::Renewal }, Promised::new());
    // Replicated even when nothing moves, so that a following `WAIT` covers the hold.
    let writes = held().map(|(key, hold)| {
        let mut lease = hold.lease();
        if !hold.is_draining() {
            lease = extended(hold, wall, granted, keepalive.then_some(caller.client));
        }
        if exact {
            lease.deadline = lease.deadline.min(wall + ttl);
        }
        let mut renewed = hold.clone();
        renewed.set_lease(lease);
        promised.push(moment.term(key, hold, renewed.end_if_gone(wall), granted, kind));
        Write::of(Change::Update { serial: hold.serial(), lease }, None)
    });
    let plan = Plan::write(writes, Reply::Nil);
    let sure_until = promised.iter().map(|term| term.deadline).min().unwrap_or(wall);
    Ok(Plan { answer: Ok(Reply::Number(if upto { to_ms(sure_until - wall).max(1) } else { 1 })), promised, ..plan })
}

pub fn extended(hold: &Hold, wall: Micros, ttl: Micros, connection: Option<ClientId>) -> Lease {
    let mut lease = Lease { deadline: hold.extended(wall + ttl), ..hold.lease() };
    if connection.is_some() {
        // The old binding's ttl may have been longer, and has been promised.
        lease.deadline = lease.deadline.max(hold.end_if_gone(wall));
        (lease.binding, lease.client) = (Binding::Open(ttl), connection);
    } else if lease.binding == Binding::Orphaned {
        lease.binding = Binding::None;
    }
    lease
}
