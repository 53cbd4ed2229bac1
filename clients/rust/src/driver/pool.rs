//! The command connections to one node.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use redis::{Cmd, Value};

use super::connection::{Connection, accept};
use super::inbox::Inbox;
use crate::clock::Moment;
use crate::lock;
use crate::protocol::failure::{Failure, Result};
use crate::protocol::resend::Lane;
use crate::topology::target::{Address, Target};

/// How many connections may be in use for ordinary requests, for releases, and for renewals.
const PERMITS: [usize; 3] = [2, 1, 1];

/// A proxy or the server may have closed a connection that has been idle for this long.
const STALE_AFTER: Duration = Duration::from_secs(1);

const REDISCOVER: Duration = Duration::from_secs(1);

/// How to send one request.
#[derive(Clone, Copy)]
pub struct Sending {
    pub lane: Lane,
    pub patience: Duration,
    /// A grant or a renewal counts only once this many replicas have it.
    pub replicas: u32,
    /// It takes part in holding a lock, and so needs this version of the module.
    pub holds: bool,
}

pub struct NodePool {
    pub address: Address,
    /// Its last request failed in a way that may mean that it is no longer the primary.
    pub is_suspect: AtomicBool,
    pub(super) inbox: Inbox,
    target: Arc<Target>,
    state: Mutex<State>,
    freed: [Condvar; 3],
}

#[derive(Default)]
struct State {
    /// Each with the time of its last reply.
    idle: Vec<(Connection, Moment)>,
    in_use: [usize; 3],
    /// Connections that were taken before then are not put back.
    reconnected_at: Option<Moment>,
    /// Those who have waited behind a silent server share its timeout.
    silence: Option<(Moment, Failure)>,
}

impl NodePool {
    pub(super) fn new(address: Address, target: Arc<Target>) -> Self {
        let (is_suspect, inbox, state, freed) = Default::default();
        Self { address, is_suspect, inbox, target, state, freed }
    }

    pub(super) fn connect(&self, timeout: Duration) -> Result<Connection> {
        Connection::to_node(&self.target, &self.address, timeout)
    }

    /// Takes over a connection that was opened to find this node.
    pub(super) fn adopt(&self, connection: Connection) {
        let mut state = lock(&self.state);
        if state.idle.len() + state.in_use.iter().sum::<usize>() < PERMITS.iter().sum() {
            state.idle.push((connection, Moment::now()));
        }
    }

    /// Whether a plain try would block nobody, and save opening the inbox.
    pub fn is_quiet(&self) -> bool {
        lock(&self.state).in_use[0] < PERMITS[0] && !self.inbox.is_open()
    }

    /// Sends the commands in one write. The replies may be the server's errors.
    pub fn exchange(&self, commands: &[Cmd], sending: Sending) -> Result<Vec<Value>> {
        let (permit, idle) = self.check_out(sending.lane)?;
        let taken_at = Moment::now();
        let outcome = self.ready(idle, sending).and_then(|mut it| Ok((talk(&mut it, commands, sending)?, it)));
        let mut state = lock(&self.state);
        state.in_use[permit] -= 1;
        self.freed[permit].notify_one();
        self.is_suspect.store(outcome.is_err(), Relaxed);
        match outcome {
            Ok((replies, connection)) => {
                if state.reconnected_at < Some(taken_at) {
                    state.idle.push((connection, Moment::now()));
                }
                Ok(replies)
            }
            Err(failure) => {
                // Whatever broke this connection has probably broken the idle ones.
                state.idle.clear();
                if failure.is_silence {
                    state.silence = Some((Moment::now(), failure.clone().unsent()));
                    self.freed.iter().for_each(Condvar::notify_all);
                }
                Err(failure)
            }
        }
    }

    fn check_out(&self, lane: Lane) -> Result<(usize, Option<(Connection, Moment)>)> {
        // The first is the lane's own. A release borrows an ordinary connection that is idle.
        let choices: &[usize] = match lane {
            Lane::Ordinary | Lane::Once => &[0],
            Lane::Releases => &[1, 0],
            Lane::Renewals => &[2],
        };
        let (mut state, mut waiting_since) = (lock(&self.state), None);
        loop {
            if let Some((_, failure)) =
                state.silence.as_ref().filter(|(at, _)| waiting_since.is_some_and(|since| *at > since))
            {
                return Err(failure.clone());
            }
            if let Some(&permit) = choices.iter().find(|&&permit| state.in_use[permit] < PERMITS[permit]) {
                state.in_use[permit] += 1;
                if waiting_since.is_some() && permit != choices[0] {
                    self.freed[choices[0]].notify_one();
                }
                return Ok((permit, state.idle.pop()));
            }
            waiting_since.get_or_insert_with(Moment::now);
            state = self.freed[choices[0]].wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn ready(&self, idle: Option<(Connection, Moment)>, sending: Sending) -> Result<Connection> {
        let Some((mut connection, used)) = idle else { return self.connect(sending.patience) };
        if sending.lane == Lane::Once && (used + STALE_AFTER).has_come() {
            // Even NOPERM shows that the connection works.
            connection.set_timeout(sending.patience.min(STALE_AFTER))?;
            if connection.pipeline(&[redis::cmd("PING")]).is_err() {
                return self.connect(sending.patience);
            }
        }
        connection.set_timeout(sending.patience)?;
        Ok(connection)
    }

    /// Turns the server's error into a failure, and acts on it. The request was sent at `sent`.
    pub fn accept(&self, reply: Value, sent: Moment) -> Result<Value> {
        accept(&self.address, reply).inspect_err(|failure| self.heed(failure, sent))
    }

    /// Looks for the primary again, if the server's error says to. A crowd of requests that fail together does so once.
    pub(super) fn heed(&self, failure: &Failure, sent: Moment) {
        if !failure.fault.finds_primary {
            return;
        }
        self.is_suspect.store(true, Relaxed);
        let may_be_primary = matches!(failure.code(), Some("NOREPLICAS" | "TRYAGAIN" | "CLUSTERDOWN"));
        let rest = if may_be_primary { REDISCOVER } else { Duration::ZERO };
        if lock(&self.state).reconnected_at.is_none_or(|at| sent >= at + rest) {
            self.disconnect(&failure.message);
        }
    }

    pub(super) fn disconnect(&self, why: &str) {
        self.drop_connections();
        self.inbox.close(None, why);
    }

    pub(super) fn drop_connections(&self) {
        let mut state = lock(&self.state);
        state.idle.clear();
        state.reconnected_at = Some(Moment::now());
    }
}

pub(super) fn talk(connection: &mut Connection, commands: &[Cmd], sending: Sending) -> Result<Vec<Value>> {
    if sending.holds { connection.require_current_module() } else { connection.require_module() }?;
    let is_resend_costly = sending.holds && matches!(sending.lane, Lane::Once | Lane::Releases);
    let replies = if is_resend_costly {
        without_signals(|| connection.pipeline(commands))?
    } else {
        connection.pipeline(commands)?
    };
    if sending.replicas > 0 && replies.iter().any(|reply| matches!(reply, Value::Array(_) | Value::Int(1..))) {
        connection.await_replicas(sending.replicas)?;
    }
    Ok(replies)
}

/// A signal that this thread handles would cut its read short, and the redis crate then throws the reply away. A signal
/// for the whole process goes to another thread meanwhile, of which there is always the timer.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the arguments are valid");
    let outcome = work();
    before.thread_set_mask().expect("the arguments are valid");
    outcome
}
