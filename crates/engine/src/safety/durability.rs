//! Which promises must be on the disk before they are made.
//!
//! A record in the journal survives the process at once, but a loss of power only once it is synced. After such a loss
//! the server waits out one grace, in which every *short* promise that it has forgotten runs out. So only these wait:
//!
//! - **A long promise**, of more than the grace.
//! - **Any promise that follows a cut**: a change that gives a hold less than the disk says, without its owner giving
//!   the hold up. That is a break, a shorter deadline or a closed connection, and also a tightening. If the cut were
//!   lost, the server would go on renewing the old terms beside whoever was promised the room.
//!
//! A reply that cannot wait, as in a script, has the server sync on the spot. A run of such replies would pause it for
//! one sync after another. So the second of a *burst* also puts on the disk that promises of its length may be unsynced,
//! which makes the grace after a loss of power that long, and the rest of the burst is synced in the background.

use super::state::{JournalState, Safety};
use crate::error::Error;
use crate::journal::Facts;
use crate::numbers::Ticket;
use crate::time::{Micros, SECOND};

/// A burst ends when no reply that cannot wait has needed a sync for this long.
pub(super) const BURST_GAP: Micros = SECOND;

impl Safety {
    /// Whether the journal has every change so far.
    pub fn check_journal(&self) -> Result<(), Error> {
        match &self.journal {
            JournalState::Off | JournalState::Sound => Ok(()),
            JournalState::Starting => Err(Error::Restoring),
            JournalState::Unread(trouble) | JournalState::Failed(trouble) => Err(Error::Journal(trouble.clone())),
        }
    }

    /// A cut has been committed. `shortened` is the deadline that it has brought forward, if it has.
    pub fn cut(&mut self, ticket: Ticket, shortened: Option<Micros>) {
        if self.journal != JournalState::Off {
            (self.disk.last_cut, self.disk.wanted) = (ticket, ticket);
        }
        self.disk.latest_shortened = self.disk.latest_shortened.max(shortened.unwrap_or(0));
    }

    /// What has to be synced before the promise `ticket`, of this length, may be made.
    pub fn sync_before(&mut self, ticket: Ticket, length: Micros) -> Option<Ticket> {
        if self.journal == JournalState::Off {
            None
        } else if length > self.grace() {
            self.disk.wanted = ticket;
            Some(ticket)
        } else {
            self.has_unsynced_cut().then_some(self.disk.last_cut)
        }
    }

    /// For such a promise whose reply cannot wait: whether the server must sync on the spot, with [`Self::facts`].
    pub fn must_sync_now(&mut self, length: Micros, steady: Micros) -> bool {
        let is_burst = self.disk.last_hurry.replace(steady).is_some_and(|last| steady < last + BURST_GAP);
        let is_covered = length <= self.longest_unsynced();
        if is_burst && !is_covered {
            // With some room, so that lengths which creep up do not cost a sync each.
            self.disk.burst_length = length + length / 8;
        }
        !is_covered || self.has_unsynced_cut()
    }

    /// The ticket to give to [`Self::synced`], if a sync is to begin. One runs at a time, so the next covers all the
    /// promises that are made meanwhile.
    pub fn begin_sync(&mut self) -> Option<Ticket> {
        let disk = &mut self.disk;
        if disk.wanted <= disk.synced || disk.begun > disk.synced || self.journal != JournalState::Sound {
            return None;
        }
        disk.begun = disk.wanted;
        Some(disk.begun)
    }

    pub fn synced(&mut self, ticket: Ticket) {
        self.disk.synced = self.disk.synced.max(ticket);
    }

    /// Every promise up to this ticket is as safe on this server as it needs to be.
    pub fn durable(&self) -> Ticket {
        match self.journal {
            JournalState::Off => Ticket::MAX,
            JournalState::Sound if self.disk.synced >= self.disk.wanted => Ticket::MAX,
            _ => self.disk.synced,
        }
    }

    #[inline(always)]
    pub(super) fn has_unsynced_cut(&self) -> bool {
        self.disk.last_cut > self.disk.synced
    }

    fn longest_unsynced(&self) -> Micros {
        self.grace().max(self.disk.burst_length)
    }

    /// What the journal is to say of the server. What is left of a wait is rounded up, so that it changes seldom.
    pub fn facts(&self, steady: Micros) -> Facts {
        let plain = if self.rule.is_none() { self.plain_grace_left(steady) } else { 0 };
        // A restart begins a successor's grace anew, but for its last second, which the journal may hear of too late.
        let last_second = Some(self.succession_left(steady)).filter(|&left| left <= SECOND).unwrap_or(0);
        Facts {
            was_replica: !self.is_primary(),
            has_peers: self.has_peers,
            longest_unsynced: self.longest_unsynced(),
            grace_left: plain.max(last_second).max(self.loss_left(steady)).next_multiple_of(SECOND),
            damage_left: self.damage_left(steady).next_multiple_of(SECOND),
            latest_shortened: self.disk.latest_shortened,
            group: self.group,
        }
    }
}
