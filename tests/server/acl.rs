//! ACL users, key patterns and categories.

use testkit::{Client, Cluster, Reply, Server};

use crate::support::{Locks, needs_redis};

fn user(server: &Server, rules: &str) -> Client {
    server.ok(format!("ACL SETUSER app reset on >secret +client {rules}"));
    let mut client = server.client();
    client.ok("AUTH app secret");
    client
}

fn members(server: &Server, category: &str) -> String {
    let names = server.call(format!("COMMAND LIST FILTERBY ACLCAT {category}"));
    let mut ours: Vec<_> =
        names.items().iter().filter_map(|name| name.text().strip_prefix("lock.").map(str::to_owned)).collect();
    ours.sort();
    ours.join(" ")
}

#[test]
fn key_patterns_bind_every_key_however_numkeys_is_spelt() {
    let server = Server::start();
    server.hold("theirs", "a");
    let mut client = user(&server, "+@all ~mine*");
    client.call("LOCK.MACQUIRE 2 mine1 mine2 600000 OWNER a").grant();
    for command in [
        "ACQUIRE theirs 1 OWNER a",
        "RENEW theirs a 900000",
        "RELEASE theirs a",
        "CHECK theirs a",
        "INFO theirs",
        "CONVERT theirs a SHARED",
        "EXEC theirs a PING",
        "AWAIT theirs 1",
        "BREAK theirs ALL",
        "MACQUIRE 2 mine3 theirs 1",
        "MRENEW 2 mine1 theirs a 1",
        "MRELEASE 2 mine1 theirs a",
    ] {
        assert_eq!(client.call(format!("LOCK.{command}")).code(), "NOPERM", "{command}");
    }
    for count in ["+1", "01", "+0001", "4294967297", "1.0"] {
        let reply = client.call(format!("LOCK.MRELEASE {count} theirs a"));
        assert!(reply.code() == "NOPERM" || reply.error().contains("numkeys"), "{count}: {reply:?}");
    }
    assert_eq!(server.holders("theirs"), ["a"]);
}

#[test]
fn a_read_only_pattern_allows_looking_but_not_taking() {
    let server = Server::start();
    server.hold("k", "a");
    let mut client = user(&server, "+@all %R~k");
    assert_eq!(*client.call("LOCK.INFO k").field("holds"), 1);
    assert_eq!(client.call("LOCK.AWAIT k 1"), 0);
    assert_eq!(client.call("LOCK.RELEASE k a").code(), "NOPERM");
}

#[test]
fn exec_is_bound_by_the_callers_commands_keys_and_channels() {
    let server = Server::start();
    server.hold("k", "a");
    let mut client = user(&server, "+lock.exec +get +set +publish +eval +multi +exec ~k ~data %R~report &news");
    client.ok("LOCK.EXEC k a SET data 1");
    assert_eq!(client.call("LOCK.EXEC k a GET report"), Reply::Nil);
    assert_eq!(client.call("LOCK.EXEC k a PUBLISH news x"), 0);
    for command in ["DEL data", "FLUSHALL", "GET secret", "SET report 1", "PUBLISH private x"] {
        assert_eq!(client.call(format!("LOCK.EXEC k a RELEASE {command}")).code(), "NOPERM", "{command}");
    }
    assert_eq!(client.transaction(&["LOCK.EXEC k a DEL data"])[0].code(), "NOPERM");
    client.eval("return redis.call('LOCK.EXEC', 'k', 'a', 'DEL', 'data')").error();
    assert_eq!((server.call("GET data").text(), server.holders("k")), ("1".into(), vec!["a".into()]));
}

#[test]
fn a_hand_over_needs_no_permission_beyond_the_callers_own_command() {
    let server = Server::start();
    server.hold("x", "a");
    let mut waiter = server.blocked("LOCK.MACQUIRE 2 x y 10 WAIT 600000");
    let mut next = server.wait("y", "c");
    let mut client = user(&server, "+lock.release ~x");
    server.ok("ACL SETUSER default -@all");
    assert_eq!(client.call("LOCK.RELEASE x a"), 1);
    waiter.read().grant();
    next.read().grant();
}

#[test]
fn commands_are_in_the_standard_categories() {
    if !needs_redis(7, 2) {
        return;
    }
    let server = Server::start();
    assert_eq!(members(&server, "read"), "await check info");
    assert_eq!(
        members(&server, "write"),
        "_c _gate acquire convert exec macquire mrelease mrenew release renew report"
    );
    assert_eq!(members(&server, "blocking"), "acquire await inbox macquire");
    assert_eq!(members(&server, "admin"), "break log resume top");
    assert_eq!(members(&server, "dangerous"), "break log resume top");
}

