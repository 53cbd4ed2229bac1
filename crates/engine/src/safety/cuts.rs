//! Changes that leave a hold less than a replica may think it has.
//!
//! A successor that lacked a *cut* would renew the old terms. So whatever relies on one waits for every replica. Only
//! promises on the cut's own key do, so that a replica that is away stops no other lock. A replica keeps the cuts that it
//! applies too, since its siblings may lack them when it is promoted. After 60 s a node that lacks one is out of step.

use std::collections::{BTreeMap, VecDeque};

use super::times::WRITE_OFF;
use crate::bytes::Key;
use crate::numbers::Ticket;
use crate::time::{Micros, SECOND};

/// Until which wall times promises rely on a cut.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cut {
    /// New grants rely on the room that a shortening has made.
    pub grants: Micros,
    /// Resends and conversions rely on that, and tell their owner of a tightening.
    pub restatements: Micros,
}

impl Cut {
    /// The old terms would have lasted until `old_end`.
    pub fn shortening(old_end: Micros, wall: Micros) -> Self {
        let until = old_end.min(wall + WRITE_OFF).next_multiple_of(SECOND);
        Self { grants: until, restatements: until }
    }

    pub fn tightening(wall: Micros) -> Self {
        Self { grants: 0, ..Self::shortening(Micros::MAX, wall) }
    }

    fn and(self, other: Self) -> Self {
        Self { grants: self.grants.max(other.grants), restatements: self.restatements.max(other.restatements) }
    }

    fn holds_up(self, restates: bool, wall: Micros) -> bool {
        wall < if restates { self.restatements } else { self.grants }
    }
}

#[derive(Default)]
pub(super) struct Cuts {
    /// With the ticket of each key's latest.
    by_key: BTreeMap<Key, (Ticket, Cut)>,
    in_order: VecDeque<(Ticket, Key, Micros)>,
    /// Those from before a restart, whose keys are not known.
    pub on_any_key: Cut,
    /// Covers all in `by_key`.
    latest: Cut,
}

impl Cuts {
    pub fn add(&mut self, key: &Key, ticket: Ticket, cut: Cut) {
        let entry = self.by_key.entry(key.clone()).or_default();
        *entry = (ticket, entry.1.and(cut));
        self.in_order.push_back((ticket, key.clone(), entry.1.restatements));
        self.latest = self.latest.and(cut);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.on_any_key.restatements == 0
    }

    pub fn hold_up(&self, key: &Key, restates: bool, wall: Micros) -> bool {
        let own = || self.by_key.get(key).map(|&(_, cut)| cut).unwrap_or_default();
        !self.is_empty() && self.on_any_key.and(own()).holds_up(restates, wall)
    }

    /// What a restart would have to assume of every key.
    pub fn of_all_keys(&self) -> Cut {
        self.on_any_key.and(self.latest)
    }

    /// Forgets up to `count` that every replica has, or that have ceased to matter.
    pub fn forget(&mut self, confirmed: Ticket, wall: Micros, count: usize) {
        for _ in 0..count {
            let is_over = |&&(ticket, _, until): &&(Ticket, Key, Micros)| ticket <= confirmed || until <= wall;
            let Some((ticket, key, _)) = self.in_order.front().filter(is_over) else { break };
            if self.by_key.get(key).is_some_and(|(latest, _)| latest == ticket) {
                self.by_key.remove(key);
            }
            self.in_order.pop_front();
        }
        if self.in_order.is_empty() {
            self.latest = Cut::default();
        }
        if self.on_any_key.restatements <= wall {
            self.on_any_key = Cut::default();
        }
    }
}
