//! Runs every kind of lock through server and client faults, and checks the history. See tools/chaos/README.md.
//!
//! `client` takes locks while `nemesis` harms the `servers`, and all write a `History`. `check` judges that by what the
//! `Config` promises, and `run` joins them. `shipped` puts the packages and the command line in the place of `client`.

pub mod check;
pub mod client;
pub mod config;
pub mod evidence;
pub mod history;
pub mod keys;
pub mod nemesis;
pub mod report;
pub mod run;
pub mod servers;
pub mod shipped;
mod wire;
