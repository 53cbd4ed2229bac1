//! How many holds there are and which is the oldest, as a walk through the locks finds them.

use crate::time::{Micros, SECOND};
use crate::value::Lock;

/// From the end of one census to the start of the next.
pub const CENSUS_PAUSE: Micros = 5 * SECOND;

/// A crowd of lapsed holds is not stepped through. It is swept, and the next census is exact.
const MOST_LAPSES: usize = 1024;

#[derive(Clone, Copy, Default)]
pub struct Census {
    /// Those that only `MINHOLD` keeps count too, as in `LOCK.INFO`.
    pub holds: u64,
    /// The wall time of the earliest grant among the holds that have not ended.
    pub oldest_grant: Option<Micros>,
}

impl Census {
    /// Counts a lock. Gives whether it has a lapse that nobody has noticed for a whole pause, and that is not logged yet.
    pub fn add(&mut self, lock: &Lock, wall: Micros) -> bool {
        self.holds += (lock.len() - lock.lapsed(wall).take(MOST_LAPSES).count()) as u64;
        if let Some(oldest) = lock.held().take(MOST_LAPSES).find(|hold| hold.next_lapse() > wall) {
            self.oldest_grant = Some(self.oldest_grant.map_or(oldest.granted, |known| known.min(oldest.granted)));
        }
        lock.next_lapse().is_some_and(|(time, _)| time.saturating_add(CENSUS_PAUSE) <= wall)
    }
}
