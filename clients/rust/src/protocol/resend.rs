//! Whether and when a request that has failed is sent again.

use std::time::Duration;

use super::failure::Failure;
use crate::clock::Moment;

pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How long a caller waits for a command that has no wait of its own.
pub const SHORT_WAIT: Duration = Duration::from_secs(2);

const LEAST_PATIENCE: Duration = Duration::from_millis(500);

/// How long a request may go unanswered, so that there is time left to send it again.
pub fn patience(left: Duration, timeout: Duration) -> Duration {
    timeout.min(LEAST_PATIENCE.max(left / 2))
}

/// The kinds of traffic that must not hold each other up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Ordinary,
    /// An ordinary request that cannot be sent twice.
    Once,
    Releases,
    Renewals,
}

/// The sends of one request.
pub struct Resends {
    pub lane: Lane,
    pub end: Moment,
    /// Transient failures are waited out for this long, even past `end`.
    outage: Duration,
    failing_since: Option<Moment>,
    /// An idle connection may have closed, so one resend needs no time.
    has_spare_try: bool,
    /// Some send may have run although its reply never came.
    pub is_unsure: bool,
}

impl Resends {
    pub fn new(lane: Lane, end: Moment, outage: Duration) -> Self {
        Self { lane, end, outage, failing_since: None, has_spare_try: true, is_unsure: false }
    }

    pub fn patience(&self, now: Moment, timeout: Duration) -> Duration {
        let left = self.end.since(now);
        let is_last_try = self.lane == Lane::Once || (self.lane == Lane::Ordinary && left < LEAST_PATIENCE);
        if is_last_try { timeout } else { patience(left, timeout) }
    }

    /// The server has answered, so the next failure begins a new outage.
    pub fn answered(&mut self) {
        self.failing_since = None;
    }

    /// When to send again, if at all.
    pub fn after(&mut self, failure: &Failure, now: Moment) -> Option<Moment> {
        self.is_unsure |= failure.may_have_run();
        if !failure.is_transient() || (self.lane == Lane::Once && failure.may_have_run()) {
            return None;
        }
        let outage_end = *self.failing_since.get_or_insert(now) + self.outage;
        if failure.is_stale() && std::mem::take(&mut self.has_spare_try) {
            return Some(now);
        }
        let end = self.end.max(outage_end);
        (now < end).then(|| end.min(now + RETRY_PAUSE))
    }
}
