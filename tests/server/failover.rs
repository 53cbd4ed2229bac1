//! A change of role, by hand or by Sentinel.

use testkit::{Reply, Sentinel, Server, wait_until};

use crate::support::{EveryKind, Fuse, Locks, assert_in, assert_mirrors, promote, wait_for_info, wait_until_it_grants};

/// Redis may get to a blocked client before we do.
#[track_caller]
fn assert_turned_away(reply: &Reply) {
    assert!(["UNBLOCKED", "TRYAGAIN"].contains(&reply.code()), "{reply:?}");
}

#[test]
fn failover_moves_the_holds_and_turns_the_waiters_away() {
    let old = Server::start();
    let new = old.replica("");
    let locks = EveryKind::take(&old);
    let waiters = [old.wait("{e}mutex", "b"), old.blocked("LOCK.AWAIT {e}mutex 600000")];
    old.ok("FAILOVER");
    waiters.into_iter().for_each(|mut waiter| assert_turned_away(&waiter.read()));
    wait_for_info(&new, "role", "master");
    wait_until_it_grants(&new);
    locks.assert_works_on(&new);
    assert_mirrors(&old, &new);
    assert_eq!(old.stat("waiters") + old.stat("awaits") + old.stat("kept_places"), 0);
}

#[test]
fn a_failover_that_stalls_across_a_deadline_grants_nothing_until_it_is_aborted() {
    let primary = Server::start();
    let replica = primary.replica("");
    let mut holder = primary.client();
    holder.call("LOCK.ACQUIRE k 1 MAXHOLD 600000 KEEPALIVE").grant();
    let mut waiter = primary.blocked("LOCK.ACQUIRE k 30000 OWNER b WAIT 600000");
    replica.freeze();
    primary.ok("SET unacknowledged 1");
    primary.ok("FAILOVER");
    drop(holder);
    primary.client().let_pass(250);
    assert_eq!(primary.queue("k"), ["b"]);
    primary.ok("FAILOVER ABORT");
    waiter.read().grant();
    replica.thaw();
    assert_mirrors(&replica, &primary);
}

#[test]
fn a_demoted_server_grants_nothing_and_serves_again_once_promoted() {
    let (server, other) = (Server::with("replica-read-only no"), Server::start());
    server.hold("k", "a");
    let mut waiter = server.wait("k", "b");
    server.ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    assert_turned_away(&waiter.read());
    assert_mirrors(&server, &other);
    assert_eq!(server.call("DBSIZE"), 0);
    promote(&server);
    let fuse = Fuse::lay(&server, "k");
    let mut waiter = server.wait("k", "c");
    fuse.light(&server, &[]);
    waiter.read().grant();
}

#[test]
fn the_grace_outlasts_a_grant_that_the_failover_lost() {
    let mut old = Server::start();
    let new = old.replica("lock.failover-grace 500");
    old.hold("known", "a");
    new.wait_for_sync(&old);
    new.ok("CONFIG SET masterauth wrong masteruser nobody");
    assert_eq!(old.call("CLIENT KILL TYPE replica"), 1);
    let lost = old.call("LOCK.ACQUIRE lost 500").grant();
    old.kill();
    assert_eq!(new.call("EXISTS lost"), 0);
    new.ok("REPLICAOF NO ONE");
    assert_eq!(new.call("LOCK.RENEW known a 500"), 1);
    // Fences follow the clock in microseconds.
    assert_in(new.call("LOCK.ACQUIRE lost 500 WAIT 600000").grant().fence, lost.fence + 500_000..);
}

#[test]
fn sentinel_promotes_a_replica_that_has_the_holds_and_the_old_primary_follows() {
    let mut group = Sentinel::start(1, 1, "");
    let locks = EveryKind::take(&group.nodes[0]);
    let mut bound = group.nodes[0].client();
    bound.call("LOCK.ACQUIRE bound 1 MAXHOLD 600000 KEEPALIVE").grant();
    assert_eq!(bound.call("WAIT 1 600000"), 1);
    group.nodes[0].kill();
    wait_until("Sentinel fails over", || group.primary() == 1);
    wait_until("it is named", || group.nodes[1].stat("leads") == 1);
    group.nodes[1].ok("LOCK.RESUME");
    locks.assert_works_on(&group.nodes[1]);
    group.nodes[1].call("LOCK.ACQUIRE bound 600000 WAIT 600000").grant();
    group.nodes[0].restart();
    // Sentinel would do the same, but only after eight seconds.
    group.nodes[0].call(format!("REPLICAOF 127.0.0.1 {}", group.nodes[1].port()));
    assert_mirrors(&group.nodes[0], &group.nodes[1]);
}

/// The steps of a rolling upgrade in docs/operations.md.
#[test]
fn a_planned_sentinel_failover_loses_nothing_and_the_old_primary_grants_no_more() {
    let group = Sentinel::start(1, 1, "");
    let [old, new] = &group.nodes[..] else { panic!("two nodes") };
    let locks = EveryKind::take(old);
    // Or Sentinel might take the pause for a failure, and act first.
    group.sentinels[0].ok(format!("SENTINEL SET {} down-after-milliseconds 600000", Sentinel::SERVICE));
    let (mut operator, mut late) = (old.client(), old.client());
    operator.ok("CLIENT PAUSE 600000 WRITE");
    late.send("LOCK.ACQUIRE free 600000");
    new.client().catch_up_with(&mut operator);
    wait_until("Sentinel agrees", || {
        group.sentinels[0].call(format!("SENTINEL FAILOVER {}", Sentinel::SERVICE)) == "OK"
    });
    wait_until("Sentinel fails over", || group.primary() == 1);
    operator.ok(format!("REPLICAOF 127.0.0.1 {}", new.port()));
    operator.ok("CONFIG REWRITE");
    operator.ok("CLIENT UNPAUSE");
    let refusal = late.read();
    assert!(["READONLY", "UNBLOCKED"].contains(&refusal.code()), "{refusal:?}");
    wait_until_it_grants(new);
    locks.assert_works_on(new);
    assert_mirrors(old, new);
}

/// Silence does not show that a primary is of version 0.2.0, whose successor has no grace.
#[test]
fn a_new_replica_whose_primary_stalls_before_its_first_word_still_has_a_grace() {
    let primary = Server::start();
    primary.ok("DEBUG POPULATE 10");
    let replica = Server::with(&format!("key-load-delay 100000\nreplicaof 127.0.0.1 {}", primary.port()));
    wait_until("it is loading", || replica.log().contains("Loading DB in memory"));
    primary.call("LOCK.ACQUIRE k 30000").grant();
    primary.freeze();
    wait_for_info(&replica, "master_link_status", "up");
    replica.client().let_pass(2000);
    replica.ok("REPLICAOF NO ONE");
    assert_in(replica.stat("grace_ms_left"), 1..);
}
