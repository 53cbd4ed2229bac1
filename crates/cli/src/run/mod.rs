//! `redis-lock run`: a command whose process group is dead before its lease can end.
//!
//! Three parties share the work, so that none that hangs can keep the command alive:
//! - the *keeper*, a thread, does all the talking to servers, and reports how long the lease is sure to last;
//! - the *supervisor*, the main thread, never waits for a server or for stderr while the command runs;
//! - the *guard*, a process, knows the same deadline, and acts if this process is stopped or killed.

mod acquire;
mod args;
pub mod gate;
mod group;
pub mod guard;
mod inherited;
mod keeper;
mod lease;
mod nesting;
mod order;
pub mod steps;
mod supervisor;
mod terminal;

use std::io::{self, IsTerminal};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use leaselock::claim::Grant;
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

use crate::failure::{Failure, Kind, Result};
use crate::output::tell;
use crate::server::Deployment;
use acquire::Outcome;
pub use args::{Args, refuse_stray_help};
use keeper::{Keeper, Release};
use lease::Moment;
use order::Order;
use supervisor::{Ending, Exit, Supervisor};

/// All that the main thread waits for.
enum Event {
    Signal(i32),
    Acquired(Result<Outcome>),
    /// The hold is sure to last until then, and is now renewed at this pace.
    Renewed(Moment),
    /// Why the last renewal failed. The hold keeps the time that it has.
    NotRenewed(String),
    /// The server says that the hold has ended.
    Gone,
    Released(Result<Release>),
}

/// A hold that the keeper renews.
struct Held {
    order: Arc<Order>,
    grant: Grant,
    keeper: Keeper,
    events: Receiver<Event>,
    signals: Handle,
    /// How long to wait for the release.
    patience: Duration,
}

pub fn run(deployment: Deployment, args: Args) -> Result<u8> {
    let command = args.command_line();
    let order = Order::new(&args.hold, std::process::id(), command[0].as_encoded_bytes())?;
    let own_path = std::env::current_exe()?;
    let held = match take(deployment, order, args.hold.busy_exit)? {
        Continue(held) => held,
        Break(status) => return Ok(status),
    };
    let Held { order, grant, keeper, events, signals, patience } = held;
    let supervisor = Supervisor::start(&own_path, &command, &order, &grant, &signals, args.linger);
    let ending = supervisor.map_or_else(Ending::Failed, |supervisor| supervisor.watch(&events));
    let now = args.free_on_failure && !matches!(ending, Ending::Exited(Exit { status: 0, .. }));
    let missed = if let Ending::Exited(exit) = ending { exit.missed } else { None };
    let status = conclude(ending, &order, &grant, || {
        keeper.release(now);
        await_release(&events, patience)
    })?;
    if let Some(signal) = missed {
        terminal::share_interrupt(signal);
    }
    Ok(status)
}

/// Breaks with the exit status if the lock is busy, or a signal ends the wait.
fn take(deployment: Deployment, order: Order, busy_exit: u8) -> Result<ControlFlow<u8, Held>> {
    let order = Arc::new(order);
    let (sender, events) = mpsc::channel();
    let mut catcher =
        Signals::new([SIGINT, SIGTERM].into_iter().filter(|it| !inherited::was_ignored(*it)).chain([SIGCHLD]))?;
    let (signals, signal_sender) = (catcher.handle(), sender.clone());
    thread::spawn(move || catcher.forever().try_for_each(|signal| signal_sender.send(Event::Signal(signal))));

    let patience = deployment.timeout();
    let keeper = Keeper::start(deployment, order.clone(), sender);
    match await_grant(&events) {
        Ok(Ok(Outcome::Granted(grant))) => {
            Ok(Continue(Held { patience: patience.min(order.ttl()), order, grant, keeper, events, signals }))
        }
        Ok(Ok(Outcome::Busy(why))) => Ok(Break(report_busy(&why, busy_exit))),
        Ok(Err(failure)) => Err(failure),
        Err(signal) => {
            keeper.cancel();
            // The lease bounds the harm if this fails.
            let _ = await_release(&events, patience);
            Ok(Break(signal_status(signal)))
        }
    }
}

/// The error is a signal that told us to give up.
fn await_grant(events: &Receiver<Event>) -> std::result::Result<Result<Outcome>, i32> {
    let decisive = |event| match event {
        Event::Acquired(outcome) => Some(Ok(outcome)),
        Event::Signal(signal @ (SIGINT | SIGTERM)) => Some(Err(signal)),
        _ => None,
    };
    events.iter().find_map(decisive).expect("the signal thread never ends")
}

/// No signal cuts this short: a second Ctrl-C would leave the lock taken.
fn await_release(events: &Receiver<Event>, patience: Duration) -> Result<Release> {
    let end = Moment::now() + patience;
    loop {
        match events.recv_timeout(end.time_left()) {
            Ok(Event::Released(release)) => return release,
            Ok(_) => {}
            Err(_) => return Err(Kind::Unreachable.because("the server did not answer in time")),
        }
    }
}

/// With `--busy-exit 0` a busy lock is routine, and cron would mail every line.
fn report_busy(why: &str, status: u8) -> u8 {
    if status != 0 || io::stderr().is_terminal() {
        tell(&format!("busy: {why}"));
    }
    status
}

fn conclude(ending: Ending, order: &Order, grant: &Grant, release: impl FnOnce() -> Result<Release>) -> Result<u8> {
    let lost =
        |why: &str| -> Failure { Kind::Lost.because(format!("lost {} (fence {}): {why}", order.name(), grant.fence)) };
    if let Ending::Exited(Exit { cut_short: true, .. }) = ending {
        tell("the command left processes running, which were ended; --linger gives them more time");
    }
    match ending {
        Ending::Exited(Exit { status, .. }) => match release() {
            Ok(Release::Done) => Ok(status),
            Ok(Release::WasNotHeld) => Err(lost(&format!("the hold ended before the command, which gave {status}"))),
            Err(failure) => {
                tell(&format!("{} is not released, and will lapse: {}", order.name(), failure.message));
                Ok(status)
            }
        },
        Ending::Lost(why) => {
            let _ = release();
            Err(lost(&format!("{why}; the command was ended")))
        }
        Ending::Failed(failure) => {
            let _ = release();
            Err(failure)
        }
        Ending::Unkillable(group) => Err(lost(&format!("process group {group} is still there after KILL"))),
    }
}

fn signal_status(signal: i32) -> u8 {
    (128 + signal) as u8
}

fn seat_list(grant: &Grant) -> String {
    grant.seats.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}
