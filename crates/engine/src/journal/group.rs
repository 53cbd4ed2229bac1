//! What a node must remember of its group through a restart. The journal stores it with its other facts.

use crate::longest::Longest;
use crate::numbers::{put, take};
use crate::time::Micros;

/// How many Sentinels, and how many replicas, are remembered by name.
pub(crate) const REMEMBERED: usize = 15;

/// Digests of names. Unused places are 0.
pub(crate) type Names = [u64; REMEMBERED];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupFacts {
    /// The term of the primary that this node is, or last heard; 0 if none.
    pub(crate) term: u64,
    /// For confirmed grants: it has not lost its memory.
    pub(crate) remembers: bool,
    /// It was still in the grace that follows a promotion.
    pub(crate) is_succeeding: bool,
    /// It could not apply a change from its primary.
    pub(crate) has_diverged: bool,
    /// The cluster's other primaries are its witnesses.
    pub(crate) has_voters: bool,
    /// A Sentinel has named another node in a later epoch.
    pub(crate) was_passed_over: bool,
    /// Two wall times, as in `safety/following.rs`.
    pub(crate) in_step_at: Micros,
    pub(crate) abstains_until: Micros,
    /// The two wall times of a cut on every key, as in `safety/cuts.rs`.
    pub(crate) cut_until: [Micros; 2],
    pub(crate) longest: Longest,
    /// Three numbers, as in `safety/sentinels.rs`.
    pub(crate) epoch: Option<u64>,
    pub(crate) alias: u64,
    pub(crate) sentinel_count: u64,
    pub(crate) sentinels: Names,
    pub(crate) replicas: Names,
}

pub(crate) fn names(digests: impl Iterator<Item = u64>) -> Names {
    let mut names = Names::default();
    names.iter_mut().zip(digests).for_each(|(name, digest)| *name = digest);
    names
}

impl GroupFacts {
    /// Nothing at all for a server that has never been in a group.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if *self != Self::default() {
            let flags = [
                self.remembers,
                self.is_succeeding,
                self.has_diverged,
                self.has_voters,
                self.epoch.is_some(),
                self.was_passed_over,
            ];
            let flags = flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u64::from(flag));
            put(&mut bytes, [flags, self.term, self.in_step_at, self.abstains_until]);
            put(&mut bytes, [self.epoch.unwrap_or(0), self.alias, self.sentinel_count]);
            put(&mut bytes, self.longest.to_numbers().into_iter().chain(self.sentinels).chain(self.replicas));
            put(&mut bytes, self.cut_until);
        }
        bytes
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let [flags, term, in_step_at, abstains_until, epoch, alias, sentinel_count] = take(bytes)?;
        let flag = |bit: u32| flags >> bit & 1 == 1;
        Some(Self {
            term,
            remembers: flag(0),
            is_succeeding: flag(1),
            has_diverged: flag(2),
            has_voters: flag(3),
            was_passed_over: flag(5),
            in_step_at,
            abstains_until,
            epoch: flag(4).then_some(epoch),
            alias,
            sentinel_count,
            longest: Longest::from_numbers(take(bytes)?),
            sentinels: take(bytes)?,
            replicas: take(bytes)?,
            cut_until: take(bytes)?,
        })
    }
}
