//! `KEEPALIVE`: a hold lasts while its connection does, and for `ttl` once that is gone in any way.

use testkit::{Client, Reply, Server, wait_until};

use crate::support::{Locks, assert_in, assert_mirrors, hang_up, rewrite_aof, wait_for_info, without_cron, write_off};

/// With a cap of an hour.
fn keep_alive(server: &Server, key: &str, ttl: i64) -> Client {
    let mut client = server.client();
    client.call(format!("LOCK.ACQUIRE {key} {ttl} OWNER a MAXHOLD 3600000 KEEPALIVE")).grant();
    client
}

/// Checks that `cut` makes a hold with a ten-minute `ttl` end ten minutes later, on the server that it returns.
#[track_caller]
fn assert_counts_from<'a>(mut clock: Client, key: &str, cut: impl FnOnce() -> &'a Server) {
    clock.let_pass(5);
    let before = clock.time_ms();
    let server = cut();
    wait_until("the hold is orphaned", || server.expiry(key) < before + 3_000_000);
    assert_in(server.expiry(key), before + 600_000..=server.client().time_ms() + 600_001);
    assert_eq!(server.holder(key, "state"), "held");
}

#[test]
fn the_hold_outlasts_its_ttl_and_ends_when_the_connection_closes() {
    let server = without_cron();
    let mut holder = keep_alive(&server, "k", 10);
    let mut waiter = server.wait("k", "b");
    holder.let_pass(100);
    assert_eq!(server.holder("k", "state"), "keepalive");
    assert_in(holder.call("LOCK.CHECK k a").int(), 1..=10);
    drop(holder);
    waiter.read().grant();
    assert_eq!(server.endings(), ["disconnected k a"]);
}

#[test]
fn a_closed_connection_leaves_one_ttl_on_primary_and_replica() {
    let primary = Server::start();
    let replica = primary.replica("");
    let holder = keep_alive(&primary, "k", 600_000);
    assert_counts_from(primary.client(), "k", || {
        drop(holder);
        &primary
    });
    assert_mirrors(&replica, &primary);
}

#[test]
fn maxhold_ends_the_hold_of_a_connection_that_stays_open() {
    let server = without_cron();
    let mut hung = server.client();
    let first = hung.call("LOCK.ACQUIRE k 10 OWNER a MAXHOLD 100 KEEPALIVE").grant();
    assert_in(server.call("LOCK.ACQUIRE k 600000 WAIT 600000").grant().fence, first.fence + 100_000..);
    assert_eq!((hung.call("LOCK.CHECK k a").int(), server.stat("keepalives")), (0, 0));
}

#[test]
fn the_hold_survives_a_stall_a_pause_and_a_reset() {
    let server = Server::start();
    let mut holder = keep_alive(&server, "k", 10);
    let _waiter = server.wait("k", "b");
    server.ok("DEBUG SLEEP 0.1");
    server.ok("CLIENT PAUSE 100 WRITE");
    server.ok("SET after-the-pause 1");
    assert_eq!(holder.call("RESET"), "RESET");
    holder.let_pass(150);
    assert_eq!(server.holders("k"), ["a"]);
}

#[test]
fn a_release_on_another_connection_leaves_nothing_to_keep_alive() {
    let server = Server::start();
    let first = keep_alive(&server, "k", 10);
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    assert_eq!((server.call("EXISTS k").int(), server.stat("keepalives")), (0, 0));
    let mut second = keep_alive(&server, "k", 10);
    hang_up(&server, first);
    second.let_pass(150);
    assert_eq!(server.holder("k", "state"), "keepalive");
}

#[test]
fn a_renewal_moves_the_binding_to_its_own_connection() {
    let server = Server::start();
    let (first, mut second) = (keep_alive(&server, "k", 10), server.client());
    assert_eq!(second.call("LOCK.RENEW k a 10 KEEPALIVE"), 1);
    hang_up(&server, first);
    second.let_pass(150);
    assert_eq!(server.holder("k", "client"), second.id());
    drop(second);
    assert_eq!(server.call("LOCK.AWAIT k 600000"), 1);
}

