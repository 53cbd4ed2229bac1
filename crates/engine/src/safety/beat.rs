//! What a primary streams to its replicas, as the argument of `lock._ack`. It is never stored.
//!
//! A replica of version 0.2.0 must be able to read every beat. It ignores flags that it does not know, and whatever
//! follows the time unless [`HAS_SLOTS`] is set, so that is where a status or a question goes.

use crate::longest::Longest;
use crate::numbers::{put, take};
use crate::slot::Slots;
use crate::time::Micros;

const VERSION: u8 = 1;

const IS_LAST: u8 = 1;
const HAS_SLOTS: u8 = 2;
const IS_CHALLENGE: u8 = 4;
const HAS_STATUS: u8 = 8;
const HAS_SLOTS_AFTER_STATUS: u8 = 16;
const HAS_QUESTION: u8 = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Beat {
    /// The primary does not confirm, so its replicas may lack what it has promised.
    pub is_last: bool,
    /// A replica that has lost its memory must close its link.
    pub is_challenge: bool,
    /// The stream up to here has every promise that anybody had confirmed by this wall time. 0 if that is not known.
    pub complete_at: Micros,
    /// In a cluster, the slots for which the primary lacks nothing.
    pub slots: Option<Slots>,
    pub status: Option<Status>,
    /// Only a replica that has this answer acknowledges the beat. The number is the term that it is about.
    pub question: Option<(Answer, u64)>,
}

/// What a replica needs to know if it is promoted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Status {
    /// It names one primary for as long as that stays a primary and loses no change.
    pub term: u64,
    /// The primary's wall time.
    pub at: Micros,
    pub is_leading: bool,
    /// The Sentinels' epoch in which it leads, or 0.
    pub epoch: u64,
    /// The primary was promoted lately, so there may be nodes that it has not seen.
    pub may_have_strangers: bool,
    pub has_voters: bool,
    pub sentinel_count: u64,
    /// How many replicas long promises wait for.
    pub replica_count: u64,
    /// In a cluster: the primary and all its replicas, reachable or not.
    pub shard_size: u64,
    /// For this long the primary may lack promises of any length.
    pub damage_left: Micros,
    pub longest: Longest,
}

/// What a replica can say in a roll call. Each means that it applies our changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// It was the primary of that term, lacked nothing, and has followed us without a full sync.
    WasPrimary,
    /// It was a replica in that term, and has followed us without a full sync.
    WasReplica,
    Present,
}

impl Answer {
    pub(super) const ALL: [Self; 3] = [Self::WasPrimary, Self::WasReplica, Self::Present];
}

impl Status {
    fn put(&self, bytes: &mut Vec<u8>) {
        let flags =
            u64::from(self.is_leading) | u64::from(self.may_have_strangers) << 1 | u64::from(self.has_voters) << 2;
        put(
            bytes,
            [flags, self.term, self.at, self.sentinel_count, self.replica_count, self.shard_size, self.damage_left],
        );
        put(bytes, [self.epoch].into_iter().chain(self.longest.to_numbers()));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let [flags, term, at, sentinel_count, replica_count, shard_size, damage_left, epoch] = take(bytes)?;
        Some(Self {
            term,
            at,
            epoch,
            is_leading: flags & 1 != 0,
            may_have_strangers: flags & 2 != 0,
            has_voters: flags & 4 != 0,
            sentinel_count,
            replica_count,
            shard_size,
            damage_left,
            longest: Longest::from_numbers(take(bytes)?),
        })
    }
}

impl Beat {
    /// A version, flags and the time; then the question, the status and the slots, as far as they are given.
    pub fn encode(&self) -> Vec<u8> {
        let is_extended = self.status.is_some() || self.question.is_some();
        let flags = [
            (self.is_last, IS_LAST),
            (self.is_challenge, IS_CHALLENGE),
            (self.question.is_some(), HAS_QUESTION),
            (self.status.is_some(), HAS_STATUS),
            (self.slots.is_some(), if is_extended { HAS_SLOTS_AFTER_STATUS } else { HAS_SLOTS }),
        ];
        let mut bytes = vec![VERSION, flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum()];
        put(&mut bytes, [self.complete_at]);
        if let Some((answer, term)) = self.question {
            put(&mut bytes, [answer as u64, term]);
        }
        if let Some(status) = &self.status {
            status.put(&mut bytes);
        }
        bytes.extend(self.slots.iter().flat_map(Slots::encode));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [VERSION, flags, rest @ ..] = bytes else { return None };
        let (has, rest) = (|flag: u8| flags & flag != 0, &mut &*rest);
        let [complete_at] = take(rest)?;
        let mut beat = Self { is_last: has(IS_LAST), is_challenge: has(IS_CHALLENGE), complete_at, ..Self::default() };
        if has(HAS_QUESTION) {
            let [answer, term] = take(rest)?;
            beat.question = Some((*Answer::ALL.get(answer as usize)?, term));
        }
        if has(HAS_STATUS) {
            beat.status = Some(Status::take(rest)?);
        }
        if has(HAS_SLOTS | HAS_SLOTS_AFTER_STATUS) {
            beat.slots = Some(Slots::decode(rest)?);
        }
        Some(beat)
    }
}
