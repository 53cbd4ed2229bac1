//! Replicas hold the primary's very state, however they came by it.

use testkit::{Reply, Server};

use crate::support::{EveryKind, Fuse, Locks, assert_in, assert_mirrors, contents, promote, wait_for_info, write_off};

fn promote_and_use(replica: &Server, primary: &Server, locks: &EveryKind) {
    assert_mirrors(replica, primary);
    promote(replica);
    locks.assert_works_on(replica);
}

#[test]
fn every_kind_of_lock_streams_down_a_chain_whatever_the_replicas_limits() {
    let primary = Server::start();
    let middle = primary.replica("lock.max-holds 1\nlock.max-ttl 1\nlock.failover-grace 600000");
    let last = middle.replica("");
    let locks = EveryKind::take(&primary);
    assert_mirrors(&middle, &primary);
    promote_and_use(&last, &primary, &locks);
}

#[test]
fn every_kind_of_lock_arrives_by_each_kind_of_full_sync() {
    for (sync, load) in [("no", "disabled"), ("yes", "on-empty-db"), ("yes", "swapdb")] {
        let primary = Server::with(&format!("repl-diskless-sync {sync}\nlock.save-fence yes"));
        let locks = EveryKind::take(&primary);
        promote_and_use(&primary.replica(&format!("repl-diskless-load {load}")), &primary, &locks);
    }
}

/// Only the fast path's releases travel as `LOCK.RELEASE`.
#[test]
fn every_way_to_release_reaches_the_replica_and_the_aof() {
    let mut primary = Server::with("appendonly yes");
    let replica = primary.replica("");
    let mut client = primary.client();
    for (terms, release, left) in [
        ("", "LOCK.RELEASE k a", 0),
        ("ENTRY e MINHOLD 1", "lock.release k a entry e", 0),
        ("", "LOCK.MRELEASE 1 k a", 0),
        ("", "LOCK.EXEC k a RELEASE INCR count", 0),
        ("", "EVAL redis.call('LOCK.RELEASE','k','a') 0", 0),
        ("MINHOLD 600000", "LOCK.RELEASE k a", 1),
    ] {
        client.call(format!("LOCK.ACQUIRE k 600000 OWNER a {terms}")).grant();
        client.let_pass(2);
        client.call(release);
        assert_eq!(client.call("EXISTS k"), left, "{release}");
        assert_mirrors(&replica, &primary);
    }
    primary.hold("j", "a");
    let mut waiter = primary.wait("j", "b");
    assert_eq!(primary.call("LOCK.RELEASE j a"), 1);
    waiter.read().grant();
    assert_mirrors(&replica, &primary);
    assert!(replica.client().info("cmdstat_lock.release").unwrap().starts_with("calls=3,"));
    assert_eq!((replica.endings(), replica.call("LOCK.RELEASE j b").code()), (vec![], "READONLY"));
    let before = contents(&primary);
    primary.restart();
    assert_eq!(contents(&primary), before);
}

#[test]
fn a_partial_resync_brings_what_was_missed() {
    let primary = Server::start();
    let replica = primary.replica("");
    replica.freeze();
    assert_eq!(primary.call("CLIENT KILL TYPE replica"), 1);
    write_off(&primary);
    let locks = EveryKind::take(&primary);
    replica.thaw();
    wait_for_info(&primary, "sync_partial_ok", "1");
    promote_and_use(&replica, &primary, &locks);
}

#[test]
fn a_replicas_own_aof_has_the_locks() {
    let primary = Server::start();
    let mut replica = primary.replica("appendonly yes");
    wait_for_info(&replica, "aof_rewrite_scheduled", "0");
    wait_for_info(&replica, "aof_rewrite_in_progress", "0");
    let locks = EveryKind::take(&primary);
    replica.wait_for_sync(&primary);
    promote(&replica);
    replica.ok("CONFIG REWRITE");
    replica.restart();
    assert_eq!(contents(&replica), contents(&primary));
    locks.assert_works_on(&replica);
}

