//! The holds whose stored time is not all confirmed, so that `LOCK.CHECK` vouches for no more than is; and the grants
//! that are to be taken back because their owner was never told of them.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::bytes::Key;
use crate::safety::Ticket;
use crate::time::Micros;
use crate::value::Serial;

/// The holds of one promise.
pub type Promised = SmallVec<[Term; 1]>;

/// What a promise says of one hold.
pub struct Term {
    pub hold: (Key, Serial),
    /// Until when it was vouched for; `None` if it is new.
    pub before: Option<Micros>,
    /// Until when the reply says that it lasts, and whether the stored hold lasts no longer than that.
    pub deadline: Micros,
    pub is_whole: bool,
    /// The time that was asked for and promised, `MINHOLD` included.
    pub length: Micros,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A grant, a resend or a conversion. It relies on the other holds' terms, as this server knows them.
    Room,
    Renewal,
    /// Its deadline may be earlier than what was promised before.
    ExactRenewal,
}

struct Entry {
    /// `None` until the grant itself is confirmed.
    vouched: Option<Micros>,
    latest: Ticket,
    /// The latest promise that may have shortened it. Earlier ones vouch for nothing more.
    shortened: Ticket,
    /// How many of its promises are neither confirmed nor failed.
    open: usize,
}

#[derive(Default)]
pub struct Unconfirmed {
    holds: BTreeMap<(Key, Serial), Entry>,
    /// Those whose latest promise has failed, or has told of less than is stored. A replica may still acknowledge it.
    failed: BTreeMap<(Ticket, Key), Serial>,
    /// With the reason.
    revoked: BTreeMap<(Key, Serial), &'static str>,
}

impl Unconfirmed {
    pub fn promise(&mut self, ticket: Ticket, term: &Term) {
        let new = Entry { vouched: term.before, latest: 0, shortened: 0, open: 0 };
        let entry = self.holds.entry(term.hold.clone()).or_insert(new);
        if term.kind == Kind::ExactRenewal {
            (entry.vouched, entry.shortened) = (entry.vouched.min(Some(term.deadline)), ticket);
        }
        if !self.failed.is_empty() {
            self.failed.remove(&(entry.latest, term.hold.0.clone()));
        }
        (entry.latest, entry.open) = (ticket, entry.open + 1);
    }

    /// A short promise can be confirmed before a long one that was made earlier, and then vouches only for its own time.
    pub fn confirm(&mut self, ticket: Ticket, term: &Term) {
        let Some(entry) = self.close(&term.hold) else { return };
        if entry.shortened > ticket {
            entry.vouched = entry.vouched.or(Some(0));
        } else if entry.latest == ticket && term.is_whole {
            self.holds.remove(&term.hold);
        } else {
            entry.vouched = entry.vouched.max(Some(term.deadline));
            if entry.latest == ticket {
                self.failed.insert((ticket, term.hold.0.clone()), term.hold.1);
            }
        }
    }

    /// Whether the hold is now to be taken back. While any other promise for it is open, its owner may yet be told of it.
    pub fn fail(&mut self, ticket: Ticket, Term { hold, .. }: &Term) -> bool {
        match self.close(hold) {
            Some(&mut Entry { vouched: None, open: 0, latest, .. }) => {
                self.holds.remove(hold);
                self.failed.remove(&(latest, hold.0.clone()));
                self.revoke(hold.clone(), "unconfirmed");
                return true;
            }
            Some(entry) if entry.latest == ticket => _ = self.failed.insert((ticket, hold.0.clone()), hold.1),
            _ => {}
        }
        false
    }

    /// One of the hold's promises is no longer open.
    fn close(&mut self, hold: &(Key, Serial)) -> Option<&mut Entry> {
        let entry = self.holds.get_mut(hold)?;
        entry.open = entry.open.saturating_sub(1);
        Some(entry)
    }

    pub fn revoke(&mut self, hold: (Key, Serial), reason: &'static str) {
        self.revoked.entry(hold).or_insert(reason);
    }

    /// The owner has been told of the hold by a reply that did not wait, so no earlier promise may take it back.
    pub fn confirm_at_once(&mut self, ticket: Ticket, term: &Term) {
        if !self.holds.is_empty() && self.holds.contains_key(&term.hold) {
            self.promise(ticket, term);
            self.confirm(ticket, term);
        }
    }

    /// The oldest promise that has failed, and is still its hold's latest.
    pub fn first_failed(&self) -> Option<Ticket> {
        self.failed.keys().next().map(|&(ticket, _)| ticket)
    }

    /// Forgets up to `count` failed promises that have been confirmed after all.
    pub fn catch_up(&mut self, confirmed: Ticket, count: usize) {
        for _ in 0..count {
            let Some(first) = self.failed.first_entry().filter(|first| first.key().0 <= confirmed) else { break };
            let ((_, key), serial) = first.remove_entry();
            self.holds.remove(&(key, serial));
        }
    }

    /// Until when the hold is confirmed, if that is not all of its time.
    pub fn vouched(&self, key: &Key, serial: Serial) -> Option<Micros> {
        if self.holds.is_empty() {
            return None;
        }
        self.holds.get(&(key.clone(), serial)).map(|entry| entry.vouched.unwrap_or(0))
    }

    pub fn is_revoked(&self, key: &Key, serial: Serial) -> bool {
        !self.revoked.is_empty() && self.revoked.contains_key(&(key.clone(), serial))
    }

    #[inline]
    pub fn revoked(&self, key: &Key) -> impl Iterator<Item = (Serial, &'static str)> + use<'_> {
        let of_key =
            (!self.revoked.is_empty()).then(|| self.revoked.range((key.clone(), 0)..=(key.clone(), Serial::MAX)));
        of_key.into_iter().flatten().map(|(&(_, serial), &reason)| (serial, reason))
    }

    /// It has been taken back, or cannot be and is left to lapse.
    pub fn settle(&mut self, key: &Key, serial: Serial) {
        self.revoked.remove(&(key.clone(), serial));
    }
}
