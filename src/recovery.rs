//! When the journal is read, and when it is written anew from the keyspace.
//!
//! A server that starts as a primary takes its locks from the journal. A replica's locks are its primary's, so it leaves
//! the journal alone until it follows one, and then records what it has. If it is promoted before that, it reads the
//! journal after all. A journal that has failed is recorded anew in the same way, once the disk allows.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lock_engine::journal::{Facts, Found};
use lock_engine::safety::JournalState;
use lock_engine::{Micros, Notice, SECOND};

use crate::host::{self, Alarm, Context, Flags, Timer};
use crate::walk::{self, Walk};
use crate::{aside, cluster, journal, long_holds, removals, replication, restore, settings, state};

/// How long after a failure the next try comes.
const RETRY: Micros = SECOND;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The server has not loaded its data yet.
    Starting,
    AwaitingPrimary,
    /// The journal is to be read. `was_replica` says that another node may have led since it was written, and
    /// `was_running` that the keyspace has locks of this run, and not only those of a file.
    Reading {
        was_replica: bool,
        was_running: bool,
    },
    /// The keyspace has the right locks.
    Running,
}

struct Recovery {
    phase: Phase,
    /// On the steady clock.
    next_try: Micros,
    /// How far the recording of every lock has got, in a journal that has been begun anew.
    recording: Option<Walk>,
}

static RECOVERY: Mutex<Recovery> = Mutex::new(Recovery { phase: Phase::Starting, next_try: 0, recording: None });

/// It is never held while a key is opened, since that may call back.
fn get() -> MutexGuard<'static, Recovery> {
    RECOVERY.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Hooks;

impl Alarm for Hooks {
    fn ring(ctx: &Context) {
        tick(ctx);
    }
}

/// The module is loaded. A server that is starting has its data still to load. It tells when that has ended, but with no
/// file to load it tells nothing, and then a timer fires before the first command is read.
pub fn begin(ctx: &Context, is_running: bool) {
    if is_running {
        start(ctx);
        // It may have replicas already, which the very first long promise must wait for.
        replication::report(ctx, false);
    } else {
        come_back_at_once();
    }
}

pub fn come_back_at_once() {
    Timer::start::<Hooks>(0);
}

/// Loading begins. That replaces every lock, unless the server is only starting.
pub fn loading() {
    if get().phase == Phase::Running {
        get().recording = None;
        journal::get().suspend();
    }
}

pub fn loading_ended(ctx: &Context, has_failed: bool) {
    let phase = get().phase;
    match phase {
        Phase::Starting if !has_failed => start(ctx),
        Phase::AwaitingPrimary if !has_failed => record_anew(ctx),
        Phase::Running => record_anew(ctx),
        _ => {}
    }
}

/// This replica follows its primary's stream.
pub fn following(ctx: &Context) {
    if get().phase == Phase::AwaitingPrimary {
        record_anew(ctx);
    }
}

pub fn promoted() {
    let mut recovery = get();
    if recovery.phase == Phase::AwaitingPrimary {
        (recovery.phase, recovery.next_try) = (Phase::Reading { was_replica: true, was_running: false }, 0);
        come_back_at_once();
    }
}

pub fn demoted() {
    let mut recovery = get();
    if matches!(recovery.phase, Phase::Reading { .. }) {
        recovery.phase = Phase::AwaitingPrimary;
    }
}

/// `CONFIG SET` may have changed `lock.prefer-availability`, `dir`, or the handlers of signals.
pub fn configured(ctx: &Context) {
    let was_off = *journal::get().state() == JournalState::Off;
    if get().phase == Phase::Starting || (was_off && settings::prefers_availability()) {
        return;
    } else if settings::prefers_availability() {
        switch_off();
    } else if was_off {
        record_anew(ctx);
        replication::report(ctx, false);
    } else {
        host::guard_mappings();
        journal::get().follow_dir();
    }
    state::follow_up();
}

fn switch_off() {
    *get() = Recovery { phase: Phase::Running, next_try: 0, recording: None };
    journal::get().delete();
}

fn start(ctx: &Context) {
    if settings::prefers_availability() {
        switch_off();
    } else if !Flags::of_server().is_primary() || cluster::own_node(ctx).is_some_and(|node| node.is_replica) {
        get().phase = Phase::AwaitingPrimary;
        remember();
    } else {
        read(ctx, false, false);
    }
    state::follow_up();
}

