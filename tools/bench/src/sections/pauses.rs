//! The longest that a bystander waits while the server deals with a crowd.

use std::time::{Duration, Instant};

use testkit::{Reply, Server};

use crate::connection::Connection;
use crate::figure::number;
use crate::inbox::Inbox;
use crate::lab::{Lab, Side};
use crate::mutex::pop;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::stats::ms;
use crate::step::{Step, TTL_MS, key, owner};

/// Probing starts this long before a lapse, and goes on this long after the work seems done.
const PROBE_MARGIN: Duration = Duration::from_millis(20);

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (holds, readers, wide, keepalives, nested) =
        lab.size((100_000, 5000, 900, 512_000, 10_000), (500, 50, 3, 500, 50));
    let (ours, rival) = (|| lab.start_for_filling(Side::Ours), || lab.start(Side::Rival, ""));
    let row = |count: usize, label: &str, pause_ms: f64| (label.replace('#', &number(count as f64, 0)), vec![pause_ms]);
    let mut rows = Vec::new();
    // A statement each, so that each server is gone before the next starts.
    rows.push(row(holds, "# holds lapse in one lock, and a waiter takes it", holds_lapse(&ours(), holds).await));
    rows.push(row(readers, "# readers wake", readers_wake(&ours(), readers).await));
    rows.push(row(wide, "# readers of 64 keys each wake", wide_waiters(&ours(), wide, 64, true).await));
    rows.push(row(wide, "they disconnect instead", wide_waiters(&ours(), wide, 64, false).await));
    rows.push(row(
        keepalives,
        "a connection with # keep-alive holds closes",
        keepalives_close(&ours(), keepalives).await,
    ));
    rows.push(row(holds, "an inbox with # waiters closes", inbox_closes(&ours(), holds).await));
    rows.push(row(nested, "# waiters with HOLDING are searched for a deadlock", deadlock(&ours(), nested).await));
    let longest = rows.iter().map(|row| row.1[0]).reduce(f64::max);
    report.target("The longest pause for a crowd, with up to 64 keys a request", longest, AtMost(10.0), " ms");
    rows.push(row(wide, "# readers of 1,024 keys each wake", wide_waiters(&ours(), wide, 1024, true).await));
    rows.push(row(wide, "they disconnect instead", wide_waiters(&ours(), wide, 1024, false).await));

    // Keys that expire by the thousand are Redis's own work, which it does in slices of 25 ms.
    let acquire = |key: &str, owner: &str, ttl_ms| Step::acquire(key, owner, ttl_ms, "");
    rows.push(row(holds, "Redis's own work: it expires # locks", keys_lapse(&ours(), holds, acquire).await));
    rows.push(row(holds, "Redis's own work: it expires # strings", keys_lapse(&rival(), holds, Step::set_nx).await));
    rows.push(row(readers, "Redis's own work: # BLPOP clients wake", poppers_wake(&rival(), readers).await));
    for width in [64, 1024] {
        let label = format!("Redis's own work: # BLPOP clients of {} keys disconnect", number(width as f64, 0));
        rows.push(row(wide, &label, wide_poppers_leave(&rival(), wide, width).await));
    }
    rows.push(row(wide, "Redis's own work: # idle clients disconnect", idlers_leave(&rival(), wide).await));
    rows.push(row(0, "nothing happens for a second", idle(&ours()).await));
    report.tables.push(Table::new("A crowd", &[("longest pause, ms", 1)], rows));
}

async fn holds_lapse(server: &Server, count: usize) -> f64 {
    let (mut probe, mut waiter) = (Connection::open(server).await, Connection::open(server).await);
    let deadline = fill(&mut probe, count, |_, ttl_ms| Step::acquire("crowd", &owner(), ttl_ms, "SHARED")).await;
    let acquire = Step::queue("crowd", &owner(), TTL_MS, "");
    waiter.block_on(&acquire).await;
    tokio::time::sleep_until((deadline - PROBE_MARGIN).into()).await;
    let pause_ms = longest_pause_ms(&mut probe, nobody_waits).await;
    acquire.check(&waiter.read().await);
    pause_ms
}

