//! The command behind `make chaos`.

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use chaos::config::{CONFIGS, Config, SHIPPED_CONFIGS};
use chaos::run::{Outcome, Plan, run};
use chaos::servers::{Fault, has_atomic_migration};
use chaos::shipped::Program;
use chaos::{evidence, report};
use clap::Parser;
use clap::builder::PossibleValuesParser;

const FULL_OPERATIONS_EACH: u64 = 150_000;
const FULL_ROUNDS: usize = 3;
const SHORT_OPERATIONS_EACH: u64 = 10_000;

/// Runs every kind of lock through server and client faults, and checks the history.
///
/// REDIS_SERVER picks the server binary. Exits with 1 on a violation, or if the run proves too little.
#[derive(Parser)]
#[command(name = "chaos")]
struct Args {
    /// Decides the faults and what the clients ask for
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run this many seeds, counting up from --seed
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Inject each fault once, between fewer operations
    #[arg(long)]
    short: bool,
    /// Run only this configuration; may be repeated
    #[arg(long, value_parser = PossibleValuesParser::new(CONFIGS.iter().chain(&SHIPPED_CONFIGS).map(|config| config.name)))]
    only: Vec<String>,
    /// Run the clients-* configurations, with the package that this conformance driver starts; may be repeated
    #[arg(long, value_name = "COMMAND")]
    driver: Vec<String>,
    /// Add `run` of this redis-lock binary to those clients
    #[arg(long, value_name = "PATH", requires = "driver")]
    cli: Option<PathBuf>,
    /// Inject only this fault, such as PromoteTwice; may be repeated
    #[arg(long)]
    fault: Vec<Fault>,
    /// Leave this fault out; may be repeated
    #[arg(long)]
    skip: Vec<Fault>,
    /// The least number of server faults, over all configurations and seeds
    #[arg(long)]
    faults: Option<u64>,
    /// The least number of operations, over all configurations and seeds
    #[arg(long)]
    operations: Option<u64>,
    /// Add a line to every server's redis.conf; may be repeated
    #[arg(long, value_name = "LINE")]
    set: Vec<String>,
    /// Also print each kind of fault, with its length and the double grants that followed it
    #[arg(long)]
    by_fault: bool,
    /// How many deployments run at once
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Set lock.prefer-availability, and leave out confirmation and the store's fences, to see the checks fail
    #[arg(long)]
    without_cure: bool,
    /// Save the history of a run that passes too
    #[arg(long)]
    save: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let (args, start) = (Args::parse(), Instant::now());
    let server = Command::new(testkit::server_binary()).arg("--version").output();
    let server = server.expect("REDIS_SERVER or redis-server runs").stdout;
    let server = String::from_utf8_lossy(&server);
    let server = server.split(" sha=").next().unwrap_or_default();
    eprintln!("Seed {} on {server}, with {}", args.seed, testkit::module_path().display());

    let runs = plan_all(&args);
    if runs.is_empty() {
        eprintln!("None of these configurations has any of these faults.");
        return ExitCode::FAILURE;
    }
    testkit::allow_many_connections();
    let outcomes = run_all(runs, &args);
    let seeds: Vec<_> = (args.seed..).take(args.seeds as usize).map(|seed| seed.to_string()).collect();
    println!("\nSeed {}, {server}, {} s.\n\n{}", seeds.join(", "), start.elapsed().as_secs(), report::table(&outcomes));
    if let Some(table) = report::failover_table(&outcomes) {
        println!("Ordinary failovers, in ms: median (longest).\n\n{table}");
    }
    if !args.driver.is_empty() {
        println!("{}", report::client_table(&outcomes));
    }
    if args.by_fault {
        println!("{}", report::fault_table(&outcomes));
    }
    let operations: u64 = outcomes.iter().map(|outcome| outcome.history.operations).sum();
    let faults: u64 = outcomes.iter().map(|outcome| report::server_faults(&outcome.history)).sum();
    let too_small = Some(operations) < args.operations || Some(faults) < args.faults;
    if too_small {
        eprintln!("The run had fewer operations or server faults than were asked for.");
    }
    if too_small || !outcomes.iter().all(Outcome::passed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn configs(args: &Args) -> &'static [Config] {
    if args.driver.is_empty() { &CONFIGS } else { &SHIPPED_CONFIGS }
}

fn plan_all(args: &Args) -> Vec<(Config, Plan)> {
    let atomic_migration = has_atomic_migration();
    let wanted = |fault: &Fault| (args.fault.is_empty() || args.fault.contains(fault)) && !args.skip.contains(fault);
    let chosen: Vec<(Config, Vec<Fault>)> = (configs(args).iter().copied())
        .filter(|config| args.only.is_empty() || args.only.contains(&config.name.into()))
        .map(|config| (config, config.faults(atomic_migration).into_iter().filter(wanted).collect::<Vec<_>>()))
        .filter(|(_, faults)| !faults.is_empty())
        .collect();
    let (rounds, operations) =
        if args.short { (1, SHORT_OPERATIONS_EACH) } else { (FULL_ROUNDS, FULL_OPERATIONS_EACH) };
    let faults_per_round = args.seeds * chosen.iter().map(|(_, faults)| faults.len() as u64).sum::<u64>();
    let drivers = args.driver.iter().cloned().map(Program::Driver);
    let programs: Vec<_> = drivers.chain(args.cli.clone().map(Program::CommandLine)).collect();
    let plan = |seed, faults: &[Fault]| Plan {
        seed,
        faults: faults.into(),
        rounds: args.faults.map_or(rounds, |all| all.div_ceil(faults_per_round) as usize),
        operations: args.operations.map_or(operations, |all| all.div_ceil(args.seeds * chosen.len() as u64)),
        without_cure: args.without_cure,
        settings: args.set.join("\n"),
        programs: programs.clone(),
    };
    let seeds = || (args.seed..).take(args.seeds as usize);
    chosen.iter().flat_map(|(config, faults)| seeds().map(|seed| (*config, plan(seed, faults)))).collect()
}

fn run_all(runs: Vec<(Config, Plan)>, args: &Args) -> Vec<Outcome> {
    // The slowest come last in the table, and should start first.
    let queue = Mutex::new(runs);
    let next = || queue.lock().expect("nothing panics under this lock").pop();
    let lane = || std::iter::from_fn(next).map(|(config, plan)| run_one(config, &plan, args.save)).collect::<Vec<_>>();
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let lanes: Vec<_> = (0..args.jobs).map(|_| scope.spawn(lane)).collect();
        lanes.into_iter().flat_map(|lane| lane.join().expect("the deployments start")).collect()
    });
    outcomes.sort_by_key(|outcome| configs(args).iter().position(|config| config.name == outcome.config.name));
    outcomes
}

fn run_one(config: Config, plan: &Plan, save: bool) -> Outcome {
    let mut outcome = run(config, plan);
    eprintln!("{}", report::summary(&outcome));
    if save || !outcome.passed() {
        let dir = testkit::project_root().join(format!("target/chaos/{}-seed-{}", config.name, plan.seed));
        evidence::save(&outcome, &dir).expect("the history is saved");
        eprintln!("  the history is in {}", dir.display());
    }
    // Most of a long run's memory, and no figure needs it.
    outcome.history.calls = Vec::new();
    outcome
}
