//! A request in the queues of its keys.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::bytes::Bytes;
use crate::request::{Acquire, Address};
use crate::time::{Micros, from_ms};
use crate::value::ClientId;

/// How long a turn is reserved for a request that timed out or disconnected.
const RESERVATION: Micros = from_ms(5000);

/// A position in line: the number of its arrival, plus [`BEHIND`] for an acquire.
pub type Turn = u64;

/// Puts every acquire behind every conversion.
pub const BEHIND: Turn = 1 << 63;

/// When an inbox closed, on the steady clock; 0 while it is open.
pub type ClosedAt = Arc<AtomicU64>;

/// Times of waits are on the steady clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Waiting,
    /// The line passes over it, and its owner may step back in until then.
    Reserved(Micros),
    Gone,
}

/// Shared by its queues. So one store takes it out of the running in all of them, and they are tidied in due course.
pub struct Waiter {
    pub turn: Turn,
    pub request: Acquire,
    pub owner: Bytes,
    pub client: ClientId,
    pub address: Address,
    /// Its inbox's, so that one store takes all of an inbox's waiters out of the running too.
    pub closed_at: Option<ClosedAt>,
    pub arrived: Micros,
    /// When the first request for this turn arrived.
    pub queued: Micros,
    /// 0 while waiting, 1 once gone, or else the end of the reservation.
    pub presence: AtomicU64,
    /// Which of its keys was last in the way. Looking there first keeps a wide request from being read in full each
    /// time that another of its keys is freed.
    pub last_obstacle: AtomicUsize,
}

impl Waiter {
    pub fn presence(&self) -> Presence {
        match (self.counted_as(), self.closed_at.as_ref().map(|time| time.load(Relaxed))) {
            (Presence::Waiting, Some(closed @ 1..)) => self.after_leaving(closed),
            (presence, _) => presence,
        }
    }

    /// What the queues have last been told.
    pub(super) fn counted_as(&self) -> Presence {
        match self.presence.load(Relaxed) {
            0 => Presence::Waiting,
            1 => Presence::Gone,
            until => Presence::Reserved(until),
        }
    }

    pub(super) fn set_presence(&self, presence: Presence) {
        let number = match presence {
            Presence::Waiting => 0,
            Presence::Gone => 1,
            Presence::Reserved(until) => until,
        };
        self.presence.store(number, Relaxed);
    }

    pub fn is_waiting(&self) -> bool {
        self.presence() == Presence::Waiting
    }

    pub fn is_wide(&self) -> bool {
        self.request.keys.len() > 1
    }

    pub fn converts(&self) -> bool {
        self.turn < BEHIND
    }

    /// Whether some hold stays for as long as it waits, so that it could be the cause of a deadlock.
    pub fn pins(&self) -> bool {
        self.converts() || !self.request.holding.is_empty()
    }

    /// Whether a deadlock could pass through its keys.
    pub fn is_entangled(&self) -> bool {
        self.pins() || self.is_wide()
    }

    pub fn arrival(&self) -> u64 {
        self.turn % BEHIND
    }

    pub fn gives_up(&self) -> Micros {
        self.arrived + self.request.wait
    }

    /// What becomes of it if it leaves with nothing. Only a caller that chose its owner can come back, and a
    /// conversion comes back to the front anyway.
    pub fn after_leaving(&self, steady: Micros) -> Presence {
        let may_return = self.request.owner.is_some() && !self.converts();
        if may_return { Presence::Reserved(steady + RESERVATION) } else { Presence::Gone }
    }
}
