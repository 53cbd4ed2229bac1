//! What the defaults cost a primary that has a replica, beside `lock.prefer-availability yes`.

use std::time::{Duration, Instant};

use testkit::{Cluster, Sentinel, Server, wait_until};
use tokio::task::JoinSet;

use crate::callgrind::{self, Callgrind};
use crate::connection::Connection;
use crate::lab::{Lab, Side};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Table};
use crate::stats::{interleave, median_of_each};
use crate::step::{LEASE_MS, Step, TTL_MS, key, owner};

const OFF: &str = "lock.prefer-availability yes";

/// A Sentinel for a primary that has a replica. Returns once the module listens to it, if it is going to.
fn watch(lab: &Lab, primary: &Server, config: &str) -> Server {
    let sentinel = Sentinel::builder("127.0.0.1", primary.port(), 1, &[]).binary(&lab.binary).start();
    wait_until("it is watched", || config == OFF || primary.client().info_number("lock_witnesses") == 1);
    sentinel
}

pub async fn rates(lab: &Lab, report: &mut Report) {
    let (rounds, window) = lab.size((9, Duration::from_millis(200)), (1, Duration::from_millis(20)));
    let groups = ["", OFF].map(|config| {
        let primary = lab.start(Side::Ours, config);
        [primary.replica(config), watch(lab, &primary, config), primary]
    });
    let ways = [(0, LEASE_MS), (1, LEASE_MS), (0, TTL_MS)];
    let sample = async |&(group, ttl_ms): &(usize, u64)| {
        let rate = async |clients| pairs_per_second(&groups[group][2], clients, ttl_ms, window).await;
        vec![rate(1).await, rate(64).await]
    };
    let rates = interleave(rounds, &ways, sample).await;
    let names = ["the defaults", OFF, "the defaults, a long lease"];
    let columns = [("1 client", 0), ("64 clients", 0)];
    let rows = names.into_iter().zip(rates.iter().map(|rounds| median_of_each(rounds)));
    let table = Table::new("Pairs a second, with a replica under Sentinel", &columns, rows);
    for (column, (clients, _)) in columns.iter().enumerate() {
        let label = format!("Short leases with a replica, {clients}, to {OFF}");
        report.target(label, table.ratio(names[0], OFF, column), AtLeast(0.9), "x");
    }
    report.tables.push(table);
}

async fn pairs_per_second(primary: &Server, clients: usize, ttl_ms: u64, window: Duration) -> f64 {
    let mut connections = Vec::new();
    for _ in 0..clients {
        connections.push(Connection::open(primary).await);
    }
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for (number, mut connection) in connections.into_iter().enumerate() {
        tasks.spawn_local(async move {
            let (key, mut pairs) = (key(number), 0);
            while pairs == 0 || start.elapsed() < window {
                let owner = owner();
                connection.run(&Step::acquire(&key, &owner, ttl_ms, "")).await;
                connection.run(&Step::one(format!("LOCK.RELEASE {key} {owner}"))).await;
                pairs += 1;
            }
            pairs
        });
    }
    tasks.join_all().await.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Alone,
    Cluster,
    Sentinel,
}

pub async fn tax(lab: &Lab, report: &mut Report) {
    let places = [("alone", Place::Alone), ("in a cluster", Place::Cluster), ("under Sentinel", Place::Sentinel)];
    let run = async || {
        let mut rows = Vec::new();
        for (_, place) in places {
            rows.push(vec![cost_of_set(lab, place, OFF).await, cost_of_set(lab, place, "").await]);
        }
        rows
    };
    let costs =
        callgrind::medians(lab, run).await.into_iter().map(|it| vec![it[0], it[1], (it[1] / it[0] - 1.0) * 100.0]);
    let columns = [(OFF, 0), ("the defaults", 0), ("added, %", 1)];
    let table =
        Table::new("Instructions for a pipelined SET", &columns, places.map(|(name, _)| name).into_iter().zip(costs));
    report.target("Added to a pipelined SET under Sentinel", table.value("under Sentinel", 2), AtMost(10.0), "%");
    report.tables.push(table);
}

async fn cost_of_set(lab: &Lab, place: Place, config: &str) -> f64 {
    let builder = Callgrind::builder(lab, Side::Ours).config(config);
    let (server, mut peers) =
        (if place == Place::Cluster { Cluster::node(builder) } else { builder.start() }, Vec::new());
    if place == Place::Cluster {
        server.client().ok("CLUSTER ADDSLOTSRANGE 0 16383");
        wait_until("the cluster is up", || server.call("CLUSTER INFO").text().contains("cluster_state:ok"));
    } else if place == Place::Sentinel {
        peers.push(server.replica(config));
        peers.push(watch(lab, &server, config));
    }
    let (callgrind, count) = (Callgrind::of(lab, server), lab.size(5000, 50));
    let mut connection = Connection::open(&callgrind.server).await;
    let sets = || (0..count).map(|number| Step::ok(format!("SET data:{:07} value", number % 100)));
    connection.pipeline(sets()).await;
    callgrind.count(&format!("SET {} {config}", place as u8), connection.pipeline(sets())).await / count as f64
}
