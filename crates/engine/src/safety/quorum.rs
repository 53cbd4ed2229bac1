//! Whose acknowledgement counts.
//!
//! A promise is confirmed when a majority of the nodes has it: the primary and enough replicas. Any two majorities share
//! a node, and a replica can continue with a primary (`PSYNC`) only if that primary has all that the replica has. So a
//! primary with a majority has every confirmed promise, **unless the shared node has forgotten it**: by a restart, or by
//! a full sync, which is what Redis does to a replica that is ahead.
//!
//! Hence the one rule: *a node that has lost its memory does not count* until it is known to lack nothing that matters.
//! There are two ways to know that:
//!
//! - **A majority without it** has acknowledged a later write. That primary then lacks nothing, and the node copies it.
//! - **The grace has passed.** Whatever short promise it forgot has then run out. That counts from its first
//!   acknowledgement, since until then it may have been confirming for somebody else. And it counts only while the primary
//!   writes no renewal, so that the holds that it has run out too: it may have missed their end, or their conversion.
//!
//! Only a node itself knows that it has restarted, and a replica can tell its primary nothing but an offset. So a primary
//! that needs a new link challenges it, and a replica that has lost its memory answers by closing the link. One that
//! acknowledges the challenge, and then a later write on the same link, has not.
//!
//! Besides, a link counts only once it has answered a roll call. A replica without the module cannot, and one that has lost
//! a long promise does not until that has run out.
//!
//! After an ordinary failover nobody has forgotten anything, and this takes two round trips. docs/failovers.md has the
//! assumptions, and `tools/model` checks this file.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::beat::Beat;
use crate::bytes::Bytes;
use crate::time::{Micros, Now, from_ms};

/// How long a new link waits to be cleared by the others, before it is challenged or begins a grace.
const PATIENCE: Micros = from_ms(200);
/// How long a new link is given to answer a roll call, before requests are refused at once for the lack of it.
const ANSWER_DUE: Micros = from_ms(3000);

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// At least 1.
    pub replicas: usize,
    pub grace: Micros,
}

/// The host and the port that a replica announces.
type Address = (Bytes, i64);

/// A replica that is online.
#[derive(Clone, Debug)]
pub struct Link {
    pub address: Address,
    pub acked: u64,
    /// That offset is an answer to a roll call. The engine fills this in.
    pub has_answered: bool,
}

/// What `ROLE` says, once all that has been written is in the stream.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub offset: u64,
    /// Oldest first. An address comes twice while an old link of its lingers.
    pub links: Vec<Link>,
    /// How many links have come online since the last report.
    pub arrivals: usize,
    /// Some hold may still be running.
    pub has_locks: bool,
}

