//! `acquire`, `renew` and `release`: one hold, for a pipeline whose steps are separate processes.

use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::ControlFlow::{Break, Continue};
use std::os::unix::process::parent_id;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::args::Hold;
use super::held::Held;
use super::order::{DEFAULT_TTL, Order, keys, locks, name};
use crate::connection::Connection;
use crate::durations;
use crate::failure::{Failure, Kind, Result};
use crate::inherited::was_closed;
use crate::output::{Format, escape, json_line};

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
    /// Make the hold last at least this long from now [default: 30s]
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

pub fn acquire(connection: &Connection, args: &Acquire) -> Result<u8> {
    if was_closed(1) {
        return Err(Kind::Usage.because("stdout is closed, so nobody would learn the owner"));
    }
    // This process is about to exit, so the one to name is its caller.
    let order = Order::new(connection, &args.hold, parent_id(), b"acquire")?;
    let held = match Held::take(order, args.hold.busy_exit)? {
        Continue(held) => held,
        Break(status) => return Ok(status),
    };
    let line = if args.format.json {
        let (seats, valid_ms) = (args.hold.seats.then_some(held.seats()), held.deadline().time_left().as_millis());
        json_line(&json!({"owner": held.owner(), "fence": held.fence(), "valid_ms": valid_ms, "seats": seats}))
    } else if let Some(seats) = held.seat_list() {
        format!("{} {seats}\n", held.owner())
    } else {
        format!("{}\n", held.owner())
    };
    if let Err(error) = io::stdout().write_all(line.as_bytes()) {
        held.release(true)?;
        return Err(Kind::System.because(format!("cannot print the owner, so the lock was released: {error}")));
    }
    Ok(0)
}

pub fn renew(connection: &Connection, args: &Renew) -> Result<u8> {
    let keys = keys(&args.hold.keys)?;
    let owner = locks(connection, args.replicas)?.owner(&keys, &args.hold.owner)?;
    if owner.renew(args.ttl.unwrap_or(DEFAULT_TTL))? {
        Ok(0)
    } else if owner.is_held()? {
        Err(Kind::Refused.because(format!("{} is not renewed: it is drained, or too near --max-hold", name(&keys))))
    } else {
        Err(not_held(&keys, &args.hold.owner))
    }
}

pub fn release(connection: &Connection, args: &Release) -> Result<u8> {
    let keys = keys(&args.hold.keys)?;
    let owner = locks(connection, 0)?.owner(&keys, &args.hold.owner)?;
    if owner.release(args.now)? { Ok(0) } else { Err(not_held(&keys, &args.hold.owner)) }
}

fn not_held(keys: &[Vec<u8>], owner: &str) -> Failure {
    Kind::NoSuchHold.because(format!("{} is not held by {}", name(keys), escape(owner)))
}
