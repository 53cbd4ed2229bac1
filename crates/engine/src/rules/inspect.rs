//! The commands that only look. They cannot sweep, so they must see past whatever has lapsed.

use super::acquire;
use super::plan::{Decision, Join, Moment, Plan};
use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::fences::Fence;
use crate::reply::{HoldState, HolderInfo, Info, Reply, WaiterInfo};
use crate::request::{Address, Caller, Until};
use crate::server::OpenKey;
use crate::time::{Micros, to_ms};
use crate::value::{Hold, Lock};
use crate::wait::watchers::{Watch, Watcher};

/// How much longer the owner is sure to hold; 0 if it does not.
pub fn sure_for(moment: &Moment<'_>, hold: &Hold) -> Micros {
    let gone = moment.state.keepalive.gone(hold).unwrap_or(moment.now.wall);
    if hold.is_held() { hold.end_if_gone(gone).saturating_sub(moment.now.wall) } else { 0 }
}

/// How much of that is confirmed.
fn vouched_ms(moment: &Moment<'_>, key: &Key, hold: &Hold) -> Option<u64> {
    remaining_ms(moment.sure_until(key, hold).saturating_sub(moment.now.wall)).filter(|_| hold.is_held())
}

pub fn check(moment: &Moment<'_>, key: &Key, open: &impl OpenKey, owner: &Bytes, fence: Option<Fence>) -> Decision {
    open.content().check(true)?;
    let own = open.lock().by_owner(owner).filter(|hold| hold.has_fence(fence));
    let left = match own.and_then(|hold| Some((hold, vouched_ms(moment, key, hold)?))) {
        Some((hold, left)) if moment.state.safety.may_vouch(key, hold, moment.now)? => left,
        // A primary that has been replaced does not know what its successor has granted or renewed.
        _ => moment.state.safety.check_lead(moment.now.steady).map(|()| 0)?,
    };
    Ok(Plan::reply(Reply::Number(left)))
}

/// The test that `LOCK.EXEC` makes before it runs a command.
pub fn guard(
    moment: &Moment<'_>,
    caller: Caller,
    key: &Key,
    open: &impl OpenKey,
    owner: &Bytes,
    fence: Option<Fence>,
) -> Decision {
    open.content().check(false)?;
    moment.state.safety.check_lead(moment.now.steady)?;
    let is_live = |hold: &&Hold| sure_for(moment, hold) > 0 && !moment.state.unconfirmed.is_revoked(key, hold.serial());
    let hold =
        open.lock().by_owner(owner).filter(|hold| hold.has_fence(fence)).filter(is_live).ok_or(Error::NotHeld)?;
    moment.state.safety.may_use(key, hold, moment.now)?;
    // Confirming the write confirms the hold too. Where the reply cannot wait, the hold must be confirmed already.
    let is_unconfirmed = || moment.state.safety.is_unproven() || vouched_ms(moment, key, hold).is_none();
    if !caller.may_block && moment.state.safety.waits_for_replicas() && is_unconfirmed() {
        return Err(Error::Unproven);
    }
    Ok(Plan::reply(Reply::Number(1)))
}

pub fn is_met(moment: &Moment<'_>, key: &Key, lock: &Lock, watch: Watch) -> bool {
    !(matches!(watch, Watch::Outlast(_)) && moment.is_in_doubt(key))
        && watch.is_met(lock, |hold| sure_for(moment, hold) > 0)
}

pub fn watch(
    moment: &Moment<'_>,
    caller: Caller,
    key: &Key,
    open: &impl OpenKey,
    wait: Micros,
    until: Until,
) -> Decision {
    open.content().check(false)?;
    let watch = match until {
        Until::PresentHoldsEnd => Watch::Outlast(open.lock().held().next_back().map_or(0, Hold::serial)),
        Until::Ended(fence) => Watch::Ended(fence),
        Until::After(fence) => Watch::After(fence),
    };
    let met = is_met(moment, key, open.lock(), watch);
    if met || wait == 0 || !caller.may_block {
        return Ok(Plan::reply(Reply::Number(met.into())));
    }
    acquire::check_room(moment, std::slice::from_ref(key), None)?;
    let watcher = Watcher { key: key.clone(), watch, address: caller.address(), gives_up: moment.now.steady + wait };
    Ok(Plan { join: Some(Join::Watchers(Box::new(watcher))), ..Plan::reply(Reply::Blocked) })
}

pub fn info(moment: &Moment<'_>, key: &Key, open: &impl OpenKey, count: usize) -> Decision {
    let (state, now, lock) = (moment.state, moment.now, open.lock());
    let queue = state.queues.get(key);
    let line = || queue.into_iter().flat_map(|queue| queue.waiters());
    let waiters = state.queues.waiting_for(key, state.outbox.inboxes.closed_requests().map(Address::Inbox));
    open.content().check(waiters > 0)?;

    let orphans = state.keepalive.orphans(key).filter_map(|(_, serial)| lock.by_serial(serial));
    let doubtful = lock.lapsed(now.wall).chain(orphans.filter(|hold| hold.next_lapse() > now.wall));
    let holds = lock.len() - doubtful.filter(|hold| describe(moment, hold).is_none()).count();
    if holds == 0 && waiters == 0 {
        return Ok(Plan::reply(Reply::Nil));
    }
    let holders = lock.holds().filter_map(|hold| describe(moment, hold)).take(count).collect();
    let queue = line().take(count).map(|waiter| WaiterInfo {
        owner: waiter.owner.clone(),
        limit: waiter.request.limit,
        weight: waiter.request.weight,
        waited_ms: to_ms(now.steady - waiter.queued),
        meta: waiter.request.meta.clone(),
        client: waiter.client,
    });
    Ok(Plan::reply(Reply::Info(Box::new(Info { holds, waiters, holders, queue: queue.collect() }))))
}

/// `None` for a hold that has ended.
fn describe(moment: &Moment<'_>, hold: &Hold) -> Option<HolderInfo> {
    let (terms, wall) = (hold.terms(), moment.now.wall);
    let (state, left) = match sure_for(moment, hold) {
        0 => (HoldState::MinHold, terms.min_end.saturating_sub(wall)),
        left if hold.is_draining() => (HoldState::Draining, left),
        left if hold.is_bound() && moment.state.keepalive.gone(hold).is_none() => (HoldState::KeepAlive, left),
        left => (HoldState::Held, left),
    };
    Some(HolderInfo {
        ttl_ms: remaining_ms(left)?,
        owner: hold.owner.clone(),
        fence: hold.fence,
        limit: terms.limit,
        weight: terms.weight,
        seats: terms.seats.clone(),
        age_ms: to_ms(wall.saturating_sub(hold.granted)),
        meta: terms.meta.clone(),
        entries: if state == HoldState::MinHold { 0 } else { hold.entries().len() },
        client: hold.client,
        state,
    })
}

/// At least 1 while any time is left.
fn remaining_ms(left: Micros) -> Option<u64> {
    (left > 0).then(|| to_ms(left).max(1))
}
