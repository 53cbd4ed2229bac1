//! What a server has after a restart, whatever its RDB or AOF had.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use testkit::{Cluster, Reply, Server, module_path, wait_until};

use super::{assert_held, size_on_disk};
use crate::support::{
    EveryKind, Locks, NOBODY, assert_has, assert_in, assert_mirrors, contents, wait_for_info, write_off,
};

#[test]
fn after_kill_9_the_holder_renews_and_nobody_else_gets_in() {
    let mut server = Server::start();
    let fence = server.call("LOCK.ACQUIRE k 30000 OWNER a").grant().fence;
    server.kill();
    server.restart();
    assert_held(&server);
    assert_eq!(server.holder("k", "fence"), fence);
    server.call("LOCK.ACQUIRE other 1000").grant();
}

#[test]
fn every_kind_of_lock_survives_in_every_database_with_any_files_and_either_way_of_stopping() {
    for (config, is_clean) in [("", false), ("", true), ("save 3600 1", true), ("appendonly yes", false)] {
        let mut server = Server::with(config);
        let locks = EveryKind::take(&server);
        server.client().transaction(&["SELECT 15", "LOCK.ACQUIRE far 600000 LIMIT 4 WEIGHT 2 SEATS"])[1].grant();
        let before = contents(&server);
        for _ in 0..2 {
            if is_clean {
                server.shut_down()
            } else {
                server.kill()
            }
            server.restart();
            assert_eq!(contents(&server), before, "{config}");
        }
        assert_eq!((server.endings(), server.stat("grace_ms_left")), (vec!["restarted  ".into()], 0));
        locks.assert_works_on(&server);
    }
}

#[test]
fn nothing_that_ended_comes_back_from_a_stale_rdb() {
    let mut server = Server::start();
    let endings = [
        ("released", "LOCK.RELEASE released a"),
        ("broken", "LOCK.BREAK broken ALL"),
        ("shortened", "LOCK.RENEW shortened a 1 EXACT"),
        ("deleted", "UNLINK deleted"),
        ("expired", "PEXPIREAT expired 1"),
        ("overwritten", "SET overwritten data"),
        ("renamed", "RENAME renamed new"),
        ("moved", "MOVE moved 1"),
    ];
    endings.iter().for_each(|(key, _)| _ = server.hold(key, "a"));
    server.client().transaction(&[
        "SELECT 2",
        "LOCK.ACQUIRE flushed 600000",
        "SELECT 3",
        "LOCK.ACQUIRE swapped 600000",
    ]);
    server.ok("SAVE");
    server.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    endings.iter().for_each(|(_, ending)| drop(server.call(ending)));
    server.client().transaction(&["SELECT 2", "FLUSHDB", "SWAPDB 3 4"]);
    server.client().let_pass(2);
    server.restart();
    let keys = |db: u32| server.client().pipeline([format!("SELECT {db}"), "KEYS *".into()]).remove(1);
    let expected = [&["new"][..], &["moved"], &[], &[], &["swapped"]];
    (0..).zip(expected).for_each(|(db, expected)| assert_eq!(keys(db).items(), expected, "database {db}"));
}

#[test]
fn a_hold_that_was_renewed_after_the_save_outlives_its_saved_self() {
    let mut server = Server::start();
    let mut client = server.client();
    client.pipeline(["LOCK.ACQUIRE k 2000 OWNER a", "SAVE", "LOCK.ACQUIRE k 600000 OWNER a"].map(Into::into));
    client.let_pass(2000);
    server.restart();
    assert_held(&server);
    assert_eq!(server.endings(), ["restarted  "]);
}

#[test]
fn a_users_data_under_a_held_key_is_kept_and_so_is_the_hold() {
    let mut server = Server::start();
    server.ok("SET k data");
    server.ok("SAVE");
    server.call("DEL k");
    server.hold("k", "a");
    for _ in 0..2 {
        server.restart();
        assert_held(&server);
        assert_eq!((server.call("GET k").text(), server.stat("aside")), ("data".into(), 1));
    }
    server.ok("DEBUG RELOAD");
    assert_held(&server);
    let replica = server.replica("");
    wait_until("the replica has the hold", || replica.stat("aside") == 1);
    assert_eq!((replica.holders("k"), replica.call("GET k").text()), (vec!["a".into()], "data".into()));
    server.call("DEL k");
    for server in [&server, &replica] {
        wait_until("the lock has its key again", || server.call("TYPE k") == "leaselock");
    }
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    assert_mirrors(&replica, &server);
}

