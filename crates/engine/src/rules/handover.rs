//! Serving a queue: whatever makes room in a lock hands it on in the same write.

use smallvec::SmallVec;

use super::admit::{self, Room};
use super::plan::{Moment, Served, Write};
use super::{acquire, convert, view};
use crate::bytes::Key;
use crate::error::Error;
use crate::reply::Reply;
use crate::server::{Content, Event};
use crate::value::{Change, Draft, Hold, Lock};
use crate::wait::queues::Queue;
use crate::wait::unconfirmed::Kind;
use crate::wait::waiter::{Turn, Waiter};

#[derive(Default)]
pub struct HandOver {
    pub served: SmallVec<[Served; 1]>,
    pub next: Next,
    /// How many conversions it looked at.
    pub conversions: usize,
}

#[derive(Clone, Copy, Default)]
pub enum Next {
    #[default]
    Nothing,
    /// The first in line wants other keys too, and this one has room for it.
    Wide(Turn),
    /// The first in line has left. Stepping over such waiters instead would be quadratic when a crowd leaves.
    Left(Turn),
    /// The budget ran out.
    More,
}

/// The line of one key, and how much of it to serve.
pub struct Line<'a> {
    pub key: &'a Key,
    pub queue: &'a Queue,
    /// A waiter that `write` already grants to.
    pub granted: Option<Turn>,
    pub count: usize,
}

/// Grants from the front of the line to the lock as `write` leaves it, and adds that to `write`.
pub fn decide(
    moment: &mut Moment<'_>,
    line: Line<'_>,
    mut content: Content,
    lock: &Lock,
    write: &mut Write,
) -> HandOver {
    let mut handover = HandOver::default();
    let mut waiters = line.queue.line().filter(|waiter| Some(waiter.turn) != line.granted).peekable();
    if waiters.peek().is_none() {
        return handover;
    }
    let mut draft = Draft::new(lock);
    write.changes.iter().for_each(|change| draft.apply(change));
    let mut is_barred = false;
    while let Some(waiter) = waiters.next_if(|waiter| waiter.converts()) {
        if handover.served.len() >= line.count {
            return HandOver { next: Next::More, ..handover };
        }
        handover.conversions += 1;
        if waiter.is_waiting() {
            let served = convert(moment, line.key, waiter, &mut draft, write);
            is_barred |= served.is_none();
            handover.served.extend(served);
        }
    }
    if is_barred {
        // The draft does not show a drain, which a conversion must hear of.
        let drains = write.changes.iter().any(|change| matches!(change, Change::Drain { .. }));
        return HandOver { next: if drains { Next::More } else { Next::Nothing }, ..handover };
    }
    // From here on holds only come, so each takes the next of these.
    let mut free_seats = None;
    for waiter in waiters {
        if !waiter.is_waiting() {
            handover.next = Next::Left(waiter.turn);
            break;
        }
        let request = &waiter.request;
        let refused = content.check(request.legacy).err();
        if refused.is_none() {
            if let Some(expiry_ms) = write.heal.or(acquire::heal(moment, content, request)) {
                (write.heal, content) = (Some(expiry_ms), Content::String { expiry_ms: Some(expiry_ms) });
            }
            let has_owner = draft.by_owner(&waiter.owner).is_some();
            let room = Room { load: draft.load(), has_owner, has_earlier_waiter: false };
            if admit::obstacle(moment, line.key, content, room, request).is_some() {
                break;
            } else if waiter.is_wide() {
                handover.next = Next::Wide(waiter.turn);
                break;
            }
        }
        if handover.served.len() >= line.count {
            handover.next = Next::More;
            break;
        }
        let waited = moment.now.steady - waiter.arrived;
        let granted = refused.map_or(Ok(()), Err).and_then(|()| {
            let mut take =
                || free_seats.get_or_insert_with(|| draft.free_seats()).take(request.weight as usize).collect();
            acquire::grant(moment, request, &waiter.owner, waiter.client, waited, request.seats.then(&mut take))
        });
        free_seats.take_if(|_| granted.is_err());
        let answer = granted.map(|(hold, grant)| {
            let change = Change::Put(hold);
            draft.apply(&change);
            write.changes.push(change);
            write.events.push(Event::Acquire);
            Reply::Grant(grant)
        });
        handover.served.push((waiter.turn, answer, None));
    }
    handover
}

/// `None` while it has to wait. Conversions pass each other, as those that do not wait can.
fn convert(
    moment: &mut Moment<'_>,
    key: &Key,
    waiter: &Waiter,
    draft: &mut Draft<'_>,
    write: &mut Write,
) -> Option<Served> {
    let stored = draft.by_owner(&waiter.owner);
    let is_sound = |hold: &Hold| hold.is_held() && !hold.is_draining() && hold.next_lapse() > moment.now.wall;
    if stored.is_some_and(is_sound) && !admit::tolerates(draft.load(), waiter.request.limit) {
        return None;
    }
    let hold = stored.map(|hold| view::up_to_date(moment, key, hold));
    let Some(hold) = hold.filter(|hold| hold.is_held()) else { return Some((waiter.turn, Err(Error::NotHeld), None)) };
    Some(match convert::lease(moment, key, &hold, draft.load(), waiter.request.limit, true).transpose()? {
        Ok(lease) => {
            let term = moment.term(key, &hold, lease.deadline, 0, Kind::Room);
            let change = Change::Update { serial: hold.serial(), lease };
            draft.apply(&change);
            write.changes.push(change);
            write.events.push(Event::Convert);
            (waiter.turn, Ok(Reply::Number(lease.fence)), Some(Box::new(term)))
        }
        Err(error) => (waiter.turn, Err(error), None),
    })
}
