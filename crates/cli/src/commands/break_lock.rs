//! `redis-lock break`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use super::info::{holders_table, not_held};
use crate::deployment::Deployment;
use crate::failure::{Kind, Result};
use crate::output::{Format, counted, duration, escape, json_line, object, print};
use crate::records::Lock;

const HOLDERS_SHOWN: u32 = 10;
const HOLDERS_READ: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    key: OsString,
    /// The hold to end; not needed if there is only one
    #[arg(long, value_name = "N", conflicts_with = "all", value_parser = clap::value_parser!(i64).range(1..))]
    fence: Option<i64>,
    /// End every hold
    #[arg(long)]
    all: bool,
    /// Only refuse renewals, so that the holder can stop before its lease ends
    #[arg(long)]
    drain: bool,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<OsString>,
    #[command(flatten)]
    format: Format,
}

pub fn break_lock(deployment: &Deployment, args: &Args) -> Result<u8> {
    let key = args.key.as_bytes();
    let affected = send(deployment, args)?;
    if args.format.json {
        print(json_line(&object(&[("key", key)], json!({ "affected": affected, "drain": args.drain }))))?;
        return Ok(if affected == 0 { Kind::NoSuchHold as u8 } else { 0 });
    }
    match (affected, args.fence) {
        (0, Some(fence)) => Err(Kind::NoSuchHold.because(format!("{} has no hold with fence {fence}", escape(key)))),
        (0, None) => Err(not_held(key)),
        _ if args.drain => {
            let end = drain_end(deployment, key).unwrap_or_default();
            print(format!("{}: draining {}{end}\n", escape(key), counted(affected, "hold"))).map(|()| 0)
        }
        _ => print(format!("{}: broke {}\n", escape(key), counted(affected, "hold"))).map(|()| 0),
    }
}

/// It is a courtesy, so the drain stands if this fails. A lock with very many holders is not read whole.
fn drain_end(deployment: &Deployment, key: &[u8]) -> Option<String> {
    let lock = Lock::fetch(deployment, key, HOLDERS_READ).ok()?.filter(|it| it.holds <= HOLDERS_READ.into())?;
    let left_ms = lock.holders.iter().filter(|holder| holder.is_draining()).map(|holder| holder.ttl_ms).max()?;
    Some(format!("; the time that was promised runs out in {}", duration(left_ms)))
}

fn send(deployment: &Deployment, args: &Args) -> Result<i64> {
    let mut command = redis::cmd("LOCK.BREAK");
    command.arg(args.key.as_bytes());
    if args.all {
        command.arg("ALL");
    } else {
        let Some(fence) = chosen_fence(deployment, args)? else { return Ok(0) };
        command.arg("FENCE").arg(fence);
    }
    command.arg(args.drain.then_some("DRAIN"));
    if let Some(reason) = &args.reason {
        command.arg("REASON").arg(reason.as_bytes());
    }
    deployment.call_at_most_once(args.key.as_bytes(), &command)
}

/// Naming the fence spares a successor who is granted the lock in the meantime.
fn chosen_fence(deployment: &Deployment, args: &Args) -> Result<Option<i64>> {
    if args.fence.is_some() {
        return Ok(args.fence);
    }
    let lock = deployment.retry_transient(|| Ok(Lock::fetch(deployment, args.key.as_bytes(), HOLDERS_SHOWN)?))?;
    let Some(lock) = lock else { return Ok(None) };
    if lock.holds > 1 {
        let (key, holders) = (escape(&lock.key), holders_table(&lock));
        let advice = format!("{key} has {} holds: pick one with --fence, or give --all", lock.holds);
        return Err(Kind::Usage.because(format!("{advice}\n\n{}", holders.trim_end())));
    }
    Ok(lock.holders.first().map(|holder| holder.fence))
}
