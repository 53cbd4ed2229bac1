//! One configuration's run: start the clients, inject the faults one at a time, let it all drain, judge.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::check::{self, Verdict};
use crate::client::{Client, Habit, Role, Route, World};
use crate::config::{Config, Cure};
use crate::history::History;
use crate::keys::TAGS;
use crate::nemesis::{DRAIN_PATIENCE, Nemesis, WRITE_OFF_PATIENCE, schedule};
use crate::servers::{Deployment, Fault, audit, within};
use crate::shipped::{self, Holder, Program};

pub struct Plan {
    pub seed: u64,
    pub faults: Vec<Fault>,
    /// How often each fault is injected.
    pub rounds: usize,
    /// The least number of operations, spread between the faults.
    pub operations: u64,
    /// Leave out the cure and the store's fences but judge as if they were there, which must fail.
    pub without_cure: bool,
    /// More lines of redis.conf.
    pub settings: String,
    /// The clients of a configuration that is for shipped ones.
    pub programs: Vec<Program>,
}

pub struct Outcome {
    pub config: Config,
    pub seed: u64,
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

pub fn run(config: Config, plan: &Plan) -> Outcome {
    let start = Instant::now();
    let cure = if plan.without_cure { Cure::None } else { config.cure };
    let mut world = World::new(cure);
    world.store.unfenced = plan.without_cure;
    let mut deployment = Deployment::start(config, &format!("{}\n{}", cure.server_settings(), plan.settings));

    // They live through the last audit, which would find whatever they went on renewing.
    let holders: Vec<_> = plan.programs.iter().map(|program| program.start(&deployment)).collect();
    let finished =
        under_load(&mut deployment, &world, config, plan, &holders) && survives(|| wind_up(&deployment, &world));
    drop(holders);
    let servers = deployment.nodes().iter().chain(deployment.sentinels());
    let logs = servers.map(|server| (server.port(), server.log())).collect();
    audit::find_crashes(deployment, &world.recorder);

    let history = world.recorder.take();
    let verdict = check::judge(&history, config.cure);
    let gaps = if finished {
        check::gaps(&history, config, &plan.faults, &verdict)
    } else {
        vec!["the run was cut short by the panic above".into()]
    };
    Outcome { config, seed: plan.seed, history, verdict, gaps, logs, elapsed: start.elapsed() }
}

/// Whether the faults and the clients all ran to their end.
fn under_load(
    deployment: &mut Deployment,
    world: &World,
    config: Config,
    plan: &Plan,
    holders: &[Box<dyn Holder>],
) -> bool {
    let mut rng = Rng::with_seed(config.seed(plan.seed));
    let blows = schedule(&plan.faults, plan.rounds, &mut rng.fork());
    let ports = deployment.ports();
    thread::scope(|scope| {
        let spawn_client = |(number, role)| {
            // Sentinel is a second late with its news, and by then most lost leases have run out.
            let asks_around = matches!(role, Role::Sweeper(_, Habit::Restless) | Role::Tenant(_, Habit::Restless));
            let route = if asks_around { Route::Servers(deployment.ports()) } else { deployment.route() };
            let mut client = Client::new(world, route, rng.u64(..));
            scope.spawn(move || client.play(role, &format!("c{number}")))
        };
        let mut threads: Vec<_> = if config.is_shipped {
            shipped::employ(scope, holders, world, &ports, &mut rng)
        } else {
            Role::cast(config).into_iter().enumerate().map(spawn_client).collect()
        };
        let running = || !world.stopping.load(Ordering::Relaxed);
        let watch = |port| scope.spawn(move || audit::watch_ttls(port, &world.recorder, running));
        threads.extend(deployment.ports().into_iter().map(watch));
        let probe =
            |(tag, ports): (_, Vec<_>)| scope.spawn(move || audit::watch_grants(&ports, tag, &world.recorder, running));
        threads.extend(
            TAGS.into_iter().filter(|_| world.cure == Cure::Defaults).map(|tag| (tag, deployment.ports())).map(probe),
        );

        let finished = survives(|| {
            Nemesis::new(deployment, world).inject_all(&blows, plan.operations);
            within(WRITE_OFF_PATIENCE, || check::unseen(&world.recorder.lock(), config, &plan.faults).is_empty());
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
