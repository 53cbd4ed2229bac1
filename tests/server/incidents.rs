//! What reaches the log and `INFO lock` while no client asks for a lock.

use testkit::{Server, wait_until};

use crate::support::{Locks, assert_has, assert_in};

#[test]
fn holds_are_counted_in_every_database_among_other_keys() {
    let server = Server::start();
    server.ok("DEBUG POPULATE 5000");
    server.hold("oldest", "a");
    let mut client = server.client();
    client.let_pass(100);
    client.pipeline(["SELECT 9", "LOCK.ACQUIRE k 600000 SHARED", "LOCK.ACQUIRE k 600000 SHARED"].map(String::from));
    wait_until("all are counted", || server.stat("holds") == 3);
    let age = server.holder("oldest", "age").int();
    assert_in(server.stat("oldest_hold_ms"), age..600_000);
    server.ok("FLUSHALL");
    wait_until("none is counted", || server.stat("holds") == 0);
    assert_eq!(server.stat("oldest_hold_ms"), 0);
}

#[test]
fn a_lapse_beside_a_longer_hold_is_logged_though_nobody_touches_the_lock() {
    let server = Server::start();
    server.call("LOCK.ACQUIRE k 600000 SHARED OWNER long").grant();
    server.call("LOCK.ACQUIRE k 1 SHARED OWNER brief").grant();
    wait_until("it is logged", || server.endings() == ["expired k brief"]);
}

#[test]
fn a_failover_logs_its_grace_and_each_hold_that_it_lost() {
    let mut primary = Server::start();
    let replica = primary.replica("");
    primary.call("LOCK.ACQUIRE kept 30000 OWNER a").grant();
    replica.wait_for_sync(&primary);
    replica.ok("REPLICAOF NO ONE");
    primary.call("LOCK.ACQUIRE late 30000 OWNER b").grant();
    primary.kill();
    assert_eq!(replica.call("LOCK.RENEW kept a 30000"), 1);
    for _ in 0..2 {
        assert_eq!(replica.call("LOCK.RENEW late b 30000"), 0);
    }
    wait_until("the grace is logged", || replica.stat("graces") == 1);
    assert_eq!(replica.endings(), ["grace  ", "lost late b"]);
    assert_in(replica.stat("ms_since_lost"), 0..600_000);
}

#[test]
fn info_has_the_settings_as_they_are_now_and_no_password() {
    let server = Server::with("masterauth hunter2");
    server.ok("CONFIG SET timeout 300 lock.max-holds 7");
    let settings = server.client().info("lock_settings").unwrap();
    for setting in ["timeout=300", "lock.max-holds=7", "appendfsync=everysec"] {
        assert_has(&settings, setting);
    }
    assert!(!settings.contains("hunter2"));
}
