//! `redis-lock top`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::time::Duration;

use leaselock::servers::{Connection, Failure, Fields};
use redis::{Value as Reply, cmd};
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::failure::Result;
use crate::live::{Frame, is_on_screen, screen_width, watch};
use crate::output::{Format, cell, counted, duration, json_line, print};
use crate::records::Lock;
use crate::view::View;
use crate::{durations, fitting};

/// All of a server's table: what is hot now need not have been hot for long.
const TABLE_SIZE: u32 = 512;
/// The table cuts keys to this length, and what is left may name another lock.
const KEY_CUT: usize = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// Show at most N locks
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The time between refreshes, on a terminal
    #[arg(long, value_name = "D", default_value = "1s", value_parser = durations::positive)]
    interval: Duration,
    #[command(flatten)]
    format: Format,
}

/// By database and key. A key whose slot has moved is in the tables of two nodes.
type Table = BTreeMap<(i64, Vec<u8>), Contended>;

#[derive(Default)]
struct Contended {
    refusals: i64,
    waits: i64,
    wait_ms: i64,
    /// With its oldest holder and waiter; `None` if it could not be read.
    lock: Option<Lock>,
}

struct Row<'a> {
    db: i64,
    key: &'a [u8],
    counts: &'a Contended,
    /// Refusals and waits since the last refresh, if there was one.
    new: Option<i64>,
}

pub fn top(deployment: &Deployment, args: &Args) -> Result<u8> {
    let mut view = View::take_patiently(deployment, collect)?;
    if !is_on_screen(&args.format) {
        let rows = hottest(&view.found, None, args);
        print(if args.format.json { json_line(&rows.iter().map(Row::json).collect()) } else { render(&rows) })?;
        return Ok(view.conclude());
    }
    watch(frame(&view, None, args), args.interval, &args.format, || {
        let now = View::take(deployment, collect)?;
        let before = std::mem::replace(&mut view, now);
        // The counts of a node that has come back are not new.
        Ok(frame(&view, before.missing.is_empty().then_some(&before.found), args))
    })
}

fn collect(_: &Deployment, node: &mut Connection, view: &mut View<Table>) -> Result<()> {
    let mut names = BTreeSet::new();
    for fields in node.call::<Vec<Fields>>(cmd("LOCK.TOP").arg("COUNT").arg(TABLE_SIZE)).map_err(explain_old_module)? {
        let name = (fields.get::<i64>("db")?, fields.bytes("key")?);
        let counts = view.found.entry(name.clone()).or_default();
        counts.refusals += fields.get::<i64>("refusals")?;
        counts.waits += fields.get::<i64>("waits")?;
        counts.wait_ms += fields.get::<i64>("wait_ms")?;
        names.extend((name.1.len() < KEY_CUT).then_some(name));
    }
    let names = Vec::from_iter(names);
    names.chunk_by(|one, other| one.0 == other.0).try_for_each(|names| read_locks(node, names, &mut view.found))
}

fn explain_old_module(mut failure: Failure) -> Failure {
    if failure.detail_of("ERR").is_some_and(|text| text.starts_with("unknown command")) {
        failure.message += "(top needs version 0.2.0 of the module)";
    }
    failure
}

/// The names are all in one database.
fn read_locks(node: &mut Connection, names: &[(i64, Vec<u8>)], table: &mut Table) -> Result<()> {
    let db = names[0].0;
    let requests = names.iter().map(|(_, key)| Lock::request(key, 1));
    let mut replies = node.pipeline(&Vec::from_iter(iter::once(cmd("SELECT").arg(db).clone()).chain(requests)))?;
    // A user that may not select is in database 0.
    if matches!(replies.remove(0), Reply::ServerError(_)) && db != 0 {
        return Ok(());
    }
    for (name, reply) in names.iter().zip(replies) {
        let lock = match reply {
            // It is on another node, hidden from this user, or no lock. Its counts still stand.
            Reply::ServerError(error) if matches!(error.code(), "MOVED" | "ASK" | "NOPERM" | "WRONGTYPE") => continue,
            reply => Lock::parse(&name.1, node.accept(reply)?)?,
        };
        let free = || Lock { key: name.1.clone(), holds: 0, waiters: 0, holders: Vec::new(), queue: Vec::new() };
        table.entry(name.clone()).or_default().lock = Some(lock.unwrap_or_else(free));
    }
    Ok(())
}

/// First by what goes on now, and then by the totals.
fn hottest<'a>(table: &'a Table, before: Option<&Table>, args: &Args) -> Vec<Row<'a>> {
    let total = |counts: &Contended| counts.refusals + counts.waits;
    let row = |(name, counts): (&'a (i64, Vec<u8>), &'a Contended)| {
        let new = before.map(|before| (total(counts) - before.get(name).map_or(0, total)).max(0));
        Row { db: name.0, key: &name.1, counts, new }
    };
    let mut rows: Vec<_> = table.iter().map(row).collect();
    rows.sort_by_key(|row| {
        let waiters = row.counts.lock.as_ref().map_or(0, |lock| lock.waiters);
        Reverse((waiters + row.new.unwrap_or(0), total(row.counts)))
    });
    rows.truncate(args.count as usize);
    rows
}

fn frame(view: &View<Table>, before: Option<&Table>, args: &Args) -> Frame {
    Frame {
        title: counted(view.found.len() as i64, "contended lock"),
        caveats: view.caveats(),
        body: render(&hottest(&view.found, before, args)),
    }
}

fn render(rows: &[Row]) -> String {
    let header =
        ["KEY", "DB", "NEW", "REFUSALS", "WAITS", "WAITED", "HOLDS", "WAITERS", "LONGEST", "AGE", "FROM", "HOLDER"];
    let spare = ["FROM", "WAITED", "WAITS", "REFUSALS", "DB", "NEW", "HOLDS", "LONGEST"];
    fitting::table(header, rows.iter().map(Row::cells), screen_width(), &spare)
}

impl Row<'_> {
    fn cells(&self) -> [String; 12] {
        let Contended { refusals, waits, wait_ms, lock } = self.counts;
        let [db, refusals, waits] = [self.db, *refusals, *waits].map(|number| number.to_string());
        let new = self.new.map_or("-".into(), |new| new.to_string());
        let [holds, waiters] = Lock::count_cells(lock.as_ref());
        let longest = lock.as_ref().and_then(|lock| lock.queue.first()).map_or("-".into(), |it| duration(it.waited_ms));
        let [age, from, holder] = match lock.as_ref().and_then(|lock| lock.holders.first()) {
            Some(holder) => [duration(holder.age_ms), holder.party.origin(), holder.party.label()],
            None => ["-"; 3].map(String::from),
        };
        [cell(self.key), db, new, refusals, waits, duration(*wait_ms), holds, waiters, longest, age, from, holder]
    }

    fn json(&self) -> Value {
        let Contended { refusals, waits, wait_ms, lock } = self.counts;
        let mut json = lock.as_ref().map_or(Lock::unknown_json(self.key), Lock::json);
        for (name, number) in [("db", &self.db), ("refusals", refusals), ("waits", waits), ("wait_ms", wait_ms)] {
            json[name] = json!(number);
        }
        json
    }
}
