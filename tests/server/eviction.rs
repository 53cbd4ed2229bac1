//! With no setting, an eviction ends no hold.

use testkit::{Client, Cluster, Reply, Server, wait_until};

use crate::migration::{Move, has_atomic_migration};
use crate::support::{EveryKind, Locks, NOBODY, assert_in, rewrite_aof};

const POLICIES: [&str; 7] =
    ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl", "allkeys-lru", "allkeys-lfu", "allkeys-random"];

/// Evicts every key that can be, and leaves room again.
fn evict_all(server: &Server) {
    let mut client = server.client();
    client.ok("CONFIG SET maxmemory-eviction-tenacity 100 maxmemory-policy allkeys-random maxmemory 1");
    wait_until("no key is left", || client.call("DBSIZE") == 0);
    client.ok("CONFIG SET maxmemory 1gb");
}

/// No periodic work returns the locks to their keys.
fn evict_all_for_good(server: &Server) {
    server.ok("DEBUG PAUSE-CRON 1");
    evict_all(server);
}

fn fill_cache(client: &mut Client, keys: std::ops::Range<u32>) {
    let value = "v".repeat(1000);
    for at in keys.step_by(50) {
        client
            .pipeline((at..at + 50).map(|at| format!("SET cache{at} {value} EX 100000")))
            .iter()
            .for_each(|it| assert_eq!(*it, "OK"));
    }
}

#[test]
fn under_every_policy_locks_keep_their_holders_and_the_cache_evicts_within_its_memory() {
    for (policy, lazy) in POLICIES.into_iter().zip(["no", "yes"].into_iter().cycle()) {
        let server = Server::with(&format!("maxmemory 6mb\nmaxmemory-policy {policy}\nlazyfree-lazy-eviction {lazy}"));
        let mut client = server.client();
        let locks = EveryKind::take(&server);
        client.eval("for i = 1, 500 do redis.call('LOCK.ACQUIRE', 'k' .. i, 600000, 'OWNER', 'a') end");
        let (mut waiter, mut most_aside) = (server.wait("k1", "b"), 0);
        for round in 0..6 {
            fill_cache(&mut client, round * 4000..(round + 1) * 4000);
            most_aside = most_aside.max(server.stat("aside"));
            server.hold(&format!("new{round}"), "a");
        }
        assert!(most_aside > 0 && client.info_number("evicted_keys") > 15_000, "{policy} has evicted no lock");
        wait_until("memory is within its bound", || client.info_number("used_memory") < 7 << 20);
        let others = "local n = 0 for i = 1, 500 do
            if redis.call('LOCK.CHECK', 'k' .. i, 'a') == 0 or redis.call('LOCK.INFO', 'k' .. i)[2] ~= 1 then n = n + 1 end
        end return n";
        assert_eq!(client.eval(others), 0, "{policy}");
        assert_eq!(server.call("LOCK.RELEASE k1 a"), 1);
        waiter.read().grant();
        locks.assert_works_on(&server);
        assert_eq!((server.stat("evictions"), server.stat("deletions")), (0, 0), "{policy}");
    }
}

#[test]
fn evicted_locks_return_to_their_keys_and_those_that_have_ended_go_everywhere() {
    let primary = Server::start();
    let replica = primary.replica("");
    primary.hold("k", "a");
    let expiry = primary.expiry("k");
    primary.call("LOCK.ACQUIRE brief 600000 OWNER a").grant();
    evict_all(&primary);
    assert_eq!(primary.call("LOCK.RENEW brief a 300 EXACT"), 1);
    evict_all(&primary);
    for server in [&primary, &replica] {
        wait_until("one lock is back", || server.stat("aside") == 0 && server.call("DBSIZE") == 1);
        assert_eq!(server.expiry("k"), expiry);
    }
    assert_eq!(primary.endings(), ["expired brief a"]);
}