#[test]
fn a_keep_alive_hold_has_its_ttl_left_after_a_restart() {
    let mut server = Server::start();
    let mut holder = server.client();
    holder.call("LOCK.ACQUIRE k 300000 OWNER a MAXHOLD 900000 KEEPALIVE").grant();
    server.restart();
    assert_eq!(server.call("LOCK.ACQUIRE k 1000"), Reply::Nil);
    assert_in(server.call("PTTL k").int(), 1..=300_001);
    assert_held(&server);
}

#[test]
fn the_first_command_after_a_start_already_sees_the_locks() {
    let mut server = Server::start();
    server.hold("stale", "a");
    server.ok("DEBUG POPULATE 300000");
    server.ok("SAVE");
    server.call("LOCK.RELEASE stale a");
    server.hold("k", "a");
    server.kill();
    let port = server.port();
    std::thread::scope(|scope| {
        scope.spawn(|| server.restart());
        let mut connection = None;
        wait_until("the server listens", || {
            connection = TcpStream::connect(("127.0.0.1", port)).ok();
            connection.is_some()
        });
        let (mut connection, mut reply) = (connection.unwrap(), [0; 200]);
        loop {
            connection.write_all(b"EXISTS k k stale\r\n").unwrap();
            let length = connection.read(&mut reply).unwrap();
            if !reply.starts_with(b"-LOADING") {
                break assert_eq!(&reply[..length], b":2\r\n");
            }
        }
    });
}

#[test]
fn module_load_restores_the_locks_before_the_next_command() {
    let mut server = Server::start();
    server.hold("k", "a");
    server.edit_config(|config| config.replace("loadmodule", "# loadmodule"));
    server.restart();
    // Valkey looks up all of a pipeline's commands at once, and a script's only as they run.
    let try_it = "EVAL return(redis.call('LOCK.ACQUIRE','k',1000)) 0".into();
    assert_eq!(server.client().pipeline([format!("MODULE LOAD {}", module_path().display()), try_it])[1], Reply::Nil);
    assert_held(&server);
}

#[test]
fn a_backup_is_restored_without_its_old_locks_or_onto_a_new_server_with_them() {
    let mut server = Server::with("save 3600 1");
    server.ok("SET data old");
    server.hold("old", "a");
    server.ok("SAVE");
    let backup = fs::read(server.dir().join("dump.rdb")).unwrap();
    server.client().pipeline(["SET data new", "LOCK.RELEASE old a"].map(Into::into));
    server.hold("k", "a");
    server.shut_down();
    fs::write(server.dir().join("dump.rdb"), &backup).unwrap();
    server.restart();
    assert_eq!((server.call("GET data").text(), server.holders("old")), ("old".into(), vec![]));
    assert_held(&server);

    let mut new = Server::builder().file("dump.rdb", backup).start();
    assert_eq!(new.holders("old"), ["a"]);
    fs::remove_file(new.dir().join("dump.rdb")).unwrap();
    new.restart();
    assert_eq!(new.holders("old"), ["a"], "it has been added to the journal");
}

#[test]
fn after_a_loss_of_power_holders_renew_and_a_grace_runs_through_further_restarts() {
    let mut server = Server::start();
    server.hold("k", "a");
    server.lose_power();
    for _ in 0..2 {
        assert_has(server.call("LOCK.ACQUIRE other 1000 WHY").error(), "LOCKBUSY grace");
        assert_in(server.stat("grace_ms_left"), 1..=30_000);
        assert_held(&server);
        server.restart();
    }
    let mut waiter = server.wait("other", "b");
    server.ok("LOCK.RESUME");
    waiter.read().grant();
    assert_has(&server.call("LOCK.LOG").items()[0].field("by").text(), "default@127.0.0.1:");
    assert_has(&server.log(), "LOCK.RESUME was sent by 'default@127.0.0.1:");
    server.shut_down();
    server.lose_power();
    assert_eq!(server.stat("grace_ms_left"), 0, "a journal that was closed has lost nothing");
}

