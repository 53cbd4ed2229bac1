//! What the read phase takes from a key. It is a copy, so that the key can be closed before the next is opened.

use std::iter;

use super::plan::Moment;
use crate::bytes::{Bytes, Key};
use crate::request::Acquire;
use crate::server::{Content, OpenKey};
use crate::time::{Micros, from_ms};
use crate::value::{Hold, Load, Seats, Terms};

/// Who looks at a key.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub owner: &'a Bytes,
    pub entry: Option<&'a Bytes>,
    pub acquire: Option<&'a Acquire>,
}

pub struct View {
    pub content: Content,
    pub load: Load,
    /// The owner's hold, vacated or not, as it would be with the lock up to date. It lacks its entries.
    pub own: Option<Hold>,
    /// How many entries that hold has, and whether the request's is among them.
    pub entries: usize,
    pub has_entry: bool,
    pub next_lapse: Option<Micros>,
    pub is_stale: bool,
    /// For `SEATS`: the ones that the request would get.
    pub seats: Option<Seats>,
    /// For `WHY`: the weight that is not vacated, and when the next hold to lapse could stop counting.
    pub held_weight: u64,
    pub next_room: Option<Micros>,
}

impl View {
    pub fn of(moment: &Moment<'_>, key: &Key, open: &impl OpenKey, asker: Asker<'_>) -> Self {
        let (Asker { owner, entry, acquire }, content, lock) = (asker, open.content(), open.lock());
        let (stored, next_lapse, why) = (lock.by_owner(owner), lock.next_lapse(), acquire.is_some_and(|it| it.why));
        let next_to_lapse = next_lapse.filter(|_| why).and_then(|(_, serial)| lock.by_serial(serial));
        Self {
            content,
            load: Load::of(lock),
            own: stored.map(|hold| up_to_date(moment, key, hold)),
            entries: stored.map_or(0, |hold| hold.entries().len()),
            has_entry: stored.is_some_and(|hold| entry.is_none_or(|name| hold.has_entry(name))),
            next_lapse: string_lapse(content).or(next_lapse.map(|(time, _)| time)),
            is_stale: moment.is_stale(key, lock),
            seats: acquire
                .filter(|it| it.seats)
                .map(|it| lock.free_seats(iter::empty()).take(it.weight as usize).collect()),
            held_weight: if why { lock.held_weight() } else { 0 },
            next_room: next_to_lapse.map(|hold| match hold.counts_until(moment.now.wall) {
                // `MINHOLD` may keep this one for longer than the next.
                time if lock.len() > 1 => time.min(hold.next_lapse()),
                time => time,
            }),
        }
    }

    /// What the owner holds now.
    pub fn held(&self) -> Option<&Hold> {
        self.own.as_ref().filter(|hold| hold.is_held())
    }
}

/// When a string under the key will have expired.
pub fn string_lapse(content: Content) -> Option<Micros> {
    let Content::String { expiry_ms } = content else { return None };
    expiry_ms.map(|ms| (ms + 1).saturating_mul(from_ms(1)))
}

/// A holder's own commands do not wait while a crowd in its lock is swept or orphaned.
pub fn up_to_date(moment: &Moment<'_>, key: &Key, stored: &Hold) -> Hold {
    let without_entries = |terms: &Terms| {
        let (seats, drain, meta) = (terms.seats.clone(), terms.drain.clone(), Bytes::EMPTY);
        Box::new(Terms { seats, drain, meta, entries: Vec::new(), unknown: Vec::new(), ..*terms })
    };
    let mut hold = Hold { owner: stored.owner.clone(), terms: stored.terms.as_deref().map(without_entries), ..*stored };
    if let Some(gone) = moment.state.keepalive.gone(stored) {
        hold.set_lease(stored.orphaned(gone));
    }
    if hold.next_lapse() <= moment.now.wall || moment.state.unconfirmed.is_revoked(key, stored.serial()) {
        hold.terms_mut().vacated = true;
    }
    hold
}