#[test]
fn a_queued_grant_is_bound_to_the_waiter_and_not_to_the_releaser() {
    let server = Server::start();
    let mut releaser = keep_alive(&server, "x", 10);
    let mut waiter = server.blocked("LOCK.MACQUIRE 2 x y 10 MAXHOLD 600000 KEEPALIVE WAIT 600000");
    assert_eq!(releaser.call("LOCK.RELEASE x a"), 1);
    waiter.read().grant();
    hang_up(&server, releaser);
    waiter.let_pass(50);
    assert_eq!([server.holder("x", "client"), server.holder("y", "client")], [waiter.id(); 2]);
    drop(waiter);
    wait_until("both keys are gone", || server.call("EXISTS x y") == 0);
}

#[test]
fn the_servers_idle_timeout_ends_the_hold() {
    let server = Server::start();
    let _holder = keep_alive(&server, "k", 10);
    let steps = ["CONFIG SET timeout 1", "LOCK.ACQUIRE k 600000 WAIT 600000", "CONFIG SET timeout 0"];
    server.client().pipeline(steps.map(Into::into))[1].grant();
    assert_eq!(server.endings(), ["disconnected k a"]);
}

#[test]
fn a_restart_leaves_one_ttl_from_the_restart() {
    let clock = Server::start();
    type Save = fn(&Server);
    let saves: [(&str, Save); 4] = [
        ("", |server| server.ok("SAVE")),
        ("appendonly yes", |_| ()),
        ("appendonly yes", rewrite_aof),
        ("appendonly yes\naof-use-rdb-preamble no", rewrite_aof),
    ];
    for (config, save) in saves {
        let mut server = Server::with(config);
        let _holder = keep_alive(&server, "k", 600_000);
        save(&server);
        assert_counts_from(clock.client(), "k", || {
            server.restart_without_journal();
            &server
        });
    }
}

#[test]
fn a_failover_leaves_one_ttl_from_the_promotion_although_the_connection_stays_open() {
    let old = Server::start();
    let new = old.replica("");
    let _holder = keep_alive(&old, "k", 600_000);
    assert_mirrors(&new, &old);
    assert_counts_from(old.client(), "k", || {
        old.ok("FAILOVER");
        &new
    });
    assert_mirrors(&old, &new);
    assert_eq!(old.stat("keepalives"), 0);
}

#[test]
fn a_binding_that_came_by_full_sync_is_undone_at_promotion_and_not_before() {
    for load in ["disabled", "swapdb"] {
        let primary = Server::start();
        let _early = keep_alive(&primary, "early", 600_000);
        let replica = primary.replica(&format!("repl-diskless-load {load}\nreplica-read-only no"));
        // With the same history, `swapdb` loads in the background and goes on serving the old keys.
        primary.ok("CONFIG SET repl-backlog-size 16384");
        replica.freeze();
        assert_eq!(primary.call("CLIENT KILL TYPE replica"), 1);
        write_off(&primary);
        let _late = keep_alive(&primary, "late", 600_000);
        primary.client().pipeline(vec![format!("SET filler {}", "x".repeat(20_000)); 20]);
        replica.thaw();
        wait_for_info(&primary, "sync_full", "2");
        replica.wait_for_sync(&primary);
        replica.client().let_pass(150);
        assert_mirrors(&replica, &primary);
        assert_counts_from(primary.client(), "late", || {
            replica.ok("REPLICAOF NO ONE");
            &replica
        });
        wait_until("the other hold is orphaned too", || replica.holder("early", "state") == "held");
    }
}

#[test]
fn a_key_that_moves_loses_its_binding() {
    let server = without_cron();
    for moves in [&["RENAME k moved", "RENAME moved k"][..], &["SWAPDB 0 1", "SWAPDB 0 1"], &["MOVE k 1", "SWAPDB 0 1"]]
    {
        let _holder = keep_alive(&server, "k", 600_000);
        assert_counts_from(server.client(), "k", || {
            server.client().transaction(moves);
            &server
        });
        assert_eq!((server.call("DEL k").int(), server.stat("keepalives")), (1, 0));
    }
    assert_eq!(server.call("LOCK.INFO k"), Reply::Nil);
}