#[test]
fn a_grace_that_is_set_follows_only_a_start_with_no_journal_or_with_peers() {
    let mut server = Server::with("lock.failover-grace 600000");
    assert_in(server.stat("grace_ms_left"), 1..);
    server.ok("LOCK.RESUME");
    server.restart();
    server.hold("k", "a");
    server.restart_without_journal();
    assert_eq!(server.call("LOCK.ACQUIRE k 1000"), Reply::Nil);

    server.ok("LOCK.RESUME");
    server.hold("k", "a");
    drop(server.replica(""));
    server.restart();
    assert_eq!(server.call("LOCK.ACQUIRE free 1000"), Reply::Nil, "the replica may have taken over");
    assert_held(&server);
}

#[test]
fn preferring_availability_deletes_the_journal_and_taking_that_back_writes_it_anew() {
    let mut server = Server::start();
    server.ok("DEBUG POPULATE 50000");
    server.hold("k", "a");
    server.ok("CONFIG SET lock.prefer-availability yes");
    assert!(!server.journal().exists());
    let locks = EveryKind::take(&server);
    server.ok("CONFIG SET lock.prefer-availability no");
    server.hold("later", "a");
    server.shut_down();
    server.restart();
    assert_held(&server);
    locks.assert_works_on(&server);

    server.edit_config(|config| format!("{config}lock.prefer-availability yes\n"));
    server.restart();
    server.hold("k", "b");
    assert!(!server.journal().exists());
}

#[test]
fn a_replica_records_what_its_primary_sends_and_starts_as_a_primary_with_a_grace() {
    for load in ["disabled", "swapdb"] {
        let primary = Server::start();
        primary.hold("k", "a");
        let mut replica = Server::with(&format!("repl-diskless-load {load}"));
        replica.hold("own", "a");
        replica.ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
        replica.wait_for_sync(&primary);
        let locks = EveryKind::take(&primary);
        replica.wait_for_sync(&primary);
        replica.restart();
        assert_in(replica.stat("grace_ms_left"), 1..=30_000);
        assert_held(&replica);
        assert_eq!(replica.holders("own"), NOBODY);
        replica.ok("LOCK.RESUME");
        locks.assert_works_on(&replica);
    }
}

#[test]
fn a_promoted_replicas_old_rdb_does_not_undo_a_shortening() {
    let primary = Server::start();
    let mut replica = primary.replica("");
    primary.call("LOCK.ACQUIRE k 900000 OWNER a LIMIT 2").grant();
    replica.wait_for_sync(&primary);
    replica.ok("SAVE");
    assert_eq!(primary.call("LOCK.RENEW k a 600000 EXACT"), 1);
    primary.call("LOCK.ACQUIRE k 600000 OWNER b LIMIT 2").grant();
    replica.wait_for_sync(&primary);
    replica.ok("REPLICAOF NO ONE");
    replica.ok("CONFIG REWRITE");
    replica.restart();
    assert_eq!(replica.holders("k"), ["a", "b"]);
    assert_in(replica.call("LOCK.CHECK k a").int(), 1..=600_000);
}

#[test]
fn a_restarted_replicas_locks_lose_to_its_primarys_unless_it_is_promoted_first() {
    let mut primary = Server::start();
    let mut replica = primary.replica("");
    primary.hold("ended", "a");
    replica.wait_for_sync(&primary);
    replica.kill();
    write_off(&primary);
    primary.call("LOCK.RELEASE ended a");
    primary.hold("k", "a");
    replica.restart();
    assert_mirrors(&replica, &primary);

    primary.hold("last", "a");
    replica.wait_for_sync(&primary);
    primary.kill();
    replica.restart();
    replica.ok("REPLICAOF NO ONE");
    wait_until("it has read its journal", || replica.holders("last") == ["a"]);
    assert_held(&replica);
    assert_eq!(replica.holders("ended"), NOBODY);
    assert_in(replica.stat("grace_ms_left"), 1..=30_000);
}

#[test]
fn a_replica_goes_on_from_where_it_was_after_clean_restarts_and_gets_restored_locks_after_a_crash() {
    let mut primary = Server::with("save 3600 1");
    let mut replica = primary.replica("save 3600 1");
    primary.hold("k", "a");
    replica.wait_for_sync(&primary);
    for server in [&mut replica, &mut primary] {
        server.shut_down();
        server.restart();
    }
    assert_mirrors(&replica, &primary);
    assert_eq!(primary.client().info_number("sync_full"), 0);
    replica.freeze();
    primary.call("LOCK.ACQUIRE unsaved 30000 OWNER a").grant();
    primary.restart();
    replica.restart();
    assert_mirrors(&replica, &primary);
    assert_eq!(replica.holders("unsaved"), ["a"]);
}

