//! The one way out for a reply that is not ready when its command ends: to a blocked client, or to an inbox. A promise
//! waits here until it is confirmed.

use std::collections::{BTreeMap, VecDeque};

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
    /// On the steady clock.
    pub since: Micros,
}

#[derive(Default)]
pub struct Outbox {
    ready: VecDeque<(ClientId, Answer)>,
    pub inboxes: Inboxes,
    /// An address has one at most, which bounds them.
    promises: BTreeMap<Ticket, Promise>,
    ticket_of: BTreeMap<Address, Ticket>,
    last_ticket: Ticket,
    /// Each says that the promises up to a ticket are in the stream up to an offset.
    stamps: VecDeque<(u64, Ticket)>,
    stamped: Ticket,
    confirmed: Ticket,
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
        self.stamps.shrink_to(64);
    }

    pub fn new_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn keep(&mut self, ticket: Ticket, promise: Promise) {
        self.ticket_of.insert(promise.address, ticket);
        self.promises.insert(ticket, promise);
    }

    pub fn oldest(&self) -> Option<(Ticket, &Promise)> {
        self.promises.first_key_value().map(|(&ticket, promise)| (ticket, promise))
    }

    pub fn unconfirmed(&self) -> usize {
        self.promises.len()
    }

    pub fn has_unstamped(&self) -> bool {
        self.promises.last_key_value().is_some_and(|(&newest, _)| newest > self.stamped)
    }

    /// All the promises so far are in the stream up to `offset`, and it is confirmed up to `confirmed`.
    pub fn stamp(&mut self, offset: u64, confirmed: u64) {
        if self.stamped < self.last_ticket {
            self.stamped = self.last_ticket;
            self.stamps.push_back((offset, self.stamped));
        }
        let oldest = self.promises.keys().next().copied().unwrap_or(self.last_ticket);
        while let Some(&(offset, ticket)) = self.stamps.front() {
            // Nothing is confirmed at offset 0: until there is a backlog, offsets do not move.
            if confirmed >= offset.max(1) {
                self.confirmed = ticket;
            } else if ticket >= oldest {
                break;
            }
            self.stamps.pop_front();
        }
    }

    /// The last ticket that the replicas have confirmed.
    pub fn confirmed(&self) -> Ticket {
        self.confirmed
    }

    pub fn take_oldest(&mut self) -> Option<(Ticket, Promise)> {
        self.take(self.oldest()?.1.address)
    }

    pub fn take(&mut self, address: Address) -> Option<(Ticket, Promise)> {
        self.promises.remove_entry(&self.ticket_of.remove(&address)?)
    }
}
