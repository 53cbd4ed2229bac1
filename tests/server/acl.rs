//! ACL users, key patterns and categories.

use testkit::{Client, Reply, Server};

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
    assert_eq!(members(&server, "write"), "_c _gate acquire convert exec macquire mrelease mrenew release renew");
    assert_eq!(members(&server, "blocking"), "acquire await macquire");
    assert_eq!(members(&server, "admin"), "break log");
    assert_eq!(members(&server, "dangerous"), "break log");
}

#[test]
fn the_lock_category_has_all_that_an_application_needs() {
    if !testkit::Version::current().valkey && !needs_redis(7, 4) {
        return;
    }
    let server = Server::with("user app on >secret ~* +@lock");
    assert_eq!(
        members(&server, "lock"),
        "acquire await check convert exec info macquire mrelease mrenew release renew"
    );
    let mut client = server.client();
    client.ok("AUTH app secret");
    client.call("LOCK.ACQUIRE k 600000").grant();
    assert_eq!(client.call("LOCK.BREAK k ALL").code(), "NOPERM");
}

#[test]
fn the_manuals_users_can_do_their_jobs_and_no_more() {
    let manual = std::fs::read_to_string(testkit::project_root().join("docs/operations.md")).unwrap();
    let users: Vec<_> = manual.lines().filter(|line| line.starts_with("user ")).collect();
    let server = Server::with(&users.join("\n"));
    let (mut app, mut operator) = (server.client(), server.client());
    app.ok("AUTH app app-password");
    operator.ok("AUTH oncall oncall-password");
    app.call("LOCK.ACQUIRE lock:job 600000 OWNER a").grant();
    app.ok("LOCK.EXEC lock:job a SET data:x 1");
    for command in ["DEL lock:job", "LOCK.EXEC lock:job a DEL lock:job", "LOCK.BREAK lock:job ALL", "FLUSHALL"] {
        assert_eq!(app.call(command).code(), "NOPERM", "{command}");
    }
    assert_eq!(operator.call("LOCK.BREAK lock:job ALL"), 1);
    assert_eq!(operator.call("LOCK.LOG").items().len(), 1);
    assert_eq!(operator.call("GET data:x").code(), "NOPERM");
}
