//! Who may carry on at once, and who must sit out the grace.

use testkit::{Reply, Sentinel, Server, wait_until};

use super::{settled, switch_on, trio, unconfirmed};
use crate::support::{Locks, assert_has, assert_in, wait_for_info};

fn follow(replica: &Server, primary: &Server) {
    replica.ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
}

/// Breaks a replica's link and keeps it from coming back, with its memory and its primary unchanged.
fn cut_off(replica: &Server) {
    replica.ok("CONFIG SET masterauth wrong masteruser nobody");
    replica.call("CLIENT KILL TYPE master");
}

fn mend(replica: &Server) {
    replica.client().call_args(&["CONFIG", "SET", "masterauth", "", "masteruser", ""]);
}

#[track_caller]
fn assert_carries_on(primary: &Server) {
    settled(primary, "LOCK.ACQUIRE fresh 1 WAIT 600000").grant();
    assert_eq!(primary.call("LOCK.RENEW k a 600000"), 1);
    assert_eq!(primary.call("LOCK.ACQUIRE k 1"), Reply::Nil);
    assert!(!primary.log().contains("a grace begins: grants may"), "{}", primary.log());
}

#[track_caller]
fn assert_sits_out(primary: &Server) {
    wait_until("the grace runs", || (1..600_000).contains(&primary.stat("grace_ms_left")));
    assert_eq!(settled(primary, "LOCK.ACQUIRE k 1 OWNER b"), Reply::Nil);
    assert_eq!(primary.call("LOCK.AWAIT k 20"), 0);
    wait_until("the log tells", || primary.log().contains("a grace begins: grants may have been lost"));
}

/// `k` is held, and only the primary and `first` know.
fn with_a_lagging_replica() -> [Server; 3] {
    let [primary, first, lagging] = trio();
    primary.hold("old", "a");
    lagging.wait_for_sync(&primary);
    cut_off(&lagging);
    primary.hold("k", "a");
    [primary, first, lagging]
}

#[test]
fn after_an_ordinary_failover_holders_carry_on_and_there_is_no_grace() {
    let [mut primary, first, lagging] = with_a_lagging_replica();
    primary.kill();
    first.ok("REPLICAOF NO ONE");
    assert_eq!([first.call("LOCK.CHECK k a").code(), first.call("LOCK.ACQUIRE j 1").code()], ["NOREPLICAS"; 2]);
    first.ok("CONFIG RESETSTAT");
    mend(&lagging);
    follow(&lagging, &first);
    assert_carries_on(&first);
}

#[test]
fn planned_failovers_there_and_back_need_no_grace() {
    let [primary, first, _second] = trio();
    primary.hold("k", "a");
    for (old, new) in [(&primary, &first), (&first, &primary)] {
        old.ok(format!("FAILOVER TO 127.0.0.1 {}", new.port()));
        wait_for_info(new, "role", "master");
        wait_for_info(old, "master_failover_state", "no-failover");
        assert_carries_on(new);
    }
}

/// Without the pause, the other replica gets ahead of the promoted one before Sentinel tells it.
#[test]
fn a_failover_that_sentinel_is_asked_for_needs_no_grace_if_writes_are_paused() {
    let group = Sentinel::start(1, 2, "");
    let [primary, first, second] = &group.nodes[..] else { unreachable!() };
    let sentinel = &group.sentinels[0];
    sentinel.ok(format!("SENTINEL SET {} failover-timeout 600000 down-after-milliseconds 600000", Sentinel::SERVICE));
    switch_on(primary, &[first, second]);
    primary.hold("k", "a");
    primary.ok("CLIENT PAUSE 600000 WRITE");
    let offset = |server: &Server| server.client().info_number("master_repl_offset");
    wait_until("the replicas have everything", || [offset(first), offset(second)] == [offset(primary); 2]);
    wait_until("Sentinel agrees", || sentinel.call(format!("SENTINEL FAILOVER {}", Sentinel::SERVICE)) == "OK");
    wait_until("Sentinel names another primary", || group.primary() != 0);
    assert_carries_on(&group.nodes[group.primary()]);
}

#[test]
fn a_lagging_replica_that_is_promoted_grants_and_renews_nothing_nor_does_its_successor() {
    let [mut primary, first, lagging] = with_a_lagging_replica();
    primary.kill();
    mend(&lagging);
    lagging.ok("REPLICAOF NO ONE");
    follow(&first, &lagging);
    assert_sits_out(&lagging);
    for command in ["RENEW old a 1", "ACQUIRE old 1 OWNER a", "CONVERT old a SHARED", "EXEC old a INCR n"] {
        assert_has(lagging.call(format!("LOCK.{command}")).error(), "NOREPLICAS this primary may have lost grants");
    }
    lagging.ok(format!("FAILOVER TO 127.0.0.1 {}", first.port()));
    wait_for_info(&first, "role", "master");
    assert_sits_out(&first);

    let (mut waiter, mut watcher) =
        (first.blocked("LOCK.ACQUIRE k 1 WAIT 600000"), first.blocked("LOCK.AWAIT j 600000"));
    first.ok("CONFIG SET lock.failover-grace 1");
    waiter.read().grant();
    assert_eq!(watcher.read(), 1);
    wait_until("the log tells", || first.log().contains("the grace has ended"));
}

