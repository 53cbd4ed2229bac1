//! The server's CPU time for one use of an uncontended lock, pipelined.

use testkit::Server;

use crate::connection::Connection;
use crate::lab::Lab;
use crate::lua;
use crate::recipe::Recipe::{FencedLua, Lua, Ours};
use crate::recipe::{PAIRS, PATHS, Recipe, UPDATES};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::stats::{interleave, median};

pub async fn measure(lab: &Lab, report: &mut Report) {
    let mut rows = cost(lab, &lab.server().start(), None, &[&PAIRS[..], &PATHS, &UPDATES].concat()).await;
    let others = Table::new("Other paths, µs of server CPU", &[2], rows.split_off(PAIRS.len()));
    let mut alone = Table::new("Uncontended pair, µs of server CPU", &[2], rows);
    alone.chart = Some("Uncontended acquire + release, pipelined: µs of server CPU, less is better");

    let replicated = {
        let primary = lab.server().start();
        let rows = cost(lab, &primary, Some(&primary.replica("")), &PAIRS).await;
        Table::new("Pair with a replica, µs of CPU: primary / replica", &[2, 2], rows)
    };

    let server = lab.server().config("appendonly yes\nappendfsync everysec\nauto-aof-rewrite-percentage 0").start();
    let logged = Table::new("Pair with AOF, µs of server CPU", &[2], cost(lab, &server, None, &PAIRS).await);

    for (label, table, rival, limit) in [
        ("CPU per pair, to Lua", &alone, Lua, 0.7),
        ("CPU per pair, to fenced Lua", &alone, FencedLua, 1.0 / 3.0),
        ("CPU per pair with a replica, to Lua", &replicated, Lua, 0.75),
        ("CPU per pair with AOF, to Lua", &logged, Lua, 0.75),
    ] {
        report.target(label, table.ratio(Ours.name(), rival.name()), AtMost(limit), "x");
    }
    report.tables.extend([alone, replicated, logged, others]);
}

/// For each recipe, the median µs per use on the primary and then on the replica.
async fn cost(
    lab: &Lab,
    primary: &Server,
    replica: Option<&Server>,
    recipes: &[Recipe],
) -> Vec<(&'static str, Vec<f64>)> {
    let (rounds, uses) = lab.size((15, 5000), (1, 100));
    lua::load(primary);
    let mut connection = Connection::open(primary).await;
    let servers: Vec<_> = [primary].into_iter().chain(replica).collect();
    let spent_us = || {
        replica.inspect(|replica| replica.wait_for_sync(primary));
        servers.iter().map(|server| cpu_us(server)).collect::<Vec<_>>()
    };
    let samples = interleave(rounds, recipes, async |recipe| {
        if !recipe.runs_on(primary) {
            return Vec::new();
        }
        let steps = recipe.prepare(&mut connection, uses).await.flatten();
        let before = spent_us();
        connection.pipeline(steps).await;
        spent_us().iter().zip(before).map(|(after, before)| (after - before) / uses as f64).collect()
    })
    .await;
    let medians = |rounds: Vec<Vec<f64>>| (0..rounds[0].len()).map(|at| median(rounds.iter().map(|r| r[at]))).collect();
    recipes.iter().map(|recipe| recipe.name()).zip(samples.into_iter().map(medians)).collect()
}

/// User and system time of all threads.
fn cpu_us(server: &Server) -> f64 {
    let info = server.client().call("INFO cpu").text();
    let seconds = |field| info.lines().find_map(|line| line.strip_prefix(field)?.parse::<f64>().ok()).expect("a time");
    (seconds("used_cpu_user:") + seconds("used_cpu_sys:")) * 1e6
}
