//! Redis Cluster: slots, replicas and failover.

use testkit::{Cluster, Server, wait_until};

use crate::support::{EveryKind, Locks, assert_mirrors, contents, wait_for_info, wait_until_it_grants};

fn wait_until_it_serves(node: &Server) {
    wait_until("the node serves", || node.call("CLUSTER INFO").text().contains("cluster_state:ok"));
}

#[test]
fn commands_are_routed_by_all_their_keys() {
    let cluster = Cluster::start(2, false, "");
    let here = cluster.owner(cluster.slot("{a}"), 0);
    let (node, other) = (&cluster.nodes[here], &cluster.nodes[1 - here]);
    for command in ["ACQUIRE {a} 1", "MACQUIRE 1 {a} 1", "CHECK {a} x", "EXEC {a} x PING", "AWAIT {a} 1"] {
        assert_eq!(other.call(format!("LOCK.{command}")).code(), "MOVED", "{command}");
    }
    node.call("LOCK.MACQUIRE 2 {a}1 {a}2 600000 OWNER x").grant();
    node.ok("LOCK.EXEC {a}1 x SET {a}data 1");
    // The slot of {d} is another one on the same node.
    assert_eq!(cluster.owner(cluster.slot("{d}"), 0), here);
    for command in [
        "MACQUIRE 2 {a}3 {d} 1",
        "MRENEW 2 {a}1 {d} x 1",
        "MRELEASE 2 {a}1 {d} x",
        "EXEC {a}1 x SET {d} 1",
        "EXEC {a}1 x RELEASE MSET {a}data 2 {d} 1",
    ] {
        assert_eq!(node.call(format!("LOCK.{command}")).code(), "CROSSSLOT", "{command}");
    }
    for name in ["", "a", "{}a", "x{a}{b}", "{{a}}", "{a", "}{", "{}{a}"] {
        let reply = node.client().call_args(&["LOCK.MRELEASE", "2", "{a}", name, "nobody"]);
        assert_eq!(reply == 0, cluster.slot(name) == cluster.slot("{a}"), "{name}: {reply:?}");
    }
    node.call("LOCK.MACQUIRE +2 {a}3 {d} 1").error();
    let script = "#!lua\nreturn redis.call('LOCK.EXEC', KEYS[1], 'x', 'SET', '{d}', 1)";
    node.client().call_args(&["EVAL", script, "1", "{a}1"]).error();
    assert_eq!(node.call("DBSIZE"), 3);
}

#[test]
fn one_tick_that_grants_in_many_slots_reaches_the_replica_and_the_aof() {
    let mut cluster = Cluster::start(1, true, "appendonly yes");
    let (primary, replica) = (&cluster.nodes[0], &cluster.nodes[1]);
    let keys: Vec<_> = (0..20).map(|i| format!("k{i}")).collect();
    let mut holder = primary.client();
    holder.pipeline(keys.iter().map(|key| format!("LOCK.ACQUIRE {key} 1 MAXHOLD 600000 KEEPALIVE")));
    let waiters: Vec<_> = keys.iter().map(|key| primary.wait(key, "b")).collect();
    drop(holder);
    waiters.into_iter().for_each(|mut waiter| drop(waiter.read().grant()));
    assert_mirrors(replica, primary);
    let each_in_its_slot = |node: &Server| keys.iter().for_each(|key| assert_eq!(node.holders(key), ["b"]));
    each_in_its_slot(replica);

    let before = contents(primary);
    cluster.nodes[1].kill();
    cluster.nodes[0].restart();
    let primary = &cluster.nodes[0];
    wait_until_it_serves(primary);
    assert_eq!(contents(primary), before);
    each_in_its_slot(primary);
}

#[test]
fn cluster_failover_moves_the_holds_and_the_old_primary_grants_nothing() {
    let cluster = Cluster::start(1, true, "");
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[1]);
    let locks = EveryKind::take(old);
    let mut holder = old.client();
    holder.call("LOCK.ACQUIRE bound 1 MAXHOLD 600000 KEEPALIVE").grant();
    let waiters = [old.wait("bound", "b"), old.blocked("LOCK.AWAIT bound 600000")];
    new.wait_for_sync(old);
    new.ok("CLUSTER FAILOVER");
    for mut waiter in waiters {
        let reply = waiter.read();
        assert!(["UNBLOCKED", "TRYAGAIN", "MOVED"].contains(&reply.code()), "{reply:?}");
    }
    wait_for_info(new, "role", "master");
    wait_until_it_grants(new);
    locks.assert_works_on(new);
    new.call("LOCK.ACQUIRE bound 600000 OWNER c WAIT 600000").grant();
    old.wait_for_sync(new);
    // Gossip from before the failover can take the old primary out of service for a moment.
    wait_until_it_serves(old);
    assert_mirrors(old, new);
    assert_eq!(old.holders("bound"), ["c"]);
}

#[test]
fn a_restarted_replica_does_not_orphan_its_primarys_holds() {
    let mut cluster = Cluster::start(1, true, "");
    let mut holder = cluster.nodes[0].client();
    holder.call("LOCK.ACQUIRE k 1 OWNER a MAXHOLD 600000 KEEPALIVE").grant();
    cluster.nodes[1].wait_for_sync(&cluster.nodes[0]);
    cluster.nodes[1].ok("SAVE");
    cluster.nodes[1].restart();
    assert_mirrors(&cluster.nodes[1], &cluster.nodes[0]);
    assert_eq!(cluster.nodes[1].holder("k", "state"), "keepalive");
}

#[test]
fn in_a_moving_slot_a_request_needs_all_its_keys_on_one_node() {
    let cluster = Cluster::start(2, false, "");
    let slot = cluster.slot("{a}");
    let from = cluster.owner(slot, 0);
    let (old, new) = (&cluster.nodes[from], &cluster.nodes[1 - from]);
    ["{a}stays", "{a}goes"].iter().for_each(|key| assert_ne!(old.hold(key, "x"), 0));
    cluster.begin_migration(slot, from, 1 - from);
    assert_eq!(cluster.migrate_key("{a}goes", from, 1 - from), "OK");
    for (node, keys) in [(old, "{a}stays {a}goes"), (new, "{a}goes {a}stays")] {
        let (here, there) = keys.split_once(' ').unwrap();
        for command in
            [format!("MACQUIRE 2 {keys} 1"), format!("MRELEASE 2 {keys} x"), format!("EXEC {here} x SET {there} 1")]
        {
            let replies = node.client().pipeline(["ASKING".into(), format!("LOCK.{command}")]);
            assert_eq!(replies[1].code(), "TRYAGAIN", "{command}");
        }
        assert_eq!(node.call("DBSIZE"), 1);
    }
    assert_eq!(old.call("LOCK.MACQUIRE 2 {a}free {a}goes 1").code(), "ASK");
}
