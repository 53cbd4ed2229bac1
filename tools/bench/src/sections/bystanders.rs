//! What the module costs commands that have nothing to do with locks.

use crate::callgrind::{self, Callgrind};
use crate::connection::Connection;
use crate::lab::{Lab, Side};
use crate::report::{Report, Table};
use crate::step::{Step, TTL_MS, owner};

/// The length and the first bytes of a key's name tell the module whether it can be a lock.
const LOCK: &str = "lock:-------";

struct Command {
    name: &'static str,
    prefix: &'static str,
    step: fn(&str) -> Step,
}

const SET: Command = Command { name: "", prefix: "data:", step: |key| Step::ok(format!("SET {key} value")) };
const EXPIRE: Command = Command { name: "EXPIRE", step: |key| Step::one(format!("EXPIRE {key} 3600")), ..SET };

/// In the order of a key's life.
const COMMANDS: [Command; 7] = [
    Command { name: "SET of a new key", ..SET },
    Command { name: "SET of an old key", ..SET },
    Command { name: "GET", step: |key| Step::text(format!("GET {key}"), "value"), ..SET },
    EXPIRE,
    Command { name: "DEL", step: |key| Step::one(format!("DEL {key}")), ..EXPIRE },
    Command { name: "SET EX of a key named like a lock", prefix: "lock:", step: set_ex },
    Command { name: "EXPIRE of a key named like a lock", prefix: "lock:", ..EXPIRE },
];

fn set_ex(key: &str) -> Step {
    Step::ok(format!("SET {key} value EX 60"))
}

pub async fn measure(lab: &Lab, report: &mut Report) {
    let costs = callgrind::medians(lab, async || without_and_with(lab).await).await;
    let costs = costs.iter().map(|cost| vec![cost[0], cost[1], (cost[1] / cost[0] - 1.0) * 100.0]);
    let rows = COMMANDS.iter().map(|command| command.name).zip(costs);
    let columns = [("without the module", 0), ("with it", 0), ("added, %", 1)];
    report.tables.push(Table::new("Instructions for other commands", &columns, rows));
}

async fn without_and_with(lab: &Lab) -> Vec<Vec<f64>> {
    let keys = lab.size(5000, 50);
    // Both servers hold a lock, since on Redis 7.0 the first key with a TTL makes every look-up dearer.
    let callgrind = Callgrind::start(lab, Side::Rival);
    Connection::open(&callgrind.server).await.run(&Step::set_nx(LOCK, &owner(), TTL_MS)).await;
    let without = costs(&callgrind, "without module", keys).await;

    // A module with nobody waiting could ignore other keys altogether, which would flatter it.
    let callgrind = Callgrind::start(lab, Side::Ours);
    let mut waiter = Connection::open(&callgrind.server).await;
    waiter.run(&Step::acquire(LOCK, &owner(), TTL_MS, "")).await;
    waiter.block_on(&Step::queue(LOCK, &owner(), TTL_MS, "")).await;
    let with = costs(&callgrind, "with module", keys).await;
    without.into_iter().zip(with).map(|(without, with)| vec![without, with]).collect()
}

async fn costs(callgrind: &Callgrind, setting: &str, keys: usize) -> Vec<f64> {
    let mut connection = Connection::open(&callgrind.server).await;
    let mut costs = Vec::new();
    for command in COMMANDS {
        let steps = (0..keys).map(|number| (command.step)(&format!("{}{number:07}", command.prefix)));
        let total = callgrind.count(&format!("{} {setting}", command.name), connection.pipeline(steps)).await;
        costs.push(total / keys as f64);
    }
    costs
}
