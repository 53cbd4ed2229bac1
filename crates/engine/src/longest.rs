//! The longest promise in use, which is how long a node must wait if it may lack any promise at all.

use crate::time::{Micros, SECOND};

const WEEK: Micros = 7 * 24 * 3600 * SECOND;

/// It is kept by calendar weeks, so a length counts for between 7 and 14 days after its last use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Longest {
    week: u64,
    this_week: Micros,
    last_week: Micros,
}

impl Longest {
    /// A long promise of this length is being made.
    pub fn note(&mut self, length: Micros, wall: Micros) {
        self.merge(Self { week: wall / WEEK, this_week: length.next_multiple_of(SECOND), last_week: 0 });
    }

    /// Takes in what another node knows.
    pub fn merge(&mut self, other: Self) {
        let week = self.week.max(other.week);
        let (ours, theirs) = (self.in_week(week), other.in_week(week));
        let (this_week, last_week) = (ours.this_week.max(theirs.this_week), ours.last_week.max(theirs.last_week));
        *self = Self { week, this_week, last_week };
    }

    /// 0 if no long promise is in use.
    pub fn get(self, wall: Micros) -> Micros {
        let present = self.in_week(wall / WEEK);
        present.this_week.max(present.last_week)
    }

    fn in_week(self, week: u64) -> Self {
        match week.saturating_sub(self.week) {
            0 => self,
            1 => Self { week, this_week: 0, last_week: self.this_week },
            _ => Self { week, ..Self::default() },
        }
    }

    pub(crate) fn to_numbers(self) -> [u64; 3] {
        [self.week, self.this_week, self.last_week]
    }

    pub(crate) fn from_numbers([week, this_week, last_week]: [u64; 3]) -> Self {
        Self { week, this_week, last_week }
    }
}
