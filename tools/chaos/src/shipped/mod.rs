//! The clients that people really use, as the load of a fault run: each package through its conformance driver, and
//! `redis-lock run`. They write the same history as the run's own clients, so the same checks judge them.

mod command_line;
mod driver;
mod jobs;
mod workers;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use fastrand::Rng;

use crate::client::World;
use crate::config::{Cure, Topology};
use crate::history::{Seen, now_us};
use crate::keys::{GRACE_MS, TAGS};
use crate::servers::{Deployment, within};
use command_line::CommandLine;
pub use driver::Driver;
use workers::Worker;

/// It outlasts a failover of the run, although its holder is told a fifth of it before its end.
const LONG_JOB_MS: i64 = 45_000;
/// A primary that has lost confirmed grants waits out their leases, which a longer job would make a long wait.
const CONFIRMED_JOB_MS: i64 = 15_000;
/// Longer than a worker's lease.
const FREEZE: Duration = Duration::from_millis(1300);

/// How to start one client.
#[derive(Clone, Debug)]
pub enum Program {
    /// A shell command.
    Driver(String),
    /// The path of `redis-lock`.
    CommandLine(PathBuf),
}

/// What a holder asks for.
#[derive(Clone, Debug)]
pub struct Ask {
    pub keys: Vec<String>,
    pub ttl_ms: i64,
    pub wait_ms: i64,
    /// `SHARED` for a read lock.
    pub limit: usize,
    pub weight: usize,
    pub seats: bool,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The server says that somebody holds the lock.
    Held,
    /// It is busy for another reason, or out of reach.
    Other,
}

pub struct Grant {
    pub owner: String,
    pub fence: i64,
    pub seats: Vec<i64>,
}

/// A running client.
pub trait Holder: Sync {
    fn name(&self) -> &str;

    fn acquire(&self, ask: &Ask) -> Result<(Grant, Box<dyn Work + '_>), Refusal>;

    /// The most time before the end of a lease at which it gives the work up.
    fn notice_ms(&self, ttl_ms: i64) -> i64;

    /// How many workers keep it busy, and how long each rests between two holds.
    fn pace(&self) -> (usize, Duration);

    /// Stops the whole process for that long. False if it has none of its own.
    fn freeze(&self, time: Duration) -> bool;
}

/// Work under a hold. Each method says whether the client still vouches for the hold.
pub trait Work {
    fn check(&mut self) -> bool;

    /// A guarded command, with its reply. `None` if it failed, or if this client has no guarded commands.
    fn execute(&mut self, words: &[&str]) -> Option<serde_json::Value>;

    /// Makes a shared hold exclusive, and gives the new fence.
    fn tighten(&mut self, wait_ms: i64) -> Option<i64>;

    fn release(self: Box<Self>) -> bool;
}

impl Program {
    pub fn start(&self, deployment: &Deployment) -> Box<dyn Holder> {
        let (mode, servers) = match deployment.topology() {
            Topology::Standalone => ("standalone", &deployment.nodes()[..1]),
            Topology::Sentinel => ("sentinel", deployment.sentinels()),
            Topology::Cluster => ("cluster", deployment.nodes()),
        };
        let ports: Vec<_> = servers.iter().map(testkit::Server::port).collect();
        match self {
            Self::Driver(command) => Box::new(Driver::spawn(command).connect(mode, ports[0])),
            Self::CommandLine(path) => Box::new(CommandLine::new(path, mode, &ports)),
        }
    }
}

/// Starts the threads that keep every holder busy until the world stops. `ports` are those of the data nodes.
pub fn employ<'scope>(
    scope: &'scope Scope<'scope, '_>,
    holders: &'scope [Box<dyn Holder>],
    world: &'scope World,
    ports: &'scope [u16],
    rng: &mut Rng,
) -> Vec<ScopedJoinHandle<'scope, ()>> {
    let job_ttls: &[i64] = if world.cure == Cure::Confirm { &[CONFIRMED_JOB_MS] } else { &[GRACE_MS, LONG_JOB_MS] };
    let mut threads = Vec::new();
    for (number, holder) in holders.iter().map(Box::as_ref).enumerate() {
        world.recorder.lock().holds_by_client.insert(holder.name().into(), 0);
        for index in 0..holder.pace().0 {
            let mut worker = Worker::new(world, holder, format!("{number}-{index}"), rng.fork());
            threads.push(scope.spawn(move || worker.contend()));
        }
        let mut tenant = Worker::new(world, holder, format!("{number}-tenant"), rng.fork());
        threads.push(scope.spawn(move || tenant.look_for_leftovers(job_ttls[0])));
        for (index, &ttl_ms) in job_ttls.iter().enumerate() {
            let key = format!("{}job-{number}-{index}", TAGS[(number + index) % TAGS.len()]);
            let ask = Ask::mutex(key, ttl_ms, 1000);
            threads.push(scope.spawn(move || jobs::run(world, holder, &ask, ports)));
        }
    }
    let rng = rng.fork();
    threads.push(scope.spawn(move || freeze_in_turn(holders, world, rng)));
    threads
}

impl Ask {
    pub fn mutex(key: String, ttl_ms: i64, wait_ms: i64) -> Self {
        Self { keys: vec![key], ttl_ms, wait_ms, limit: 1, weight: 1, seats: false }
    }
}

/// Freezes one client at a time, past its workers' leases. Its jobs have time to spare for that.
fn freeze_in_turn(holders: &[Box<dyn Holder>], world: &World, mut rng: Rng) {
    for holder in holders.iter().cycle() {
        if within(Duration::from_millis(rng.u64(2000..6000)), || world.stopping.load(Relaxed)) {
            return;
        }
        let from_us = now_us();
        if holder.freeze(FREEZE) {
            let mut history = world.recorder.lock();
            history.saw(Seen::ClientFrozePastLease);
            history.notes.push((from_us, format!("{} was frozen for {FREEZE:?}", holder.name())));
        }
    }
}