#[test]
fn a_replica_keeps_evicted_locks_from_the_stream_or_a_full_sync_and_when_it_is_promoted() {
    let primary = Server::start();
    let streamed = primary.replica("");
    let locks = EveryKind::take(&primary);
    primary.hold("released", "a");
    evict_all(&primary);
    primary.ok("CONFIG SET maxmemory 1");
    let synced = primary.replica("");
    assert_eq!(primary.call("LOCK.RELEASE released a"), 1);
    for replica in [streamed, synced] {
        replica.wait_for_sync(&primary);
        replica.ok("REPLICAOF NO ONE");
        replica.ok("LOCK.RESUME");
        locks.assert_works_on(&replica);
        assert_eq!((replica.holders("released"), replica.stat("deletions")), (vec![], 0));
    }
}

/// Whatever follows the primary must end up with these, though ordinary commands miss a lock that is aside.
fn write_beside_evicted_locks(server: &Server) {
    server.client().pipeline(["SET set v", "RPUSH pushed data", "SET other v", "DEL spared other"].map(Into::into));
    assert_eq!(server.call("LOCK.RELEASE pushed a"), 1);
    assert_eq!(server.call("RPUSH pushed more"), 2);
}

fn assert_written_beside(server: &Server) {
    assert_eq!(["set", "spared"].map(|key| server.holders(key).join(" ")), ["a", "a"]);
    assert_eq!(server.call("GET set"), "v");
    assert_eq!(server.call("LRANGE pushed 0 -1").items(), ["data", "more"]);
}

#[test]
fn ordinary_commands_on_an_evicted_locks_key_do_the_same_on_a_replica() {
    let primary = Server::start();
    let streamed = primary.replica("hz 500");
    ["set", "pushed", "spared"].iter().for_each(|key| _ = primary.hold(key, "a"));
    evict_all_for_good(&primary);
    // The replica's periodic work has had every chance to return them.
    streamed.client().let_pass(50);
    write_beside_evicted_locks(&primary);
    primary.ok("DEBUG PAUSE-CRON 0");
    for replica in [streamed, primary.replica("")] {
        wait_until("it has the displaced lock", || replica.holders("set") == ["a"]);
        replica.wait_for_sync(&primary);
        assert_written_beside(&replica);
        assert_eq!(replica.endings(), NOBODY);
    }
}

#[test]
fn a_lock_that_is_deleted_after_its_return_is_gone_from_the_aof_too() {
    let returns: [fn(&Server); 2] = [|server| server.ok("DEBUG PAUSE-CRON 0"), |server| server.ok("SAVE")];
    for give_back in returns {
        let mut server = Server::with("appendonly yes");
        server.hold("k", "a");
        evict_all_for_good(&server);
        give_back(&server);
        wait_until("it is deleted", || server.call("DEL k") == 1);
        server.hold("k", "b");
        server.restart_without_journal();
        assert_eq!(server.holders("k"), ["b"]);
    }
}

#[test]
fn evicted_locks_are_in_the_journal_in_a_save_and_in_the_aof() {
    let save_in_child: fn(&Server) = |server| {
        server.call("BGSAVE");
        wait_until("the save has ended", || {
            server.ok("DEBUG PAUSE-CRON 0");
            server.client().info_number("rdb_bgsave_in_progress") == 0
        });
    };
    let rewrite: fn(&Server) = |server| {
        server.ok("DEBUG PAUSE-CRON 0");
        rewrite_aof(server);
    };
    let ways = [
        ("", (|_| ()) as fn(&Server), true),
        ("", |server| server.ok("SAVE"), false),
        ("", save_in_child, false),
        ("appendonly yes", |_| (), true),
        ("appendonly yes", |_| (), false),
        ("appendonly yes\naof-use-rdb-preamble no", rewrite, false),
    ];
    for (config, save, has_journal) in ways {
        let mut server = Server::with(config);
        let locks = EveryKind::take(&server);
        evict_all_for_good(&server);
        assert_in(server.stat("aside"), 10..);
        save(&server);
        if has_journal {
            server.restart()
        } else {
            server.restart_without_journal()
        }
        locks.assert_works_on(&server);
    }
}

