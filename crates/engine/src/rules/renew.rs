//! `LOCK.RENEW` and `LOCK.MRENEW`.

use super::plan::{Decision, Moment, Plan, Write};
use super::view::View;
use crate::error::Error;
use crate::reply::Reply;
use crate::request::{Caller, Renew};
use crate::time::{Micros, to_ms};
use crate::value::{Binding, Change, ClientId, Hold, Lease};

pub fn decide(moment: &Moment<'_>, caller: Caller, request: &Renew, views: &[View]) -> Decision {
    let Renew { ttl, keepalive, exact, upto, fence, .. } = *request;
    views.iter().try_for_each(|view| view.content.check(true))?;
    moment.check_ttl(ttl)?;
    let (wall, holds) = (moment.now.wall, || views.iter().filter_map(View::held).filter(|hold| hold.has_fence(fence)));
    if holds().filter(|hold| upto || !hold.is_draining()).count() < views.len() {
        return Ok(Plan::reply(Reply::Number(0)));
    } else if keepalive && holds().any(|hold| hold.terms().cap.is_none()) {
        return Err(Error::NoMaxHold);
    } else if !upto && holds().any(|hold| hold.terms().cap.is_some_and(|cap| wall + ttl > cap)) {
        return Ok(Plan::reply(Reply::Number(0)));
    }
    moment.state.safety.may_renew(&request.keys, moment.now.steady)?;
    let mut sure_until = Micros::MAX;
    // Replicated even when nothing moves, so that a following `WAIT` covers the hold.
    let writes = holds().map(|hold| {
        let mut lease = hold.lease();
        if !hold.is_draining() {
            lease = extended(hold, wall, ttl, keepalive.then_some(caller.client));
        }
        if exact {
            lease.deadline = lease.deadline.min(wall + ttl);
        }
        if upto {
            let mut renewed = hold.clone();
            renewed.set_lease(lease);
            sure_until = sure_until.min(renewed.end_if_gone(wall));
        }
        Write::of(Change::Update { serial: hold.serial(), lease }, None)
    });
    let plan = Plan::write(writes, Reply::Nil);
    Ok(Plan { answer: Ok(Reply::Number(if upto { to_ms(sure_until - wall).max(1) } else { 1 })), ..plan })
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
