//! Locks in the RDB and the AOF, which is where a restored backup or a server with no journal finds them.

use std::fs;

use tempfile::TempDir;
use testkit::{Reply, Server, compile, wait_until};

use crate::support::{EveryKind, Fuse, Locks, NOBODY, assert_has, assert_in, contents, rewrite_aof};

fn survives(config: &str, save: impl Fn(&Server)) {
    let mut server = Server::with(config);
    let locks = EveryKind::take(&server);
    server.client().transaction(&["SELECT 7", "LOCK.ACQUIRE far 600000"])[1].grant();
    save(&server);
    let before = contents(&server);
    server.restart_without_journal();
    assert_eq!(contents(&server), before);
    assert_eq!(server.endings(), NOBODY, "history that is loaded is not news");
    locks.assert_works_on(&server);
}

#[test]
fn every_kind_of_lock_survives_in_the_rdb() {
    survives("", |server| server.ok("SAVE"));
}

#[test]
fn every_kind_of_lock_survives_in_the_aof() {
    survives("appendonly yes", |_| ());
}

#[test]
fn locks_granted_during_a_slow_sync_survive_once_the_aof_has_them() {
    let dir = TempDir::new().unwrap();
    let builder =
        Server::builder().env("LD_PRELOAD", compile("tests/server/support/slow_disk.c", dir.path()).to_str().unwrap());
    let mut server = builder.config("appendonly yes\nappendfsync everysec").start();
    let mut client = server.client();
    wait_until("a write waits for a sync", || {
        client.call("INCR writes").int();
        client.info_number("aof_pending_bio_fsync") > 0 && client.info_number("aof_buffer_length") > 0
    });
    let locks = EveryKind::take(&server);
    server.restart_without_journal();
    locks.assert_works_on(&server);
}

#[test]
fn every_kind_of_lock_survives_an_aof_rewrite_with_the_preamble() {
    survives("appendonly yes\naof-use-rdb-preamble yes", rewrite_aof);
}

#[test]
fn every_kind_of_lock_survives_an_aof_rewrite_without_the_preamble() {
    survives("appendonly yes\naof-use-rdb-preamble no", rewrite_aof);
}

#[test]
fn a_queued_grant_is_in_the_aof_before_its_reply() {
    let mut server = Server::with("appendonly yes\nappendfsync always");
    let fuse = Fuse::lay(&server, "k");
    let mut waiter = server.wait("k", "b");
    fuse.light(&server, &[]);
    let fence = waiter.read().grant().fence;
    server.kill();
    server.restart_without_journal();
    assert_eq!(server.holder("k", "fence"), fence);
}

#[test]
fn replaying_the_aof_revives_no_lapsed_hold_and_loses_no_renewed_one() {
    let mut server = Server::with("appendonly yes");
    server.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let mut client = server.client();
    let replies = client.transaction(&["LOCK.ACQUIRE renewed 1000 OWNER a", "LOCK.RENEW renewed a 600000"]);
    assert_eq!(replies[1], 1);
    client.call("LOCK.ACQUIRE lapsed 10").grant();
    client.call("LOCK.ACQUIRE mixed 600000 OWNER long SHARED").grant();
    client.call("LOCK.ACQUIRE mixed 10 OWNER short SHARED").grant();
    client.let_pass(1000);
    server.restart_without_journal();
    assert_eq!(server.holders("renewed"), ["a"]);
    assert_eq!(server.holders("mixed"), ["long"]);
    assert_eq!(server.call("LOCK.RENEW mixed short 1000"), 0);
    assert_eq!(server.call("EXISTS lapsed"), 0);
}

#[test]
fn a_lock_that_an_rdb_gives_no_expiry_gets_it_back() {
    let mut server = Server::with("rdbchecksum no");
    server.hold("k", "a");
    let expiry = server.expiry("k");
    server.ok("SAVE");
    let path = server.dir().join("dump.rdb");
    let mut rdb = fs::read(&path).unwrap();
    let record = [&[0xfc][..], &expiry.to_le_bytes()].concat();
    let start = rdb.windows(record.len()).position(|window| window == record).unwrap();
    rdb.drain(start..start + record.len());
    fs::write(path, rdb).unwrap();
    server.restart_without_journal();
    assert_eq!(server.expiry("k"), expiry);
}

#[test]
fn a_reload_keeps_holders_and_waiters() {
    let server = Server::start();
    server.hold("k", "a");
    let mut waiter = server.wait("k", "b");
    server.ok("DEBUG RELOAD");
    server.client().let_pass(20);
    assert_eq!((server.holders("k"), server.queue("k")), (vec!["a".into()], vec!["b".into()]));
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    waiter.read().grant();
}

#[test]
fn the_digest_covers_a_locks_content() {
    let server = Server::start();
    server.hold("k", "a");
    let mut digests = vec![server.call("DEBUG DIGEST-VALUE k")];
    for change in ["LOCK.RENEW k a 700000", "LOCK.ACQUIRE k 1 OWNER a ENTRY e", "LOCK.CONVERT k a SHARED"] {
        server.call(change);
        let digest = server.call("DEBUG DIGEST-VALUE k");
        assert!(!digests.contains(&digest), "{change}");
        digests.push(digest);
    }
}

#[test]
fn after_a_restart_the_grace_holds_back_new_grants_but_not_known_holds() {
    let mut server = Server::builder().config("lock.failover-grace 600000").start();
    server.ok("CONFIG SET lock.failover-grace 0");
    server.call("LOCK.ACQUIRE known 600000 OWNER a SHARED").grant();
    server.ok("SAVE");
    server.hold("lost", "a");
    server.restart_without_journal();
    assert_in(server.stat("grace_ms_left"), 1..=600_000);
    assert_eq!(server.call("LOCK.ACQUIRE lost 1000"), Reply::Nil);
    assert_eq!(server.call("LOCK.CONVERT known a EXCLUSIVE"), Reply::Nil);
    assert_eq!(server.call("LOCK.RENEW known a 600000"), 1);
    let mut waiter = server.wait("lost", "b");
    server.ok("CONFIG SET lock.failover-grace 1");
    waiter.read().grant();
}

#[test]
fn a_change_in_a_later_format_is_named_in_the_log() {
    let aof = "*3\r\n$7\r\nlock._c\r\n$1\r\nk\r\n$1\r\n\x03\r\n";
    let server = Server::builder().config("appendonly yes").file("appendonly.aof", aof).start();
    assert_has(&server.log(), "cannot apply a change to the lock 'k': format version 3 is unknown");
    assert_eq!(server.call("DBSIZE"), 0);
}
