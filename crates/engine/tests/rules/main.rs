//! The rules, tested on a virtual clock.

mod confirming;
mod deadlocks;
mod encoding;
mod faults;
mod inboxes;
mod journal;
mod log_match;
mod model;
mod ops;
mod parse;
mod scale;
mod scripts;
mod sim;
mod slices;

use proptest::test_runner::{Config, RngSeed};

/// Seeded, so that every run is the same. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` look further.
fn seeded() -> Config {
    let config = Config { failure_persistence: None, max_local_rejects: u32::MAX, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}
