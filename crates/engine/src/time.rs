//! Time. The rules count in microseconds, so that no lease is cut short by rounding; users speak milliseconds.

pub type Micros = u64;

pub const SECOND: Micros = from_ms(1000);

/// One instant on both of the server's clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Since 1970. Leases run on this clock, because they outlive the process.
    pub wall: Micros,
    /// Since any fixed moment. Waits run on this clock, because it never steps.
    pub steady: Micros,
}

pub const fn from_ms(ms: u64) -> Micros {
    ms * 1000
}

/// Rounds down, so that a reply never promises too much.
pub const fn to_ms(time: Micros) -> u64 {
    time / 1000
}
