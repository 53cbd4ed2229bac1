//! `LOCK.BREAK`, `LOCK.LOG` and `INFO lock`.

use testkit::{Reply, Server, project_root, wait_until};

use crate::support::{Locks, NOBODY, assert_has, assert_in, hang_up};

#[test]
fn break_ends_one_hold_serves_the_queue_and_is_logged_on_the_replica_too() {
    let primary = Server::start();
    let replica = primary.replica("");
    let mut client = primary.client();
    client.ok("SELECT 4");
    let start = client.time_ms();
    let stuck = client.call("LOCK.ACQUIRE k 600000 OWNER a LIMIT 2 META host-7 MINHOLD 600000").grant().fence;
    client.call("LOCK.ACQUIRE k 600000 OWNER b LIMIT 2").grant();
    let mut waiter = primary.client();
    waiter.ok("SELECT 4");
    waiter.block_on("LOCK.ACQUIRE k 600000 LIMIT 2 WAIT 600000");
    client.let_pass(20);
    assert_eq!([(); 2].map(|()| client.call(format!("LOCK.BREAK k FENCE {stuck} REASON hung"))), [1, 0]);
    waiter.read().grant();

    let log = primary.call("LOCK.LOG");
    let [entry] = log.items() else { panic!("{log:?}") };
    assert_eq!(
        ["key", "owner", "meta", "reason", "event"].map(|name| entry.field(name).text()).join(" "),
        "k a host-7 hung broken"
    );
    assert_eq!((entry.field("db").int(), entry.field("fence").int()), (4, stuck));
    assert_in(entry.field("time").int(), start + 20..=client.time_ms());
    assert_in(entry.field("held").int(), 20..=client.time_ms() - start);
    replica.wait_for_sync(&primary);
    // Only the primary knows who it was.
    assert_eq!(replica.call("LOCK.LOG").items()[0].items()[..18], entry.items()[..18]);
    assert_has(&entry.field("by").text(), "default@127.0.0.1:");
}

#[test]
fn a_replica_logs_each_ending_in_its_own_database() {
    let primary = Server::start();
    let replica = primary.replica("");
    let (acquire, end) = ("LOCK.ACQUIRE k 30000", "LOCK.BREAK k ALL");
    primary.client().transaction(&[acquire, end, "SELECT 2", acquire, end, "SELECT 3", "SET other 1"]);
    replica.wait_for_sync(&primary);
    assert_eq!(
        replica.call("LOCK.LOG").items().iter().map(|entry| entry.field("db").int()).collect::<Vec<_>>(),
        [2, 0]
    );
}

#[test]
fn a_drained_hold_works_but_cannot_be_extended_and_is_logged_when_it_ends() {
    let server = Server::start();
    let mut holder = server.client();
    holder.call("LOCK.ACQUIRE k 1 OWNER a MAXHOLD 600000 KEEPALIVE").grant();
    assert_eq!(server.call("LOCK.BREAK k ALL DRAIN REASON deploy"), 1);
    assert_eq!(holder.call("LOCK.RENEW k a 1000"), 0);
    assert_eq!(holder.call("LOCK.ACQUIRE k 1000 OWNER a"), Reply::Nil);
    assert_eq!(holder.call("LOCK.EXEC k a INCR n"), 1);
    assert_eq!(server.endings(), NOBODY);
    drop(holder);
    wait_until("the hold has ended", || server.endings() == ["broken k a"]);
    assert_eq!(*server.call("LOCK.LOG").items()[0].field("reason"), "deploy");
}

#[test]
fn the_log_tells_each_way_that_a_hold_ended_once() {
    let server = Server::start();
    let ways =
        [("released", "LOCK.RELEASE released a"), ("del", "DEL del"), ("set", "SET set x"), ("old", "RENAME old new")];
    for (key, way) in ways {
        server.hold(key, "a");
        server.call(way);
    }
    server.call("LOCK.ACQUIRE quiet 1 OWNER a").grant();
    wait_until("the key has expired", || server.call("DBSIZE") == 2);
    assert_eq!(server.endings(), ["expired quiet a", "deleted old a", "deleted set a", "deleted del a"]);
}