#[test]
fn a_cluster_node_restores_its_own_slots_locks_and_its_replica_stays_equal() {
    let mut cluster = Cluster::start(2, true, "cluster-node-timeout 600000");
    let (slot, from) = (cluster.slot("{a}"), cluster.owner(cluster.slot("{e}"), 0));
    assert_eq!(cluster.owner(slot, 0), from);
    let locks = EveryKind::take(&cluster.nodes[from]);
    cluster.nodes[from].hold("{a}leaves", "a");
    cluster.nodes[from].ok("SAVE");
    cluster.begin_migration(slot, from, 1 - from);
    assert_eq!(cluster.migrate_key("{a}leaves", from, 1 - from), "OK");
    cluster.finish_migration(slot, from, 1 - from);
    cluster.nodes.iter_mut().for_each(Server::restart);
    for node in &cluster.nodes {
        wait_until("the cluster is up", || node.call("CLUSTER INFO").text().contains("cluster_state:ok"));
    }
    assert_eq!(cluster.nodes[1 - from].holders("{a}leaves"), ["a"]);
    assert_eq!(cluster.nodes[from].call(format!("CLUSTER COUNTKEYSINSLOT {slot}")), 0);
    locks.assert_works_on(&cluster.nodes[from]);
    wait_for_info(&cluster.nodes[2 + from], "role", "slave");
    assert_mirrors(&cluster.nodes[2 + from], &cluster.nodes[from]);
}

#[test]
fn the_files_follow_the_live_locks_and_not_the_traffic() {
    const IDLE: u64 = 9 << 20;
    let mut server = Server::start();
    let mut client = server.client();
    let mut each_key = |body: &str| client.eval(&format!("for i = 1, 100000 do {body} end"));
    let (acquire, release) =
        ("redis.call('LOCK.ACQUIRE', 'k' .. i, 600000, 'OWNER', 'a')", "redis.call('LOCK.RELEASE', 'k' .. i, 'a')");
    server.hold("k", "a");
    each_key(&format!("{acquire} redis.call('LOCK.RENEW', 'k', 'a', 600000) {release}"));
    wait_until("the traffic is compacted away", || {
        server.stat("journal_compactions") > 0 && size_on_disk(&server) < IDLE
    });
    each_key(&format!("{acquire} redis.call('LOCK.RENEW', 'k' .. i, 'a', 700000)"));
    let before = server.call("DEBUG DIGEST");
    server.restart();
    assert_eq!((server.call("DEBUG DIGEST"), server.call("DBSIZE").int()), (before, 100_001));
    assert_in(size_on_disk(&server) as i64, IDLE as i64..);
    server.client().eval(&format!("for i = 1, 100000 do {release} end"));
    wait_until("the files have shrunk", || size_on_disk(&server) < IDLE);
    server.restart();
    assert_eq!(server.call("KEYS *").items(), ["k"]);
}

#[test]
fn a_kill_under_load_loses_no_acknowledged_grant_and_revives_no_acknowledged_release() {
    let mut server = Server::with("hz 100");
    // Large, so that logs fill up and are compacted all the time.
    let (meta, mut next) = ("m".repeat(1000), 0);
    for round in 1..=8 {
        let (mut client, first) = (server.client(), next);
        let step = |at: u32| {
            let acquire = format!("LOCK.MACQUIRE 2 a{at} b{at} 30000 OWNER o META {meta} MAXHOLD 600000 KEEPALIVE");
            [acquire, format!("LOCK.MRELEASE 2 a{0} b{0} o", at.wrapping_sub(1))]
        };
        for _ in 0..3 * round {
            client.pipeline((next..next + 100).flat_map(step));
            next += 100;
        }
        // These may or may not have run by the time of the kill.
        (next..next + 100).flat_map(step).for_each(|line| client.send(line));
        server.restart();
        let mut keys: Vec<_> = server.call("KEYS *").items().iter().map(Reply::text).collect();
        keys.sort();
        let (a, b) = keys.split_at(keys.len() / 2);
        assert!(
            (1..=2).contains(&a.len()) && a.iter().zip(b).all(|(a, b)| a[1..] == b[1..]),
            "after {first}: {keys:?}"
        );
        assert!(a.iter().all(|key| key[1..].parse::<u32>().unwrap() >= next - 1), "after {first}: {keys:?}");
        server.ok("FLUSHALL");
        next += 200;
    }
}