/// A replica takes no locks from its journal, but it must know its witnesses, and what it had confirmed.
fn remember() {
    let Some(recovered) = journal::peek() else { return };
    state::notice(Notice::Remembered(recovered.found, Box::new(recovered.fold.facts)));
    long_holds::note(|note| {
        for (db, name, lock) in recovered.fold.locks() {
            lock.iter().for_each(|lock| note(db, name, lock));
        }
    });
}

fn read(ctx: &Context, was_replica: bool, was_running: bool) {
    *get() = Recovery {
        phase: Phase::Reading { was_replica, was_running },
        next_try: host::monotonic_micros() + RETRY,
        recording: None,
    };
    let Some((directory, mut recovered)) = journal::get().read() else { return };
    let mut facts = Facts { was_replica: was_replica || recovered.fold.facts.was_replica, ..recovered.fold.facts };
    if was_running {
        facts.group = Default::default();
    }
    match recovered.found {
        Found::WhatWasSynced => {
            host::log("the journal was not closed, and the machine has restarted or the files have moved")
        }
        Found::Damage { .. } => host::log(&format!("the journal {:?} is damaged", directory.path)),
        Found::Nothing | Found::Everything => {}
    }
    state::notice(Notice::FenceLoaded(recovered.fold.fence));
    state::notice(Notice::Recovered(recovered.found, Box::new(facts)));
    let facts = state::with_engine(|engine, now| engine.facts(now.steady)).unwrap_or(facts);
    journal::get().go_on(directory, &mut recovered, facts);
    if !restore::restore(ctx, &mut recovered.fold, cluster::own_node(ctx).as_ref(), was_running) {
        state::notice(Notice::Recovered(Found::Damage { horizon: None }, Box::new(facts)));
    }
    get().phase = Phase::Running;
}

/// For the moments at which the server has just waited for the disk, or an operator waits for the outcome.
fn record_anew(ctx: &Context) {
    get().phase = Phase::Running;
    if !settings::prefers_availability() {
        start_over(true);
        record_some(ctx, walk::SLICE);
    }
    state::follow_up();
}

fn start_over(wait: bool) {
    get().next_try = host::monotonic_micros() + RETRY;
    if let Some((facts, fence)) = state::with_engine(|engine, now| (engine.facts(now.steady), engine.last_fence())) {
        journal::get().start_over(facts, fence, wait);
    }
}

/// The databases have changed places, so a walk through them could miss one.
pub fn swapped() {
    if let Some(walk) = &mut get().recording {
        *walk = Walk::new(None);
    }
}

/// Records the next locks of a journal that has been begun anew. Changes are recorded meanwhile as always.
fn record_some(ctx: &Context, keys: usize) {
    let mut recovery = get();
    if mem::take(&mut journal::get().is_new) {
        recovery.recording = Some(Walk::new(None));
        // These come first, since one may return to a key that the walk has passed.
        aside::for_each(|key, entry| journal::get().append_lock(key.db, &key.name, &entry.lock));
    }
    let Some(walk) = &mut recovery.recording else { return };
    if walk.go_on(ctx, keys, |db, name, lock| journal::get().append_lock(db, name, lock)) {
        journal::get().complete();
        recovery.recording = None;
    } else {
        come_back_at_once();
    }
}

/// A few times a second, and whenever there is more to do. It changes the context's database.
pub fn tick(ctx: &Context) {
    let (phase, steady) = (get().phase, host::monotonic_micros());
    let is_due = steady >= get().next_try;
    journal::get().tick(steady);
    match phase {
        _ if Flags::of_server().is_loading() => {}
        Phase::Starting => start(ctx),
        // Restoring replicates, which crashes a server whose writes are paused.
        Phase::Reading { was_replica, was_running } if is_due && !host::writes_are_paused() => {
            read(ctx, was_replica, was_running)
        }
        Phase::Running if is_due && matches!(journal::get().state(), JournalState::Failed(_)) => {
            // Another server's journal is never written over. A primary takes its locks in, beside its own.
            if journal::get().busy_at.is_some() && Flags::of_server().is_primary() {
                get().phase = Phase::Reading { was_replica: true, was_running: true };
            } else {
                start_over(false);
            }
        }
        Phase::Running => record_some(ctx, walk::SLICE),
        _ => {}
    }
    state::follow_up();
}

pub fn shutting_down(ctx: &Context) {
    removals::settle_all();
    record_some(ctx, usize::MAX);
    state::follow_up();
    journal::get().stop();
}
