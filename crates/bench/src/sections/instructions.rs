//! The server's instructions for one use of an uncontended lock.

use crate::callgrind::Callgrind;
use crate::connection::Connection;
use crate::lab::{Lab, Sides};
use crate::recipe::{PAIRS, PATHS, Recipe, UPDATES};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};

pub async fn measure(lab: &Lab, report: &mut Report) {
    let uses = lab.size(1000, 50);
    let servers = Sides::new(|side| Callgrind::start(lab, side));
    let mut rows = Vec::new();
    for recipe in [&PAIRS[..], &PATHS, &UPDATES].concat() {
        let (callgrind, mut values) = (servers.of(recipe.side()), Vec::new());
        if recipe.runs_on(&callgrind.server) {
            let mut connection = Connection::open(&callgrind.server).await;
            let steps = recipe.prepare(&mut connection, uses).await.flatten();
            values.push(callgrind.count(recipe.name(), connection.pipeline(steps)).await / uses as f64);
        }
        rows.push((recipe.name(), values));
    }

    let others = Table::new("Other paths, instructions", &[0], rows.split_off(PAIRS.len()));
    let mut pairs = Table::new("Uncontended pair, instructions", &[0], rows);
    pairs.chart = Some("Uncontended acquire + release: server instructions, fewer is better");
    let to = |rival: Recipe| pairs.ratio(Recipe::Ours.name(), rival.name());
    report.target("Instructions per pair, to Lua", to(Recipe::Lua), AtMost(0.6), "x");
    report.target("Instructions per pair, to DELEX (a stretch)", to(Recipe::Delex), AtMost(1.0), "x");
    report.tables.extend([pairs, others]);
}
