//! Only a replica that would keep a grant counts towards it.

use testkit::{Cluster, Reply, Server, wait_until};

use super::{settled, switch_on, trio};
use crate::support::{Locks, assert_has};

#[track_caller]
fn assert_confirms_nothing(primary: &Server) {
    primary.ok("CONFIG SET lock.confirm-timeout 300");
    wait_until("it knows that it has too few", || {
        let reply = primary.call("LOCK.ACQUIRE {a}free 1000");
        reply != Reply::Nil && reply.error().contains("are online and able to")
    });
}

#[test]
fn a_replica_without_the_module_confirms_nothing() {
    let primary = Server::start();
    let mut replica = primary.replica("");
    switch_on(&primary, &[&replica]);
    let stranger = Server::builder().without_module().config(format!("replicaof 127.0.0.1 {}", primary.port())).start();
    stranger.wait_for_sync(&primary);
    replica.kill();
    assert_confirms_nothing(&primary);
    assert_eq!(primary.client().pipeline(["SET k 1".into(), "WAIT 1 600000".into()])[1], 1);
}

#[test]
fn a_replica_that_cannot_apply_a_change_stops_counting() {
    let primary = Server::start();
    let replica = primary.replica("replica-read-only no");
    switch_on(&primary, &[&replica]);
    // Other data under the key is no obstacle.
    replica.ok("SET k in-the-way");
    primary.hold("k", "a");
    assert_eq!(replica.holders("k"), ["a"]);
    primary.ok("DEBUG REPLICATE lock._c j garbage");
    wait_until("it has stopped counting", || primary.stat("confirming_replicas") == 0);
    assert_confirms_nothing(&primary);
    assert_has(&replica.log(), "cannot apply a change");
}

#[test]
fn a_shard_that_has_grown_needs_a_majority_of_what_it_is() {
    let nodes = (0..4).map(|_| Cluster::node(Server::builder())).collect();
    let mut cluster = Cluster::form(nodes, 1, "127.0.0.1");
    switch_on(&cluster.nodes[0], &Vec::from_iter(&cluster.nodes[1..]));
    wait_until("it has seen its shard", || cluster.nodes[0].stat("confirming_replicas") == 3);
    cluster.nodes[0].client().let_pass(1100);
    cluster.nodes[1].kill();
    settled(&cluster.nodes[0], "LOCK.ACQUIRE k 1000").grant();
    cluster.nodes[2].kill();
    wait_until("they are missed", || cluster.nodes[0].stat("confirming_replicas") == 1);
    assert_confirms_nothing(&cluster.nodes[0]);
}

#[test]
fn a_long_hold_that_an_empty_restart_loses_is_not_granted_again_after_the_grace() {
    for terms in ["600000", "1 MINHOLD 600000"] {
        let mut nodes = trio();
        nodes.iter().rev().for_each(|node| node.ok("CONFIG SET lock.failover-grace 300"));
        nodes[0].ok("CONFIG REWRITE");
        nodes[0].call(format!("LOCK.ACQUIRE k {terms}")).grant();
        nodes[0].restart_without_journal();
        let primary = &nodes[0];
        nodes[1..].iter().for_each(|replica| replica.wait_for_sync(primary));
        assert_confirms_nothing_for_long(primary);
        assert_has(&nodes[1].log(), "this replica has lost holds");
        primary.ok("LOCK.RESUME");
        settled(primary, "LOCK.ACQUIRE k 1 WAIT 600000").grant();
    }
}

/// For several times the grace.
fn assert_confirms_nothing_for_long(primary: &Server) {
    primary.ok("CONFIG SET lock.confirm-timeout 300");
    for _ in 0..5 {
        let reply = primary.call("LOCK.ACQUIRE k 1");
        assert!(reply == Reply::Nil || reply.code() == "NOREPLICAS", "{reply:?}");
        primary.client().let_pass(300);
    }
}

/// The runbook's last resort.
#[test]
fn a_promoted_replica_that_is_alone_grants_as_soon_as_it_is_told_to() {
    let [primary, successor, other] = trio();
    drop((primary, other));
    successor.ok("REPLICAOF NO ONE");
    assert_eq!(successor.call("LOCK.ACQUIRE k 1000").code(), "NOREPLICAS");
    successor.ok("CONFIG SET lock.confirm-replicas 0");
    successor.ok("LOCK.RESUME");
    successor.call("LOCK.ACQUIRE k 900000").grant();
}
