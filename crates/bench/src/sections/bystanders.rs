//! What the module costs commands that have nothing to do with locks.

use crate::callgrind::Callgrind;
use crate::connection::Connection;
use crate::lab::{Lab, Side};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::step::{Step, TTL_MS, owner};

struct Command {
    name: &'static str,
    step: fn(&str) -> Step,
    most_added_percent: f64,
}

/// In the order of a key's life.
const COMMANDS: [Command; 4] = [
    Command { name: "SET", step: |key| Step::ok(format!("SET {key} value")), most_added_percent: 2.0 },
    Command { name: "GET", step: |key| Step::text(format!("GET {key}"), "value"), most_added_percent: 2.0 },
    Command { name: "EXPIRE", step: |key| Step::one(format!("EXPIRE {key} 3600")), most_added_percent: 15.0 },
    Command { name: "DEL", step: |key| Step::one(format!("DEL {key}")), most_added_percent: 15.0 },
];

pub async fn measure(lab: &Lab, report: &mut Report) {
    let keys = lab.size(5000, 50);
    let without = costs(&Callgrind::start(lab, Side::Rival), "without module", keys).await;

    // A module with nobody waiting could ignore other keys altogether, which would flatter it.
    let callgrind = Callgrind::start(lab, Side::Ours);
    let mut waiter = Connection::open(&callgrind.server).await;
    waiter.run(&Step::acquire("busy", &owner(), TTL_MS, "")).await;
    waiter.block_on(&Step::queue("busy", &owner(), TTL_MS, "")).await;
    let with = costs(&callgrind, "with module", keys).await;

    let mut rows = Vec::new();
    for ((command, without), with) in COMMANDS.iter().zip(without).zip(with) {
        let label = format!("Instructions added to other people's {}", command.name);
        report.target(label, Some((with / without - 1.0) * 100.0), AtMost(command.most_added_percent), "%");
        rows.push((command.name, vec![without, with]));
    }
    report.tables.push(Table::new("Other commands, instructions without / with the module", &[0, 0], rows));
}

async fn costs(callgrind: &Callgrind, setting: &str, keys: usize) -> Vec<f64> {
    let mut connection = Connection::open(&callgrind.server).await;
    let mut costs = Vec::new();
    for command in COMMANDS {
        let steps = (0..keys).map(|number| (command.step)(&format!("data:{number:07}")));
        let total = callgrind.count(&format!("{} {setting}", command.name), connection.pipeline(steps)).await;
        costs.push(total / keys as f64);
    }
    costs
}
