//! Looks inside the servers, and records what it finds for the checker.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use testkit::Reply;

use super::{Deployment, Shard, eventually, within};
use crate::history::{Digests, History, Recorder, Seen, Span, TtlSample, now_us};
use crate::keys;
use crate::wire::{Connection, Info, ask, ask_items, ask_text};

const SAMPLE_TIMEOUT: Duration = Duration::from_millis(500);

/// Reads the TTL of every busy lock on one server, over and over while `go_on` says so.
pub fn watch_ttls(port: u16, recorder: &Recorder, go_on: impl Fn() -> bool) {
    let mut connection = None;
    while go_on() {
        connection = connection.or_else(|| Connection::open(port).ok());
        connection.take_if(|connection| sample_ttls(connection, port, recorder).is_err());
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn sample_ttls(connection: &mut Connection, port: u16, recorder: &Recorder) -> io::Result<()> {
    // A `SET NX` client's string may lack a TTL, so there the type is read in the same step.
    let script = "\"return redis.call('TYPE', KEYS[1]).ok == 'leaselock' and redis.call('PTTL', KEYS[1])\"";
    let read =
        |key: String| if keys::is_legacy(&key) { format!("EVAL_RO {script} 1 {key}") } else { format!("PTTL {key}") };
    let lines: Vec<_> = ["READONLY".into(), "ROLE".into()].into_iter().chain(keys::busy().map(read)).collect();
    let replies = connection.pipeline(&lines, SAMPLE_TIMEOUT)?;
    let is_primary = matches!(&replies[1], Reply::Array(role) if role[0] == "master");
    for (key, ttl) in keys::busy().zip(replies.into_iter().skip(2)) {
        if let Reply::Int(ttl_ms @ -1..) = ttl {
            let mut history = recorder.lock();
            history.ttls.push(TtlSample { at_us: now_us(), port, key, ttl_ms });
            history.saw(if is_primary { Seen::TtlOnPrimary } else { Seen::TtlOnReplica });
        }
    }
    Ok(())
}

/// Asks every server for a free lock, over and over, and records when all refuse.
pub fn watch_grants(ports: &[u16], tag: &str, recorder: &Recorder, go_on: impl Fn() -> bool) {
    let mut connections: Vec<Option<Connection>> = ports.iter().map(|_| None).collect();
    while go_on() {
        let at_us = now_us();
        let mut is_any_silent = false;
        let ask = |(connection, &port): (&mut Option<Connection>, &u16)| {
            let mut open = connection.take().or_else(|| Connection::open(port).ok())?;
            let reply = open.call(&format!("LOCK.ACQUIRE {tag}free-{at_us} 1 WHY"), SAMPLE_TIMEOUT).ok();
            is_any_silent |= reply.is_none();
            *connection = reply.is_some().then_some(open);
            reply
        };
        let replies: Vec<_> = connections.iter_mut().zip(ports).filter_map(ask).collect();
        let is_refusal = |reply: &&Reply| {
            matches!(reply, Reply::Error(_)) && ["LOCKBUSY", "NOREPLICAS", "LOCKUNSAFE"].contains(&reply.code())
        };
        // A primary that has been replaced refuses at once, while its successor may only be slow.
        if !is_any_silent && !replies.iter().any(|reply| matches!(reply, Reply::Array(_))) {
            let refusal = replies.iter().find(is_refusal).map(|reply| (at_us, format!("{tag} {}", reply.error())));
            recorder.lock().refusals.extend(refusal);
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Pauses the primary's writes with its locks still held, lets the replicas catch up, and compares them.
pub fn compare_digests(shard: &Shard, recorder: &Recorder) {
    let offset = |port, name| Info::ask(port, "INFO replication").number(name);
    let from_us = now_us();
    eventually("the primary pauses", || ask(shard.primary, "CLIENT PAUSE 120000 WRITE") == "OK");
    for &replica in &shard.replicas {
        let mut digests = Digests { at_us: now_us(), ..Digests::default() };
        eventually("the replica catches up and both give a digest", || {
            let written = offset(shard.primary, "master_repl_offset");
            if written.is_none() || offset(replica, "slave_repl_offset") < written {
                return false;
            }
            [digests.primary, digests.replica] = [shard.primary, replica].map(|port| ask_text(port, "DEBUG DIGEST"));
            !digests.primary.is_empty() && !digests.replica.is_empty()
        });
        if digests.primary != digests.replica {
            digests.differences = differences([shard.primary, replica]);
        }
        if !locks(replica).is_empty() {
            recorder.lock().saw(Seen::DigestWithLocks);
        }
        recorder.lock().digests.push(digests);
    }
    eventually("the primary resumes", || ask(shard.primary, "CLIENT UNPAUSE") == "OK");
    recorder.lock().audit_pauses.push(Span::since(from_us));
}

fn differences(ports: [u16; 2]) -> Vec<String> {
    let listed = ports.into_iter().flat_map(|port| ask_items(port, "KEYS *")).map(|key| key.text());
    let differs = |key: &String| {
        let [ours, theirs] = ports.map(|port| ask(port, &format!("DEBUG DIGEST-VALUE {key}")));
        ours != theirs
    };
    let describe =
        |key: String| format!("{key}: {:?}", ports.map(|port| (port, ask(port, &format!("LOCK.INFO {key}")))));
    listed.chain(keys::busy()).collect::<BTreeSet<_>>().into_iter().filter(differs).map(describe).collect()
}

/// The keyspace is small enough for one call.
fn locks(port: u16) -> Vec<Reply> {
    ask_items(port, "SCAN 0 COUNT 100000 TYPE leaselock").get(1).map(|keys| keys.items().to_vec()).unwrap_or_default()
}

/// Whoever waited at `at_us` must be granted before the next fault, which might shake a stuck waiter loose.
pub fn find_stuck_waiters(recorder: &Recorder, at_us: i64, patience: Duration) {
    let overdue = |since_us: &i64| *since_us <= at_us;
    within(patience, || !recorder.lock().waiting.values().any(overdue));
    let History { waiting, stuck, .. } = &mut *recorder.lock();
    waiting.retain(|owner, since_us| {
        stuck.extend(overdue(since_us).then(|| format!("{owner} has waited since {since_us}, until {}", now_us())));
        !overdue(since_us)
    });
}

/// With the clients gone, every lock must lapse and no client may stay blocked.
pub fn find_leftovers(deployment: &Deployment, recorder: &Recorder, patience: Duration) {
    for port in deployment.ports() {
        let blocked = || Info::ask(port, "INFO clients").number("blocked_clients");
        if !within(patience, || locks(port).is_empty() && blocked() == Some(0)) {
            let left = format!("port {port} still has {:?} blocked clients and the locks {:?}", blocked(), locks(port));
            recorder.lock().stuck.push(left);
        }
    }
}

/// Ends the deployment, and records the servers that died by themselves or logged a crash in any of their runs.
pub fn find_crashes(deployment: Deployment, recorder: &Recorder) {
    for node in deployment.nodes().iter().filter(|node| node.pid().is_some()) {
        if Connection::open(node.port()).is_err() {
            recorder.lock().crashes.push(format!("the server on port {} is gone", node.port()));
        }
    }
    // A server reads its log as it is dropped, and panics over a crash.
    if catch_unwind(AssertUnwindSafe(|| drop(deployment))).is_err() {
        recorder.lock().crashes.push("a server's log shows a crash or an internal error".into());
    }
}
