//! Our clients beside the libraries that a user would install instead, each through its own API.

use std::time::{Duration, Instant};

use crate::lab::Lab;
use crate::referee::{judge, two_holders};
use crate::report::Bound::AtLeast;
use crate::report::{Report, Table};
use crate::rivals::{Driver, Language, Library};
use crate::stats::{interleave, median};
use crate::step::fresh_key;

const TASKS: usize = 64;
const SMOKE: Pace = Pace { warm_up_ms: 20, rounds: 1, round_ms: 20 };

/// The columns of a crowd's table.
const GRANTS: usize = 0;
const FAIRNESS: usize = 1;
const LONGEST_WAIT: usize = 2;

struct Pace {
    warm_up_ms: u64,
    rounds: usize,
    round_ms: u64,
}

pub async fn java(lab: &Lab, report: &mut Report) {
    let libraries = [
        Library { label: "redis-lock, LeaseLock", lock: "LeaseLock" },
        Library { label: "Redisson RLock", lock: "RLock" },
        Library { label: "Redisson RFairLock", lock: "RFairLock" },
    ];
    let [ours, plain, fair] = libraries.map(|library| library.label);
    let drivers = &mut libraries.map(|library| Driver::start(lab, Language::Java, library));
    // The long warm-ups are for the JIT compiler. The crowd goes first, since it warms the code faster.
    let pace = Pace { warm_up_ms: 5000, rounds: 5, round_ms: 1000 };
    let mut crowd = crowd("Java, 64 threads on one key", drivers, lab.size(pace, SMOKE)).await;
    let pace = Pace { warm_up_ms: 3000, rounds: 9, round_ms: 200 };
    let mut alone = alone("Java, uncontended", drivers, lab.size(pace, SMOKE)).await;

    report.target("Java, uncontended, to RLock", alone.ratio(ours, plain, 0), AtLeast(1.5), "x");
    crowd_targets(report, "Java, 64 threads on one key", crowd.ratio(ours, fair, GRANTS), 5.0, &crowd);
    alone.headline("Java, uncontended: pairs a second", 0, [ours, plain]);
    crowd.headline("Java, 64 threads on one key: grants a second", GRANTS, [ours, fair]);
    report.tables.extend([alone, crowd]);
}

pub async fn python(lab: &Lab, report: &mut Report) {
    let [subclass, hold, rival] = ["redis-lock, RedisLock", "redis-lock, hold()", "redis-py Lock"];
    let start = |(label, lock)| Driver::start(lab, Language::Python, Library { label, lock });
    let pace = lab.size(Pace { warm_up_ms: 300, rounds: 15, round_ms: 150 }, SMOKE);
    let locks = [(subclass, "RedisLock"), (hold, "hold"), (rival, "Lock")];
    let mut alone = alone("Python, uncontended", &mut locks.map(start), pace).await;
    let pace = lab.size(Pace { warm_up_ms: 300, rounds: 1, round_ms: 2000 }, SMOKE);
    let locks = [(hold, "asyncio.hold"), (rival, "asyncio.Lock")];
    let mut crowd = crowd("Python, 64 asyncio tasks on one key", &mut locks.map(start), pace).await;

    for (ours, name, least) in [(subclass, "RedisLock", 1.0), (hold, "hold()", 1.05)] {
        let label = format!("Python, uncontended, {name} to redis-py's Lock");
        report.target(label, alone.ratio(ours, rival, 0), AtLeast(least), "x");
    }
    crowd_targets(report, "Python, 64 tasks on one key", crowd.ratio(hold, rival, GRANTS), 1.1, &crowd);
    alone.headline("Python, uncontended: pairs a second", 0, [hold, rival]);
    crowd.headline("Python, 64 tasks on one key: longest wait in ms, less is better", LONGEST_WAIT, [hold, rival]);
    report.tables.extend([alone, crowd]);
}

pub async fn node(lab: &Lab, report: &mut Report) {
    let libraries = [
        Library { label: "redis-lock, withLock", lock: "withLock" },
        Library { label: "node-redlock", lock: "redlock" },
    ];
    let drivers = &mut libraries.map(|library| Driver::start(lab, Language::Node, library));
    let pace = Pace { warm_up_ms: 1000, rounds: 1, round_ms: 2000 };
    let mut crowd = crowd("Node, 64 tasks on one key", drivers, lab.size(pace, SMOKE)).await;
    let pace = Pace { warm_up_ms: 500, rounds: 9, round_ms: 150 };
    let alone = alone("Node, uncontended", drivers, lab.size(pace, SMOKE)).await;

    let labels @ [ours, rival] = libraries.map(|library| library.label);
    report.target("Node, uncontended, to node-redlock", alone.ratio(ours, rival, 0), AtLeast(0.95), "x");
    crowd_targets(report, "Node, 64 tasks on one key", crowd.ratio(ours, rival, GRANTS), 0.95, &crowd);
    crowd.headline("Node, 64 tasks on one key: longest wait in ms, less is better", LONGEST_WAIT, labels);
    report.tables.extend([alone, crowd]);
}

