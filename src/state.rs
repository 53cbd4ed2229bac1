//! The one engine, and what follows each use of it: take in news, end the journal's command, wake clients, arm the timer.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, TryLockError};
use std::thread;

use lock_engine::{Answer, Caller, ClientId, Engine, Error, FastPath, Micros, Notice, Now, Reply, Request};

use crate::host::{self, Alarm, Blocked, Blocking, Context, Timer};
use crate::keyspace::Keyspace;
use crate::notices::{self, leave};
use crate::{journal, replies, settings};

/// The two clocks are read a moment apart, so one deadline comes out a little different each time.
const JITTER: Micros = 100;

struct State {
    engine: Engine,
    blocked: BTreeMap<ClientId, Blocked<Waits>>,
    /// With the time that it is for, on the steady clock.
    timer: Option<(Timer, Micros)>,
}

/// Never contended: Redis's global lock is held whenever we run. Not thread-local, because another module may call
/// our commands from a thread of its own.
static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    Mutex::new(State { engine: Engine::new(settings::current()), blocked: BTreeMap::new(), timer: None })
});

/// The last time that the timer fired, it streamed a beat and left its other work.
static IS_WORK_OWED: AtomicBool = AtomicBool::new(false);

static REPORTER: OnceLock<fn(&Context) -> bool> = OnceLock::new();

/// `report` is called when the timer fires, before anything is written. It tells the engine of the replicas, and gives
/// whether it has streamed a beat.
pub fn set_reporter(report: fn(&Context) -> bool) {
    REPORTER.get_or_init(|| report);
}

#[inline(always)]
fn now() -> Now {
    // In this order: a stall between the two must not count as time waited before a lease that began earlier.
    Now { steady: host::monotonic_micros(), wall: host::wall_micros() }
}

/// `None` if the engine is in use further up the stack.
#[inline(always)]
fn borrow() -> Option<MutexGuard<'static, State>> {
    match STATE.try_lock() {
        Ok(state) => Some(state),
        // A bug in one command must not take every lock out of service.
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

fn with_state<R>(work: impl FnOnce(&mut State, Now) -> R) -> Option<R> {
    let (mut state, now) = (borrow()?, now());
    // Notices are drained at the end of each call. Some remain only if the last call panicked.
    state.take_in_notices(now);
    let result = work(&mut state, now);
    state.follow_up(now);
    Some(result)
}

#[inline(always)]
pub fn fast_path<'a, R>(
    keyspace: &mut Keyspace<'a>,
    work: impl FnOnce(FastPath<'_, Keyspace<'a>>) -> Option<R>,
) -> Option<R> {
    let (mut state, db) = (borrow()?, keyspace.db);
    let result = work(state.engine.fast_path(keyspace, db, host::wall_micros()));
    if notices::are_waiting() {
        state.follow_up(now());
    }
    result
}

pub fn with_engine<R>(work: impl FnOnce(&mut Engine, Now) -> R) -> Option<R> {
    with_state(|state, now| work(&mut state.engine, now))
}

/// Runs a client's request, and blocks the client if that is the answer.
pub fn execute(ctx: &Context, keyspace: &mut Keyspace<'_>, request: &Request, may_block: bool) -> Answer {
    let client = client(ctx);
    let caller = Caller {
        client,
        slip: None,
        may_block: may_block && keyspace.flags.may_block(),
        is_atomic: keyspace.flags.is_atomic(),
        in_script: keyspace.flags.in_script(),
    };
    let _unwinding = UnblockOnPanic(client);
    let answer = with_state(|state, now| {
        let answer = state.engine.handle_command(keyspace, now, caller, request);
        if matches!(answer, Ok(Reply::Blocked)) {
            state.block(ctx, request.waits(), now)?;
        }
        answer
    });
    answer.unwrap_or(Err(Error::Reentered))
}

/// Keeps the reply of a `LOCK.EXEC` until its write is confirmed.
pub fn confirm_write(ctx: &Context, reply: &[u8]) -> Result<(), Error> {
    let blocked = with_state(|state, now| {
        state.engine.handle_write(client(ctx), reply, now);
        state.block(ctx, false, now)
    });
    match blocked {
        Some(Ok(())) => Ok(()),
        _ => Err(Error::WriteNotConfirmed),
    }
}

/// A command that panics gets an error, so it must not stay in a queue and be answered again.
struct UnblockOnPanic(ClientId);

impl Drop for UnblockOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            leave(Notice::Unblocked(self.0));
        }
    }
}

