//! The main thread while the command runs: passes signals on, and ends the group in time.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use leaselock::{Error, Moment};
use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal, WaitOptions, wait};
use signal_hook::consts::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};

use super::drain::DrainNotice;
use super::group::Group;
use super::guard::{Guard, State};
use super::held::{Event, Held, signal_status};
use super::lease::{Deadlines, Pace};
use super::order::DEFAULT_TTL;
use super::terminal::Terminal;
use super::{gate, nesting};
use crate::failure::{Failure, Result};
use crate::inherited::was_ignored;

const FORWARDED: [i32; 10] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT];

/// From TERM to KILL when the hold has ended already, and somebody else may have the lock.
const GRACE_WITHOUT_LOCK: Duration = Duration::from_secs(1);

/// The most that `--linger` gives once somebody has asked the job to stop.
const LINGER_WHEN_TOLD_TO_STOP: Duration = Duration::from_secs(1);

/// Nothing tells us when a process that is not our child ends.
const GROUP_POLL: Duration = Duration::from_millis(5);

/// How long KILL may take before we give up on the group.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// Except in the last case, the whole group is gone.
pub enum Ending {
    Exited(Exit),
    Lost(String),
    Failed(Failure),
    Unkillable(i32),
}

/// How the command itself ended.
#[derive(Clone, Copy)]
pub struct Exit {
    pub status: u8,
    /// It left processes that outlasted `--linger`.
    pub cut_short: bool,
    /// It had the terminal, and died of a key's signal that our own process group therefore missed.
    pub missed: Option<Signal>,
}

pub struct Supervisor {
    group: Group,
    guard: Guard,
    terminal: Option<Terminal>,
    drain_notice: DrainNotice,
    pace: Pace,
    /// The hold is sure to last until then.
    lease_end: Moment,
    ttl: Duration,
    has_max_hold: bool,
    /// `term` is `NEVER` once TERM has been sent.
    deadlines: Deadlines,
    /// Why the last renewal failed or gained no time, if it did.
    trouble: Option<String>,
    linger: Duration,
    /// Once the command has exited: how, and when.
    exit: Option<(Exit, Moment)>,
    told_to_stop: bool,
    /// Set by whatever makes us end the group.
    ending: Option<Ending>,
}

impl Supervisor {
    pub fn start(own_path: &Path, command: &[OsString], held: &Held, linger: Duration) -> Result<Self> {
        // The command's orphans become ours to reap. As zombies of an idle init they would keep the group in being.
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut env = vec![
            ("LOCK_KEY", OsStr::from_bytes(&held.order.keys[0]).into()),
            ("LOCK_OWNER", held.owner().into()),
            ("LOCK_FENCE", held.fence().to_string().into()),
            nesting::owners_variable(held.owner()),
        ];
        if let Some(seats) = held.seat_list() {
            env.push(("LOCK_SEATS", seats.into()));
        }
        let group = gate::spawn(own_path, command, env)?;
        let (pace, lease_end) = (held.order.pace, held.deadline());
        let deadlines = pace.deadlines(lease_end);
        let prepare = || {
            // Only now: the wait heeds what our caller ignores or blocks, and the command inherits that.
            FORWARDED.into_iter().try_for_each(|signal| held.signals.add_signal(signal))?;
            SigSet::all().thread_unblock().map_err(io::Error::from)?;
            Guard::spawn(own_path, group, for_guard(deadlines, &pace))
        };
        let guard = prepare().inspect_err(|_| group.signal(Signal::KILL))?;
        let supervisor = Self {
            group,
            guard,
            terminal: Terminal::open(group),
            drain_notice: DrainNotice::start(held),
            pace,
            lease_end,
            ttl: held.order.ttl,
            has_max_hold: held.order.has_max_hold,
            deadlines,
            trouble: None,
            linger,
            exit: None,
            told_to_stop: false,
            ending: None,
        };
        supervisor.resume();
        Ok(supervisor)
    }

    pub fn watch(mut self, events: &Receiver<Event>) -> Ending {
        loop {
            self.reap();
            self.heed_guard();
            self.heed_leftovers();
            if let Some(ending) = self.ending.take_if(|_| self.group.is_gone()) {
                self.guard.dismiss();
                return ending;
            }
            if (self.deadlines.kill + KILL_PATIENCE).has_come() && self.ending.is_some() && !self.dies_promptly() {
                return Ending::Unkillable(Pid::as_raw(Some(self.group.0)));
            }
            self.heed_clock();
            let nap = if self.ending.is_some() { GROUP_POLL } else { self.deadlines.term.min(self.linger_end()).nap() };
            for event in events.recv_timeout(nap).into_iter().chain(events.try_iter().take(100)) {
                self.handle(event);
            }
        }
    }