#[test]
fn the_log_is_bounded_and_can_be_filtered() {
    let server = Server::with("lock.log-length 12");
    server.client().pipeline((0..20).flat_map(|i| [format!("LOCK.ACQUIRE k{i} 600000"), format!("DEL k{i}")]));
    let keys = |options: &str| {
        server
            .call(format!("LOCK.LOG {options}"))
            .items()
            .iter()
            .map(|entry| entry.field("key").text())
            .collect::<Vec<_>>()
    };
    assert_eq!((keys("").len(), keys("COUNT 100").len()), (10, 12));
    assert_eq!(keys("MATCH k?"), ["k9", "k8"]);
    server.ok("CONFIG SET lock.log-length 1");
    assert_eq!(keys(""), ["k19"]);
}

#[test]
fn info_counts_what_happened() {
    let server = Server::start();
    let mut client = server.client();
    server.hold("k", "a");
    assert_eq!(client.call("LOCK.ACQUIRE k 1"), Reply::Nil);
    assert_eq!(client.call("LOCK.ACQUIRE k 1 WAIT 1"), Reply::Nil);
    let (mut served, _waiting) = (server.wait("k", "b"), server.wait("k", "c"));
    client.let_pass(20);
    assert_eq!([client.call("LOCK.BREAK k ALL"), client.call("LOCK.RELEASE k a")], [1, 0]);
    let fence = served.read().grant().fence;
    let _watching = server.blocked("LOCK.AWAIT k 600000");
    for name in
        ["handovers", "refusals", "wait_timeouts", "late_releases", "breaks", "waiters", "awaits", "holds_ended"]
    {
        assert_eq!(server.stat(name), 1, "{name}");
    }
    assert_eq!(["grants", "expiries", "last_fence"].map(|name| server.stat(name)), [2, 0, fence]);
    for name in ["wait_ms_total", "wait_ms_max", "hold_ms_total", "hold_ms_max"] {
        assert_in(server.stat(name), 19..600_000);
    }
}

#[test]
fn the_manual_explains_every_field_of_info() {
    let manual = std::fs::read_to_string(project_root().join("docs/operations.md")).unwrap();
    let section = Server::start().call("INFO lock").text();
    assert!(section.starts_with("# lock\r\nlock_"), "{section}");
    for line in section.lines().skip(1) {
        assert_has(&manual, &format!("`{}`", line.split_once(':').unwrap().0));
    }
}

#[test]
fn a_drain_that_is_obeyed_is_logged_with_who_and_why_and_raises_no_alarm() {
    let server = Server::with("user oncall on nopass ~* +@all");
    let mut operator = server.client();
    operator.ok("AUTH oncall x");
    server.hold("k", "a");
    assert_eq!([operator.call("LOCK.BREAK k ALL DRAIN REASON deploy"), server.call("LOCK.RELEASE k a")], [1, 1]);
    let entry = server.call("LOCK.LOG").items()[0].clone();
    assert_eq!(["event", "reason"].map(|name| entry.field(name).text()), ["drained", "deploy"]);
    assert_has(&operator.call("CLIENT INFO").text(), &entry.field("by").text().replace("oncall@", " addr="));
    assert_eq!(["drains", "breaks", "late_releases"].map(|name| server.stat(name)), [1, 0, 0]);
}

#[test]
fn info_tells_of_a_connection_while_it_is_open() {
    let server = Server::start();
    let mut holder = server.client();
    holder.ok("CLIENT SETNAME worker-3");
    holder.call("LOCK.ACQUIRE k 600000").grant();
    assert_eq!(["name", "user"].map(|name| server.holder("k", name)), ["worker-3", "default"]);
    assert_has(&holder.call("CLIENT INFO").text(), &format!(" addr={} ", server.holder("k", "addr").text()));
    hang_up(&server, holder);
    assert!(["client", "addr", "name", "user"].iter().all(|name| server.holder("k", name) == Reply::Nil));
}

