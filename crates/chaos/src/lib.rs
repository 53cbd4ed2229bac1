//! Runs every kind of lock through server and client faults, and checks the history. See docs/chaos.md.
//!
//! `client` and `servers` write a `History`, `check` judges it by what the `Config` promises, and `run` joins them.

pub mod check;
pub mod client;
pub mod config;
pub mod history;
pub mod keys;
pub mod report;
pub mod run;
pub mod servers;
mod wire;
