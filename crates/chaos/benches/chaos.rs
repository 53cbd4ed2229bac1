//! The command behind `make chaos`.

use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use chaos::config::{CONFIGS, Config};
use chaos::report;
use chaos::run::{Outcome, Plan, run};
use clap::Parser;
use clap::builder::PossibleValuesParser;

const FULL_OPERATIONS: u64 = 1_000_000;
const FULL_FAULTS: u64 = 200;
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
    /// Inject each fault once, between fewer operations
    #[arg(long)]
    short: bool,
    /// Run only this configuration; may be repeated
    #[arg(long, value_parser = PossibleValuesParser::new(CONFIGS.map(|config| config.name)))]
    only: Vec<String>,
    /// How many configurations run at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Leave out the AOF, WAIT, the grace and the store's fences, to see the checks fail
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

    let outcomes = run_all(&args);
    println!("\nSeed {}, {server}, {} s.\n\n{}", args.seed, start.elapsed().as_secs(), report::table(&outcomes));
    let operations: u64 = outcomes.iter().map(|outcome| outcome.history.operations).sum();
    let faults: u64 = outcomes.iter().map(|outcome| report::server_faults(&outcome.history)).sum();
    let too_small = !args.short && args.only.is_empty() && (operations < FULL_OPERATIONS || faults < FULL_FAULTS);
    if too_small {
        eprintln!("A full run needs {FULL_OPERATIONS} operations and {FULL_FAULTS} server faults.");
    }
    if too_small || !outcomes.iter().all(Outcome::passed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn run_all(args: &Args) -> Vec<Outcome> {
    let chosen = CONFIGS.into_iter().filter(|config| args.only.is_empty() || args.only.contains(&config.name.into()));
    // The slowest come last in the table, and should start first.
    let queue = Mutex::new(chosen.collect::<Vec<_>>());
    let next = || queue.lock().expect("nothing panics under this lock").pop();
    let lane = || std::iter::from_fn(next).map(|config| run_one(config, args)).collect::<Vec<_>>();
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let lanes: Vec<_> = (0..args.jobs).map(|_| scope.spawn(lane)).collect();
        lanes.into_iter().flat_map(|lane| lane.join().expect("the deployments start")).collect()
    });
    outcomes.sort_by_key(|outcome| CONFIGS.iter().position(|config| config.name == outcome.config.name));
    outcomes
}

fn run_one(config: Config, args: &Args) -> Outcome {
    let (rounds, operations) = if args.short {
        (1, SHORT_OPERATIONS_EACH)
    } else {
        (FULL_ROUNDS, FULL_OPERATIONS.div_ceil(CONFIGS.len() as u64))
    };
    let outcome = run(config, Plan { seed: args.seed, rounds, operations, without_cure: args.without_cure });
    eprintln!("{}", report::summary(&outcome));
    if args.save || !outcome.passed() {
        let dir = testkit::project_root().join(format!("target/chaos/{}-seed-{}", config.name, args.seed));
        report::save(&outcome, &dir).expect("the history is saved");
        eprintln!("  the history is in {}", dir.display());
    }
    outcome
}
