//! One instant in the life of the locks: a command, or a slice of the agenda.
//!
//! | phase | does | is in |
//! |---|---|---|
//! | read | opens one key at a time, and copies what a rule needs | `command`, `rules::view` |
//! | decide | turns that into changes and answers, and alters nothing | `rules` |
//! | commit | opens one key at a time: applies, sets the expiry, replicates | `commit` |
//! | answer | updates the queues and fills the outbox, and touches no key | `visit` |
//!
//! What a write leads to on other keys goes on a work list, so a hand-over can spread through any number of keys without
//! recursion. What the budget does not cover goes on the agenda.

mod command;
mod deadlocks;
mod inbox;
mod promise;
mod settle;
mod timeout;
mod visit;

pub use visit::Step;
