//! The server's instructions for one use of an uncontended lock.

use crate::callgrind::{self, Callgrind};
use crate::connection::Connection;
use crate::lab::{Lab, Sides};
use crate::recipe::{PAIRS, PATHS, Recipe, UPDATES};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};

pub async fn measure(lab: &Lab, report: &mut Report) {
    let recipes = [&PAIRS[..], &PATHS, &UPDATES].concat();
    let costs = callgrind::medians(lab, async || costs(lab, &recipes).await).await;
    let mut rows: Vec<_> = recipes.iter().map(|recipe| recipe.name()).zip(costs).collect();

    let others = Table::new("Other paths, instructions", &[0], rows.split_off(PAIRS.len()));
    let mut pairs = Table::new("Uncontended pair, instructions", &[0], rows);
    pairs.chart = Some("Uncontended acquire + release: server instructions, fewer is better");
    let to = |rival: Recipe| pairs.ratio(Recipe::Ours.name(), rival.name());
    report.target("Instructions per pair, to Lua", to(Recipe::Lua), AtMost(0.6), "x");
    report.target("Instructions per pair, to DELEX (a stretch)", to(Recipe::Delex), AtMost(1.0), "x");
    report.tables.extend([pairs, others]);
}

/// For each recipe, its cost if the server can run it.
async fn costs(lab: &Lab, recipes: &[Recipe]) -> Vec<Vec<f64>> {
    let uses = lab.size(1000, 50);
    let servers = Sides::new(|side| Callgrind::start(lab, side));
    let mut costs = Vec::new();
    for recipe in recipes {
        let (callgrind, mut cost) = (servers.of(recipe.side()), Vec::new());
        if recipe.runs_on(&callgrind.server) {
            let mut connection = Connection::open(&callgrind.server).await;
            let steps = recipe.prepare(&mut connection, uses).await.flatten();
            cost.push(callgrind.count(recipe.name(), connection.pipeline(steps)).await / uses as f64);
        }
        costs.push(cost);
    }
    costs
}
