//! Many locks, many waiters and long chains. The benchmark says how fast; these say that it works.

use testkit::{Client, Server, wait_until};

use crate::support::{Locks, assert_mirrors};

#[test]
fn a_million_released_and_a_hundred_thousand_lapsed_locks_leave_nothing_behind() {
    let server = Server::with("lock.log-length 0\nhz 100\nslowlog-log-slower-than -1");
    let mut client = server.client();
    let mut each_name = |batches: std::ops::Range<u32>, body: &str| {
        let script = format!("for i = 1, 10000 do local key = ARGV[1] .. ':' .. i {body} end return 1");
        batches.for_each(|batch| assert_eq!(client.call_args(&["EVAL", &script, "0", &batch.to_string()]), 1));
    };
    let pair = "redis.call('LOCK.RELEASE', key, redis.call('LOCK.ACQUIRE', key, 600000)[1])";
    let mut meter = server.client();
    each_name(0..1, pair);
    let before = meter.info_number("used_memory");
    each_name(1..100, pair);
    assert_eq!(server.call("DBSIZE"), 0);
    each_name(0..10, "redis.call('LOCK.ACQUIRE', key, 1)");
    wait_until("the keys have expired", || meter.call("DBSIZE") == 0);
    // Under three bytes for each lapsed lock.
    wait_until("the memory is back", || meter.info_number("used_memory") < before + 300_000);
    assert_eq!((server.stat("grants"), server.stat("expiries")), (1_100_000, 100_000));
}

/// Connections that have each sent their command, in no particular order.
fn crowd(server: &Server, count: usize, command: impl Fn(usize) -> String) -> Vec<Client> {
    testkit::allow_many_connections();
    let mut clients: Vec<_> = (0..count).map(|_| server.client()).collect();
    clients.iter_mut().enumerate().for_each(|(i, client)| client.send(command(i)));
    wait_until("all are waiting", || server.stat("waiters") == count as i64);
    clients
}

#[test]
fn one_release_wakes_thousands_of_readers() {
    let primary = Server::start();
    let replica = primary.replica("");
    primary.hold("k", "writer");
    // Long leases would be refused if a busy machine made the replica lag.
    primary.ok("CONFIG SET lock.failover-grace 600000");
    primary.ok("LOCK.RESUME");
    let readers = crowd(&primary, 3000, |_| "LOCK.ACQUIRE k 600000 SHARED WAIT 600000".into());
    let replies = primary.client().transaction(&["LOCK.RELEASE k writer", "LOCK.INFO k COUNT 0"]);
    assert_eq!(*replies[1].field("holds"), 3000);
    let fences: std::collections::BTreeSet<_> =
        readers.into_iter().map(|mut reader| reader.read().grant().fence).collect();
    assert_eq!(fences.len(), 3000);
    assert_mirrors(&replica, &primary);
}

#[test]
fn a_flush_wakes_the_waiters_of_thousands_of_keys() {
    let server = Server::start();
    server.ok("DEBUG PAUSE-CRON 1");
    server.client().pipeline((0..2500).map(|i| format!("LOCK.ACQUIRE k{i} 600000")));
    let waiters = crowd(&server, 2500, |i| format!("LOCK.ACQUIRE k{i} 600000 WAIT 600000"));
    server.ok("FLUSHALL");
    waiters.into_iter().for_each(|mut waiter| drop(waiter.read().grant()));
    assert_eq!(server.call("DBSIZE"), 2500);
}

#[test]
fn a_hand_over_spreads_through_a_chain_of_keys_in_one_step() {
    let server = Server::start();
    server.hold("k0", "a");
    let link = |i| server.blocked(format!("LOCK.MACQUIRE 2 k{i} k{} 600000 SHARED WAIT 600000", i + 1));
    let chain: Vec<_> = (0..200).map(link).collect();
    assert_eq!(server.client().transaction(&["LOCK.RELEASE k0 a", "DBSIZE"]), [1, 201]);
    chain.into_iter().for_each(|mut waiter| drop(waiter.read().grant()));
}

#[test]
fn a_request_may_have_1024_keys() {
    let server = Server::start();
    let keys: String = (0..1024).map(|i| format!(" k{i}")).collect();
    server.hold("k512", "a");
    let mut waiter = server.blocked(format!("LOCK.MACQUIRE 1024{keys} 600000 OWNER b WAIT 600000"));
    assert_eq!(server.call("LOCK.RELEASE k512 a"), 1);
    waiter.read().grant();
    assert_eq!(server.call(format!("LOCK.MRELEASE 1024{keys} b")), 1024);
}

#[test]
fn a_crowd_that_wakes_over_many_turns_is_served_before_the_commands_that_follow() {
    let primary = Server::start();
    let replica = primary.replica("");
    primary.hold("k", "writer");
    let readers = crowd(&primary, 1000, |_| "LOCK.ACQUIRE k 600000 SHARED WAIT 600000".into());
    let commands = ["RELEASE k writer", "ACQUIRE k 600000 SHARED", "INFO k COUNT 0"];
    let replies = primary.client().pipeline(commands.map(|command| format!("LOCK.{command}")));
    assert_eq!(*replies[2].field("holds"), 1001);
    assert!(readers.into_iter().all(|mut reader| reader.read().grant().fence < replies[1].grant().fence));
    assert_mirrors(&replica, &primary);
}

#[test]
fn keep_alives_share_their_keys_name_and_give_their_memory_back() {
    let server = Server::with("slowlog-log-slower-than -1\nlock.log-length 0");
    let (mut client, mut meter, key) = (server.client(), server.client(), "k".repeat(100_000));
    let before = meter.info_number("used_memory");
    for owner in 0..500 {
        client.call(format!("LOCK.ACQUIRE {key} 600000 OWNER {owner} SHARED MAXHOLD 900000")).grant();
        assert_eq!(client.call(format!("LOCK.RENEW {key} {owner} 1 KEEPALIVE")), 1);
    }
    // A copy for each hold would be 50 MB.
    assert!(meter.info_number("used_memory") < before + 5_000_000);
    assert_eq!(client.call(format!("DEL {key}")), 1);
    drop(client);
    wait_until("the memory is back", || {
        server.stat("keepalives") == 0 && meter.info_number("used_memory") < before + 300_000
    });
}

#[test]
fn a_log_that_is_switched_off_is_freed() {
    let server = Server::with("lock.log-length 1000000\nslowlog-log-slower-than -1");
    let mut client = server.client();
    let before = client.info_number("used_memory");
    client.eval("for i = 1, 30000 do redis.call('LOCK.ACQUIRE', 'k', 600000) redis.call('DEL', 'k') end");
    assert!(client.info_number("used_memory") > before + 5_000_000);
    client.ok("CONFIG SET lock.log-length 0");
    wait_until("the memory is back", || client.info_number("used_memory") < before + 300_000);
}
