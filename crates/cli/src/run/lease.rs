//! When to act, given the time until which the hold is sure to last.

use std::time::Duration;

use leaselock::Moment;

/// When the command's group gets each signal, unless a renewal comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deadlines {
    pub term: Moment,
    pub kill: Moment,
}

/// The times that follow from a `ttl`.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Between renewals. A broken lock is noticed at the next one.
    pub renewal: Duration,
    /// For releasing a grant that may have been made although the request failed.
    pub last_try: Duration,
    /// From TERM to KILL.
    pub grace: Duration,
    /// From KILL to the lease's end: for late wake-ups, slow deaths and clocks that drift.
    margin: Duration,
}

impl Pace {
    pub fn new(ttl: Duration) -> Self {
        Self {
            renewal: (ttl / 10).min(Duration::from_secs(1)),
            last_try: (ttl / 10).max(Duration::from_millis(250)),
            grace: (ttl / 6).min(Duration::from_secs(10)),
            margin: (ttl / 10).min(Duration::from_secs(5) + ttl / 1000),
        }
    }

    pub fn deadlines(&self, lease_end: Moment) -> Deadlines {
        let kill = lease_end - self.margin;
        Deadlines { term: kill - self.grace, kill }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_lease_gets_term_at_22_seconds_and_kill_at_27() {
        let at = |seconds| Moment { ns: 0 } + Duration::from_secs(seconds);
        assert_eq!(Pace::new(Duration::from_secs(30)).deadlines(at(30)), Deadlines { term: at(22), kill: at(27) });
    }

    #[test]
    fn every_ttl_leaves_room_for_several_renewals_and_a_margin() {
        for ttl in [100, 1000, 30_000, 3_600_000, 604_800_000].map(Duration::from_millis) {
            let (start, pace) = (Moment::now(), Pace::new(ttl));
            let Deadlines { term, kill } = pace.deadlines(start + ttl);
            assert!(start + pace.renewal * 7 < term && term < kill && kill + ttl / 1000 < start + ttl, "{ttl:?}");
        }
    }
}