pub async fn go(lab: &Lab, report: &mut Report) {
    let libraries = [
        Library { label: "redis-lock, Do", lock: "Do" },
        Library { label: "redsync", lock: "redsync" },
        Library { label: "bsm/redislock", lock: "redislock" },
        Library { label: "rueidislock", lock: "rueidislock" },
    ];
    let drivers = &mut libraries.map(|library| Driver::start(lab, Language::Go, library));
    let pace = Pace { warm_up_ms: 100, rounds: 1, round_ms: 2000 };
    let crowd = crowd("Go, 64 goroutines on one key", drivers, lab.size(pace, SMOKE)).await;
    let pace = Pace { warm_up_ms: 100, rounds: 9, round_ms: 150 };
    let alone = alone("Go, uncontended", drivers, lab.size(pace, SMOKE)).await;

    let [ours, rivals @ ..] = libraries.map(|library| library.label);
    let to_fastest =
        |table: &Table| rivals.iter().filter_map(|rival| table.ratio(ours, rival, GRANTS)).reduce(f64::min);
    report.target("Go, uncontended, to the fastest rival", to_fastest(&alone), AtLeast(1.0), "x");
    crowd_targets(report, "Go, 64 goroutines on one key", to_fastest(&crowd), 1.0, &crowd);
    report.tables.extend([alone, crowd]);
}

/// Speed counts only together with fairness. Our client has the table's first row.
fn crowd_targets(report: &mut Report, work: &str, ratio: Option<f64>, least: f64, crowd: &Table) {
    report.target(format!("{work}, to its rival"), ratio, AtLeast(least), "x");
    report.target(format!("{work}, fairness"), crowd.value(&crowd.rows[0].0, FAIRNESS), AtLeast(0.99), "");
}

async fn alone(title: &str, drivers: &mut [Driver], pace: Pace) -> Table {
    for driver in &mut *drivers {
        driver.round(&[fresh_key()], Duration::from_millis(pace.warm_up_ms)).await;
    }
    Table::new(title, &[("pairs a second", 0)], rounds(drivers, 1, &pace).await)
}

async fn crowd(title: &str, drivers: &mut [Driver], pace: Pace) -> Table {
    let keys: Vec<_> = (0..TASKS).map(|_| fresh_key()).collect();
    for driver in &mut *drivers {
        let (start, warm_up) = (Instant::now(), Duration::from_millis(pace.warm_up_ms));
        // A key for each task warms the code fastest, and proves that this driver would show two holders.
        while two_holders(&driver.round(&keys, warm_up).await).is_none() {
            assert!(start.elapsed() < testkit::PATIENCE, "the driver of {} hides a second holder", driver.label);
        }
        // Waiting is other code, which runs far less often.
        driver.round(&vec![fresh_key(); TASKS], 3 * warm_up).await;
    }
    let columns = [("grants a second", 0), ("fairness", 2), ("longest wait, ms", 0)];
    Table::new(title, &columns, rounds(drivers, TASKS, &pace).await)
}

/// Each driver's grants a second, fairness and longest wait, with `tasks` on one key.
async fn rounds(drivers: &mut [Driver], tasks: usize, pace: &Pace) -> Vec<(&'static str, Vec<f64>)> {
    let window = Duration::from_millis(pace.round_ms);
    let samples = interleave(pace.rounds, &Vec::from_iter(0..drivers.len()), async |&at| {
        let holds = drivers[at].round(&vec![fresh_key(); tasks], window).await;
        let longest_us = holds.iter().map(|hold| hold.entered - hold.asked).fold(0.0, f64::max);
        (judge(&holds, tasks, window), longest_us / 1e3)
    })
    .await;
    let rows = samples.iter().map(|rounds| {
        vec![
            median(rounds.iter().map(|(outcome, _)| outcome.grants_per_second)),
            median(rounds.iter().map(|(outcome, _)| outcome.fairness)),
            rounds.iter().map(|&(_, longest_ms)| longest_ms).fold(0.0, f64::max),
        ]
    });
    drivers.iter().map(|driver| driver.label).zip(rows).collect()
}