#[inline]
pub fn client(ctx: &Context) -> ClientId {
    ClientId::new(ctx.client_id()).unwrap_or(ClientId::MAX)
}

pub fn notice(notice: Notice) {
    leave(notice);
    follow_up();
}

/// To be called after anything has been journalled or noticed outside the engine. If the engine is in use further up the
/// stack, that call follows up instead.
pub fn follow_up() {
    with_state(|_, _| ());
}

/// Only reads, so it may run in a forked child.
pub fn ask<R: Default>(question: impl FnOnce(&Engine) -> R) -> R {
    borrow().map(|state| question(&state.engine)).unwrap_or_default()
}

/// It spares other people's commands the cost of a notice.
#[inline]
pub fn has_legacy_waiters() -> bool {
    STATE.try_lock().map_or(true, |state| state.engine.has_legacy_waiters())
}

impl State {
    /// If the server will not block the connection, the engine forgets the wait, and takes back what it had granted.
    fn block(&mut self, ctx: &Context, interruptible: bool, now: Now) -> Result<(), Error> {
        let Some(blocked) = ctx.block(interruptible) else {
            self.engine.handle_notice(Notice::Unblocked(client(ctx)), now);
            return Err(Error::CannotBlock);
        };
        self.blocked.insert(client(ctx), blocked);
        host::stay_awake();
        Ok(())
    }

    fn follow_up(&mut self, now: Now) {
        self.take_in_notices(now);
        let mut journal = journal::get();
        journal.note_facts(self.engine.facts(now.steady), self.engine.last_fence());
        journal.commit();
        if let Some(ticket) = self.engine.poll_sync() {
            journal.begin_sync(ticket);
        }
        drop(journal);
        if !self.engine.is_idle() {
            self.wake_and_arm(now);
        }
    }

    fn wake_and_arm(&mut self, now: Now) {
        while let Some((client, answer)) = self.engine.poll_answer(now.steady) {
            if let Some(blocked) = self.blocked.remove(&client) {
                blocked.answer(answer);
            }
        }
        // A timer that is early stays: one idle tick is cheaper than moving it with every command.
        if let Some(delay) = self.engine.poll_timeout(now)
            && self.timer.as_ref().is_none_or(|(_, time)| now.steady + delay + JITTER < *time)
        {
            self.stop_timer();
            self.timer = Some((Timer::start::<Waits>(delay.div_ceil(1000)), now.steady + delay));
        }
    }

    fn take_in_notices(&mut self, now: Now) {
        if !notices::are_waiting() {
            return;
        }
        for notice in notices::take() {
            match notice {
                Notice::Unblocked(client) => drop(self.blocked.remove(&client)),
                // Redis's timers follow the wall clock, so one that was set before a step of it is stranded.
                Notice::Tick => self.stop_timer(),
                _ => {}
            }
            self.engine.handle_notice(notice, now);
        }
        self.engine.poll_log(now.steady).iter().for_each(|line| host::log(line));
    }

    fn stop_timer(&mut self) {
        if let Some((timer, _)) = self.timer.take() {
            timer.stop();
        }
    }
}

struct Waits;

impl Alarm for Waits {
    fn ring(ctx: &Context) {
        if let Some(mut state) = borrow() {
            state.timer = None;
        }
        // What one callback streams is wrapped in a transaction. A replica of version 0.1.0 knows no beat, and would
        // discard the changes beside it.
        if !IS_WORK_OWED.swap(false, Relaxed) && REPORTER.get().is_some_and(|report| report(ctx)) {
            IS_WORK_OWED.store(true, Relaxed);
            return follow_up();
        }
        with_state(|state, now| {
            state.engine.handle_timeout(&mut Keyspace::new(ctx, None), now);
        });
    }
}

impl Blocking for Waits {
    type Answer = Answer;

    fn reply(ctx: &Context, answer: &Answer) {
        replies::send(ctx, answer);
    }

    fn interrupted(ctx: &Context) {
        let client = client(ctx);
        let _unwinding = UnblockOnPanic(client);
        let answer = with_state(|state, now| {
            state.blocked.remove(&client);
            state.engine.handle_interrupt(&mut Keyspace::new(ctx, None), now, client)
        });
        // Another module's listener can unblock a client while the engine is in use.
        if answer.is_none() {
            leave(Notice::Unblocked(client));
        }
        replies::send(ctx, &answer.unwrap_or(Err(Error::Reentered)));
    }

    fn gone(client: u64) {
        if let Some(client) = ClientId::new(client) {
            notice(Notice::Unblocked(client));
        }
    }
}
