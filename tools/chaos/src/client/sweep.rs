//! Tries many locks in one round trip. Most are held, and each try is a chance to be granted one that should be.

use super::{Client, Habit, Request, sleep_us};
use crate::history::Seen;
use crate::keys::LONGEST_LEASE_MS;

const KEYS_PER_TAG: usize = 16;
/// So many of them are pools of seats.
const POOLS: usize = 2;
const SEATS: usize = 4;
const PAUSE_US: i64 = 60_000;
/// While no primary answers: lost leases run out fast, so the new one must be found at once.
const SEARCH_PAUSE_US: i64 = 15_000;

impl Client<'_> {
    pub(super) fn sweep(&mut self, tag: &str, owner: &str) {
        let request = |number| {
            let ttl_ms = self.rng.i64(LONGEST_LEASE_MS / 2..=LONGEST_LEASE_MS);
            let mutex = Request::mutex(&format!("{tag}squat-{number}"), owner, ttl_ms);
            let weight = self.rng.usize(1..=2);
            if number < POOLS { Request { limit: SEATS, weight, seats: true, ..mutex } } else { mutex }
        };
        let requests: Vec<_> = (0..KEYS_PER_TAG).map(request).collect();
        let searching = !self.squat_all(&requests) && self.link.habit == Habit::Restless;
        sleep_us(if searching { SEARCH_PAUSE_US } else { PAUSE_US });
    }

    /// Sends each once, and believes in what is granted to the end of its `valid` time. The keys share a tag.
    /// Whether a primary answered.
    pub fn squat_all(&mut self, requests: &[Request]) -> bool {
        let lines: Vec<_> = requests.iter().map(Request::acquire_line).collect();
        let answers = self.link.pipeline(requests[0].key(), &lines);
        for (index, answer) in &answers {
            self.saw(Seen::PipelinedTry);
            if let Some(hold) = self.accept(&requests[*index], answer.span.from_us, answer) {
                self.abandon(hold);
            }
        }
        !answers.is_empty()
    }
}
