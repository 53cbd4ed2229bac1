//! Whether this server may promise anything, and what a promise must wait for.
//!
//! A promise is a reply that tells an owner that it holds a lock for some time: a grant, a renewal or a conversion. It is
//! *short* if that time is at most the grace, and otherwise *long*. The one rule keeps promises apart on one running server.
//! [`Safety`] keeps them apart across restarts and failovers. Nothing outside this folder looks at the settings for the
//! grace or for confirming.
//!
//! | file | subject |
//! |---|---|
//! | `transitions`, `questions` | what it hears of, and what the rules ask it |
//! | `durability` | what a promise needs from the disk |
//! | `lead`, `sentinels`, `voters` | only the primary that is named promises |
//! | `succession` | a new primary waits short promises out |
//! | `roster`, `cuts`, `following` | long promises are on every replica first |
//! | `quorum` | confirmed grants, which need neither a lead nor a grace |
//! | `slot_graces`, `imports` | slots that move |
//! | `heartbeat`, `beat`, `roll_call`, `bus` | what the nodes tell each other |

mod beat;
mod bus;
mod cuts;
mod durability;
mod following;
mod heartbeat;
mod imports;
mod lead;
mod questions;
mod quorum;
mod roll_call;
mod roster;
mod sentinels;
mod slot_graces;
mod state;
mod succession;
mod times;
mod transitions;
mod voters;

pub use crate::numbers::Ticket;
pub use beat::{Answer, Beat, Status};
pub use bus::Letter;
pub(crate) use cuts::Cut;
pub(crate) use heartbeat::Needs;
pub(crate) use questions::{Ask, Outage};
pub use quorum::{Heard, Link, Quorum, Report, Rule};
pub use sentinels::Hello;
pub use state::JournalState;
pub(crate) use state::Safety;
pub use voters::{ClusterView, NodeId, Shard};
