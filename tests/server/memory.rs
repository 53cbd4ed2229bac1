//! Full memory, `lock.allow-eviction`, accounting and defragmentation.

use testkit::{Reply, Server, wait_until};

use crate::support::{EveryKind, Fuse, Locks, assert_in, assert_mirrors, needs_redis};

#[test]
fn with_memory_full_holders_renew_release_and_hand_over_but_nobody_joins() {
    let primary = Server::start();
    let replica = primary.replica("maxmemory 1");
    let _fuse = Fuse::lay(&primary, "k");
    let mut waiter = primary.wait("k", "b");
    primary.ok("SET data 1");
    primary.ok("CONFIG SET maxmemory 1");
    assert_eq!(primary.call("LOCK.ACQUIRE free 1000").code(), "OOM");
    assert_eq!(primary.call("LOCK.RENEW k long 700000"), 1);
    assert_eq!(primary.call("LOCK.EXEC k long RELEASE SET data 2").code(), "OOM");
    assert_eq!(primary.call("LOCK.EXEC k long DEL data"), 1);
    assert_eq!(primary.call("LOCK.RELEASE k long"), 1);
    waiter.read().grant();
    assert_mirrors(&replica, &primary);
    assert_eq!(replica.holders("k"), ["b"]);
}

#[test]
fn an_allowed_eviction_is_logged_and_wakes_the_watcher() {
    for lazy in ["no", "yes"] {
        let server = Server::with(&format!(
            "maxmemory-policy volatile-ttl\nlock.allow-eviction yes\nlazyfree-lazy-eviction {lazy}\nmaxmemory 1gb"
        ));
        server.hold("k", "a");
        let mut watcher = server.blocked("LOCK.AWAIT k 600000");
        server.ok("CONFIG SET maxmemory 1");
        assert_eq!(watcher.read(), 1);
        assert_eq!(server.endings(), ["evicted k a"]);
        assert_eq!((server.stat("evictions"), server.stat("deletions")), (1, 0));
    }
}

#[test]
fn memory_usage_and_used_memory_count_the_holders() {
    let server = Server::start();
    let mut client = server.client();
    server.hold("plain", "a");
    assert_in(client.call("MEMORY USAGE plain").int(), 64..256);
    let before = client.info_number("used_memory");
    client.eval(
        "for i = 1, 2000 do redis.call('LOCK.ACQUIRE', 'k', 600000, 'SHARED', 'META', string.rep('m', 1000)) end",
    );
    assert_in(client.call("MEMORY USAGE k").int(), 2_000_000..3_500_000);
    // Compacting the journal has a copy of the lock for a moment.
    wait_until("it is counted once", || (2_000_000..4_000_000).contains(&(client.info_number("used_memory") - before)));
}

#[test]
fn a_large_lock_is_freed_on_another_thread() {
    let server = Server::start();
    let mut client = server.client();
    for (done, removal) in ["UNLINK k", "FLUSHALL ASYNC"].into_iter().enumerate() {
        client.pipeline(vec!["LOCK.ACQUIRE k 600000 SHARED MAXHOLD 600000 KEEPALIVE".into(); 500]);
        client.call(removal);
        wait_until("it is freed", || client.info_number("lazyfreed_objects") > done as i64);
        assert_eq!((client.call("LOCK.INFO k"), server.stat("keepalives")), (Reply::Nil, 0));
    }
}

#[test]
fn active_defrag_moves_locks_and_keeps_them_whole() {
    // Debian builds its Redis 7.0 with an allocator that cannot defragment.
    if !needs_redis(7, 2) {
        return;
    }
    let server = Server::with(
        "active-defrag-ignore-bytes 1\nactive-defrag-threshold-lower 0\nactive-defrag-cycle-min 50
         active-defrag-cycle-max 75\nactive-defrag-max-scan-fields 10\nhz 100",
    );
    let mut client = server.client();
    client.eval("for i = 1, 30000 do redis.call('LOCK.ACQUIRE', 'k' .. i, 600000, 'OWNER', 'a') end");
    let locks = EveryKind::take(&server);
    client.eval("for i = 1, 30000 do if i % 10 > 0 then redis.call('LOCK.RELEASE', 'k' .. i, 'a') end end");
    let (digest, mut waiter) = (client.call("DEBUG DIGEST"), server.wait("k10", "b"));
    client.ok("CONFIG SET activedefrag yes");
    wait_until("most keys have moved", || client.info_number("active_defrag_key_hits") > 2000);
    assert_eq!(client.call("DEBUG DIGEST"), digest);
    locks.assert_works_on(&server);
    assert_eq!(client.call("LOCK.RELEASE k10 a"), 1);
    waiter.read().grant();
}
