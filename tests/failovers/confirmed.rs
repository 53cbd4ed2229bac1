//! Three nodes with `lock.confirm-replicas 1` have no grace.

use std::time::Instant;

use testkit::Server;

use crate::clients::{Clients, Kind};
use crate::group::{Group, Plan, System, node};

under_both!(the_primary_dies, each_node_restarts_with_its_journal);

fn confirming(system: System) -> (Group, Clients) {
    Group::at_work(system, Plan { replicas: 2, node: node().config("lock.confirm-replicas 1"), ..Plan::default() })
}

fn the_primary_dies(system: System) {
    let (mut group, clients) = confirming(system);
    group.nodes[0].kill();
    let (_, promoted) = group.await_promotion();
    clients.assert_back_within(promoted, 5.0, 5.0);
}

fn each_node_restarts_with_its_journal(system: System) {
    let (mut group, clients) = confirming(system);
    for stop in [Server::shut_down, Server::kill] {
        for node in [1, 2, 0] {
            let start = Instant::now();
            stop(&mut group.nodes[node]);
            group.nodes[node].restart();
            group.nodes[1..].iter().for_each(|replica| replica.wait_for_sync(&group.nodes[0]));
            // A primary confirms nothing until a replica has synced, which Redis puts off for 5 s.
            let back = start.elapsed().as_secs_f64() + 3.0;
            assert!(clients.refused_until(Kind::Short, start) <= if node == 0 { back } else { 0.0 });
            clients.assert_back_within(start, back, back);
        }
    }
}
