//! Slots that move, key by key.

use std::time::Instant;

use testkit::{Cluster, Reply, Server};

use crate::clients::{Clients, LONG, SHORT, TAG, eventually};
use crate::group::{is_primary, node, stat};

alone!(a_slot_moves_with_its_jobs, a_half_moved_slot_outlasts_a_failover_and_its_grace);

fn cluster() -> (Cluster, i64) {
    let nodes = (0..6).map(|_| Cluster::node(node().config("cluster-node-timeout 5000"))).collect();
    let cluster = Cluster::form(nodes, 3, "127.0.0.1");
    let slot = cluster.slot(TAG);
    (cluster, slot)
}

fn a_slot_moves_with_its_jobs() {
    let (cluster, slot) = cluster();
    let clients = Clients::start(cluster.nodes[..2].iter().map(Server::port));
    [LONG, SHORT].into_iter().for_each(|ttl| clients.job(ttl));
    let start = Instant::now();
    cluster.begin_migration(slot, 0, 1);
    while let [key] = cluster.nodes[0].call(format!("CLUSTER GETKEYSINSLOT {slot} 1")).items() {
        cluster.migrate_key(&key.text(), 0, 1).text();
    }
    cluster.finish_migration(slot, 0, 1);
    clients.assert_back_within(start, 5.0, 5.0);
}

fn a_half_moved_slot_outlasts_a_failover_and_its_grace() {
    let (mut cluster, slot) = cluster();
    let key = format!("{TAG}moved");
    eventually("it grants", || {
        matches!(cluster.nodes[0].call(format!("LOCK.ACQUIRE {key} 600000 OWNER a")), Reply::Array(_))
    });
    cluster.begin_migration(slot, 0, 1);
    assert_eq!(cluster.migrate_key(&key, 0, 1), "OK");
    cluster.nodes[0].kill();
    let successor = &cluster.nodes[3];
    eventually("the replica takes over", || is_primary(successor));
    // Its other slots are free again.
    eventually("its grace is over", || matches!(successor.call("LOCK.ACQUIRE {f}free 1"), Reply::Array(_)));
    assert_eq!(stat(successor, "grace_ms_left"), 0);
    // Valkey tells its replicas of the move.
    let reply = successor.call(format!("LOCK.ACQUIRE {key} 1 WHY"));
    assert!(reply.error().starts_with("LOCKBUSY grace") || reply.code() == "ASK", "{reply:?}");

    cluster.begin_migration(slot, 3, 1);
    cluster.finish_migration(slot, 3, 1);
    eventually("the slot is free again", || {
        matches!(cluster.nodes[1].call(format!("LOCK.ACQUIRE {TAG}new 1")), Reply::Array(_))
    });
    assert_eq!(cluster.nodes[1].call(format!("LOCK.RENEW {key} a 30000")), 1);
}