    /// One more chance, in case it is we who were stopped for so long.
    fn dies_promptly(&mut self) -> bool {
        self.group.signal(Signal::KILL);
        std::thread::sleep(GRACE_WITHOUT_LOCK);
        self.reap();
        self.group.is_gone()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Signal(SIGCONT) => self.resume(),
            Event::Signal(number) if FORWARDED.contains(&number) => {
                self.told_to_stop |= [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&number) && !was_ignored(number);
                self.group.signal(Signal::from_named_raw(number).expect("a signal with a name"));
            }
            Event::Renewal(Ok(lease_end)) if self.ending.is_none() => self.follow_renewal(lease_end),
            // A lease that lapsed while we were stopped is the clock's to explain.
            Event::Renewal(Err(Error::Lost(_))) if self.deadlines.term.has_come() => {}
            Event::Renewal(Err(Error::Lost(_))) => {
                let why = "the hold is gone: it was broken or deleted, or a restart or failover lost it";
                self.end(Ending::Lost(why.into()), GRACE_WITHOUT_LOCK);
            }
            Event::Renewal(Err(error)) => self.trouble = Some(error.to_string()),
            _ => {}
        }
    }

    /// While a replica is away, a long lease is renewed for one grace at a time. The signals then keep to that lease, or a
    /// long `ttl` would leave less time for an outage than the default does.
    fn follow_renewal(&mut self, lease_end: Moment) {
        let has_gained_time = lease_end.since(self.lease_end) > self.pace.renewal / 2;
        let why_not = if self.has_max_hold { "it reached --max-hold, or was drained" } else { "it was drained" };
        self.trouble = (!has_gained_time).then(|| why_not.into());
        self.lease_end = lease_end;
        if has_gained_time {
            self.pace = Pace::new(self.ttl.min(lease_end.time_left().max(DEFAULT_TTL)));
        }
        self.deadlines = self.pace.deadlines(lease_end);
        self.guard.set(for_guard(self.deadlines, &self.pace));
        if !has_gained_time {
            self.drain_notice.suspect(self.deadlines.term);
        }
    }

    /// Lets a stopped command go on, unless its time is up.
    fn resume(&self) {
        if !self.deadlines.term.min(self.deadlines.kill).has_come() {
            self.terminal.as_ref().map(Terminal::lend);
            self.group.signal(Signal::CONT);
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid != self.group.0 {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                if let (Some(terminal), None) = (&mut self.terminal, &self.ending) {
                    terminal.command_stopped(signal);
                }
                continue;
            }
            // If it was the guard that ended the command, that is the ending.
            self.heed_guard();
            let code = status.terminating_signal().map_or(status.exit_status().unwrap_or(0) as u8, signal_status);
            // A shell, too, takes the terminal back from what a command leaves behind.
            let had_terminal = self.terminal.take().is_some_and(|terminal| terminal.is_lent());
            let key =
                [Signal::INT, Signal::QUIT].into_iter().find(|key| status.terminating_signal() == Some(key.as_raw()));
            let missed = key.filter(|_| had_terminal && !self.told_to_stop);
            self.told_to_stop |= missed.is_some();
            self.exit = Some((Exit { status: code, cut_short: false, missed }, Moment::now()));
        }
    }

    fn linger_end(&self) -> Moment {
        let linger = if self.told_to_stop { self.linger.min(LINGER_WHEN_TOLD_TO_STOP) } else { self.linger };
        self.exit.map_or(Moment::NEVER, |(_, time)| time + linger)
    }

    /// What the command left behind may still be writing its output, but must not run on without the lock.
    fn heed_leftovers(&mut self) {
        let Some((exit, _)) = self.exit.filter(|_| self.ending.is_none()) else { return };
        if self.group.is_gone() {
            self.ending = Some(Ending::Exited(exit));
        } else if self.linger_end().has_come() {
            self.end(Ending::Exited(Exit { cut_short: true, ..exit }), self.pace.grace);
        }
    }

    fn heed_guard(&mut self) {
        match self.guard.poll() {
            State::Watching => {}
            State::SentTerm => {
                self.deadlines.term = Moment::NEVER;
                self.run_out();
            }
            State::Gone if self.deadlines.term.has_come() => self.run_out(),
            State::Gone => self.end(Ending::Lost("its guard process was killed".into()), self.pace.grace),
        }
    }

    fn heed_clock(&mut self) {
        if self.deadlines.term.has_come() {
            self.run_out();
        }
        if self.deadlines.kill.has_come() {
            self.group.signal(Signal::KILL);
        }
    }

    fn run_out(&mut self) {
        let why = self.trouble.take().unwrap_or("no renewal came in time; was redis-lock stopped?".into());
        self.end(Ending::Lost(why), self.pace.grace);
    }

    /// Sends TERM, once, and sets KILL for no later than `grace` from now. The first reason stands.
    fn end(&mut self, ending: Ending, grace: Duration) {
        let sent_term = self.deadlines.term == Moment::NEVER;
        let deadlines = Deadlines { term: Moment::NEVER, kill: self.deadlines.kill.min(Moment::now() + grace) };
        self.ending.get_or_insert(ending);
        if deadlines != self.deadlines {
            self.deadlines = deadlines;
            self.guard.set(deadlines);
        }
        if !sent_term && !deadlines.kill.has_come() {
            self.group.terminate();
        }
    }
}

/// The guard's TERM comes a little after ours would, so that the command gets only one.
fn for_guard(deadlines: Deadlines, pace: &Pace) -> Deadlines {
    Deadlines { term: deadlines.term + pace.grace / 4, ..deadlines }
}
