//! The server's CPU time for one use of an uncontended lock, pipelined.

use testkit::Server;

use crate::connection::Connection;
use crate::lab::{Lab, Side, Sides};
use crate::recipe::Recipe::{FencedLua, Lua, Ours};
use crate::recipe::{PAIRS, PATHS, Recipe, UPDATES};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_of_each};

const AOF: &str = "appendonly yes\nappendfsync everysec\nauto-aof-rewrite-percentage 0";

pub async fn measure(lab: &Lab, report: &mut Report) {
    let mut rows =
        cost(lab, &Sides::new(|side| vec![lab.start(side, "")]), &[&PAIRS[..], &PATHS, &UPDATES].concat()).await;
    let others = Table::new("Other paths, µs of server CPU", &[2], rows.split_off(PAIRS.len()));
    let mut alone = Table::new("Uncontended pair, µs of server CPU", &[2], rows);
    alone.chart = Some("Uncontended acquire + release, pipelined: µs of server CPU, less is better");

    let rows = cost(lab, &Sides::new(|side| with_replica(lab, side)), &PAIRS).await;
    let replicated = Table::new("Pair with a replica, µs of CPU: primary / replica", &[2, 2], rows);

    let rows = cost(lab, &Sides::new(|side| vec![lab.start(side, AOF)]), &PAIRS).await;
    let logged = Table::new("Pair with AOF, µs of server CPU", &[2], rows);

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

fn with_replica(lab: &Lab, side: Side) -> Vec<Server> {
    let primary = lab.start(side, "");
    let replica = lab.start(side, &format!("replicaof 127.0.0.1 {}", primary.port()));
    replica.wait_for_sync(&primary);
    vec![primary, replica]
}

/// For each recipe, the median µs per use on each server of its side, of which the first is the primary.
async fn cost(lab: &Lab, sides: &Sides<Vec<Server>>, recipes: &[Recipe]) -> Vec<(&'static str, Vec<f64>)> {
    let (rounds, uses) = lab.size((45, 3000), (1, 100));
    let samples = interleave(rounds, recipes, async |recipe| {
        let servers = sides.of(recipe.side());
        let (primary, replicas) = servers.split_first().expect("a primary");
        if !recipe.runs_on(primary) {
            return Vec::new();
        }
        let spent_us = || {
            replicas.iter().for_each(|replica| replica.wait_for_sync(primary));
            servers.iter().map(cpu_us).collect::<Vec<_>>()
        };
        let mut connection = Connection::open(primary).await;
        let steps = recipe.prepare(&mut connection, uses).await.flatten();
        let before = spent_us();
        connection.pipeline(steps).await;
        spent_us().iter().zip(before).map(|(after, before)| (after - before) / uses as f64).collect()
    })
    .await;
    recipes.iter().map(|recipe| recipe.name()).zip(samples.iter().map(|rounds| median_of_each(rounds))).collect()
}

/// User and system time of all threads.
fn cpu_us(server: &Server) -> f64 {
    let info = server.client().call("INFO cpu").text();
    let seconds = |field| info.lines().find_map(|line| line.strip_prefix(field)?.parse::<f64>().ok()).expect("a time");
    (seconds("used_cpu_user:") + seconds("used_cpu_sys:")) * 1e6
}
