//! Spans for the `tracing` crate. Without that feature they are nothing.

use std::fmt::Display;

use crate::error::{Error, Result};
use crate::protocol::claim::Claim;

pub enum Operation {
    Wait,
    Hold,
    Execute,
    Loss,
}

pub struct Observation(#[cfg(feature = "tracing")] tracing::Span);

#[cfg(feature = "tracing")]
impl Observation {
    pub fn begin(operation: Operation, claim: &Claim) -> Self {
        // A span's name must be a literal.
        macro_rules! span {
            ($name:literal) => {
                tracing::info_span!(target: "leaselock", $name, leaselock.keys = claim.name(), leaselock.outcome = tracing::field::Empty)
            };
        }
        Self(match operation {
            Operation::Wait => span!("leaselock.wait"),
            Operation::Hold => span!("leaselock.hold"),
            Operation::Execute => span!("leaselock.execute"),
            Operation::Loss => span!("leaselock.loss"),
        })
    }

    pub fn end(self, outcome: impl Display) {
        self.0.record("leaselock.outcome", tracing::field::display(outcome));
    }
}

#[cfg(not(feature = "tracing"))]
impl Observation {
    pub fn begin(_: Operation, _: &Claim) -> Self {
        Self()
    }

    pub fn end(self, _: impl Display) {}
}

impl Observation {
    pub fn end_with<T>(self, outcome: &Result<T>) {
        self.end(match outcome {
            Ok(_) => "ok",
            Err(Error::Busy(_)) => "busy",
            Err(Error::Lost(_)) => "lost",
            Err(_) => "error",
        });
    }
}
