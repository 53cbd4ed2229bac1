//! The server's instructions for one use of an uncontended lock.

use crate::callgrind::{self, Callgrind};
use crate::connection::Connection;
use crate::lab::{Lab, Side, Sides};
use crate::recipe::{PAIRS, PATHS, Recipe, UPDATES};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::step::Step;

const WITH_UPKEEP: &str = "redis-lock, with the journal's compacting";

pub async fn measure(lab: &Lab, report: &mut Report) {
    let recipes = [&PAIRS[..], &PATHS, &UPDATES].concat();
    let costs = callgrind::medians(lab, async || costs(lab, &recipes).await).await;
    let mut rows = Vec::from_iter(recipes.iter().map(|recipe| recipe.name()).zip(costs));
    rows.insert(0, (WITH_UPKEEP, vec![cost_with_upkeep(lab).await]));
    let table = Table::new("One uncontended use", &[("server instructions", 0)], rows);
    let to_lua = |recipe: Recipe| table.ratio(recipe.name(), Recipe::Lua.name(), 0);
    report.target("Instructions for a plain pair, to Lua", to_lua(Recipe::Ours), AtMost(0.65), "x");
    let with_upkeep = table.ratio(WITH_UPKEEP, Recipe::Lua.name(), 0);
    report.target("The same with the journal's compacting", with_upkeep, AtMost(0.65), "x");
    report.target("Instructions for a mutex with META, to Lua", to_lua(Recipe::Meta), AtMost(0.7), "x");
    report.tables.push(table);
}

/// Compacting is periodic work, so this count has all such work, and enough uses to fill several logs.
async fn cost_with_upkeep(lab: &Lab) -> f64 {
    let (uses, callgrind) = (lab.size(60_000, 50), Callgrind::start(lab, Side::Ours));
    let mut connection = Connection::open(&callgrind.server).await;
    connection.run(&Step::ok("DEBUG PAUSE-CRON 0")).await;
    let steps = Recipe::Ours.prepare(&mut connection, uses).await.flatten();
    let total = callgrind.count(WITH_UPKEEP, connection.pipeline(steps)).await;
    let compactions = callgrind.server.client().info_number("lock_journal_compactions");
    assert!(compactions >= lab.size(3, 0), "only {compactions} compactions were counted");
    total / uses as f64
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
