//! The global options and the subcommands. Each subcommand's own arguments are with its code.

use clap::{Parser, Subcommand};

use crate::commands::{break_lock, completions, info, list, log, top};
use crate::connection::Connection;
use crate::{doctor, metrics, run};

/// Run commands under a Redis lock, and inspect, break and check locks
#[derive(Parser)]
#[command(name = "redis-lock", version, arg_required_else_help = false, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock
    Run(run::Args),
    /// Take a lock for a later command to release, and print its owner
    Acquire(run::steps::Acquire),
    /// Extend a hold that `acquire` took
    Renew(run::steps::Renew),
    /// End a hold that `acquire` took
    Release(run::steps::Release),
    /// List the locks that are held
    List(list::Args),
    /// Show who holds a lock and who waits for it
    Info(info::Args),
    /// End somebody's hold
    Break(break_lock::Args),
    /// Show what has gone wrong, newest first: lost holds, killed or skipped jobs, and pauses in granting
    Log(log::Args),
    /// Show the most contended locks, live on a terminal
    Top(top::Args),
    /// Print or serve every node's counters, for Prometheus
    Metrics(metrics::Args),
    /// Check that the servers are fit to hold locks
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}
