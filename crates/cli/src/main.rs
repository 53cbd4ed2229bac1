//! The `redis-lock` command.

mod args;
mod commands;
mod connection;
mod deployment;
mod doctor;
mod durations;
mod failure;
mod fitting;
mod hidden_url;
mod inherited;
mod keyboard;
mod live;
mod metrics;
mod output;
mod records;
mod run;
mod server_info;
mod usage;
mod view;

use std::process::ExitCode;

use clap::CommandFactory;

use args::{Action, Cli};
use commands::{break_lock, completions, info, list, log, top};
use deployment::Deployment;
use failure::Result;
use run::steps;

fn main() -> ExitCode {
    let outcome = match std::env::args_os().next().as_ref().and_then(|name| name.to_str()) {
        Some(run::gate::NAME) => run::gate::main(),
        Some(run::guard::NAME) => run::guard::main(),
        _ => usage::parse().and_then(dispatch),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        output::tell(&failure.message);
        failure.kind as u8
    }))
}

/// Gives the exit status.
fn dispatch(Cli { mut connection, action }: Cli) -> Result<u8> {
    hidden_url::hide(&mut connection)?;
    let deployment = || Deployment::new(&connection);
    match action {
        Action::Run(args) => run::run(&connection, &args),
        Action::Acquire(args) => steps::acquire(&connection, &args),
        Action::Renew(args) => steps::renew(&connection, &args),
        Action::Release(args) => steps::release(&connection, &args),
        Action::List(args) => list::list(&deployment()?, &args),
        Action::Info(args) => info::info(&deployment()?, &args),
        Action::Break(args) => break_lock::break_lock(&deployment()?, &args),
        Action::Log(args) => log::log(&deployment()?, &args),
        Action::Top(args) => top::top(&deployment()?, &args),
        Action::Metrics(args) => metrics::metrics(deployment()?, &args),
        Action::Doctor(args) => doctor::doctor(&deployment()?, &args),
        Action::Completions(args) => completions::completions(&args, Cli::command()),
    }
}
