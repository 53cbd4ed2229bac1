//! How a replica tells its primary something.
//!
//! A replica can send its primary nothing but the offset that it has reached. So the primary streams a row of beats, each
//! with one possible answer, and the replica acknowledges in the middle of the row, at the beat with its own. The row
//! leaves in one piece, so a replica without the module, or a migration tool, only ever acknowledges its end. Silence is
//! never an answer.

use std::collections::{BTreeMap, VecDeque};

use super::beat::Answer;
use super::quorum::Link;
use super::roster::replicas_of;
use crate::time::{Micros, from_ms};

/// A roll call is repeated, since a later acknowledgement can hide an answer. The pauses double from the first to the last.
const FIRST_PAUSE: Micros = from_ms(10);
const LAST_PAUSE: Micros = from_ms(2000);
/// After one, other beats are held back for a fifth of the pause, and at most this long, so that they hide nothing.
const LONGEST_HUSH: Micros = from_ms(20);
const EAGER_FOR: Micros = from_ms(50);
/// How many beats are remembered, for replicas that are far away.
const MARKS: usize = 64;

/// Times are on the steady clock.
#[derive(Default)]
pub(super) struct RollCall {
    /// The offsets at which an acknowledgement is an answer.
    marks: VecDeque<(u64, Answer)>,
    /// What is left to stream of the row that has been begun. `None` is the plain beat that it starts with.
    row: VecDeque<Option<Answer>>,
    last: Micros,
    pause: Micros,
    /// The replicas that have told of their part in the last term.
    followers: BTreeMap<u64, Answer>,
}

impl RollCall {
    pub fn hurry(&mut self) {
        self.pause = 0;
    }

    pub fn next(&self) -> Micros {
        self.last + self.pause
    }

    /// When to look for answers next: at once while they are likely to come, and otherwise before the next roll call.
    pub fn next_look(&self, steady: Micros) -> Micros {
        if steady < self.last + EAGER_FOR { steady } else { self.next() }
    }

    pub fn hush_end(&self) -> Micros {
        self.last + (self.pause / 5).min(LONGEST_HUSH)
    }

    /// Gives the number of beats in the row.
    pub fn begin(&mut self, asks_of_last_term: bool, steady: Micros) -> usize {
        let answers = Answer::ALL.into_iter().filter(|&answer| asks_of_last_term || answer == Answer::Present);
        self.row = [None].into_iter().chain(answers.map(Some)).collect();
        (self.last, self.pause) = (steady, (2 * self.pause).clamp(FIRST_PAUSE, LAST_PAUSE));
        self.row.len()
    }

    /// The row's next beat is streamed at this offset.
    pub fn take_next(&mut self, offset: u64) -> Option<Option<Answer>> {
        let next = self.row.pop_front()?;
        if let Some(answer) = next {
            self.marks.truncate(MARKS - 1);
            self.marks.push_front((offset, answer));
        }
        Some(next)
    }

    pub fn answer_at(&self, acked: u64) -> Option<Answer> {
        self.marks.iter().find(|(offset, _)| *offset == acked).map(|(_, answer)| *answer)
    }

    pub fn observe(&mut self, links: &[Link]) {
        for (address, acked) in replicas_of(links) {
            if let Some(answer @ (Answer::WasPrimary | Answer::WasReplica)) = self.answer_at(acked) {
                self.followers.insert(address, answer);
            }
        }
    }

    /// Whether the last term's primary has answered, and all of its so many replicas but this node.
    pub fn has_everybody(&self, replica_count: u64) -> bool {
        self.followers.values().any(|&answer| answer == Answer::WasPrimary)
            && self.followers.len() as u64 >= replica_count
    }
}