#[test]
fn the_lock_category_has_all_that_an_application_needs() {
    if !testkit::Version::current().valkey && !needs_redis(7, 4) {
        return;
    }
    let server = Server::with("user app on >secret ~* +@lock");
    assert_eq!(
        members(&server, "lock"),
        "acquire await check convert exec inbox info macquire mrelease mrenew release renew report"
    );
    let mut client = server.client();
    client.ok("AUTH app secret");
    client.call("LOCK.ACQUIRE k 600000").grant();
    assert_eq!(client.call("LOCK.BREAK k ALL").code(), "NOPERM");
}

/// A connection as the manual's user for applications. Its users for the command are tested with the command.
fn application(server: &Server) -> Client {
    let manual = std::fs::read_to_string(testkit::project_root().join("docs/production.md")).unwrap();
    server.ok(manual.lines().find(|line| line.starts_with("ACL SETUSER app ")).unwrap());
    let mut app = server.client();
    app.ok("AUTH app PASSWORD");
    app
}

fn assert_allowed(app: &mut Client, commands: &[&str]) {
    for command in commands {
        let reply = app.call(command);
        assert!(!matches!(reply, Reply::Error(_)), "{command}: {reply:?}");
    }
}

fn assert_application_works(server: &Server) {
    let mut app = application(server);
    let connecting = ["PING", "HELLO 2", "SELECT 0", "CLIENT SETNAME web", "CLIENT ID", "INFO", "ROLE", "COMMAND"];
    assert_allowed(&mut app, &connecting);
    let inbox = app.call("LOCK.INBOX 0").items()[0].text();
    let locking = [
        "LOCK.ACQUIRE lock:{1} 600000 OWNER a",
        &format!("LOCK.ACQUIRE lock:{{1}} 600000 OWNER b WAIT 1 REPLYTO {inbox} tag"),
        "LOCK.INBOX 60000",
        "LOCK.RENEW lock:{1} a 600000",
        "WAIT 0 1",
        "LOCK.CHECK lock:{1} a",
        "LOCK.INFO lock:{1}",
        "EXISTS lock:{1}",
        "LOCK.AWAIT lock:{1} 1",
        "LOCK.CONVERT lock:{1} a SHARED",
        "LOCK.EXEC lock:{1} a SET data:{1} 1",
        "INCR data:{1}",
        "LOCK.MACQUIRE 2 lock:{1}a lock:{1}b 600000 OWNER a",
        "LOCK.MRENEW 2 lock:{1}a lock:{1}b a 600000",
        "LOCK.MRELEASE 2 lock:{1}a lock:{1}b a",
        "LOCK.RELEASE lock:{1}a a",
    ];
    assert_allowed(&mut app, &locking);
    assert_eq!(app.transaction(&["LOCK.EXEC lock:{1} a INCR data:{1}"]), [3]);
    let forbidden = [
        "LOCK.BREAK lock:{1} ALL",
        "LOCK.LOG",
        "LOCK.TOP",
        "LOCK.RESUME",
        "LOCK.REPORT lock:{1} a KILLED",
        "LOCK.ACQUIRE other 1000",
        "LOCK.EXEC lock:{1} a DEL lock:{1}",
        "DEL lock:{1}",
        "SET lock:{1} x",
        "RENAME data:{1} lock:{1}",
        "PEXPIREAT lock:{1} 1",
        "FLUSHALL",
        "CLIENT KILL ID 1",
        "CLIENT PAUSE 1",
        "CLIENT UNBLOCK 1",
        "CONFIG GET requirepass",
    ];
    for command in forbidden {
        assert_eq!(app.call(command).code(), "NOPERM", "{command}");
    }
    assert_eq!(server.holders("lock:{1}"), ["a"]);

    for name in server.call("COMMAND LIST FILTERBY MODULE lock").items().iter().map(|name| name.text().to_uppercase()) {
        let is_tried = locking.iter().chain(&forbidden).any(|command| command.split(' ').next() == Some(&name));
        assert!(is_tried || name.starts_with("LOCK._"), "{name} is neither allowed nor forbidden here");
    }
}

#[test]
fn the_manuals_application_can_lock_and_do_no_harm() {
    assert_application_works(&Server::start());
}

#[test]
fn the_manuals_application_finds_its_way_in_a_cluster() {
    let cluster = Cluster::start(1, false, "");
    assert_application_works(&cluster.nodes[0]);
    let routing = ["CLUSTER SLOTS", "CLUSTER SHARDS", "CLUSTER NODES", "CLUSTER INFO", "ASKING", "READONLY"];
    assert_allowed(&mut application(&cluster.nodes[0]), &routing);
}
