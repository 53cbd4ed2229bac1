//! `LOCK.EXEC` runs a command as if the holder had sent it. ACLs, slots and full memory are with their own topics.

use testkit::{Reply, Server};

use crate::support::{Locks, NOBODY, assert_has, assert_mirrors, contents};

fn held() -> Server {
    let server = Server::start();
    server.hold("k", "a");
    server
}

#[test]
fn the_command_runs_for_the_holder_alone() {
    let server = held();
    assert_eq!(server.call("LOCK.EXEC k a INCR n"), 1);
    assert_eq!(server.call("LOCK.EXEC k b INCR n").code(), "LOCKLOST");
    assert_eq!(server.call("LOCK.EXEC free a INCR n").code(), "LOCKLOST");
    let mut client = server.client();
    client.call("LOCK.ACQUIRE lapsed 10 OWNER a").grant();
    client.let_pass(10);
    assert_eq!(server.call("LOCK.EXEC lapsed a INCR n").code(), "LOCKLOST");
    assert_eq!(server.call("GET n"), "1");
}

#[test]
fn release_hands_over_unless_the_command_failed() {
    let server = held();
    let mut waiter = server.wait("k", "b");
    server.ok("SET text x");
    server.call("RPUSH list x");
    for failing in ["GETDEL list", "GETSET list x", "INCR text", "LPUSH text x", "GET", "NOSUCH", "MULTI"] {
        server.call(format!("LOCK.EXEC k a RELEASE {failing}")).error();
        assert_eq!(server.holders("k"), ["a"], "{failing}");
    }
    assert_eq!(server.call("LOCK.EXEC k a RELEASE GET absent"), Reply::Nil);
    waiter.read().grant();
}

#[test]
fn errors_are_the_commands_own() {
    let server = held();
    server.ok("SET text x");
    server.call("RPUSH list x");
    for command in ["INCR text", "LPUSH text x", "GET", "GETDEL list", "GETSET list x", "GETEX list", "SET list x GET"]
    {
        assert_eq!(server.call(format!("LOCK.EXEC k a {command}")), server.call(command));
    }
}

#[test]
fn one_clients_error_never_reaches_another() {
    let server = held();
    server.call("RPUSH list x");
    let (mut failing, mut other) = (server.client(), server.client());
    for command in ["GETDEL list", "GETSET list x"] {
        for (next, reply) in [("LOCK.EXEC k a DBSIZE", Reply::Int(2)), ("LOCK.ACQUIRE k 1000 WAIT 1", Reply::Nil)] {
            assert_eq!(failing.call("LOCK.EXEC k a GETDEL absent"), Reply::Nil);
            assert_eq!(failing.call(format!("LOCK.EXEC k a {command}")).code(), "WRONGTYPE");
            assert_eq!((other.call(next), other.call("EXISTS k")), (reply, Reply::Int(1)), "{command}, {next}");
        }
    }
}

#[test]
fn the_commands_effect_replicates_and_persists_once_in_the_callers_database() {
    let mut primary = Server::with("appendonly yes");
    let replica = primary.replica("");
    let mut client = primary.client();
    client.ok("SELECT 2");
    client.call("LOCK.ACQUIRE k 600000 OWNER a").grant();
    client.call("LOCK.EXEC k a SADD set 1 2 3 4 5 6 7 8 9");
    client.call("LOCK.EXEC k a SPOP set 4");
    assert_eq!(client.transaction(&["LOCK.EXEC k a INCR n"]), [1]);
    assert_eq!(client.eval("return redis.call('LOCK.EXEC', 'k', 'a', 'INCR', 'n')"), 2);
    assert_eq!(client.call("LOCK.EXEC k a RELEASE INCR n"), 3);
    assert_eq!([client.call("DBSIZE"), primary.call("DBSIZE")], [2, 0]);
    assert_mirrors(&replica, &primary);
    primary.restart_without_journal();
    assert_eq!(contents(&primary), contents(&replica));
}

#[test]
fn a_blocking_command_does_not_block_but_a_write_wakes_others() {
    let server = held();
    for command in ["BLPOP list 0", "BZPOPMIN zset 0", "XREAD BLOCK 0 STREAMS stream $", "WAIT 1 0"] {
        // Redis 7.0 refuses some of these in scripts.
        let reply = server.call(format!("LOCK.EXEC k a {command}"));
        assert!(reply == Reply::Nil || reply == 0 || reply.error().contains("not allowed"), "{command}: {reply:?}");
    }
    let mut consumer = server.blocked("BLPOP list 0");
    assert_eq!(server.call("LOCK.EXEC k a RPUSH list job"), 1);
    assert_eq!(consumer.read().items()[1], "job");
}

#[test]
fn commands_that_scripts_may_not_run_are_refused() {
    let server = held();
    let mut client = server.client();
    for command in ["MULTI", "WATCH x", "SUBSCRIBE c", "MONITOR", "EVAL return 0", "CONFIG SET hz 5", "SYNC", "RESET"] {
        assert_has(client.call(format!("LOCK.EXEC k a {command}")).error(), "not allowed");
    }
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn select_does_not_leak_to_the_caller_or_to_the_release() {
    let server = held();
    let mut client = server.client();
    client.ok("LOCK.EXEC k a RELEASE SELECT 1");
    assert_eq!(server.holders("k"), NOBODY);
    assert_has(&client.call("CLIENT INFO").text(), " db=0 ");
}

#[test]
fn lock_commands_are_refused_however_deeply_they_nest() {
    let server = held();
    assert_has(server.call("LOCK.EXEC k a lock.release k a").error(), "cannot run the lock command");
    let nested = format!("{}PING", "LOCK.EXEC k a ".repeat(20_000));
    assert_has(server.call(&nested).error(), "cannot run the lock command");
    assert_eq!(server.call(format!("COMMAND GETKEYS {nested}")).items(), ["k"]);
    let indirect = format!("{}PING", "LOCK.EXEC k a COMMAND GETKEYS ".repeat(20_000));
    assert_eq!(server.call(indirect).items(), ["k"]);
}

#[test]
fn the_command_may_destroy_the_lock_that_guards_it() {
    let server = Server::start();
    for (command, left) in [("DEL k", "none"), ("FLUSHALL", "none"), ("RENAME k j", "none"), ("SET k x", "string")] {
        server.hold("k", "a");
        let reply = server.call(format!("LOCK.EXEC k a RELEASE {command}"));
        assert!(reply == 1 || reply == "OK", "{reply:?}");
        assert_eq!(server.call("TYPE k"), left);
    }
}

#[test]
fn a_large_reply_is_passed_on_whole() {
    let server = held();
    server.call("SETRANGE big 3000000 x");
    assert_eq!(server.call("LOCK.EXEC k a GET big").bytes().len(), 3_000_001);
}
