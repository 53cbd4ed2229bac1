//! However Sentinel knows a node, the node knows that it is meant. The other tests' groups announce translated addresses.

use std::time::Instant;

use testkit::network::{Network, PROXY};
use testkit::{Sentinel, Server};

use crate::clients::{Clients, Kind, SHORT, eventually};
use crate::group::{follow, is_primary, node, stat};

alone!(
    nodes_go_by_host_names,
    a_primary_does_not_know_its_translated_address,
    a_successor_that_is_named_by_an_unknown_address_says_what_to_set,
    nodes_come_back_at_new_addresses,
);

const PACE: [(&str, u32); 1] = [("down-after-milliseconds", 5000)];

fn watched(nodes: Vec<Server>, host: &str) -> (Sentinel, Clients) {
    follow(&nodes[1], host, &nodes[0]);
    nodes[1].wait_for_sync(&nodes[0]);
    let group = Sentinel::watch(nodes, 3, host, &PACE);
    let clients = Clients::start(group.nodes.iter().map(Server::port));
    clients.job(SHORT);
    assert_eq!((stat(&group.nodes[0], "witnesses"), stat(&group.nodes[0], "leads")), (3, 1));
    (group, clients)
}

fn fail_over(group: &mut Sentinel, clients: &Clients) {
    group.nodes[0].kill();
    eventually("the replica is promoted", || is_primary(&group.nodes[1]));
    let promoted = Instant::now();
    assert!((30.0..=40.0).contains(&clients.refused_until(Kind::Short, promoted)));
    clients.assert_sound();
}

fn nodes_go_by_host_names() {
    let nodes = vec![node().start(), node().config("replica-announce-ip localhost").start()];
    let (mut group, clients) = watched(nodes, "localhost");
    fail_over(&mut group, &clients);
}

fn a_primary_does_not_know_its_translated_address() {
    let (nodes, mut network) = (vec![node().start(), node().start()], Network::default());
    network.connect(&nodes[0]);
    nodes[0].client().call_args(&["CONFIG", "SET", "replica-announce-ip", ""]);
    nodes[0].client().ok("CONFIG REWRITE");
    let (mut group, clients) = watched(nodes, &PROXY.to_string());
    group.nodes[0].restart();
    assert!(clients.refused_until(Kind::Short, Instant::now()) <= 5.0);
    clients.assert_sound();
}

fn a_successor_that_is_named_by_an_unknown_address_says_what_to_set() {
    let (nodes, mut network) = (vec![node().start(), node().start()], Network::default());
    network.connect(&nodes[1]);
    let (mut group, clients) = watched(nodes, "127.0.0.1");
    group.nodes[1].client().call_args(&["CONFIG", "SET", "replica-announce-ip", ""]);
    group.nodes[0].kill();
    clients.await_error(&format!("Sentinel names {PROXY}:{} as the primary", group.nodes[1].port()));
    group.nodes[1].client().ok(format!("CONFIG SET replica-announce-ip {PROXY}"));
    clients.await_grant(Kind::Short);
}

fn nodes_come_back_at_new_addresses() {
    let (mut group, clients) = watched(vec![node().start(), node().start()], "127.0.0.1");
    let start = Instant::now();
    group.nodes[1].restart_elsewhere();
    clients.add(group.nodes[1].port());
    // Its old address is written off like a replica that has died.
    clients.await_error("must be on every replica");
    clients.assert_back_within(start, 0.0, 61.0);
    fail_over(&mut group, &clients);
    group.nodes[0].restart_elsewhere();
    clients.add(group.nodes[0].port());
    assert_eq!(group.nodes[0].call("LOCK.ACQUIRE k 1").code(), "NOREPLICAS");
    follow(&group.nodes[0], "127.0.0.1", &group.nodes[1]);
    clients.await_grants();
    clients.assert_sound();
}