async fn keys_lapse(server: &Server, count: usize, acquire: fn(&str, &str, u64) -> Step) -> f64 {
    let mut probe = Connection::open(server).await;
    let deadline = fill(&mut probe, count, |number, ttl_ms| acquire(&key(number), &owner(), ttl_ms)).await;
    tokio::time::sleep_until((deadline - PROBE_MARGIN).into()).await;
    longest_pause_ms(&mut probe, |info| !info.contains("db0:")).await
}

/// Makes `count` holds that end together, and gives that moment. If it came too soon, starts again with a later one.
async fn fill(connection: &mut Connection, count: usize, hold: impl Fn(usize, u64) -> Step) -> Instant {
    let mut lead = 5 * PROBE_MARGIN + Duration::from_micros(10) * count as u32;
    loop {
        let start = Instant::now();
        let deadline = start + lead;
        let left = || deadline.saturating_duration_since(Instant::now());
        connection.pipeline((0..count).map(|number| hold(number, left().as_millis().max(1) as u64))).await;
        if left() > 2 * PROBE_MARGIN {
            return deadline;
        }
        connection.run(&Step::ok("FLUSHALL")).await;
        lead = 2 * start.elapsed();
    }
}

async fn readers_wake(server: &Server, count: usize) -> f64 {
    let writer = owner();
    Connection::open(server).await.run(&Step::acquire("crowd", &writer, TTL_MS, "")).await;
    let waits = (0..count).map(|_| Step::queue("crowd", &owner(), TTL_MS, "SHARED"));
    wake(server, waits, Step::release("crowd", &writer)).await
}

async fn poppers_wake(server: &Server, count: usize) -> f64 {
    let push = Step::exactly(format!("LPUSH crowd{}", " 1".repeat(count)), Reply::Int(count as i64));
    wake(server, (0..count).map(|_| pop("crowd")), push).await
}

async fn wide_waiters(server: &Server, count: usize, width: usize, wakes: bool) -> f64 {
    let (writer, keys) = (owner(), many_keys(width));
    Connection::open(server).await.run(&Step::acquire(&key(0), &writer, TTL_MS, "")).await;
    let wait = |_| {
        let owner = owner();
        Step::grant(format!("LOCK.MACQUIRE {width} {keys} {TTL_MS} OWNER {owner} SHARED WAIT {TTL_MS}"), &owner)
    };
    if wakes {
        wake(server, (0..count).map(wait), Step::release(&key(0), &writer)).await
    } else {
        leave(server, (0..count).map(wait), nobody_is_queued).await
    }
}

async fn wide_poppers_leave(server: &Server, count: usize, width: usize) -> f64 {
    let keys = many_keys(width);
    leave(server, (0..count).map(|_| pop(&keys)), nobody_waits).await
}

async fn idlers_leave(server: &Server, count: usize) -> f64 {
    let mut probe = Connection::open(server).await;
    let mut idlers = Vec::new();
    for _ in 0..count {
        idlers.push(Connection::open(server).await);
    }
    drop(idlers);
    longest_pause_ms(&mut probe, |info| info.contains("\nconnected_clients:1\r")).await
}

fn many_keys(count: usize) -> String {
    Vec::from_iter((0..count).map(key)).join(" ")
}

async fn keepalives_close(server: &Server, count: usize) -> f64 {
    let (mut holder, mut probe) = (Connection::open(server).await, Connection::open(server).await);
    // Redis's own expiry of so many keys has the row of the strings.
    probe.run(&Step::ok("DEBUG SET-ACTIVE-EXPIRE 0")).await;
    let options = format!("MAXHOLD {TTL_MS} KEEPALIVE");
    holder.pipeline((0..count).map(|number| Step::acquire(&key(number), &owner(), 1, &options))).await;
    drop(holder);
    // Holds that had not lapsed yet when the module reached them are left to that expiry, so some keys stay.
    let mut last = (String::new(), Instant::now());
    let has_settled = |info: &str| {
        let keys = info.lines().find(|line| line.starts_with("db0:")).unwrap_or_default();
        if keys != last.0 || !info.contains("\nlock_keepalives:0\r") {
            last = (keys.into(), Instant::now());
        }
        last.1.elapsed() > 10 * PROBE_MARGIN
    };
    let pause_ms = longest_pause_ms(&mut probe, has_settled).await;
    // Only a key that has not expired can be drawn.
    probe.run(&Step::exactly("RANDOMKEY", Reply::Nil)).await;
    pause_ms
}

