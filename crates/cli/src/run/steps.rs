//! `acquire`, `renew` and `release`: one hold, for a pipeline whose steps are separate processes.

use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::ControlFlow::{Break, Continue};
use std::os::unix::process::parent_id;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::args::Hold;
use super::inherited::was_closed;
use super::order::{Order, Renewal};
use super::{Held, await_release, seat_list, take};
use crate::durations;
use crate::failure::{Failure, Kind, Result};
use crate::output::{Format, escape, json_line};
use crate::server::Deployment;

#[derive(clap::Args)]
pub struct Acquire {
    #[command(flatten)]
    hold: Hold,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Owned {
    /// The locks that were taken
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<OsString>,
    /// What `acquire` printed
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    owner: String,
}

#[derive(clap::Args)]
pub struct Renew {
    #[command(flatten)]
    hold: Owned,
    /// Make the hold last at least this long from now [default: 30s, or the most that the server allows]
    #[arg(long, value_name = "D", value_parser = durations::lease)]
    ttl: Option<Duration>,
    /// Count the renewal only once N replicas have it
    #[arg(long, value_name = "N", default_value_t = 0)]
    replicas: u32,
}

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    hold: Owned,
    /// Give up --min-hold too
    #[arg(long)]
    now: bool,
}

pub fn acquire(deployment: Deployment, args: &Acquire) -> Result<u8> {
    if was_closed(1) {
        return Err(Kind::Usage.because("stdout is closed, so nobody would learn the owner"));
    }
    // This process is about to exit, so the one to name is its caller.
    let order = Order::new(&args.hold, parent_id(), b"acquire")?;
    let Held { order, grant, keeper, events, patience, .. } = match take(deployment, order, args.hold.busy_exit)? {
        Continue(held) => held,
        Break(status) => return Ok(status),
    };
    let line = if args.format.json {
        let (seats, valid_ms) = (order.terms.seats.then_some(&grant.seats), grant.lease_end.time_left().as_millis());
        json_line(&json!({"owner": order.owner, "fence": grant.fence, "valid_ms": valid_ms, "seats": seats}))
    } else if order.terms.seats {
        format!("{} {}\n", order.owner, seat_list(&grant))
    } else {
        format!("{}\n", order.owner)
    };
    if let Err(error) = io::stdout().write_all(line.as_bytes()) {
        keeper.release(true);
        await_release(&events, patience)?;
        return Err(Kind::System.because(format!("cannot print the owner, so the lock was released: {error}")));
    }
    keeper.hand_on();
    Ok(0)
}

pub fn renew(deployment: &mut Deployment, args: &Renew) -> Result<u8> {
    let order = Order::resume(&args.hold.keys, &args.hold.owner, args.ttl, args.replicas)?;
    match deployment.ride_out(|deployment| order.extend(deployment))? {
        Renewal::Until(_) => Ok(0),
        Renewal::Gone => Err(not_held(&order)),
        Renewal::Capped => {
            Err(Kind::Refused
                .because(format!("{} is not renewed: it is drained, or too near --max-hold", order.name())))
        }
    }
}

pub fn release(deployment: &mut Deployment, args: &Release) -> Result<u8> {
    let order = Order::resume(&args.hold.keys, &args.hold.owner, None, 0)?;
    // A resend could not tell a lost hold from one that the first send ended.
    let released: usize = deployment.call_at_most_once(&order.release(args.now))?;
    if released == order.keys.len() { Ok(0) } else { Err(not_held(&order)) }
}

fn not_held(order: &Order) -> Failure {
    Kind::NoSuchHold.because(format!("{} is not held by {}", order.name(), escape(&order.owner)))
}
