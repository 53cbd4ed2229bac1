//! Sentinels and primaries come and go, and the locks go on.

use std::time::Instant;

use testkit::network::PROXY;
use testkit::{Cluster, Sentinel, Server, Version};

use crate::clients::{Clients, Kind, SHORT, eventually};
use crate::group::{Group, Plan, System, node, stat};

alone!(
    sentinels_are_replaced_one_by_one,
    sentinels_are_all_replaced_at_once,
    sentinels_that_are_gone_for_good_are_forgotten_on_request,
    strangers_cannot_drown_out_or_forge_hellos,
    a_planned_failover_needs_no_primary_that_is_down,
    a_cluster_grows_and_shrinks,
    a_cluster_moves_a_replica_by_itself,
);

fn new_sentinel(group: &Group) -> Server {
    Sentinel::builder(&PROXY.to_string(), group.nodes[0].port(), 2, &[]).start()
}

/// Each of the first three starts before the one that it replaces stops, and each of the next three after.
fn sentinels_are_replaced_one_by_one() {
    let (mut group, clients) = Group::at_work(System::Sentinel, Plan::default());
    let start = Instant::now();
    for turn in 0..6 {
        if turn >= 3 {
            group.others[turn % 3].kill();
        }
        let new = new_sentinel(&group);
        group.nodes[0].client().let_pass(4000);
        group.others[turn % 3] = new;
        group.nodes[0].client().let_pass(3000);
    }
    eventually("it counts three again", || stat(&group.nodes[0], "witnesses") == 3);
    clients.assert_back_within(start, 0.0, 0.0);
}

/// The new ones cannot say that nobody else was the primary meanwhile, so that costs a grace.
fn sentinels_are_all_replaced_at_once() {
    let (mut group, clients) = Group::at_work(System::Sentinel, Plan::default());
    group.others.clear();
    clients.await_error("Sentinels have named it");
    group.others = Vec::from_iter((0..3).map(|_| new_sentinel(&group)));
    assert!(clients.refused_until(Kind::Short, Instant::now()) <= 43.0);
}

fn sentinels_that_are_gone_for_good_are_forgotten_on_request() {
    let (mut group, clients) = Group::at_work(System::Sentinel, Plan::default());
    group.others.clear();
    clients.await_error("if they are gone for good, send LOCK.RESUME");
    // The last of them has been silent for 5 s by then.
    eventually("none is left", || {
        group.nodes[0].call("LOCK.RESUME") == "OK" && stat(&group.nodes[0], "witnesses") == 0
    });
    clients.assert_back_within(Instant::now(), 0.0, 0.0);
    group.nodes[0].restart();
    clients.await_grants();
    clients.assert_sound();
}

fn strangers_cannot_drown_out_or_forge_hellos() {
    let (group, clients) = Group::at_work(System::Sentinel, Plan::default());
    let (start, mut stranger) = (Instant::now(), group.nodes[0].client());
    let hello = |id: &str| format!("PUBLISH __sentinel__:hello ,0,{id},7,other,{PROXY},{},7", group.nodes[0].port());
    // Redis 7.0 does not say who sent a command.
    let real =
        group.others.iter().filter(|_| Version::current().has_redis(7, 2)).map(|it| it.call("SENTINEL MYID").text());
    let forged: Vec<_> = real.map(|id| hello(&id).replace("other", Sentinel::SERVICE)).collect();
    for _ in 0..100 {
        stranger.pipeline(forged.iter().cloned().chain(vec![hello(&"f".repeat(40)); 300]));
        stranger.let_pass(80);
    }
    clients.assert_back_within(start, 0.0, 0.0);
}

fn a_planned_failover_needs_no_primary_that_is_down() {
    let node = node().config("cluster-require-full-coverage no");
    let (mut group, clients) = Group::at_work(System::Cluster, Plan { node, ..Plan::default() });
    [1, 3].into_iter().for_each(|other| group.others[other].kill());
    let (_, start) = group.hand_over(0);
    clients.assert_back_within(start, 5.0, 5.0);
}

fn cluster(config: &str) -> (Cluster, Clients) {
    let nodes = (0..6).map(|_| Cluster::node(node().config(config))).collect();
    let cluster = Cluster::form(nodes, 3, "127.0.0.1");
    let clients = Clients::start([0, 3].map(|node| cluster.nodes[node].port()));
    clients.job(SHORT);
    (cluster, clients)
}

fn join(cluster: &mut Cluster, config: &str) {
    let new = Cluster::node(node().config(config));
    cluster.nodes.iter().for_each(|other| Cluster::introduce(&new, other, "127.0.0.1"));
    cluster.nodes.push(new);
    cluster.wait_for_view(|nodes| nodes.lines().count() == cluster.nodes.len() && !nodes.contains("handshake"));
}

fn a_cluster_grows_and_shrinks() {
    let (mut cluster, clients) = cluster("");
    let start = Instant::now();
    let move_slot = |cluster: &Cluster, slot, from, to, witnesses| {
        cluster.begin_migration(slot, from, to);
        // The other nodes hear of it, and one that has lost its last slot becomes a replica.
        cluster.nodes[to].client().ok(format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(to)));
        eventually("it counts the primaries", || stat(&cluster.nodes[0], "witnesses") == witnesses);
    };
    for new in 6..10 {
        join(&mut cluster, "");
        move_slot(&cluster, new as i64, 0, new, new as i64 - 2);
    }
    for old in (6..10).rev() {
        move_slot(&cluster, old as i64, old, 0, old as i64 - 3);
        let line = format!("CLUSTER FORGET {}", cluster.id(old));
        cluster.nodes.pop();
        cluster.nodes.iter().for_each(|node| drop(node.call(&line)));
    }
    cluster.nodes[0].client().let_pass(6000);
    clients.assert_back_within(start, 0.0, start.elapsed().as_secs_f64() + 61.0);
}

fn a_cluster_moves_a_replica_by_itself() {
    const PACE: &str = "cluster-node-timeout 5000";
    let (mut cluster, clients) = cluster(PACE);
    join(&mut cluster, PACE);
    cluster.nodes[6].client().ok(format!("CLUSTER REPLICATE {}", cluster.id(0)));
    eventually("it has two replicas", || stat(&cluster.nodes[0], "awaited_replicas") == 2);
    cluster.nodes[4].kill();
    let port = i64::from(cluster.nodes[1].port());
    eventually("one has moved", || {
        [3, 6].iter().any(|&node| cluster.nodes[node].client().info_number("master_port") == port)
    });
    clients.assert_back_within(Instant::now(), 0.0, 61.0);
    assert_eq!(stat(&cluster.nodes[0], "awaited_replicas"), 1);
}
