//! A server whose wall clock steps.

use testkit::{Reply, Server, wait_until};

use crate::support::{Locks, assert_in, promote, rewrite_aof};
use testkit::clock::{Clock, HOUR, MS, NEW_YEAR, SECOND};

#[test]
fn a_step_forward_ends_leases_but_not_waits() {
    let clock = Clock::new();
    let server = clock.server().start();
    server.hold("short", "a");
    server.call("LOCK.ACQUIRE long 86400000").grant();
    let (mut served, _patient) = (server.wait("short", "b"), server.wait("long", "b"));
    clock.shift(HOUR);
    assert_in(served.read().grant().valid, 600_000..1_200_000);
    assert_eq!(server.queue("long"), ["b"]);
}

#[test]
fn a_step_back_lengthens_leases_but_fences_rise_and_waits_end() {
    let clock = Clock::new();
    let server = clock.server().start();
    let fence = server.hold("k", "a");
    let mut waiter = server.client();
    waiter.send("LOCK.ACQUIRE k 1000 WAIT 500");
    wait_until("the wait has begun", || server.stat("waiters") + server.stat("wait_timeouts") > 0);
    clock.shift(-HOUR);
    assert_eq!(waiter.read(), Reply::Nil);
    clock.wait_for(&server);
    assert_in(server.call("LOCK.CHECK k a").int(), 3_600_000..=4_200_000);
    assert_eq!(server.hold("next", "a"), fence + 1);
    server.call("LOCK.ACQUIRE brief 20").grant();
    server.call("LOCK.ACQUIRE brief 1000 WAIT 600000").grant();
}

#[test]
fn a_step_forward_does_not_shorten_the_grace() {
    let clock = Clock::new();
    let server = clock.server().config("lock.failover-grace 600000").start();
    clock.shift(HOUR);
    clock.wait_for(&server);
    assert_eq!(server.call("LOCK.ACQUIRE k 1000"), Reply::Nil);
}

/// How far the first fence after a restart an hour into the past is from the last one before it.
fn fence_step(config: &str, release: bool, save: fn(&Server)) -> i64 {
    let clock = Clock::new();
    let mut server = clock.server().config(config).start();
    let before = server.hold("k", "a");
    if release {
        assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    }
    save(&server);
    clock.shift(-HOUR);
    server.restart_without_journal();
    server.hold("next", "a") - before
}

#[test]
fn with_no_setting_fences_rise_across_crashes_into_the_past() {
    let clock = Clock::new();
    let mut server = clock.server().start();
    let mut last = 0;
    for hours in 1..=3 {
        let fence = server.call("LOCK.ACQUIRE k 30000 OWNER a").grant().fence;
        assert!(hours == 1 || fence == last + 1, "{fence} after {last}");
        server.call("LOCK.RELEASE k a");
        last = fence;
        clock.shift(-hours * HOUR);
        // Twice, so that the second start has the counter from a base with no lock in it.
        server.restart();
        server.call("PING");
        server.restart();
    }
}

#[test]
fn with_no_journal_a_saved_counter_a_saved_hold_or_the_aof_keeps_fences_rising() {
    assert_eq!(fence_step("lock.save-fence yes", true, |server| server.ok("SAVE")), 1);
    assert_eq!(fence_step("lock.save-fence yes\nappendonly yes", true, rewrite_aof), 1);
    assert_eq!(fence_step("", false, |server| server.ok("SAVE")), 1);
    assert_eq!(fence_step("appendonly yes", true, |_| ()), 1);
}

#[test]
fn with_none_of_those_fences_fall_with_the_clock() {
    assert_in(fence_step("", true, |server| server.ok("SAVE")), ..-HOUR / 2);
    let no_preamble = "lock.save-fence yes\nappendonly yes\naof-use-rdb-preamble no";
    assert_in(fence_step(no_preamble, true, rewrite_aof), ..-HOUR / 2);
}

#[test]
fn fences_rise_across_a_failover_to_a_server_whose_clock_is_behind() {
    let clock = Clock::new();
    clock.shift(HOUR);
    let primary = clock.server().config("lock.save-fence yes").start();
    let mut client = primary.client();
    let mut use_once = || client.transaction(&["LOCK.ACQUIRE k 30000 OWNER a", "LOCK.RELEASE k a"])[0].grant().fence;
    let synced = use_once();
    let replica = primary.replica("");
    assert_eq!(replica.stat("last_fence"), synced);
    let streamed = use_once();
    replica.wait_for_sync(&primary);
    promote(&replica);
    assert_eq!(replica.hold("k", "b"), streamed + 1);
}

#[test]
fn a_key_is_not_collected_in_the_last_millisecond_of_its_lease() {
    let clock = Clock::stopped_at(NEW_YEAR + 900);
    let server = clock.server().start();
    server.call("LOCK.ACQUIRE k 1000 OWNER a").grant();
    server.ok("SET witness 1 PX 500");
    clock.stop_at(NEW_YEAR + SECOND + 100);
    // The round that collects the witness looks at both keys.
    wait_until("expired keys are collected", || server.client().info_number("expired_keys") > 0);
    assert_eq!(server.call("DBSIZE"), 1);
    clock.stop_at(NEW_YEAR + SECOND + 5 * MS);
    wait_until("the lock is collected", || server.call("DBSIZE") == 0);
    assert_eq!(server.endings(), ["expired k a"]);
}

#[test]
fn a_stall_between_the_two_clocks_does_not_lengthen_valid() {
    let clock = Clock::new();
    let server = clock.server().config("hz 1").start();
    server.hold("k", "a");
    let (mut holder, mut waiter) = (server.client(), server.client());
    let sent = waiter.time_ms();
    waiter.block_on("LOCK.ACQUIRE k 600000 WAIT 600000");
    clock.stall(20 * MS);
    assert_eq!(holder.call("LOCK.RELEASE k a"), 1);
    let valid = waiter.read().grant().valid;
    clock.shift(0);
    assert_in(sent + valid - server.expiry("k"), ..=0);
}
