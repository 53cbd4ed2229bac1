//! `LOCK.ACQUIRE` and `LOCK.MACQUIRE`: a resend, a grant, a refusal or a turn in line.

use std::sync::Arc;

use smallvec::SmallVec;

use super::admit::Obstacle;
use super::plan::{Decision, Join, Moment, Place, Plan, Tally, Write};
use super::view::View;
use super::{renew, why};
use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::reply::{Grant, Reply};
use crate::request::{Acquire, Caller};
use crate::server::{Content, Event};
use crate::settings::MAX_ENTRIES;
use crate::time::{Micros, to_ms};
use crate::value::{Binding, Change, ClientId, Hold, Limit, Seats, Terms};
use crate::wait::unconfirmed::{Kind, Promised, Term};
use crate::wait::waiter::{BEHIND, Presence, Turn, Waiter};

pub fn decide(moment: &mut Moment<'_>, caller: Caller, request: &Acquire, owner: &Bytes, views: &[View]) -> Decision {
    views.iter().try_for_each(|view| view.content.check(request.legacy))?;
    let held = views.iter().filter_map(View::held).filter(|_| !request.nx);
    let (count, draining) = held.fold((0, false), |(count, any), hold| (count + 1, any || hold.is_draining()));
    if count != 0 && count != views.len() {
        Err(Error::SomeKeysHeld)
    } else if count != 0 && !draining {
        resend(moment, caller, request, owner, views)
    } else {
        contend(moment, caller, request, owner, views)
    }
}

fn resend(moment: &Moment<'_>, caller: Caller, request: &Acquire, owner: &Bytes, views: &[View]) -> Decision {
    let (wall, connection) = (moment.now.wall, request.keepalive.then_some(caller.client));
    let mut grant = Grant { owner: owner.clone(), fence: u64::MAX, valid_ms: u64::MAX, seats: None };
    let (mut writes, mut promised) = (Vec::new(), Promised::new());
    let held = || request.keys.iter().zip(views).filter_map(|(key, view)| Some((key, view, view.held()?)));
    for (key, view, hold) in held() {
        if request.limit < hold.terms().limit {
            return Err(Error::LargerLimitHeld);
        } else if request.weight > hold.terms().weight || (request.seats && hold.seats().is_empty()) {
            return Err(Error::LighterHeld);
        } else if request.keepalive && hold.terms().cap.is_none() {
            return Err(Error::NoMaxHold);
        } else if view.entries >= MAX_ENTRIES && !view.has_entry {
            return Err(Error::TooManyEntries);
        }
        let (serial, lease) = (hold.serial(), renew::extended(hold, wall, request.ttl, connection));
        let mut renewed = hold.clone();
        renewed.set_lease(lease);
        grant.seats = hold.terms().seats.clone().filter(|_| request.seats);
        grant.fence = grant.fence.min(hold.fence);
        let term = moment.term(key, hold, renewed.end_if_gone(wall), request.ttl, Kind::Room);
        grant.valid_ms = grant.valid_ms.min(to_ms(term.deadline - wall));
        // The first attempt may never have been confirmed, so its `MINHOLD` is promised again.
        promised.push(Term { length: request.promised_length(), ..term });
        let mut write = Write::of(Change::Update { serial, lease }, None);
        write.changes.extend((!view.has_entry).then(|| Change::AddEntry { serial, name: request.entry.clone() }));
        writes.push(write);
    }
    held().try_for_each(|(key, _, hold)| moment.state.safety.may_restate(key, hold, moment.now))?;
    moment.check_replicas(request, true, caller.may_block)?;
    Ok(Plan { promised, ..Plan::write(writes, Reply::Grant(grant)) })
}

fn contend(moment: &mut Moment<'_>, caller: Caller, request: &Acquire, owner: &Bytes, views: &[View]) -> Decision {
    moment.check_safe()?;
    let (earlier, old) = earlier_requests(moment, request, owner)?;
    let turn = old.map_or(BEHIND + moment.state.queues.next_arrival(), |old| old.turn);
    let obstacles = request.keys.iter().zip(views).map(|(key, view)| why::obstacle(moment, key, view, request, turn));
    match obstacles.enumerate().filter_map(|(index, obstacle)| Some((obstacle?, index))).min() {
        None => {
            if !caller.may_block {
                moment.check_replicas(request, false, false)?;
            }
            let (hold, grant) = grant(moment, request, owner, caller.client, 0, views[0].seats.clone())?;
            let promised =
                request.keys.iter().map(|key| moment.new_term((key.clone(), grant.fence), request)).collect();
            let writes = std::iter::repeat_n(hold, views.len()).map(put);
            Ok(Plan {
                dismiss: earlier,
                tally: Some(Tally::Grant),
                promised,
                ..Plan::write(writes, Reply::Grant(grant))
            })
        }
        // A waiter that is already queued just waits on.
        Some((Obstacle::Full, _)) if !old.is_some_and(|old| old.is_waiting()) => Err(Error::TooManyHolds),
        Some((_, obstacle)) => {
            let waits = request.wait > 0 && caller.may_block;
            let mut plan = if waits {
                check_room(moment, &request.keys, Some(owner))?;
                Plan { tally: old.is_none().then_some(Tally::Wait(obstacle)), ..Plan::reply(Reply::Blocked) }
            } else {
                Plan { answer: why::refusal(moment, request, turn, views), ..Plan::refusal(obstacle) }
            };
            if request.heal.is_some() {
                let heal = |view: &View| Write { heal: heal(moment, view.content, request), ..Write::default() };
                plan.writes = views.iter().map(heal).collect();
            }
            if waits || old.is_some() {
                let waiter = moment.waiter(caller, request, owner, Place { turn, old: old.map(Arc::as_ref), obstacle });
                // A try that takes over a turn is a wait that times out at once.
                let presence = if waits { Presence::Waiting } else { waiter.after_leaving(moment.now.steady) };
                (plan.dismiss, plan.join) = (earlier, Some(Join::Line(waiter, presence)));
            }
            Ok(plan)
        }
    }
}

