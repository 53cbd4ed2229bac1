//! What safety needs from replication: the replicas' offsets, and beats in the stream.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lock_engine::safety::{Beat, Heard, Link, Report};
use lock_engine::{Engine, Notice};

use crate::host::{self, Alarm, Context, Name, Part, Sleeper, Timer};
use crate::{expiry, state};

/// It has a key that it never opens, because a command without one aborts Valkey's atomic slot migration.
pub const BEAT_COMMAND: &CStr = c"lock._ack";

/// This replica has been challenged, and has yet to close its link.
static MUST_HANG_UP: AtomicBool = AtomicBool::new(false);
static HAS_HAD_REPLICA: AtomicBool = AtomicBool::new(false);

struct Replication;

/// Listening costs every turn of the event loop, so it is only for a server on which every promise waits for replicas.
pub fn listen(ctx: &Context) {
    if state::ask(Engine::confirms_writes) {
        ctx.listen_to_sleep::<Replication>();
    }
}

impl Sleeper for Replication {
    fn before_sleep(ctx: &Context) {
        report_and_beat(ctx);
    }
}

/// To be called only when nothing has been written in this callback. Gives whether it has streamed a beat.
pub fn report_and_beat(ctx: &Context) -> bool {
    // Streaming during `CLIENT PAUSE` crashes the server.
    report(ctx, !host::writes_are_paused())
}

/// Only between commands does the offset include all that has been written.
pub fn report(ctx: &Context, may_write: bool) -> bool {
    if !state::ask(|engine| engine.poll_report(host::monotonic_micros())) || ctx.flags().is_loading() {
        return false;
    }
    let report = Report { has_locks: expiry::latest_ms() > host::wall_micros() / 1000, ..read_report(ctx) };
    let outcome = state::with_engine(|engine, now| {
        let beat = engine.handle_report(report, may_write, now);
        (beat, if may_write { engine.poll_roll_call(now.steady) } else { 0 })
    });
    let (beat, questions) = outcome.unwrap_or_default();
    let has_beat = beat.is_some();
    if let Some(beat) = beat {
        stream(ctx, beat);
    }
    // What one callback streams is wrapped in a transaction, in which a replica's offset stands still.
    for _ in 0..questions {
        Timer::start::<RollCall>(0);
    }
    has_beat
}

fn stream(ctx: &Context, mut beat: Beat) {
    // A replica that took itself for up to date before it had heard of any slots would be sure of them all.
    if beat.slots.is_none() && ctx.flags().is_cluster() {
        beat.complete_at = 0;
        beat.status.iter_mut().for_each(|status| status.is_leading = false);
    }
    ctx.replicate_to_replicas(BEAT_COMMAND, Name::copy(b"lock").as_str(), &beat.encode());
}

struct RollCall;

impl Alarm for RollCall {
    fn ring(ctx: &Context) {
        if ctx.flags().is_primary() && !host::writes_are_paused() {
            let offset = read_report(ctx).offset;
            if let Some(Some(beat)) = state::with_engine(|engine, _| engine.handle_question(offset)) {
                stream(ctx, beat);
            }
        }
    }
}

/// `INFO replication` says the same as `ROLE`, at several times the cost. If that has been renamed, the report has one
/// replica that never acknowledges, so that nothing which needs the replicas is promised.
fn read_report(ctx: &Context) -> Report {
    ctx.call(c"ROLE", &[]).whole().and_then(read_role).unwrap_or_else(|| {
        let unknown = Link { address: (Default::default(), 1), acked: 0, has_answered: false };
        Report {
            offset: 1,
            links: HAS_HAD_REPLICA.load(Relaxed).then_some(unknown).into_iter().collect(),
            ..Report::default()
        }
    })
}

/// A primary gives its role, its offset, and for each replica that is online the host, the port and the offset.
fn read_role(role: Part<'_>) -> Option<Report> {
    let link = |replica: Part<'_>| {
        let [host, port, acked] = [0, 1, 2].map(|index| replica.at(index)?.text());
        let address = (host?.into(), str::from_utf8(port?).ok()?.parse().ok()?);
        Some(Link { address, acked: str::from_utf8(acked?).ok()?.parse().ok()?, has_answered: false })
    };
    let (offset, replicas) = (role.at(1)?.number()?, role.at(2)?);
    Some(Report {
        offset,
        links: (0..).map_while(|index| replicas.at(index)).filter_map(link).collect(),
        ..Report::default()
    })
}

/// A beat has come from the primary.
pub fn hear(ctx: &Context, beat: &[u8]) {
    match state::with_engine(|engine, now| engine.handle_beat(beat, now)).flatten() {
        Some(Heard::Acknowledge) if !MUST_HANG_UP.load(Relaxed) => drop(ctx.call_words(c"REPLCONF", &["GETACK", "*"])),
        Some(Heard::Acknowledge | Heard::KeepSilent) => {}
        // One that cannot be read may be a challenge.
        Some(Heard::HangUp) | None => hang_up(),
    }
}

/// This replica could not apply a change. On its next link it answers no roll call, and so it counts no longer.
pub fn diverged() {
    if state::with_engine(Engine::handle_divergence) == Some(true) {
        hang_up();
    }
}

/// The link cannot be closed from inside its own command.
fn hang_up() {
    if !MUST_HANG_UP.swap(true, Relaxed) {
        Timer::start::<Replication>(0);
    }
}

/// The server has forked. `ROLE` leaves out the replicas that wait for that.
pub fn forked(ctx: &Context) {
    let info = ctx.call_words(c"INFO", &["replication"]);
    if String::from_utf8_lossy(info.bytes()).contains(",state=") {
        state::notice(Notice::Forked);
    }
}

/// A replica has come online, or gone.
pub fn link_changed(is_online: bool) {
    HAS_HAD_REPLICA.store(true, Relaxed);
    state::notice(Notice::Link { is_online });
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
    if state::ask(|engine| engine.wants_offset(host::monotonic_micros())) && !ctx.flags().is_loading() {
        let offset = ctx.call(c"ROLE", &[]).whole().and_then(|role| role.at(4)?.number());
        offset.into_iter().for_each(|offset| state::notice(Notice::Offset(offset)));
    }
    report_and_beat(ctx);
}
