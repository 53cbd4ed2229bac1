//! `LEGACY` and `HEAL`: living beside `SET NX` locks.

use testkit::{Reply, Server};

use crate::support::{Locks, assert_in, assert_mirrors, without_cron};

#[test]
fn each_kind_of_lock_keeps_the_other_out() {
    let server = Server::start();
    server.ok("SET old token NX PX 600000");
    assert_eq!(server.call("LOCK.ACQUIRE old 1000 LEGACY"), Reply::Nil);
    server.hold("new", "a");
    assert_eq!(server.call("SET new token NX PX 1000"), Reply::Nil);
}

#[test]
fn a_waiter_is_served_however_the_string_goes() {
    let server = without_cron();
    for way in ["DEL k", "GETDEL k", "PEXPIRE k 10", "SET k other PX 10", "GETEX k PX 10", "RENAME k j", "FLUSHALL"] {
        server.ok("SET k token PX 600000");
        let mut waiter = server.blocked("LOCK.ACQUIRE k 600000 OWNER b LEGACY WAIT 600000");
        server.call(way);
        waiter.read().grant();
        assert_eq!(server.call("LOCK.RELEASE k b"), 1, "{way}");
    }
}

#[test]
fn heal_gives_a_ttl_once_on_primary_and_replica_and_logs_it() {
    let primary = Server::start();
    let replica = primary.replica("");
    primary.ok("SET k token");
    assert_eq!(primary.call("LOCK.ACQUIRE k 1000 LEGACY HEAL 600000"), Reply::Nil);
    assert_eq!(primary.call("LOCK.ACQUIRE k 1000 LEGACY HEAL 1"), Reply::Nil);
    assert_in(primary.call("PTTL k").int(), 400_000..=600_000);
    assert_eq!(primary.call("GET k"), "token");
    assert_eq!(primary.endings(), ["healed k "]);
    assert_mirrors(&replica, &primary);
}

#[test]
fn a_healing_waiter_gets_the_lock_even_if_the_ttl_is_stripped_while_it_waits() {
    let primary = Server::start();
    let replica = primary.replica("");
    for strip in ["PERSIST k", "SET k again"] {
        primary.ok("SET k token PX 600000");
        let mut waiter = primary.blocked("LOCK.ACQUIRE k 600000 LEGACY HEAL 10 WAIT 600000");
        primary.call(strip);
        waiter.read().grant();
        assert_mirrors(&replica, &primary);
    }
}