#[test]
fn a_lagging_replica_reaches_the_primarys_state_after_leases_have_lapsed() {
    let primary = Server::start();
    let replica = primary.replica("");
    replica.freeze();
    let mut client = primary.client();
    assert_eq!(client.transaction(&["LOCK.ACQUIRE renewed 1000 OWNER a", "LOCK.RENEW renewed a 30000"])[1], 1);
    client.call("LOCK.ACQUIRE taken 10 OWNER a").grant();
    client.call("LOCK.ACQUIRE taken 30000 OWNER b WAIT 600000").grant();
    client.call("LOCK.ACQUIRE mixed 30000 OWNER long SHARED").grant();
    client.call("LOCK.ACQUIRE mixed 10 OWNER short SHARED").grant();
    client.let_pass(1000);
    replica.thaw();
    assert_mirrors(&replica, &primary);
    assert_eq!(["renewed", "taken", "mixed"].map(|key| replica.holders(key).concat()), ["a", "b", "long"]);
}

#[test]
fn a_replica_answers_only_info_and_log_even_if_it_is_writable() {
    let primary = Server::start();
    primary.hold("k", "a");
    let replica = primary.replica("");
    for read_only in ["yes", "no"] {
        replica.ok(format!("CONFIG SET replica-read-only {read_only}"));
        for command in [
            "ACQUIRE free 1000",
            "MACQUIRE 1 free 1000",
            "RENEW k a 900000",
            "RELEASE k a",
            "CHECK k a",
            "CONVERT k a SHARED",
            "EXEC k a SET x 1",
            "AWAIT k 1",
            "BREAK k ALL",
        ] {
            assert_eq!(replica.call(format!("LOCK.{command}")).code(), "READONLY", "{command}");
        }
        assert_eq!(replica.holder("k", "client"), Reply::Nil);
        assert_eq!(replica.call("LOCK.LOG"), Reply::Array(vec![]));
    }
    assert_mirrors(&replica, &primary);
}

/// Its offset still counts what it would stream, but it has no replica to send beats or pings to.
fn with_a_quiet_stream() -> Server {
    let primary = Server::start();
    drop(primary.replica(""));
    write_off(&primary);
    primary
}

#[test]
fn a_success_replicates_even_if_it_changed_nothing_and_a_refusal_does_not() {
    let primary = with_a_quiet_stream();
    let mut client = primary.client();
    primary.hold("k", "a");
    for (command, replicates) in [
        ("LOCK.ACQUIRE k 1 OWNER a", true),
        ("LOCK.RENEW k a 1", true),
        ("LOCK.CONVERT k a EXCLUSIVE", true),
        ("LOCK.ACQUIRE k 1 WAIT 150", false),
        ("LOCK.RELEASE k b", false),
        ("LOCK.EXEC k a GET x", false),
    ] {
        let before = client.info_number("master_repl_offset");
        client.call(command);
        assert_eq!(client.info_number("master_repl_offset") > before, replicates, "{command}");
    }
}

#[test]
fn wait_covers_a_grant_that_a_timer_made() {
    let primary = Server::start();
    let replica = primary.replica("");
    let fuse = Fuse::lay(&primary, "k");
    let mut waiter = primary.blocked("LOCK.ACQUIRE k 30000 OWNER b WAIT 600000");
    // The replica acknowledges all that came before, so only the grant can hold WAIT back.
    assert_eq!(primary.client().pipeline(["SET mark 1".into(), "WAIT 1 600000".into()])[1], 1);
    replica.freeze();
    fuse.light(&primary, &[]);
    waiter.read().grant();
    assert_eq!(waiter.call("WAIT 1 50"), 0);
    replica.thaw();
    assert_eq!(waiter.call("WAIT 1 600000"), 1);
    assert_eq!(replica.holders("k"), ["b"]);
}

#[test]
fn the_bytes_replicated_for_a_command_do_not_grow_with_the_holders() {
    let primary = with_a_quiet_stream();
    let mut client = primary.client();
    let [few, many] = [1, 5000].map(|holders| {
        client.pipeline(vec!["LOCK.ACQUIRE k 600000 SHARED".into(); holders]);
        ["ACQUIRE k 600000 OWNER a SHARED", "RENEW k a 700000", "RELEASE k a", "BREAK k ALL DRAIN", "BREAK k ALL"].map(
            |command| {
                let before = client.info_number("master_repl_offset");
                client.call(format!("LOCK.{command}"));
                client.info_number("master_repl_offset") - before
            },
        )
    });
    assert_eq!(few, many);
    few.into_iter().for_each(|bytes| assert_in(bytes, 1..150));
}