type Earlier<'a> = (SmallVec<[Turn; 2]>, Option<&'a Arc<Waiter>>);

/// The turns that the owner has on these keys, which give way to this request; and the one that is for exactly these.
fn earlier_requests<'a>(moment: &Moment<'a>, request: &Acquire, owner: &Bytes) -> Result<Earlier<'a>, Error> {
    let of_key = |key| moment.state.queues.get(key)?.of_owner(owner, moment.now.steady);
    let mut earlier: SmallVec<[_; 2]> = request.keys.iter().filter_map(of_key).collect();
    earlier.sort_unstable_by_key(|waiter| waiter.turn);
    earlier.dedup_by_key(|waiter| waiter.turn);
    let same = match earlier[..] {
        [first, ..] if first.converts() => return Err(Error::OtherWait),
        [only] if only.request.keys == request.keys => Some(only),
        _ if earlier.iter().any(|waiter| waiter.is_waiting()) => return Err(Error::OtherKeysAwaited),
        _ => None,
    };
    Ok((earlier.iter().map(|waiter| waiter.turn).collect(), same))
}

/// Whether there is room to wait on these keys. Coming back to a turn takes none.
pub fn check_room(moment: &Moment<'_>, keys: &[Key], owner: Option<&Bytes>) -> Result<(), Error> {
    let (queues, settings, mut joined) = (&moment.state.queues, &moment.state.settings, 0);
    // No queue is longer than all of them together.
    if queues.size + keys.len() <= settings.max_waiters.min(settings.max_queued) {
        return Ok(());
    }
    for queue in keys.iter().map(|key| queues.get(key)) {
        if queue.zip(owner).is_none_or(|(queue, owner)| queue.of_owner(owner, moment.now.steady).is_none()) {
            if queue.map_or(0, |queue| queue.len()) >= settings.max_waiters {
                return Err(Error::TooManyWaiters);
            }
            joined += 1;
        }
    }
    if joined > 0 && queues.size + joined > settings.max_queued { Err(Error::TooManyQueued) } else { Ok(()) }
}

/// The hold that each of the request's keys gets, and the reply.
pub fn grant(
    moment: &mut Moment<'_>,
    request: &Acquire,
    owner: &Bytes,
    client: ClientId,
    waited: Micros,
    seats: Option<Seats>,
) -> Result<(Hold, Grant), Error> {
    moment.check_safe()?;
    moment.check_replicas(request, false, true)?;
    let (fence, granted) = (moment.new_fence()?, moment.now.wall);
    let (deadline, terms) = (granted + request.ttl, terms(request, granted, seats.clone()));
    let hold = Hold { owner: owner.clone(), fence, granted, deadline, client: Some(client), terms };
    Ok((hold, Grant { owner: owner.clone(), fence, valid_ms: to_ms(waited + request.ttl), seats }))
}

pub fn put(hold: Hold) -> Write {
    Write::of(Change::Put(hold), Some(Event::Acquire))
}

/// The expiry that `HEAL` gives the key, if any.
pub fn heal(moment: &Moment<'_>, content: Content, request: &Acquire) -> Option<u64> {
    request.heal.filter(|_| content == Content::String { expiry_ms: None }).map(|ttl| to_ms(moment.now.wall + ttl))
}

/// `None` for a plain mutex.
fn terms(request: &Acquire, granted: Micros, seats: Option<Seats>) -> Option<Box<Terms>> {
    let Acquire { limit, meta, entry, min_hold, max_hold, .. } = request;
    let plain =
        *limit == Limit::EXCLUSIVE && meta.is_empty() && entry.is_empty() && *min_hold == 0 && max_hold.is_none();
    (!plain || seats.is_some()).then(|| {
        Box::new(Terms {
            limit: *limit,
            weight: request.weight,
            seats,
            binding: if request.keepalive { Binding::Open(request.ttl) } else { Binding::None },
            min_end: if *min_hold == 0 { 0 } else { granted + min_hold },
            cap: max_hold.map(|max_hold| granted + max_hold),
            meta: meta.clone(),
            entries: if entry.is_empty() { Vec::new() } else { vec![entry.clone()] },
            ..Terms::PLAIN
        })
    })
}
