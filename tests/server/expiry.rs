//! No lock without a TTL: the key's expiry is the end of the last hold, whatever is done to it.

use testkit::{Reply, Server, wait_until};

use crate::support::{Locks, assert_in, assert_mirrors, contents};

const MEDDLING: [&str; 6] = [
    "PERSIST k",
    "EXPIRE k 99999999",
    "PEXPIRE k 9000",
    "PEXPIREAT k 99999999999999",
    "EXPIRE k 9 LT",
    "EXPIRE k 9999 GT",
];

#[test]
fn the_expiry_is_back_before_the_next_command_on_primary_replica_and_in_the_aof() {
    let mut primary = Server::with("appendonly yes");
    let replica = primary.replica("");
    primary.hold("k", "a");
    let expiry = primary.expiry("k");
    for command in MEDDLING {
        assert_eq!(primary.client().transaction(&[command, "PEXPIRETIME k"])[1], expiry, "{command}");
        assert_mirrors(&replica, &primary);
    }
    let before = contents(&primary);
    primary.restart_without_journal();
    assert_eq!(contents(&primary), before);
}

/// The module opens only keys that are named like a lock that it has met.
#[test]
fn the_expiry_is_put_back_however_the_lock_came_by_its_name() {
    let mut primary = Server::start();
    primary.hold("k", "a");
    primary.hold("loaded", "a");
    let (dump, expiry) = (primary.call("DUMP k"), primary.expiry("k"));
    primary.ok("SAVE");
    primary.restart_without_journal();
    let replica = primary.replica("repl-diskless-load swapdb");
    assert_eq!(primary.client().call_args(&[b"RESTORE", &b"restored-here"[..], b"0", dump.bytes()]), "OK");
    primary.ok("RENAME k another-name");
    primary.hold("made-later", "a");
    for key in ["restored-here", "another-name", "loaded", "made-later"] {
        assert_eq!(primary.call(format!("PERSIST {key}")), 1);
        assert!(primary.expiry(key) >= expiry, "{key}");
    }
    assert_mirrors(&replica, &primary);
}

#[test]
fn a_script_cannot_move_the_expiry() {
    let server = Server::start();
    server.hold("k", "a");
    let script = "redis.call('PERSIST', 'k') return redis.call('PEXPIRETIME', 'k')";
    let expiry = server.expiry("k");
    assert_eq!(server.client().eval(script), expiry);
    assert_eq!(server.call("LOCK.EXEC k a PERSIST k"), 1);
    assert_eq!(server.expiry("k"), expiry);
}

#[test]
fn a_lagging_replica_keeps_a_lock_whose_meddled_expiry_has_passed() {
    let primary = Server::start();
    let replica = primary.replica("");
    primary.hold("k", "a");
    replica.freeze();
    assert_eq!(primary.call("PEXPIRE k 1000"), 1);
    primary.client().let_pass(1000);
    replica.thaw();
    assert_mirrors(&replica, &primary);
    assert_eq!(replica.holders("k"), ["a"]);
}

#[test]
fn a_writable_replica_puts_the_expiry_back_too() {
    let primary = Server::start();
    let replica = primary.replica("replica-read-only no");
    primary.hold("k", "a");
    replica.wait_for_sync(&primary);
    for command in MEDDLING {
        replica.call(command).int();
        assert_eq!(replica.expiry("k"), primary.expiry("k"), "{command}");
    }
}

#[test]
fn the_expiry_follows_the_last_hold_both_ways() {
    let server = Server::start();
    let left = |command: &str| server.client().transaction(&[command, "PTTL k"])[1].int();
    assert_in(left("LOCK.ACQUIRE k 600000 OWNER a SHARED"), 500_000..=660_000);
    assert_in(left("LOCK.ACQUIRE k 900000 OWNER b SHARED"), 800_000..=960_000);
    assert_in(left("LOCK.RELEASE k b"), 400_000..=600_001);
    assert_in(left("LOCK.RENEW k a 2000000"), 1_900_000..=2_060_000);
    assert_eq!(left("LOCK.RELEASE k a"), -2);
}

#[test]
fn a_lock_that_nobody_touches_expires_on_primary_and_replica() {
    let primary = Server::start();
    let replica = primary.replica("");
    primary.call("LOCK.ACQUIRE k 20").grant();
    replica.wait_for_sync(&primary);
    wait_until("both are empty", || primary.call("DBSIZE") == 0 && replica.call("DBSIZE") == 0);
    assert_eq!(replica.call("LOCK.INFO k"), Reply::Nil);
}

#[test]
fn other_keys_keep_the_expiry_that_they_are_given() {
    let server = Server::start();
    server.ok("SET data 1 PX 600000");
    assert_eq!(
        server.client().transaction(&["PEXPIREAT data 99999999999999", "PEXPIRETIME data"])[1],
        99_999_999_999_999
    );
    assert_eq!(server.client().transaction(&["PERSIST data", "PTTL data"]), [1, -1]);
}