#[test]
fn a_hot_key_comes_to_the_top_past_any_number_of_others() {
    let server = Server::start();
    let mut client = server.client();
    let keys = (0..3000).flat_map(|n| [format!("k{n}"), format!("k{n}"), format!("hot{}", n / 2000)]);
    client.pipeline(keys.map(|key| format!("LOCK.ACQUIRE {key} 600000")));
    assert_eq!(client.call("LOCK.ACQUIRE hot1 1 WAIT 20"), Reply::Nil);
    let top = client.call("LOCK.TOP COUNT 9999 RESET");
    let row = |n: usize| ["key", "refusals", "waits"].map(|name| format!("{:?}", top.items()[n].field(name))).join(" ");
    assert_eq!([row(0), row(1)], [r#""hot0" 1999 0"#, r#""hot1" 999 1"#]);
    assert_in(top.items()[1].field("wait_ms").int(), 20..);
    assert!(top.items().len() <= 512 && client.call("LOCK.TOP").items().is_empty());
}

#[test]
fn only_the_release_of_a_lost_hold_is_late() {
    let server = crate::support::without_cron();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE k 600000 OWNER holder").grant();
    for line in ["ACQUIRE k 1 OWNER busy", "RELEASE k busy", "RELEASE k holder", "RELEASE k holder"] {
        client.call(format!("LOCK.{line}"));
    }
    assert_eq!(server.stat("late_releases"), 0);
    // The first lapse is found by its own release, and the second by a rival.
    client.pipeline(["LOCK.ACQUIRE j 1 OWNER slow".into(), "LOCK.ACQUIRE k 1 OWNER slower".into()]);
    client.let_pass(5);
    for line in ["RELEASE j slow", "ACQUIRE k 600000", "RELEASE k slower", "RELEASE k slower"] {
        client.call(format!("LOCK.{line}"));
    }
    assert_eq!(server.stat("late_releases"), 2);
}

#[test]
fn a_script_has_no_connection_to_tell_of() {
    let server = Server::start();
    let script = "redis.call('LOCK.ACQUIRE', 'k', 600000) \
        return {redis.call('LOCK.INFO', 'k'), redis.call('LOCK.BREAK', 'k', 'ALL')}";
    let reply = server.client().eval(script);
    assert_eq!(*reply.items()[0].field("holders").items()[0].field("addr"), Reply::Nil);
    assert_eq!(*server.call("LOCK.LOG").items()[0].field("by"), Reply::Nil);
}

#[test]
fn a_flush_is_logged_and_counted_but_a_reload_is_not() {
    for flush in ["FLUSHALL SYNC", "FLUSHALL ASYNC", "FLUSHDB SYNC", "FLUSHDB ASYNC"] {
        let server = Server::start();
        server.ok("SET data 1");
        server.hold("k", "a");
        server.ok("DEBUG RELOAD");
        server.ok(flush);
        testkit::wait_until("the flush is counted", || server.stat("deletions") > 0);
        assert_eq!(server.endings(), ["deleted k a"], "{flush}");
        assert_eq!(*server.call("LOCK.LOG").items()[0].field("reason"), "flush");
    }
}

#[test]
fn a_lazy_flush_of_many_keys_is_logged_without_looking_at_them_all() {
    let server = Server::start();
    server.ok("DEBUG POPULATE 50000");
    server.hold("k", "a");
    server.ok("FLUSHALL ASYNC");
    testkit::wait_until("the flush is counted", || server.stat("deletions") > 0);
    assert_eq!(*server.call("LOCK.LOG").items()[0].field("reason"), "flush of too many keys to list their locks");
}