async fn inbox_closes(server: &Server, count: usize) -> f64 {
    let (inbox, mut probe) = (Inbox::open(server).await, Connection::open(server).await);
    probe.run(&Step::acquire("crowd", &owner(), TTL_MS, "")).await;
    probe.pipeline((0..count).map(|tag| pending(&inbox, tag, Step::queue("crowd", &owner(), TTL_MS, "")))).await;
    drop(inbox);
    longest_pause_ms(&mut probe, nobody_is_queued).await
}

/// Each holds one lock and waits for the next, in one circle, so the search has to visit them all.
async fn deadlock(server: &Server, count: usize) -> f64 {
    let (inbox, mut probe) = (Inbox::open(server).await, Connection::open(server).await);
    let owners: Vec<_> = (0..count).map(|_| owner()).collect();
    probe.pipeline((0..count).map(|at| Step::acquire(&key(at), &owners[at], TTL_MS, ""))).await;
    let newest = inbox.expect(count as u64 - 1);
    let wait = |at: usize| Step::queue(&key((at + 1) % count), &owner(), TTL_MS, &format!("HOLDING 1 {}", owners[at]));
    probe.pipeline((0..count).map(|at| pending(&inbox, at, wait(at)))).await;
    let pause_ms = longest_pause_ms(&mut probe, |info| info.contains("\nlock_deadlocks:1\r")).await;
    Step::error("the newest wait".into(), "LOCKDEADLOCK").check(&newest.await.expect("a reply in the inbox"));
    pause_ms
}

async fn idle(server: &Server) -> f64 {
    let start = Instant::now();
    longest_pause_ms(&mut Connection::open(server).await, |_| start.elapsed() > Duration::from_secs(1)).await
}

fn pending(inbox: &Inbox, tag: usize, wait: Step) -> Step {
    Step::text(format!("{} REPLYTO {} {tag}", wait.line, inbox.id), "PENDING")
}

/// Blocks a client on each of `waits`.
async fn block(server: &Server, waits: impl Iterator<Item = Step>) -> Vec<(Connection, Step)> {
    let mut waiters = Vec::new();
    for wait in waits {
        let mut connection = Connection::open(server).await;
        connection.block_on(&wait).await;
        waiters.push((connection, wait));
    }
    waiters
}

async fn leave(server: &Server, waits: impl Iterator<Item = Step>, done: fn(&str) -> bool) -> f64 {
    let mut probe = Connection::open(server).await;
    drop(block(server, waits).await);
    longest_pause_ms(&mut probe, done).await
}

async fn wake(server: &Server, waits: impl Iterator<Item = Step>, trigger: Step) -> f64 {
    let mut waiters = block(server, waits).await;
    let (mut waker, mut probe) = (Connection::open(server).await, Connection::open(server).await);
    let (_, pause_ms) = tokio::join!(waker.run(&trigger), longest_pause_ms(&mut probe, nobody_waits));
    for (connection, wait) in &mut waiters {
        wait.check(&connection.read().await);
    }
    pause_ms
}

fn nobody_waits(info: &str) -> bool {
    info.contains("\nblocked_clients:0\r")
}

fn nobody_is_queued(info: &str) -> bool {
    info.contains("\nlock_queued:0\r")
}

/// The slowest of round trips made back to back until the server's `INFO` says that it is `done`.
pub async fn longest_pause_ms(probe: &mut Connection, mut done: impl FnMut(&str) -> bool) -> f64 {
    let (mut longest, mut done_at) = (Duration::ZERO, None);
    while done_at.is_none_or(|at: Instant| at.elapsed() < PROBE_MARGIN) {
        let sent = Instant::now();
        let info = probe.call("INFO clients keyspace lock").await;
        longest = longest.max(sent.elapsed());
        done_at = done_at.or_else(|| done(&info.text()).then(Instant::now));
    }
    ms(longest)
}
