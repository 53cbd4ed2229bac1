//! `redis-lock log`.

use std::cmp::Reverse;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, UNIX_EPOCH};

use crate::args;
use crate::failure::Result;
use crate::output::{cell, duration, json_line, print, table};
use crate::records::LogEntry;
use crate::server::{Deployment, Fields};

pub fn log(deployment: &mut Deployment, args: &args::Log) -> Result<u8> {
    let mut command = redis::cmd("LOCK.LOG");
    command.arg("COUNT").arg(args.count);
    if let Some(pattern) = &args.pattern {
        command.arg("MATCH").arg(pattern.as_bytes());
    }
    let mut entries = Vec::new();
    for address in deployment.primaries()? {
        let mut node = deployment.connect(&address)?;
        node.require_module()?;
        for fields in node.call::<Vec<Fields>>(&command)? {
            entries.push(LogEntry::parse(&fields)?);
        }
    }
    entries.sort_by_key(|entry| Reverse(entry.time_ms));
    entries.truncate(args.count as usize);
    print(if args.format.json {
        json_line(&entries.iter().map(LogEntry::json).collect())
    } else {
        table(["TIME", "EVENT", "DB", "KEY", "HELD", "FENCE", "OWNER", "META", "REASON"], entries.iter().map(row))
    })?;
    Ok(0)
}

fn row(entry: &LogEntry) -> [String; 9] {
    let time = UNIX_EPOCH + Duration::from_millis(entry.time_ms.unsigned_abs());
    [
        humantime::format_rfc3339_millis(time).to_string(),
        cell(&entry.event),
        entry.db.to_string(),
        cell(&entry.key),
        entry.held_ms.map_or("-".into(), duration),
        entry.fence.map_or("-".into(), |fence| fence.to_string()),
        cell(&entry.owner),
        cell(&entry.meta),
        cell(&entry.reason),
    ]
}
