//! Failovers and slot moves in a cluster.

use testkit::{Cluster, Reply, Server, wait_until};

use super::{settled, switch_on};
use crate::support::{Locks, wait_for_info};

fn beats(replica: &Server) -> Option<String> {
    replica.client().info("cmdstat_lock._ack")
}

/// By then they have listed the slots.
fn wait_for_beats_to_stop(replica: &Server) {
    wait_until("the beats have stopped", || {
        let before = beats(replica);
        replica.client().let_pass(300);
        beats(replica) == before
    });
}

#[test]
fn a_grace_follows_a_slot_that_moves() {
    let cluster = Cluster::start(2, false, "");
    let slot = cluster.slot("{a}");
    let from = cluster.owner(slot, 0);
    let (old, new) = (&cluster.nodes[from], &cluster.nodes[1 - from]);
    let heard = || new.call("CLUSTER INFO").text().contains("cluster_stats_messages_module_received");
    old.ok("CONFIG SET lock.failover-grace 600000");
    wait_until("the other node is told", heard);
    cluster.begin_migration(slot, from, 1 - from);
    cluster.finish_migration(slot, from, 1 - from);
    assert_eq!(new.call("LOCK.ACQUIRE {a}k 1"), Reply::Nil);
    // Its own slots have no grace.
    assert_eq!(cluster.owner(cluster.slot("{b}"), 0), 1 - from);
    new.hold("{b}k", "a");

    let mut waiter = new.wait("{a}k", "b");
    old.ok("CONFIG SET lock.failover-grace 0");
    waiter.read().grant();
}

#[test]
fn a_failover_needs_no_grace_nor_does_a_slot_that_is_imported_after_it() {
    let cluster = Cluster::start(2, true, "");
    let (kept, imported) = (cluster.slot("{a}"), cluster.slot("{b}"));
    let here = cluster.owner(kept, 0);
    let (old, new) = (&cluster.nodes[here], &cluster.nodes[here + 2]);
    switch_on(old, &[new]);
    old.hold("{a}k", "a");
    wait_for_beats_to_stop(new);
    new.ok("CLUSTER FAILOVER");
    wait_for_info(new, "role", "master");
    assert_eq!(settled(new, "LOCK.RENEW {a}k a 600000"), 1);
    new.call("LOCK.ACQUIRE {a}j 1 WAIT 30000").grant();

    wait_until("all know the new primary", || cluster.owner(kept, 1 - here) == here + 2);
    cluster.begin_migration(imported, 1 - here, here + 2);
    cluster.finish_migration(imported, 1 - here, here + 2);
    new.hold("{b}k", "a");
}

#[test]
fn an_old_primary_that_restarts_starts_no_grace_on_its_successor() {
    let mut cluster = Cluster::start(2, true, "");
    let here = cluster.owner(cluster.slot("{a}"), 0);
    cluster.nodes[here].kill();
    // Only now: set while it ran, the grace would have begun, and the others would rightly honour it.
    cluster.nodes[here].edit_config(|config| format!("{config}lock.failover-grace 600000\n"));
    cluster.nodes[here + 2].ok("CLUSTER FAILOVER TAKEOVER");
    let slot = cluster.nodes[here + 2].call("CLUSTER KEYSLOT {a}").int();
    wait_until("all know the new primary", || cluster.owner(slot, 1 - here) == here + 2);
    cluster.nodes[here + 2].ok("LOCK.RESUME");
    cluster.nodes[here].restart_without_journal();
    let (old, new) = (&cluster.nodes[here], &cluster.nodes[here + 2]);
    wait_for_info(old, "role", "slave");
    old.wait_for_sync(new);
    assert!(old.log().contains("a grace begins"));
    settled(new, "LOCK.ACQUIRE {a}k 1").grant();
}

#[test]
fn a_replica_that_takes_over_a_half_moved_slot_does_not_grant_what_has_left() {
    let cluster = Cluster::start(2, true, "");
    let slot = cluster.slot("{a}");
    let here = cluster.owner(slot, 0);
    let (old, new) = (&cluster.nodes[here], &cluster.nodes[here + 2]);
    switch_on(old, &[new]);
    old.hold("{a}k", "a");
    wait_for_beats_to_stop(new);
    let before = beats(new);
    cluster.begin_migration(slot, here, 1 - here);
    assert_eq!(cluster.migrate_key("{a}k", here, 1 - here), "OK");
    wait_until("the beats list the slots anew", || beats(new) != before);
    new.ok("CLUSTER FAILOVER");
    wait_for_info(new, "role", "master");
    // Valkey tells its replicas of the move.
    let reply = settled(new, "LOCK.ACQUIRE {a}k 1");
    assert!(reply == Reply::Nil || reply.code() == "ASK", "{reply:?}");
}
