//! `redis-lock info`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use crate::deployment::Deployment;
use crate::failure::{Failure, Kind, Result};
use crate::output::{Format, cell, counted, duration, escape, json_line, print, table, tell};
use crate::records::{Holder, Lock, Waiter};
use crate::server_info::Info;

#[derive(clap::Args)]
pub struct Args {
    key: OsString,
    /// Show at most N holders and N waiters
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    #[command(flatten)]
    format: Format,
}

/// What a request would meet, in the words of `LOCKBUSY`.
struct Obstacle {
    reason: &'static str,
    explanation: String,
}

pub fn info(deployment: &Deployment, args: &Args) -> Result<u8> {
    let key = args.key.as_bytes();
    let lock = deployment.retry_transient(|| Lock::fetch(deployment, key, args.count).map_err(explain_wrong_type))?;
    let grace = grace(deployment, key);
    let Some(lock) = lock else {
        let mut failure = not_held(key);
        if let Some(grace) = &grace {
            failure.message += &format!(". In the way: {}", grace.explanation);
        }
        if args.format.json {
            print("null\n")?;
        }
        return if args.format.json && grace.is_none() { Ok(failure.kind as u8) } else { Err(failure) };
    };
    let obstacle = grace.unwrap_or_else(|| obstacle(&lock));
    if args.format.json {
        let mut json = lock.json();
        json["in_the_way"] = obstacle.reason.into();
        return print(json_line(&json)).map(|()| 0);
    }
    print(format!("{}\nIn the way: {}\n", describe(&lock), obstacle.explanation)).map(|()| 0)
}

fn explain_wrong_type(mut failure: leaselock::servers::Failure) -> Failure {
    if failure.detail_of("WRONGTYPE").is_some() {
        failure.message += ". In the way: other data under that key, such as a SET NX lock";
    }
    failure.into()
}

/// Asks the node that serves the key.
fn grace(deployment: &Deployment, key: &[u8]) -> Option<Obstacle> {
    let info = deployment.call::<Info>(key, redis::cmd("INFO").arg("lock"));
    let info = info.inspect_err(|failure| tell(&format!("cannot tell whether a grace runs: {}", failure.message)));
    let left = duration(info.ok()?.number("lock_grace_ms_left").filter(|ms| *ms > 0)?);
    let explanation = format!("the grace after a restart or a failover. Nothing is granted for {left} more");
    Some(Obstacle { reason: "grace", explanation })
}

fn obstacle(lock: &Lock) -> Obstacle {
    let only_kept = lock.holders.len() as i64 == lock.holds && lock.holders.iter().all(Holder::is_only_kept);
    let (reason, explanation) = match lock.holders.iter().map(|holder| holder.ttl_ms).max() {
        None => ("queue", format!("the queue. {}", lock.summary())),
        Some(left) if only_kept => {
            let left = duration(left);
            ("minhold", format!("--min-hold (MINHOLD), for {left} more. Nobody holds it; `redis-lock break` frees it"))
        }
        Some(_) => ("held", lock.summary()),
    };
    Obstacle { reason, explanation }
}

pub fn not_held(key: &[u8]) -> Failure {
    Kind::NoSuchHold.because(format!("{} is not held", escape(key)))
}

fn describe(lock: &Lock) -> String {
    let mut text =
        format!("{}: {}, {}\n", cell(&lock.key), counted(lock.holds, "hold"), counted(lock.waiters, "waiter"));
    if !lock.holders.is_empty() {
        text += &format!("\n{}", holders_table(lock));
    }
    if !lock.queue.is_empty() {
        let rows =
            table(["WAITER", "MODE", "WAITED", "CLIENT", "FROM", "NAME", "META"], lock.queue.iter().map(waiter_row));
        text += &format!("\n{rows}{}", left_out(lock.waiters, lock.queue.len()));
    }
    text
}

pub fn holders_table(lock: &Lock) -> String {
    let header =
        ["HOLDER", "FENCE", "MODE", "STATE", "TTL", "AGE", "ENTRIES", "SEATS", "CLIENT", "FROM", "NAME", "META"];
    table(header, lock.holders.iter().map(holder_row)) + &left_out(lock.holds, lock.holders.len())
}

fn holder_row(holder: &Holder) -> [String; 12] {
    let party = &holder.party;
    let seats: Vec<_> = holder.seats.iter().flatten().map(i64::to_string).collect();
    [
        cell(&party.owner),
        holder.fence.to_string(),
        party.mode(),
        cell(&holder.state),
        duration(holder.ttl_ms),
        duration(holder.age_ms),
        holder.entries.to_string(),
        cell(seats.join(",").as_bytes()),
        party.client(),
        party.origin(),
        cell(&party.name),
        cell(&party.meta),
    ]
}

fn waiter_row(Waiter { party, waited_ms }: &Waiter) -> [String; 7] {
    let waited = duration(*waited_ms);
    [cell(&party.owner), party.mode(), waited, party.client(), party.origin(), cell(&party.name), cell(&party.meta)]
}

fn left_out(total: i64, shown: usize) -> String {
    match total - shown as i64 {
        ..=0 => String::new(),
        more => format!("and {more} more\n"),
    }
}
