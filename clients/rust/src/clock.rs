//! The clock that leases are judged by.

use std::ops::{Add, Sub};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// A lease runs on while this machine sleeps, and so does this clock.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

/// Timeouts stand still while the machine sleeps, so none is longer than this.
const LONGEST_NAP: Duration = Duration::from_millis(250);

/// Like `Instant`, but it counts the time for which the machine sleeps, and can be sent to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// The nanoseconds since this machine started.
    pub ns: u64,
}

impl Moment {
    /// Later than any other.
    pub const NEVER: Self = Self { ns: u64::MAX };

    /// Reads the clock.
    pub fn now() -> Self {
        Self { ns: 0 } + Duration::from(clock_gettime(CLOCK).expect("every Unix has this clock"))
    }

    /// Whether it is now, or past.
    pub fn has_come(self) -> bool {
        self <= Self::now()
    }

    /// Zero once it has come.
    pub fn time_left(self) -> Duration {
        self.since(Self::now())
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.ns.saturating_sub(earlier.ns))
    }

    /// How long to sleep before looking at the clock again. Never zero, which a socket takes for no timeout.
    pub fn nap(self) -> Duration {
        self.time_left().clamp(Duration::from_micros(1), LONGEST_NAP)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self { ns: self.ns.saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX)) }
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self { ns: self.ns.saturating_sub(time.as_nanos().try_into().unwrap_or(u64::MAX)) }
    }
}
