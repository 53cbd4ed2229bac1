//! `redis-lock list`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use leaselock::servers::Connection;
use redis::Value;

use crate::deployment::{Deployment, scan};
use crate::failure::Result;
use crate::live::{Frame, screen_width, watch};
use crate::output::{Format, cell, counted, duration, json_line, print};
use crate::records::Lock;
use crate::server_info::Info;
use crate::view::View;
use crate::{durations, fitting};

#[derive(clap::Args)]
pub struct Args {
    /// Only the keys that match this glob
    #[arg(default_value = "*")]
    pattern: OsString,
    /// Refresh until interrupted
    #[arg(long)]
    watch: bool,
    /// The time between refreshes
    #[arg(long, value_name = "D", default_value = "1s", value_parser = durations::positive, requires = "watch")]
    interval: Duration,
    #[command(flatten)]
    format: Format,
}

/// Each with its oldest holder and waiter. A cluster that is down names its locks, but tells nothing about them.
type Locks = BTreeMap<Vec<u8>, Option<Lock>>;

pub fn list(deployment: &Deployment, args: &Args) -> Result<u8> {
    let ask = |deployment: &_, node: &mut _, view: &mut _| collect(deployment, node, args.pattern.as_bytes(), view);
    let view = View::take_patiently(deployment, ask)?;
    if !args.watch {
        return print(render(&view.found, args)).map(|()| view.conclude());
    }
    let frame = |view: View<Locks>| Frame {
        title: counted(view.found.len() as i64, "lock"),
        caveats: view.caveats(),
        body: render(&view.found, args),
    };
    watch(frame(view), args.interval, &args.format, || View::take(deployment, ask).map(frame))
}

fn collect(deployment: &Deployment, node: &mut Connection, pattern: &[u8], view: &mut View<Locks>) -> Result<()> {
    let (mut hidden, mut outage) = (BTreeSet::new(), None);
    scan(node, pattern, "leaselock", |node, keys| {
        let replies = node.pipeline(&Vec::from_iter(keys.iter().map(|key| Lock::request(key, 1))))?;
        for (key, reply) in keys.into_iter().zip(replies) {
            let lock = match &reply {
                // Since the scan, the key has become something else, or has moved.
                Value::ServerError(error) if error.code() == "WRONGTYPE" => continue,
                Value::ServerError(error) if matches!(error.code(), "MOVED" | "ASK") && outage.is_none() => {
                    Lock::fetch(deployment, &key, 1)
                }
                // SCAN names keys that the user's ACL does not let it read.
                Value::ServerError(error) if error.code() == "NOPERM" && is_about_keys(error.details()) => {
                    hidden.insert(key);
                    continue;
                }
                _ => node.accept(reply).and_then(|reply| Lock::parse(&key, reply)),
            };
            match lock {
                Ok(lock) => view.found.extend(lock.map(|lock| (key, Some(lock)))),
                Err(failure) if failure.is_transient() => {
                    view.found.entry(key).or_default();
                    outage.get_or_insert(failure.into());
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(())
    })?;
    if !hidden.is_empty() {
        let locks = counted(hidden.len() as i64, "lock");
        view.notes.push(format!("{} has {locks} that this user may not read", node.address));
    }
    // The user may lack INFO, and the list is of use without it.
    let info = node.call::<Info>(redis::cmd("INFO").arg("lock")).unwrap_or_default();
    if let Some(aside @ 1..) = info.number("lock_aside") {
        let locks = counted(aside, "held lock");
        view.notes
            .push(format!("{} is evicting keys, and has {locks} that no scan shows; info finds them", node.address));
    }
    outage.map_or(Ok(()), Err)
}

fn is_about_keys(details: Option<&str>) -> bool {
    details.is_some_and(|text| text.contains("permissions to access"))
}

fn render(locks: &Locks, args: &Args) -> String {
    if args.format.json {
        let json = |(key, lock): (&Vec<u8>, &Option<Lock>)| lock.as_ref().map_or(Lock::unknown_json(key), Lock::json);
        return json_line(&locks.iter().map(json).collect());
    }
    let header = ["KEY", "HOLDS", "WAITERS", "MODE", "STATE", "TTL", "AGE", "OWNER", "FROM", "META"];
    let width = if args.watch { screen_width() } else { usize::MAX };
    let spare = ["OWNER", "FROM", "MODE", "TTL", "STATE", "HOLDS"];
    fitting::table(header, locks.iter().map(|(key, lock)| row(key, lock.as_ref())), width, &spare)
}

fn row(key: &[u8], lock: Option<&Lock>) -> [String; 10] {
    let [holds, waiters] = Lock::count_cells(lock);
    let [mode, state, ttl, age, owner, from, meta] = match lock.and_then(|lock| lock.holders.first()) {
        Some(holder) => {
            let (party, ttl, age) = (&holder.party, duration(holder.ttl_ms), duration(holder.age_ms));
            [party.mode(), cell(&holder.state), ttl, age, cell(&party.owner), party.origin(), cell(&party.meta)]
        }
        None => ["-"; 7].map(String::from),
    };
    [cell(key), holds, waiters, mode, state, ttl, age, owner, from, meta]
}
