//! The replicas that a long promise waits for: all that are connected, or were within the last 60 s.
//!
//! Any of them may be promoted, and no grace is long enough to wait a long promise out. One that has been gone for longer is
//! *written off*. It can tell that by itself, from the time of the last beat that it heard.

use std::collections::BTreeMap;

use super::quorum::{Link, Report};
use super::times::WRITE_OFF;
use crate::journal::group::{GroupFacts, REMEMBERED, names};
use crate::numbers::digest;
use crate::time::{Micros, Now, SECOND};

/// It stands for the nodes that a new primary has not seen: its predecessor, and that one's other replicas.
const STRANGERS: u64 = 1;

/// A replica acknowledges each second by itself. One that leaves a beat unacknowledged for this long is lagging.
const PATIENCE: Micros = 3 * SECOND;

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Online,
    /// Since then, on the steady clock.
    Gone(Micros),
}

#[derive(Default)]
pub(super) struct Roster {
    /// By the digest of the address.
    replicas: BTreeMap<u64, Presence>,
    /// The least that any of those online has acknowledged.
    acked: u64,
    /// The offset and the time of a beat that not all have acknowledged yet.
    sample: Option<(u64, Now)>,
    is_lagging: bool,
    /// The latest wall time at which all are known to have followed this primary. `None` if it has no proof yet that they
    /// have the holds which it inherited.
    complete_at: Option<Micros>,
}

/// Digests of the replicas' addresses, each with its offset. A backup tool announces no port, and is no replica.
pub(super) fn replicas_of(links: &[Link]) -> impl Iterator<Item = (u64, u64)> {
    links.iter().enumerate().filter(|(_, link)| link.address.1 != 0).map(|(index, link)| {
        // Two replicas behind address translation can have one address.
        let twins = links[..index].iter().filter(|other| other.address == link.address).count() as u64;
        (digest(&link.address.0, twins << 32 | link.address.1 as u64).max(STRANGERS + 1), link.acked)
    })
}

impl Roster {
    /// Only a primary that `leads` writes a replica off: one that is promoted later than that knows itself out of step. And
    /// only then does it mean anything that all have followed it.
    pub fn observe(&mut self, report: &Report, leads: bool, now: Now) {
        let online: BTreeMap<_, _> = replicas_of(&report.links).collect();
        let was_alone = self.replicas.is_empty();
        self.replicas.retain(|_, presence| {
            if *presence == Presence::Online {
                *presence = Presence::Gone(now.steady);
            }
            !(leads && matches!(*presence, Presence::Gone(since) if since + WRITE_OFF <= now.steady))
        });
        self.replicas.extend(online.keys().map(|&address| (address, Presence::Online)));
        self.acked = online.values().copied().min().unwrap_or(u64::MAX);
        if leads && (was_alone || self.replicas.is_empty()) {
            self.complete_at = Some(now.wall);
        }
        if let Some((_, sampled)) = self.sample.take_if(|(offset, _)| self.acked > *offset)
            && self.gone_count() == 0
            && leads
        {
            self.complete_at = Some(sampled.wall);
        }
        self.is_lagging = self.sample.is_some_and(|(_, sampled)| sampled.steady + PATIENCE <= now.steady);
    }

    /// A beat is streamed at this offset.
    pub fn note_beat(&mut self, offset: u64, now: Now) {
        self.sample.get_or_insert((offset, now));
    }

    /// Every replica has the stream up to this offset.
    pub fn confirmed(&self) -> u64 {
        if self.gone_count() > 0 { 0 } else { self.acked }
    }

    pub fn complete_at(&self) -> Option<Micros> {
        if self.is_empty() { Some(Micros::MAX) } else { self.complete_at }
    }

    pub fn is_empty(&self) -> bool {
        self.replicas.is_empty()
    }

    pub fn has_online(&self) -> bool {
        self.replicas.len() > self.gone_count()
    }

    pub fn count(&self) -> usize {
        self.replicas.len() - usize::from(self.may_have_strangers())
    }

    fn gone_count(&self) -> usize {
        self.replicas.values().filter(|presence| **presence != Presence::Online).count()
    }

    /// `None` if all are there. Otherwise the longest that it will take until those that are not are written off.
    pub fn wait_left(&self, steady: Micros) -> Option<Micros> {
        let left = |presence: &Presence| match *presence {
            Presence::Online => self.is_lagging.then_some(WRITE_OFF),
            Presence::Gone(since) => Some((since + WRITE_OFF).saturating_sub(steady)),
        };
        self.replicas.values().filter_map(left).max()
    }

    pub fn may_have_strangers(&self) -> bool {
        self.replicas.contains_key(&STRANGERS)
    }

    /// Nodes that this one does not know may be in step with a primary that led until then.
    pub fn expect_strangers(&mut self, steady: Micros) {
        self.replicas.insert(STRANGERS, Presence::Gone(steady));
        self.complete_at = None;
    }

    pub fn expect_no_strangers(&mut self) {
        self.replicas.remove(&STRANGERS);
    }

    pub fn forget_gone(&mut self) {
        self.replicas.retain(|_, presence| *presence == Presence::Online);
    }

    pub fn save(&self, facts: &mut GroupFacts) {
        // Those for which there is no room are strangers after a restart.
        let overflow = (self.replicas.len() > REMEMBERED).then_some(STRANGERS);
        facts.replicas = names(overflow.into_iter().chain(self.replicas.keys().copied()));
    }

    pub fn restore(&mut self, facts: &GroupFacts, steady: Micros) {
        for address in facts.replicas.into_iter().filter(|&address| address != 0) {
            self.replicas.entry(address).or_insert(Presence::Gone(steady));
        }
        self.complete_at = None;
    }
}