#[test]
fn on_a_cache_a_deletion_a_flush_and_a_swap_still_mean_what_they_say() {
    let mut server = Server::start();
    server.client().transaction(&[
        "SELECT 1",
        "LOCK.ACQUIRE flushed 600000",
        "SELECT 2",
        "LOCK.ACQUIRE swapped 600000",
    ]);
    evict_all_for_good(&server);
    ["deleted", "overwritten"].iter().for_each(|key| _ = server.hold(key, "a"));
    let mut waiter = server.wait("deleted", "b");
    server.client().pipeline(["SET overwritten 1", "DEL deleted", "SELECT 1", "FLUSHDB", "SWAPDB 2 0"].map(Into::into));
    waiter.read().grant();
    wait_until("all three are logged", || server.stat("deletions") == 3);
    server.restart();
    assert_eq!(server.holders("swapped").len(), 1);
    let count =
        |db: u32| server.client().pipeline([format!("SELECT {db}"), "EXISTS overwritten flushed swapped".into()]);
    assert_eq!([count(1).remove(1), count(2).remove(1)], [0, 0]);
}

#[test]
fn an_evicted_lock_moves_with_its_slot_key_by_key() {
    let Move { cluster, slot, from, to } = Move::new(false, "");
    let (source, target) = (&cluster.nodes[from], &cluster.nodes[to]);
    source.hold("{e}k", "a");
    evict_all(source);
    source.ok("CONFIG SET maxmemory 1");
    wait_until("it is aside", || source.stat("aside") == 1);
    cluster.begin_migration(slot, from, to);
    // Memory is still full, so every command evicts the lock again.
    assert_in(source.call("LOCK.CHECK {e}k a").int(), 1..);
    assert_eq!(source.call(format!("CLUSTER GETKEYSINSLOT {slot} 10")).items(), ["{e}k"]);
    source.ok("CONFIG SET maxmemory 0");
    assert_eq!(cluster.migrate_key("{e}k", from, to), "OK");
    cluster.finish_migration(slot, from, to);
    assert_eq!(target.call("LOCK.ACQUIRE {e}k 1000"), Reply::Nil);
    assert_eq!(source.stat("aside"), 0);
}

#[test]
fn an_evicted_lock_moves_with_its_slot_atomically_and_leaves_the_old_journal() {
    if !has_atomic_migration() {
        return;
    }
    let mut it = Move::new(false, "hz 1");
    let (source, target) = it.nodes();
    let locks = EveryKind::take(source);
    evict_all(source);
    it.begin_atomic();
    it.wait_until_moved();
    locks.assert_works_on(target);
    wait_until("the source has dropped the keys", || source.call("DBSIZE") == 0);
    assert_eq!(target.call("LOCK.RELEASE {e}mutex a"), 1);

    (it.from, it.to) = (it.to, it.from);
    it.begin_atomic();
    it.wait_until_moved();
    let returned = &mut it.cluster.nodes[it.to];
    returned.restart();
    wait_until("the cluster is up", || returned.call("CLUSTER INFO").text().contains("cluster_state:ok"));
    assert_eq!(returned.holders("{e}mutex"), NOBODY);
    assert_eq!(returned.holders("{e}draining"), ["a"]);
}

#[test]
fn a_clusters_replica_keeps_a_lock_that_is_evicted_again_and_again() {
    let cluster = Cluster::start(1, true, "");
    let (primary, replica) = (&cluster.nodes[0], &cluster.nodes[1]);
    let keys = ["a", "b", "c"];
    keys.iter().for_each(|key| _ = primary.hold(key, "a"));
    primary.ok("CONFIG SET maxmemory-policy volatile-lru maxmemory 1");
    let mut client = primary.client();
    for key in keys.repeat(50) {
        assert_eq!(client.call(format!("LOCK.RENEW {key} a 30000")), 1);
        replica.wait_for_sync(primary);
        assert_eq!(keys.map(|key| replica.holders(key).concat()), ["a"; 3]);
    }
}
