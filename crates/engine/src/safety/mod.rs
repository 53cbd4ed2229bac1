//! Whether this server may promise anything, and what a promise must wait for.
//!
//! A promise is a reply that tells an owner that it holds a lock for some time: a grant, a renewal or a conversion. The
//! one rule keeps promises apart on one running server. [`Safety`] keeps them apart across restarts and failovers.
//! `transitions.rs` has what it hears of, and `questions.rs` what the rules ask it. `durability.rs` says what a promise
//! needs from the disk, and `quorum.rs` what it needs from the replicas. Nothing outside this folder looks at the
//! settings for the grace or for confirming.

mod beat;
mod durability;
mod heartbeat;
mod questions;
mod quorum;
mod slot_graces;
mod state;
mod transitions;

pub use beat::Beat;
pub use durability::Ticket;
pub use quorum::{Heard, Link, Quorum, Report, Rule};
pub use slot_graces::NodeId;
pub use state::JournalState;
pub(crate) use state::Safety;
