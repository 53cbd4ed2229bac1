//! The server's CPU time for one use of an uncontended lock, pipelined.

use testkit::Server;

use crate::connection::Connection;
use crate::lab::{Lab, Side, Sides};
use crate::recipe::PAIRS;
use crate::recipe::Recipe::{Lua, Ours};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_of_each};

const AOF: &str = "appendonly yes\nappendfsync everysec\nauto-aof-rewrite-percentage 0";

pub async fn measure(lab: &Lab, report: &mut Report) {
    let alone = cost(lab, &Sides::new(|side| vec![lab.start(side, "")])).await;
    let logged = cost(lab, &Sides::new(|side| vec![lab.start(side, AOF)])).await;
    let replicated = cost(lab, &Sides::new(|side| with_replica(lab, side))).await;

    let row = |at: usize| (PAIRS[at].name(), [&alone[at][..], &logged[at], &replicated[at]].concat());
    let columns = [("alone", 2), ("with an AOF", 2), ("with a replica", 2), ("on that replica", 2)];
    let mut table = Table::new("An uncontended pair, µs of server CPU", &columns, (0..PAIRS.len()).map(row));
    table.headline("Server CPU for a pair: µs, less is better", 0, [Ours.name(), Lua.name()]);
    for (column, most) in [(0, 0.75), (2, 0.8), (1, 0.8)] {
        let label = format!("CPU {}, to Lua", columns[column].0);
        report.target(label, table.ratio(Ours.name(), Lua.name(), column), AtMost(most), "x");
    }
    report.tables.push(table);
}

fn with_replica(lab: &Lab, side: Side) -> Vec<Server> {
    let primary = lab.start(side, "");
    let replica = lab.start(side, &format!("replicaof 127.0.0.1 {}", primary.port()));
    replica.wait_for_sync(&primary);
    vec![primary, replica]
}

/// For each recipe, the median µs per use on each server of its side, of which the first is the primary.
async fn cost(lab: &Lab, sides: &Sides<Vec<Server>>) -> Vec<Vec<f64>> {
    // Each round is long enough to have its share of the journal's compacting and syncing.
    let (rounds, uses) = lab.size((9, 40_000), (1, 100));
    let samples = interleave(rounds, &PAIRS, async |recipe| {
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
    samples.iter().map(|rounds| median_of_each(rounds)).collect()
}

/// User and system time of all threads.
fn cpu_us(server: &Server) -> f64 {
    let info = server.client().call("INFO cpu").text();
    let seconds = |field| info.lines().find_map(|line| line.strip_prefix(field)?.parse::<f64>().ok()).expect("a time");
    (seconds("used_cpu_user:") + seconds("used_cpu_sys:")) * 1e6
}
