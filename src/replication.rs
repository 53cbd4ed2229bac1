//! What confirming needs from the server: its replicas' offsets, a way to reach them, and in a cluster its slots.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lock_engine::Engine;
use lock_engine::safety::{Heard, Link, Report};

use crate::host::{self, Alarm, Context, Name, Part, Sleeper, Timer};
use crate::{cluster, state};

/// It has a key that it never opens, because a command without one aborts Valkey's atomic slot migration.
pub const BEAT_COMMAND: &CStr = c"lock._ack";

/// This replica has been challenged, and has yet to close its link.
static MUST_HANG_UP: AtomicBool = AtomicBool::new(false);
/// The cluster has been up, as this node sees it, since it started.
static HAS_JOINED: AtomicBool = AtomicBool::new(false);

struct Replication;

pub fn listen(ctx: &Context) {
    if state::ask(Engine::confirms_writes) {
        ctx.listen_to_sleep::<Replication>();
    }
}

impl Sleeper for Replication {
    fn before_sleep(ctx: &Context) {
        // Streaming during `CLIENT PAUSE` crashes the server.
        report(ctx, !host::writes_are_paused());
    }
}

/// Only before the server sleeps does the offset include all that has been written; inside a command it does not.
pub fn report(ctx: &Context, may_write: bool) {
    if !state::ask(|engine| engine.poll_report(host::monotonic_micros())) {
        return;
    }
    // `INFO replication` says the same at several times the cost. Without an answer, nothing is confirmed.
    let report = ctx.call(c"ROLE", &[]).whole().and_then(read_role);
    let report = report.unwrap_or(Report { offset: u64::MAX, ..Report::default() });
    if let Some(Some(mut beat)) = state::with_engine(|engine, now| engine.handle_report(report, may_write, now)) {
        // A replica that counted again before it had heard of any slots would be sure of them all.
        if beat.slots.is_none() && ctx.flags().is_cluster() {
            beat.complete_at = 0;
        }
        ctx.replicate_to_replicas(BEAT_COMMAND, Name::copy(b"lock").as_str(), &beat.encode());
    }
}

/// A primary gives its role, its offset, and for each replica that is online the host, the port and the offset.
fn read_role(role: Part<'_>) -> Option<Report> {
    let link = |replica: Part<'_>| {
        let [host, port, acked] = [0, 1, 2].map(|index| replica.at(index)?.text());
        let address = (host?.into(), str::from_utf8(port?).ok()?.parse().ok()?);
        Some(Link { address, acked: str::from_utf8(acked?).ok()?.parse().ok()? })
    };
    let (offset, replicas) = (role.at(1)?.number()?, role.at(2)?);
    Some(Report { offset, links: (0..).map_while(|index| replicas.at(index)).filter_map(link).collect(), arrivals: 0 })
}

/// A beat has come from the primary.
pub fn hear(ctx: &Context, beat: &[u8]) {
    // One that cannot be read may be a challenge.
    if state::with_engine(|engine, now| engine.handle_beat(beat, now)) != Some(Some(Heard::Acknowledge)) {
        // The link cannot be closed from inside its own command.
        if !MUST_HANG_UP.swap(true, Relaxed) {
            Timer::start::<Replication>(0);
        }
    } else if !MUST_HANG_UP.load(Relaxed) {
        ctx.call_words(c"REPLCONF", &["GETACK", "*"]);
    }
}

impl Alarm for Replication {
    fn ring(ctx: &Context) {
        if MUST_HANG_UP.swap(false, Relaxed) {
            host::log(&match ctx.call_words(c"CLIENT", &["KILL", "TYPE", "master"]).error() {
                None => "closing the link once, to tell the primary that this replica has lost its memory".into(),
                Some(error) => format!("confirmed grants are not safe: CLIENT KILL failed: {}", error.escape_ascii()),
            });
        }
    }
}

/// A few times a second.
pub fn tick(ctx: &Context) {
    // A step of the wall clock can strand the timer.
    Replication::ring(ctx);
    if ctx.flags().is_cluster()
        && state::ask(|engine| engine.poll_slots(host::monotonic_micros()))
        && let Some(own) = cluster::own_node(ctx)
        && let Some(Some(message)) =
            state::with_engine(|engine, now| engine.handle_slots(&own.owned, &own.leaving, now.steady))
        && has_joined(ctx)
    {
        ctx.broadcast(&message);
    }
}

/// A primary that restarts after a failover claims its old slots at first. Its grace must not stop their new primary.
fn has_joined(ctx: &Context) -> bool {
    if !HAS_JOINED.load(Relaxed) {
        let info = ctx.call_words(c"CLUSTER", &["INFO"]);
        HAS_JOINED.store(String::from_utf8_lossy(info.bytes()).contains("cluster_state:ok"), Relaxed);
    }
    HAS_JOINED.load(Relaxed)
}
