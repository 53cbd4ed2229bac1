//! `redis-lock run`: a command whose process group is dead before its lease can end.
//!
//! Three parties share the work, so that none that hangs can keep the command alive:
//! - the client library's threads do all the talking to servers, and report how long the lease is sure to last;
//! - the *supervisor*, the main thread, never waits for a server or for stderr while the command runs;
//! - the *guard*, a process, knows the same deadline, and acts if this process is stopped or killed.

mod acquire;
mod args;
mod drain;
pub mod gate;
mod group;
pub mod guard;
mod held;
mod lease;
mod nesting;
mod order;
mod report;
pub mod steps;
mod supervisor;
mod terminal;

use std::ops::ControlFlow::{Break, Continue};

use leaselock::Error;

use crate::connection::Connection;
use crate::failure::{Kind, Result};
use crate::output::tell;
pub use args::Args;
use held::Held;
use order::{Order, name};
use supervisor::{Ending, Exit, Supervisor};

pub fn run(connection: &Connection, args: &Args) -> Result<u8> {
    let command = args.command_line();
    let order = Order::new(connection, &args.hold, std::process::id(), &args.program())?;
    let own_path = std::env::current_exe()?;
    let held = match Held::take(order, args.hold.busy_exit)? {
        Continue(held) => held,
        Break(status) => return Ok(status),
    };
    let supervisor = Supervisor::start(&own_path, &command, &held, args.linger);
    let ending = supervisor.map_or_else(Ending::Failed, |supervisor| supervisor.watch(&held.events));
    let missed = if let Ending::Exited(exit) = ending { exit.missed } else { None };
    let status = conclude(ending, held, args.free_on_failure)?;
    if let Some(signal) = missed {
        terminal::share_interrupt(signal);
    }
    Ok(status)
}

fn conclude(ending: Ending, held: Held, free_on_failure: bool) -> Result<u8> {
    let (order, owner, fence) = (held.order.clone(), held.owner().to_owned(), held.fence());
    let name = name(&order.keys);
    let lost = |why: &str| Kind::Lost.because(format!("lost {name} (fence {fence}): {why}"));
    if let Ending::Exited(Exit { cut_short: true, .. }) = ending {
        tell("the command left processes running, which were ended; --linger gives them more time");
    }
    match ending {
        Ending::Exited(Exit { status, .. }) => match held.release(free_on_failure && status != 0) {
            Ok(()) => Ok(status),
            Err(Error::Lost(_)) => Err(lost(&format!("the hold ended before the command, which gave {status}"))),
            Err(error) => {
                let why = if let Error::Release(why) = error { why } else { error.to_string() };
                tell(&format!("{name} is not released, and will lapse: {why}"));
                Ok(status)
            }
        },
        Ending::Lost(why) => {
            let _ = held.release(free_on_failure);
            report::killed(&order, &owner, fence, &why);
            Err(lost(&format!("{why}; the command was ended")))
        }
        Ending::Failed(failure) => {
            let _ = held.release(free_on_failure);
            report::skipped(&order, &failure.message);
            Err(failure)
        }
        Ending::Unkillable(group) => {
            let why = format!("process group {group} is still there after KILL");
            report::killed(&order, &owner, fence, &why);
            Err(lost(&why))
        }
    }
}