#[test]
fn a_primary_that_restarts_empty_or_stale_sits_out_a_grace_that_its_replicas_start() {
    for saves in [false, true] {
        let [mut primary, first, second] = trio();
        primary.ok("CONFIG REWRITE");
        // The child that fed the replicas may not have been reaped yet.
        wait_until("it has saved", || !saves || primary.call("SAVE") == "OK");
        primary.hold("k", "a");
        [&first, &second].into_iter().for_each(cut_off);
        primary.restart_without_journal();
        primary.client().let_pass(20);
        assert_eq!(primary.stat("grace_ms_left"), 600_000);
        mend(&first);
        assert_sits_out(&primary);
    }
}

#[test]
fn a_replica_that_restarted_from_a_stale_file_is_no_witness_though_it_continues() {
    let [mut primary, mut first, lagging] = trio();
    first.ok("CONFIG REWRITE");
    first.ok("SAVE");
    lagging.wait_for_sync(&primary);
    cut_off(&lagging);
    primary.hold("k", "a");
    primary.kill();
    first.restart();
    mend(&lagging);
    lagging.ok("REPLICAOF NO ONE");
    follow(&first, &lagging);
    assert_sits_out(&lagging);
    assert_eq!(lagging.client().info_number("sync_full"), 0);
}

#[test]
fn an_old_primary_is_not_vouched_for_by_a_replica_that_comes_back_from_a_newer_one() {
    let [primary, first, second] = trio();
    primary.call("LOCK.ACQUIRE warm 1").grant();
    second.wait_for_sync(&primary);
    cut_off(&second);
    first.wait_for_sync(&primary);
    first.ok("REPLICAOF NO ONE");
    mend(&second);
    follow(&second, &first);
    settled(&first, "LOCK.ACQUIRE k 600000 OWNER a").grant();
    follow(&second, &primary);
    assert_sits_out(&primary);
}

/// A renewal that is written but not confirmed would carry the hold through the grace, though it may have ended.
#[test]
fn an_old_primary_writes_no_renewal_while_its_only_trusted_replica_is_silent() {
    let [primary, silent, mut restarted] = trio();
    restarted.ok("CONFIG REWRITE");
    primary.hold("k", "a");
    silent.freeze();
    restarted.restart();
    assert_sits_out(&primary);
    assert_has(primary.call("LOCK.RENEW k a 600000").error(), "NOREPLICAS this primary may have lost grants");
    silent.thaw();
    assert_eq!(settled(&primary, "LOCK.RENEW k a 600000"), 1);
}

#[test]
fn a_replica_that_lost_its_memory_over_a_grace_ago_is_still_no_witness() {
    let [mut primary, mut first, lagging] = trio();
    first.ok("CONFIG REWRITE");
    first.ok("SAVE");
    lagging.wait_for_sync(&primary);
    primary.kill();
    first.restart();
    first.client().let_pass(60);
    lagging.ok("CONFIG SET lock.failover-grace 50");
    lagging.ok("REPLICAOF NO ONE");
    follow(&first, &lagging);
    settled(&lagging, "LOCK.ACQUIRE k 50 WAIT 600000").grant();
    assert_has(&first.log(), "this replica has lost its memory");
}

#[test]
fn a_replica_that_restarts_beside_a_sound_one_costs_nothing_and_can_soon_take_over() {
    let [mut primary, mut first, second] = trio();
    first.ok("CONFIG REWRITE");
    primary.hold("k", "a");
    first.restart();
    first.wait_for_sync(&primary);
    wait_until("it counts again", || primary.stat("confirming_replicas") == 2);
    switch_on(&primary, &[&first]);
    cut_off(&second);
    first.wait_for_sync(&primary);
    primary.kill();
    first.ok("REPLICAOF NO ONE");
    mend(&second);
    follow(&second, &first);
    assert_carries_on(&first);
}

#[test]
fn a_demoted_primary_keeps_no_promise() {
    let [primary, first, second] = trio();
    primary.hold("k", "a");
    [&first, &second].into_iter().for_each(Server::freeze);
    let clients = ["LOCK.ACQUIRE j 600000", "LOCK.EXEC k a INCR n"].map(|line| unconfirmed(&primary, line));
    follow(&primary, &first);
    for mut client in clients {
        assert!(matches!(client.try_read(), Ok(Reply::Error(_)) | Err(_)));
    }
    assert_eq!(primary.stat("unconfirmed"), 0);
}

#[test]
fn with_confirming_off_a_plain_await_sleeps_through_the_grace_too() {
    let server = Server::with("lock.failover-grace 600000");
    let mut watcher = server.blocked("LOCK.AWAIT k 600000");
    assert_has(&server.log(), "a grace begins: no lock is granted for");
    assert_eq!([server.call("LOCK.AWAIT k 0"), server.call("LOCK.AWAIT k 0 ENDED 1")], [0, 1]);
    assert_in(server.stat("grace_ms_left"), 1..);
    server.ok("CONFIG SET lock.failover-grace 1");
    assert_eq!(watcher.read(), 1);
    assert_has(&server.log(), "the grace has ended");
}
