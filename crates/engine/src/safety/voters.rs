//! A cluster's other primaries as witnesses, and the messages on the bus that ask them.
//!
//! `cluster_state:ok` proves nothing, since a primary that wakes from a stall still says so. So each second a primary asks
//! the others whether its slots are its own, and counts a yes from the moment at which it asked.

use std::collections::BTreeMap;

use crate::longest::Longest;
use crate::numbers::{put, take};
use crate::slot::{SLOTS, Slots};
use crate::time::Micros;

pub type NodeId = [u8; 40];

/// A message's first byte. 1 is a slot's grace, and version 0.2.0 ignores all the others.
const QUESTION: u8 = 2;
const YES: u8 = 3;
const NO: u8 = 4;
const IMPORTING: u8 = 5;

/// A primary that has slots.
#[derive(Clone, Debug)]
pub struct Shard {
    pub id: NodeId,
    pub epoch: u64,
    /// The first and the last slot of each range.
    pub ranges: Vec<(u16, u16)>,
}

/// The cluster, as this node sees it.
pub struct ClusterView {
    pub owned: Slots,
    /// The slots that are moving away from it, and to it, key by key.
    pub leaving: Slots,
    pub arriving: Slots,
    /// The node and its replicas, reachable or not.
    pub shard_size: usize,
    pub others: Vec<Shard>,
}

impl ClusterView {
    /// Whether `asker` is the primary of these slots. One that it has just imported may still be listed as another's, but
    /// then under an older epoch.
    pub(super) fn confirms(&self, asker: NodeId, claimed: &Slots) -> bool {
        let has_any =
            |shard: &Shard| shard.ranges.iter().any(|&(first, last)| (first..=last).any(|it| claimed.has(it)));
        let Some(shard) = self.others.iter().find(|shard| shard.id == asker && has_any(shard)) else { return false };
        !self.others.iter().any(|other| other.epoch > shard.epoch && has_any(other))
    }

    pub(super) fn has_slots(&self) -> bool {
        (0..SLOTS).any(|slot| self.owned.has(slot))
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    /// `asked` is the asker's steady time, which the reply repeats.
    Question {
        asked: Micros,
        longest: Longest,
        slots: Slots,
    },
    Reply {
        asked: Micros,
        longest: Longest,
        is_yes: bool,
    },
    /// The sender may hold locks of these slots, which it does not own, for that long.
    Importing {
        left: Micros,
        slots: Slots,
    },
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let (kind, time, longest, slots) = match self {
            Self::Question { asked, longest, slots } => (QUESTION, asked, Some(longest), Some(slots)),
            Self::Reply { asked, longest, is_yes } => (if *is_yes { YES } else { NO }, asked, Some(longest), None),
            Self::Importing { left, slots } => (IMPORTING, left, None, Some(slots)),
        };
        let mut bytes = vec![kind];
        put(&mut bytes, [*time].into_iter().chain(longest.into_iter().flat_map(|longest| longest.to_numbers())));
        bytes.extend(slots.into_iter().flat_map(Slots::encode));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&kind, mut rest) = bytes.split_first()?;
        let [time] = take(&mut rest)?;
        if kind == IMPORTING {
            return Some(Self::Importing { left: time, slots: Slots::decode(rest)? });
        }
        let longest = Longest::from_numbers(take(&mut rest)?);
        match kind {
            QUESTION => Some(Self::Question { asked: time, longest, slots: Slots::decode(rest)? }),
            YES | NO => Some(Self::Reply { asked: time, longest, is_yes: kind == YES }),
            _ => None,
        }
    }
}

/// Times are on the steady clock.
#[derive(Default)]
pub(super) struct Voters {
    /// Every other primary has answered once, so none has a version that cannot.
    pub are_bound: bool,
    /// When each was asked the last question that it answered, if it said yes.
    replies: BTreeMap<NodeId, Option<Micros>>,
    /// Replies to questions from before then are for an earlier role.
    since: Micros,
    pub last_asked: Option<Micros>,
    /// How many other primaries there are, and the times of their yeses, latest first.
    count: usize,
    yeses: Vec<Micros>,
}

impl Voters {
    pub fn change_role(&mut self, steady: Micros) {
        *self = Self { are_bound: self.are_bound, since: steady, count: self.count, ..Self::default() };
    }

    pub fn hear(&mut self, voter: NodeId, asked: Micros, is_yes: bool, steady: Micros) {
        if (self.since..=steady).contains(&asked) {
            self.replies.insert(voter, is_yes.then_some(asked));
        }
    }

    /// Gives whether all have replied. A primary with no slots has no voters, since nobody can take its place.
    pub fn count_replies(&mut self, view: &ClusterView) -> bool {
        let voters = if view.has_slots() { &view.others[..] } else { &[] };
        self.replies.retain(|id, _| voters.iter().any(|voter| voter.id == *id));
        (self.count, self.yeses) = (voters.len(), self.replies.values().flatten().copied().collect());
        self.yeses.sort_unstable_by(|a, b| b.cmp(a));
        self.replies.len() == self.count
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// How many others make a majority with this node.
    pub fn needed(&self) -> usize {
        self.count.div_ceil(2)
    }

    /// When a majority last named this node. A successor needs so many that its predecessor's majority is broken.
    pub fn named_at(&self, is_successor: bool, steady: Micros) -> Option<Micros> {
        let needed = if is_successor { (self.count + 1 - self.needed()).min(self.count) } else { self.needed() };
        needed.checked_sub(1).map_or(Some(steady), |index| self.yeses.get(index).copied())
    }
}
