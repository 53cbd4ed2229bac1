//! One configuration's run: start the clients, inject the faults one at a time, let it all drain, judge.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::check::{self, Verdict};
use crate::client::{Client, Role, World};
use crate::config::{Config, Cure};
use crate::history::History;
use crate::nemesis::{DRAIN_PATIENCE, Nemesis, schedule};
use crate::servers::{Deployment, Fault, audit, has_atomic_migration, within};

#[derive(Clone, Copy)]
pub struct Plan {
    pub seed: u64,
    /// How often each of a configuration's faults is injected.
    pub rounds: usize,
    /// The least number of operations in each configuration, spread between its faults.
    pub operations: u64,
    /// Leave out the cure and the store's fences but judge as if they were there, which must fail.
    pub without_cure: bool,
}

pub struct Outcome {
    pub config: Config,
    pub history: History,
    pub verdict: Verdict,
    /// Why the run proves less than it should.
    pub gaps: Vec<String>,
    /// By port.
    pub logs: Vec<(u16, String)>,
    pub elapsed: Duration,
}

impl Outcome {
    pub fn passed(&self) -> bool {
        self.verdict.violations.is_empty() && self.gaps.is_empty()
    }
}

pub fn run(config: Config, plan: Plan) -> Outcome {
    let start = Instant::now();
    let cure = if plan.without_cure { Cure::None } else { config.cure };
    let mut world = World::new(cure, config.topology.replicas_each());
    world.store.unfenced = plan.without_cure;
    let mut deployment = Deployment::start(config.topology, &cure.server_settings());
    let faults = config.faults(has_atomic_migration());

    let finished =
        under_load(&mut deployment, &world, config, plan, &faults) && survives(|| wind_up(&deployment, &world));
    let servers = deployment.nodes().iter().chain(deployment.sentinels());
    let logs = servers.map(|server| (server.port(), server.log())).collect();
    audit::find_crashes(deployment, &world.recorder);

    let history = world.recorder.take();
    let verdict = check::judge(&history, config.cure);
    let mut gaps = check::gaps(&history, config.cure, &faults, &verdict);
    gaps.extend((!finished).then(|| "the run was cut short by the panic above".into()));
    Outcome { config, history, verdict, gaps, logs, elapsed: start.elapsed() }
}

/// Whether the faults and the clients all ran to their end.
fn under_load(deployment: &mut Deployment, world: &World, config: Config, plan: Plan, faults: &[Fault]) -> bool {
    // The name is mixed in, so that a configuration gets the same schedule alone as among the others.
    let mut rng =
        Rng::with_seed(config.name.bytes().fold(plan.seed, |seed, byte| seed.rotate_left(7) ^ u64::from(byte)));
    thread::scope(|scope| {
        let spawn_client = |(number, role)| {
            let mut client = Client::new(world, deployment.route(), rng.u64(..));
            scope.spawn(move || client.play(role, &format!("c{number}")))
        };
        let mut threads: Vec<_> = Role::cast(config.cure).into_iter().enumerate().map(spawn_client).collect();
        let running = || !world.stopping.load(Ordering::Relaxed);
        let watch = |port| scope.spawn(move || audit::watch_ttls(port, &world.recorder, running));
        threads.extend(deployment.ports().into_iter().map(watch));

        let finished = survives(|| {
            Nemesis::new(deployment, world).inject_all(&schedule(faults, plan.rounds, &mut rng), plan.operations);
            within(DRAIN_PATIENCE, || check::unseen(&world.recorder.lock(), config.cure).is_empty());
        });
        world.stopping.store(true, Ordering::Relaxed);
        within(DRAIN_PATIENCE, || threads.iter().all(|thread| thread.is_finished()));
        world.out_of_time.store(true, Ordering::Relaxed);
        threads.into_iter().filter_map(|thread| thread.join().err()).count() == 0 && finished
    })
}

fn wind_up(deployment: &Deployment, world: &World) {
    world.out_of_time.store(false, Ordering::Relaxed);
    audit::find_leftovers(deployment, &world.recorder, DRAIN_PATIENCE);
    deployment.settle().iter().for_each(|shard| audit::compare_digests(shard, &world.recorder));
    Client::new(world, deployment.route(), 0).record_totals();
}

/// The test kit panics when a server is gone. The history up to there still has to be judged.
fn survives(work: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_ok()
}
