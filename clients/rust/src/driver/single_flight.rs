//! Slow work that many threads may ask for at once.

use std::sync::Mutex;

use crate::clock::Moment;
use crate::lock;
use crate::protocol::failure::Result;

/// Those who wait share the work's outcome, and so share one timeout.
#[derive(Default)]
pub struct SingleFlight(Mutex<Option<(Moment, Result<()>)>>);

impl SingleFlight {
    /// Runs `work` unless a run has ended since `fresh`.
    pub fn run(&self, fresh: Moment, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut last = lock(&self.0);
        if let Some((_, outcome)) = last.as_ref().filter(|(ended, _)| *ended > fresh) {
            return outcome.clone();
        }
        let outcome = work();
        *last = Some((Moment::now(), outcome.clone()));
        outcome
    }
}
