//! `redis-lock log`.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, UNIX_EPOCH};

use leaselock::servers::Fields;

use crate::deployment::Deployment;
use crate::failure::Result;
use crate::output::{Format, cell, duration, json_line, print, table};
use crate::records::LogEntry;
use crate::view::View;

#[derive(clap::Args)]
pub struct Args {
    /// Only the keys that match this glob
    pattern: Option<OsString>,
    /// Show at most N entries
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    #[command(flatten)]
    format: Format,
}

pub fn log(deployment: &Deployment, args: &Args) -> Result<u8> {
    let mut command = redis::cmd("LOCK.LOG");
    command.arg("COUNT").arg(args.count);
    if let Some(pattern) = &args.pattern {
        command.arg("MATCH").arg(pattern.as_bytes());
    }
    let mut view = View::<Vec<LogEntry>>::take_patiently(deployment, |_, node, view| {
        for fields in node.call::<Vec<Fields>>(&command)? {
            view.found.push(LogEntry::parse(&fields)?);
        }
        Ok(())
    })?;
    let entries = &mut view.found;
    entries.sort_by_key(|entry| Reverse(entry.time_ms));
    entries.truncate(args.count as usize);
    print(if args.format.json {
        json_line(&entries.iter().map(LogEntry::json).collect())
    } else {
        let header = ["TIME", "EVENT", "DB", "KEY", "HELD", "FENCE", "OWNER", "META", "BY", "REASON"];
        table(header, entries.iter().map(row))
    })?;
    Ok(view.conclude())
}

fn row(entry: &LogEntry) -> [String; 10] {
    let time = UNIX_EPOCH + Duration::from_millis(entry.time_ms.unsigned_abs());
    [
        humantime::format_rfc3339_millis(time).to_string(),
        cell(&entry.event),
        entry.db.to_string(),
        cell(&entry.key),
        entry.held_ms.filter(|ms| *ms > 0).map_or("-".into(), duration),
        entry.fence.filter(|fence| *fence > 0).map_or("-".into(), |fence| fence.to_string()),
        cell(&entry.owner),
        cell(&entry.meta),
        cell(&entry.by),
        cell(&entry.reason),
    ]
}