#[derive(Debug, PartialEq)]
pub enum Heard {
    Acknowledge,
    KeepSilent,
    /// Close the link to the primary, before acknowledging anything more.
    HangUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Trust {
    Unasked,
    /// It must acknowledge beyond this offset, that many more times.
    Asked(u64, u8),
    /// Its last link closed under a challenge, or we have lost our own memory.
    Refused,
    Trusted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Peer {
    trust: Trust,
    /// How many links it has; 0 for one that is remembered as refused.
    links: usize,
    acked: u64,
    has_answered: bool,
    /// Our offset and the steady time when its newest link came.
    arrived: (u64, Micros),
    /// On the steady clock. It is trusted one grace later, and until then nothing is granted or renewed.
    grace_began: Option<Micros>,
}

impl Peer {
    fn counts(&self) -> bool {
        self.trust == Trust::Trusted && self.has_answered
    }

    /// Whether the trusted replicas are too few, or too silent, to clear it.
    fn is_needed(&self, is_short: bool, steady: Micros) -> bool {
        is_short || steady >= self.arrived.1 + PATIENCE
    }

    fn after_its_link_closed(&self) -> Trust {
        if matches!(self.trust, Trust::Asked(..) | Trust::Refused) { Trust::Refused } else { Trust::Unasked }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quorum {
    /// The wall time at which this node last lost its memory, unless that has been made good.
    forgot: Option<Micros>,
    peers: BTreeMap<Address, Peer>,
    /// An offset and when it was the latest. Whoever acknowledges more has followed us since then.
    sample: Option<(u64, Micros)>,
    complete_at: Micros,
    /// Everybody who is online at the next report is to be trusted.
    adopts: bool,
}

impl Quorum {
    /// The node has started, has loaded other data, or may lack promises for another reason.
    pub fn forget(&mut self, now: Now) {
        *self = Self { forgot: Some(now.wall), ..Self::default() };
    }

    /// The node is known to have everything again that it had confirmed.
    pub fn remember(&mut self) {
        self.forgot = None;
    }

    pub fn remembers(&self) -> bool {
        self.forgot.is_none()
    }

    /// The node has become a primary, or a replica.
    pub fn change_role(&mut self) {
        *self = Self { forgot: self.forgot, ..Self::default() };
    }

    /// Confirming begins on a primary that has been granting without it. There is nothing earlier to be faithful to.
    pub fn adopt(&mut self, wall: Micros) {
        *self = Self { complete_at: wall, adopts: true, ..Self::default() };
    }

    /// On a replica.
    pub fn hear(&mut self, beat: &Beat, now: Now) -> Heard {
        // Whatever follows it in the stream is later, however long this one took to arrive.
        if beat.is_last && self.remembers() {
            self.forget(now);
        }
        // A beat from before the loss may come again, out of the backlog.
        self.forgot.take_if(|wall| beat.complete_at > *wall);
        if beat.is_challenge && self.forgot.is_some() { Heard::HangUp } else { Heard::Acknowledge }
    }

    /// On a primary.
    pub fn observe(&mut self, rule: Rule, report: &Report, now: Now) {
        self.follow_links(rule, report, now.steady);
        let has_run = |since: Option<Micros>| since.is_some_and(|since| now.steady >= since + rule.grace);
        for peer in self.peers.values_mut().filter(|peer| peer.links > 0) {
            peer.trust = match peer.trust {
                _ if self.adopts || has_run(peer.grace_began) => Trust::Trusted,
                Trust::Unasked if self.forgot.is_some() => Trust::Refused,
                Trust::Asked(beyond, 1) if peer.acked > beyond => Trust::Trusted,
                Trust::Asked(beyond, left) if peer.acked > beyond => Trust::Asked(report.offset, left - 1),
                trust => trust,
            };
        }
        self.adopts = false;
        let is_short = self.is_short(rule);
        self.forgot.take_if(|_| !is_short);

        let confirmed = self.confirmed(rule);
        for peer in self.peers.values_mut().filter(|peer| peer.links > 0) {
            if confirmed > peer.arrived.0 {
                peer.trust = Trust::Trusted;
            } else if peer.trust == Trust::Refused && peer.acked > 0 && peer.is_needed(is_short, now.steady) {
                peer.grace_began.get_or_insert(now.steady);
            }
        }
        if let Some((_, wall)) = self.sample.take_if(|(offset, _)| confirmed > *offset) {
            self.complete_at = wall;
        }
        self.sample.get_or_insert((report.offset, now.wall));
    }

    fn is_short(&self, rule: Rule) -> bool {
        self.trusted() < rule.replicas
    }

    /// Trust belongs to a link: behind a new one, the replica may have restarted or followed somebody else.
    fn follow_links(&mut self, rule: Rule, report: &Report, steady: Micros) {
        let count = |address: &Address| report.links.iter().filter(|link| link.address == *address).count();
        let kept: usize = self.peers.iter().map(|(address, peer)| peer.links.min(count(address))).sum();
        let any_may_be_new = report.arrivals > report.links.len() - kept;
        self.peers.retain(|address, peer| {
            if count(address) > 0 {
                return true;
            }
            (peer.trust, peer.links) = (peer.after_its_link_closed(), 0);
            peer.trust == Trust::Refused && steady < peer.arrived.1 + rule.grace
        });
        for (index, &Link { ref address, acked, has_answered }) in report.links.iter().enumerate() {
            // Only the newest link of an address counts.
            if report.links[index + 1..].iter().any(|newer| newer.address == *address) {
                continue;
            }
            let links = count(address);
            let arrived = (report.offset, steady);
            let new = |trust| Peer { trust, links, acked, has_answered: false, arrived, grace_began: None };
            match self.peers.get_mut(address) {
                Some(peer) if links <= peer.links && !any_may_be_new => {
                    (peer.links, peer.acked) = (links, acked);
                    peer.has_answered |= has_answered;
                }
                Some(peer) => *peer = new(peer.after_its_link_closed()),
                None => _ = self.peers.insert(address.clone(), new(Trust::Unasked)),
            }
        }
    }

    /// The beat to stream next, at `offset`.
    pub fn beat(&mut self, rule: Rule, offset: u64, steady: Micros) -> Beat {
        let is_short = self.is_short(rule);
        let is_challenge = self.online().any(|peer| peer.trust == Trust::Unasked && peer.is_needed(is_short, steady));
        for peer in self.peers.values_mut().filter(|peer| is_challenge && peer.trust == Trust::Unasked) {
            peer.trust = Trust::Asked(offset, 2);
        }
        Beat { is_challenge, complete_at: self.complete_at, ..Beat::default() }
    }

    /// Everything up to this offset is confirmed.
    pub fn confirmed(&self, rule: Rule) -> u64 {
        let trusted = self.online().filter(|peer| peer.counts());
        let mut offsets: SmallVec<[_; 4]> = trusted.map(|peer| peer.acked).collect();
        offsets.sort_unstable();
        offsets.into_iter().nth_back(rule.replicas - 1).unwrap_or(0)
    }

    /// How long until there can be a majority that counts, given who is online.
    pub fn grace_left(&self, rule: Rule, steady: Micros) -> Micros {
        let missing = rule.replicas.saturating_sub(self.trusted());
        let refused = || self.online().filter(|peer| peer.trust == Trust::Refused);
        if self.forgot.is_none() && !refused().any(|peer| missing > 0 || peer.grace_began.is_some()) {
            return 0;
        }
        let mut ends: Vec<_> = refused().map(|peer| peer.grace_began.unwrap_or(steady) + rule.grace).collect();
        ends.sort_unstable();
        ends.get(missing.saturating_sub(1)).map_or(rule.grace, |end| end.saturating_sub(steady))
    }

    /// The latest wall time at which a majority is known to have followed this primary; 0 if it has no proof yet.
    pub fn complete_at(&self) -> Micros {
        self.complete_at
    }

    pub fn online_count(&self) -> usize {
        self.online().count()
    }

    pub fn trusted(&self) -> usize {
        self.online().filter(|peer| peer.counts()).count()
    }

    /// Those that are online and apply our changes, or may be about to say so.
    pub fn able_count(&self, steady: Micros) -> usize {
        self.online()
            .filter(|peer| peer.has_answered || peer.acked == 0 || steady < peer.arrived.1 + ANSWER_DUE)
            .count()
    }

    pub fn has_unanswered(&self) -> bool {
        self.online().any(|peer| peer.acked > 0 && !peer.has_answered)
    }

    /// When the newest link came that is still to be trusted, or still to catch up.
    pub fn newcomer(&self) -> Option<Micros> {
        let is_new = |peer: &&Peer| peer.trust != Trust::Trusted || peer.acked <= peer.arrived.0;
        self.online().filter(is_new).map(|peer| peer.arrived.1).max()
    }

    fn online(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values().filter(|peer| peer.links > 0)
    }
}
