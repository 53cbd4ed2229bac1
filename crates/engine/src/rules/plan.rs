//! What a rule is given, and what it gives back.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::fences::{Fence, Fences};
use crate::reply::{Answer, Reply};
use crate::request::{Acquire, Caller};
use crate::safety::Ask;
use crate::server::Event;
use crate::state::State;
use crate::time::{Micros, Now};
use crate::value::{Change, Hold, Lock, Serial};
use crate::wait::unconfirmed::{Kind, Promised, Term};
use crate::wait::waiter::{Presence, Turn, Waiter};
use crate::wait::watchers::Watcher;

/// The instant of a decision.
pub struct Moment<'a> {
    pub state: &'a State,
    pub now: Now,
    /// A copy. The real counter rises when a change with the new fence is committed.
    fences: Fences,
}

impl<'a> Moment<'a> {
    pub fn new(state: &'a State, now: Now) -> Self {
        Self { state, now, fences: state.fences }
    }

    pub fn check_safe(&self) -> Result<(), Error> {
        self.state.safety.may_grant(self.now.steady)?;
        if self.fences.exhausted() { Err(Error::FencesExhausted) } else { Ok(()) }
    }

    /// For a grant or a resend.
    pub fn check_replicas(&self, request: &Acquire, restates: bool, can_wait: bool) -> Result<(), Error> {
        let ask = Ask { length: request.promised_length(), keys: &request.keys, restates, tightens: false, can_wait };
        self.state.safety.may_promise(ask, self.now)
    }

    pub fn new_fence(&mut self) -> Result<Fence, Error> {
        if self.fences.exhausted() { Err(Error::FencesExhausted) } else { Ok(self.fences.next(self.now.wall)) }
    }

    /// Takes in the fences of changes that are decided but not committed.
    pub fn after(mut self, write: &Write) -> Self {
        write.changes.iter().for_each(|change| self.fences.raise(change.fence()));
        self
    }

    pub fn grace_left(&self, key: &Key) -> Micros {
        self.state.safety.key_grace_left(key, self.now.steady)
    }

    pub fn is_in_doubt(&self, key: &Key) -> bool {
        self.state.safety.is_in_doubt(key, self.now.steady)
    }

    /// Until when the hold is sure to last: only as long as it would also outlive a failover or a loss of power.
    pub fn sure_until(&self, key: &Key, hold: &Hold) -> Micros {
        if self.state.unconfirmed.is_revoked(key, hold.serial()) {
            return 0;
        }
        let gone = self.state.keepalive.gone(hold).unwrap_or(self.now.wall);
        let stored = self.state.safety.sure_until(hold, gone, self.now);
        self.state.unconfirmed.vouched(key, hold.serial()).map_or(stored, |vouched| vouched.min(stored))
    }

    /// What a reply promises that grants a hold for `request`.
    pub fn new_term(&self, hold: (Key, Serial), request: &Acquire) -> Term {
        let (deadline, length) = (self.now.wall + request.ttl, request.promised_length());
        Term { hold, before: None, deadline, is_whole: true, length, kind: Kind::Room }
    }

    /// Until when a reply may say that `old` lasts, which it renews for `ttl` and leaves with the deadline `stored`.
    /// Beyond `ttl`, that is only what has been made safe before.
    pub fn told_deadline(&self, key: &Key, old: &Hold, stored: Micros, ttl: Micros) -> Micros {
        let asked = self.now.wall + ttl;
        if stored <= asked { stored } else { stored.min(asked.max(self.sure_until(key, old))) }
    }

    /// What such a reply promises.
    pub fn term(&self, key: &Key, old: &Hold, stored: Micros, ttl: Micros, kind: Kind) -> Term {
        // A primary with no proof yet has vouched for nothing, but the hold is none of its own making.
        let before = if self.state.safety.is_unproven() { 0 } else { self.sure_until(key, old) };
        let deadline = self.told_deadline(key, old, stored, ttl);
        let hold = (key.clone(), old.serial());
        Term { hold, before: Some(before), deadline, is_whole: deadline == stored, length: ttl, kind }
    }

    pub fn waiter(&self, caller: Caller, request: &Acquire, owner: &Bytes, place: Place<'_>) -> Arc<Waiter> {
        Arc::new(Waiter {
            turn: place.turn,
            request: request.clone(),
            owner: owner.clone(),
            client: caller.client,
            address: caller.address(),
            closed_at: caller.slip.and_then(|slip| self.state.outbox.inboxes.closed_at(slip)).cloned(),
            arrived: self.now.steady,
            queued: place.old.map_or(self.now.steady, |old| old.queued),
            presence: Default::default(),
            last_obstacle: place.obstacle.into(),
        })
    }

    /// Whether the lock has lapses, orphans or failed grants that are not stored yet.
    pub fn is_stale(&self, key: &Key, lock: &Lock) -> bool {
        lock.next_lapse().is_some_and(|(time, _)| time <= self.now.wall) || self.state.has_upkeep(key)
    }
}

pub struct Place<'a> {
    pub turn: Turn,
    /// The request that had the turn until now.
    pub old: Option<&'a Waiter>,
    /// Which of the keys is in the way.
    pub obstacle: usize,
}

/// What is to happen to one key.
#[derive(Default)]
pub struct Write {
    pub changes: SmallVec<[Change; 2]>,
    pub events: SmallVec<[Event; 8]>,
    /// The expiry for a string that has none.
    pub heal: Option<u64>,
}

impl Write {
    pub fn of(change: Change, event: Option<Event>) -> Self {
        let mut write = Self::default();
        write.changes.push(change);
        write.events.extend(event);
        write
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.heal.is_none()
    }
}

/// The counter that a command adds to. A number says which of its keys was in the way.
#[derive(Clone, Copy)]
pub enum Tally {
    Grant,
    Refusal(usize),
    Wait(usize),
    NothingReleased,
    /// The key is in a grace, and has no hold of the owner's.
    NothingRenewed(usize),
}

/// A command's whole outcome.
pub struct Plan {
    /// One for each key of the request, or none at all.
    pub writes: SmallVec<[Write; 1]>,
    /// Earlier requests that give way to this one, and get nil.
    pub dismiss: SmallVec<[Turn; 2]>,
    pub join: Option<Join>,
    pub tally: Option<Tally>,
    /// What the answer promises.
    pub promised: Promised,
    pub answer: Answer,
}

pub enum Join {
    Line(Arc<Waiter>, Presence),
    Watchers(Box<Watcher>),
}

impl Plan {
    #[inline(always)]
    pub fn reply(reply: Reply) -> Self {
        Self {
            writes: SmallVec::new(),
            dismiss: SmallVec::new(),
            join: None,
            tally: None,
            promised: Promised::new(),
            answer: Ok(reply),
        }
    }

    #[inline(always)]
    pub fn write(writes: impl IntoIterator<Item = Write>, reply: Reply) -> Self {
        let mut plan = Self::reply(reply);
        writes.into_iter().for_each(|write| plan.writes.push(write));
        plan
    }

    pub fn refusal(obstacle: usize) -> Self {
        Self { tally: Some(Tally::Refusal(obstacle)), ..Self::reply(Reply::Nil) }
    }
}

pub type Decision = Result<Plan, Error>;

/// A waiter's answer, as decided; for a conversion, with what it promises.
pub type Served = (Turn, Answer, Option<Box<Term>>);
