//! The one way out for a reply that is not ready when its command ends: to a blocked client, or to an inbox. A promise
//! waits here until it is confirmed.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::inboxes::Inboxes;
use super::unconfirmed::Promised;
use crate::reply::Answer;
use crate::request::Address;
use crate::safety::Ticket;
use crate::time::Micros;
use crate::value::ClientId;

/// Whether a reply can be kept back.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Its client is blocked already.
    Waits,
    /// Its client has yet to be blocked, unless the reply is for an inbox.
    MayBlock,
    /// It is part of a transaction or a script.
    None,
}

pub struct Promise {
    pub address: Address,
    pub answer: Answer,
    /// None for the write of a `LOCK.EXEC`.
    pub holds: Promised,
    /// The journal must be synced as far as this ticket; 0 if it need not be.
    pub sync: Ticket,
    pub lane: Lane,
    /// On the steady clock.
    pub since: Micros,
}

/// Promises are answered in order within a lane, so that one which waits for a slow replica holds up only its own kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// It waits for the disk, or for as many replicas as confirm every grant.
    Usual,
    /// It also waits for every replica.
    EveryReplica,
}

impl Lane {
    pub const ALL: [Self; 2] = [Self::Usual, Self::EveryReplica];
}

#[derive(Default)]
struct Line {
    promises: BTreeMap<Ticket, Promise>,
    /// Each says that the promises up to a ticket are in the stream up to an offset.
    stamps: VecDeque<(u64, Ticket)>,
    confirmed: Ticket,
}

impl Line {
    fn confirm(&mut self, offset: u64) {
        // Nothing is confirmed at offset 0: until there is a backlog, offsets do not move.
        while let Some(&(_, ticket)) = self.stamps.front().filter(|(stamped, _)| offset >= (*stamped).max(1)) {
            self.confirmed = ticket;
            self.stamps.pop_front();
        }
        // The first stamp stays, so that some stamp is reached however far the replicas are behind.
        let oldest = self.promises.keys().next().copied().unwrap_or(Ticket::MAX);
        while self.stamps.len() > 2 && self.stamps[1].1 < oldest {
            self.stamps.remove(1);
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    ready: VecDeque<(ClientId, Answer)>,
    pub inboxes: Inboxes,
    lines: [Line; 2],
    /// An address has one promise at most, which bounds them.
    ticket_of: BTreeMap<Address, (Lane, Ticket)>,
    last_ticket: Ticket,
    stamped: Ticket,
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && !self.inboxes.has_ready()
    }

    pub fn send(&mut self, address: Address, answer: Answer) {
        match address {
            Address::Blocked(client) => self.ready.push_back((client, answer)),
            Address::Inbox(slip) => self.inboxes.post(slip, answer),
        }
    }

    #[inline]
    pub fn poll(&mut self) -> Option<(ClientId, Answer)> {
        self.ready.pop_front()
    }

    pub fn shrink(&mut self) {
        self.ready.shrink_to(64);
        self.lines.iter_mut().for_each(|line| line.stamps.shrink_to(64));
    }

    pub fn new_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn keep(&mut self, ticket: Ticket, promise: Promise) {
        self.ticket_of.insert(promise.address, (promise.lane, ticket));
        self.lines[promise.lane as usize].promises.insert(ticket, promise);
    }

    pub fn oldest(&self, lane: Lane) -> Option<(Ticket, &Promise)> {
        self.lines[lane as usize].promises.first_key_value().map(|(&ticket, promise)| (ticket, promise))
    }

    pub fn unconfirmed(&self) -> usize {
        self.ticket_of.len()
    }

    pub fn has_unstamped(&self, lane: Lane) -> bool {
        self.lines[lane as usize].promises.last_key_value().is_some_and(|(&newest, _)| newest > self.stamped)
    }

    /// All the promises so far are in the stream up to `offset`, and each lane's replicas have it up to `confirmed`.
    pub fn stamp(&mut self, offset: u64, confirmed: [u64; 2]) {
        let is_new = mem::replace(&mut self.stamped, self.last_ticket) < self.last_ticket;
        for (line, confirmed) in self.lines.iter_mut().zip(confirmed) {
            if is_new {
                line.stamps.push_back((offset, self.stamped));
            }
            line.confirm(confirmed);
        }
    }

    /// The server is no longer a primary, so its offsets may start again.
    pub fn forget_stamps(&mut self) {
        self.lines.iter_mut().for_each(|line| line.stamps.clear());
    }

    /// The last ticket that the lane's replicas have confirmed.
    pub fn confirmed(&self, lane: Lane) -> Ticket {
        self.lines[lane as usize].confirmed
    }

    pub fn take_oldest(&mut self, lane: Lane) -> Option<(Ticket, Promise)> {
        self.take(self.oldest(lane)?.1.address)
    }

    pub fn take(&mut self, address: Address) -> Option<(Ticket, Promise)> {
        let (lane, ticket) = self.ticket_of.remove(&address)?;
        self.lines[lane as usize].promises.remove_entry(&ticket)
    }
}
