//! What the server tells clients about our commands, and about changes to locks.

use testkit::{Reply, Server};

use crate::support::{Locks, assert_has};

fn texts(reply: &Reply) -> Vec<String> {
    reply.items().iter().map(Reply::text).collect()
}

#[test]
fn getkeys_finds_every_key() {
    let server = Server::start();
    for (command, keys) in [
        ("LOCK.ACQUIRE k 1 OWNER a", "k"),
        ("LOCK.RENEW k a 1", "k"),
        ("LOCK.RELEASE k a", "k"),
        ("LOCK.CHECK k a", "k"),
        ("LOCK.INFO k", "k"),
        ("LOCK.CONVERT k a SHARED", "k"),
        ("LOCK.AWAIT k 1", "k"),
        ("LOCK.BREAK k ALL", "k"),
        ("LOCK.REPORT k a KILLED", "k"),
        ("LOCK.MACQUIRE 2 x y 1 OWNER a", "x y"),
        ("LOCK.MRENEW 3 x y z a 1", "x y z"),
        ("LOCK.MRELEASE 1 x a", "x"),
        ("LOCK.EXEC k a PING", "k"),
        ("LOCK.EXEC k a MSET x 1 y 2", "k"),
        ("LOCK.EXEC k a GET", "k"),
        ("LOCK.EXEC k a NOSUCH x", "k"),
    ] {
        let mut found = texts(&server.call(format!("COMMAND GETKEYS {command}")));
        found.sort();
        assert_eq!(found.join(" "), keys, "{command}");
    }
    for keyless in ["LOCK.LOG COUNT 1", "LOCK.MACQUIRE 9 x 1", "LOCK.MACQUIRE -1 x 1", "LOCK.MACQUIRE x x 1"] {
        server.call(format!("COMMAND GETKEYS {keyless}")).error();
    }
}

#[test]
fn key_flags_tell_reading_from_writing() {
    let server = Server::start();
    let flags = |command: &str| {
        let keys = server.call(format!("COMMAND GETKEYSANDFLAGS {command}"));
        keys.items().iter().map(|key| key.items()[1].items()[0].text()).collect::<Vec<_>>()
    };
    assert_eq!(flags("LOCK.ACQUIRE k 1"), ["RW"]);
    assert_eq!(flags("LOCK.CHECK k a"), ["RO"]);
    assert_eq!(flags("LOCK.MRELEASE 2 x y a"), ["RW", "RW"]);
}

#[test]
fn command_info_gives_cluster_clients_the_first_key() {
    let server = Server::start();
    for name in ["acquire", "renew", "release", "check", "info", "convert", "exec", "await", "break"] {
        let info = server.call(format!("COMMAND INFO lock.{name}"));
        assert_eq!(info.items()[0].items()[3..6], [1, 1, 1], "{name}");
    }
    for name in ["macquire", "mrenew", "mrelease"] {
        let flags = texts(&server.call(format!("COMMAND INFO lock.{name}")).items()[0].items()[2]);
        assert_has(&flags.join(" "), "movablekeys");
    }
}

#[test]
fn replies_that_change_with_time_are_marked_so_that_clients_do_not_cache_them() {
    let server = Server::start();
    for name in ["check", "info", "await"] {
        let info = server.call(format!("COMMAND INFO lock.{name}"));
        assert_eq!(texts(&info.items()[0].items()[7]), ["nondeterministic_output"], "{name}");
    }
}

#[test]
fn command_docs_describe_every_command() {
    let server = Server::start();
    let names = texts(&server.call("COMMAND LIST FILTERBY MODULE lock"));
    assert_eq!(names.len(), 21);
    for name in names {
        let reply = server.call(format!("COMMAND DOCS {name}"));
        let docs = reply.field(&name);
        assert!(docs.field("summary").text().ends_with('.') && docs.field("complexity").text().starts_with("O("));
        assert!(
            ["lock._run", "lock.resume"].contains(&&*name) || !docs.field("arguments").items().is_empty(),
            "{name}"
        );
    }
    let acquire = format!("{:?}", server.call("COMMAND DOCS lock.acquire"));
    let error = server.call("LOCK.ACQUIRE k 1 NOSUCH");
    for option in error.error().split_once("expected ").unwrap().1.split(", ") {
        assert_has(&acquire, &format!("\"token\", \"{option}\""));
    }
}

#[test]
fn keyspace_events_announce_each_change_in_order() {
    let server = Server::with("notify-keyspace-events Kd");
    let mut listener = server.client();
    listener.call("SUBSCRIBE __keyspace@0__:k");
    server.hold("k", "a");
    let _waiter = server.wait("k", "b");
    for command in ["LOCK.RENEW k a 1", "LOCK.RELEASE k a", "LOCK.CONVERT k b SHARED", "LOCK.BREAK k ALL"] {
        server.call(command).int();
    }
    let events = [(); 5].map(|()| listener.read().items()[2].text());
    assert_eq!(events, ["lock.acquire", "lock.release", "lock.acquire", "lock.convert", "lock.break"]);
}

#[test]
fn watch_sees_a_change_but_not_a_refusal() {
    let server = Server::start();
    server.hold("k", "a");
    for (command, changes) in [
        ("LOCK.RENEW k a 600000", true),
        ("LOCK.ACQUIRE k 1 WAIT 150", false),
        ("LOCK.RELEASE k b", false),
        ("LOCK.RELEASE k a", true),
        ("LOCK.ACQUIRE k 1", true),
    ] {
        let mut client = server.client();
        client.ok("WATCH k");
        server.call(command);
        client.ok("MULTI");
        assert_eq!(client.call("EXEC") == Reply::Nil, changes, "{command}");
    }
}

#[test]
fn a_lock_is_one_key_of_its_own_type() {
    let server = Server::start();
    server.hold("k", "a");
    let _waiter = server.wait("k", "b");
    assert_eq!(server.call("DBSIZE"), 1);
    server.ok("SET other 1");
    assert_eq!(server.call("TYPE k"), "leaselock");
    assert_eq!(texts(&server.call("SCAN 0 TYPE leaselock").items()[1]), ["k"]);
    assert_eq!(server.call("GET k").code(), "WRONGTYPE");
    server.call("COPY k twin").error();
    assert_eq!(server.call("EXISTS twin"), 0);
}
