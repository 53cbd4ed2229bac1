//! Ending holds: the owner's `LOCK.RELEASE` and `LOCK.MRELEASE`, and the operator's `LOCK.BREAK`.

use super::plan::{Decision, Moment, Plan, Tally, Write};
use super::view::{Asker, View};
use crate::bytes::Key;
use crate::fences::Fence;
use crate::reply::Reply;
use crate::request::{Acquire, Request};
use crate::server::{Event, OpenKey};
use crate::value::{Change, Hold, Order};
use crate::wait::waiter::Turn;

/// With `now`, `MINHOLD` keeps nothing of the owner's.
pub fn decide(moment: &Moment<'_>, keys: &[Key], asker: Asker<'_>, now: bool, views: &[View]) -> Decision {
    views.iter().try_for_each(|view| view.content.check(true))?;
    let (wall, mut released) = (moment.now.wall, 0);
    let release = |view: &View| {
        let Some(hold) = view.own.as_ref().filter(|hold| if hold.is_held() { view.has_entry } else { now }) else {
            return Write::default();
        };
        let serial = hold.serial();
        released += u64::from(hold.is_held());
        if let Some(name) = asker.entry.filter(|_| hold.is_held() && view.entries > 1) {
            return Write::of(Change::RemoveEntry { serial, name: name.clone() }, None);
        }
        let mut write = Write::of(Change::Release { serial, time: wall }, hold.is_held().then_some(Event::Release));
        // The vacated hold then ends as if its time had come, which replicas of any version understand.
        let min_end = hold.terms().min_end;
        write.changes.extend((now && min_end > wall).then_some(Change::Release { serial, time: min_end }));
        write
    };
    let mut plan = Plan::write(views.iter().map(release), Reply::Nil);
    keys.iter().for_each(|key| add_requests(moment, key, asker, &mut plan.dismiss));
    plan.tally = (released == 0 && plan.dismiss.is_empty()).then_some(Tally::NothingReleased);
    plan.answer = Ok(Reply::Number(released));
    Ok(plan)
}

/// Adds the owner's requests for the key: queued, reserved or postponed.
fn add_requests(moment: &Moment<'_>, key: &Key, Asker { owner, entry, .. }: Asker<'_>, turns: &mut impl Extend<Turn>) {
    let queues = &moment.state.queues;
    let Some(queue) = queues.get(key) else { return };
    let is_meant = |request: &Acquire| entry.is_none_or(|name| request.entry == *name);
    if let Some(waiter) = queue.of_owner(owner, moment.now.steady)
        && if waiter.converts() { entry.is_none() } else { is_meant(&waiter.request) }
    {
        turns.extend([waiter.turn]);
    }
    if !queue.postponed.is_empty() {
        let own = queue.postponed.range((owner.clone(), 0)..=(owner.clone(), Turn::MAX)).map(|&(_, turn)| turn);
        turns.extend(own.filter(|&turn| {
            matches!(queues.postponed(turn).map(|it| &it.request), Some(Request::Acquire(request)) if is_meant(request))
        }));
    }
}

pub fn break_holds(
    moment: &Moment<'_>,
    open: &impl OpenKey,
    fence: Option<Fence>,
    drain: bool,
    order: Order,
) -> Decision {
    open.content().check(false)?;
    let affected = |hold: &&Hold| !drain || hold.is_held();
    let count = match fence {
        Some(fence) => open.lock().by_fence(fence).into_iter().filter(affected).count(),
        None => open.lock().holds().filter(affected).count(),
    };
    let time = moment.now.wall;
    let change = if drain { Change::Drain { fence, order } } else { Change::Break { fence, time, order } };
    Ok(Plan::write((count > 0).then(|| Write::of(change, Some(Event::Break))), Reply::Number(count as u64)))
}
