//! What the server and its operators do to connections.

use testkit::{Reply, Server, wait_until};

use crate::support::{Locks, NOBODY, can_unblock};

#[test]
fn a_killed_waiter_leaves_the_queue_and_a_killed_holder_loses_its_binding() {
    let server = Server::start();
    let mut holder = server.client();
    holder.call("LOCK.ACQUIRE k 1 MAXHOLD 600000 KEEPALIVE").grant();
    let (mut first, mut second) = (server.wait("k", "b"), server.wait("k", "c"));
    for victim in [&first, &holder] {
        assert_eq!(server.call(format!("CLIENT KILL ID {}", victim.id())), 1);
    }
    assert!(first.try_read().is_err());
    assert_eq!(second.read().grant().owner, "c");
}

#[test]
fn unblocking_with_an_error_ends_the_wait_and_the_connection_can_wait_again() {
    let server = Server::start();
    if !can_unblock(&server) {
        return;
    }
    server.hold("k", "a");
    let mut waiter = server.wait("k", "b");
    assert_eq!(server.call(format!("CLIENT UNBLOCK {} ERROR", waiter.id())), 1);
    assert_eq!(waiter.read().code(), "UNBLOCKED");
    assert_eq!(server.queue("k"), NOBODY);
    waiter.block_on("LOCK.ACQUIRE k 600000 WAIT 600000");
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    waiter.read().grant();
}

#[test]
fn a_plain_unblock_is_a_timeout() {
    let server = Server::start();
    if !can_unblock(&server) {
        return;
    }
    server.hold("k", "a");
    for (command, reply) in [("LOCK.ACQUIRE k 1 WAIT 600000", Reply::Nil), ("LOCK.AWAIT k 600000", Reply::Int(0))] {
        let mut waiter = server.blocked(command);
        assert_eq!(server.call(format!("CLIENT UNBLOCK {}", waiter.id())), 1);
        assert_eq!(waiter.read(), reply);
        assert_eq!(waiter.call("PING"), "PONG");
    }
    assert_eq!(server.stat("waiters") + server.stat("awaits"), 0);
}

#[test]
fn a_plain_unblock_in_the_instant_of_a_grant_does_not_hide_the_grant() {
    let server = Server::start();
    for (key, before, after) in [("k", "MULTI", "EXEC"), ("j", "PING", "PING")] {
        server.hold(key, "a");
        // A long grant still waits for the disk at that instant, and is then taken back.
        let mut waiter = server.blocked(format!("LOCK.ACQUIRE {key} 30000 OWNER b WAIT 600000"));
        let (release, unblock) = (format!("LOCK.RELEASE {key} a"), format!("CLIENT UNBLOCK {}", waiter.id()));
        server.client().pipeline([before.into(), release, unblock, after.into()]);
        assert_eq!(waiter.read().grant().owner, "b");
        assert_eq!(waiter.call("PING"), "PONG");
    }
}

#[test]
fn a_waiter_killed_in_the_instant_of_its_grant_holds_only_for_its_lease() {
    let server = Server::start();
    server.hold("k", "a");
    let doomed = server.blocked("LOCK.ACQUIRE k 10 WAIT 600000 MAXHOLD 600000 KEEPALIVE");
    let mut next = server.wait("k", "c");
    let replies = server.client().transaction(&["LOCK.RELEASE k a", &format!("CLIENT KILL ID {}", doomed.id())]);
    assert_eq!(replies, [1, 1]);
    next.read().grant();
}

#[test]
fn nothing_is_granted_in_the_middle_of_a_busy_script() {
    let server = Server::with("busy-reply-threshold 10\nappendonly yes");
    let (mut holder, mut script, mut observer) = (server.client(), server.client(), server.client());
    holder.call("LOCK.ACQUIRE k 1 MAXHOLD 600000 KEEPALIVE").grant();
    let (quitter, mut waiter) = (server.wait("k", "b"), server.wait("k", "c"));
    let watch = "local expiry = redis.call('PEXPIRETIME', 'k')
                 while redis.call('PEXPIRETIME', 'k') == expiry do end";
    script.send_args(&["EVAL", watch, "0"]);
    wait_until("the server is busy", || observer.call("PING") != "PONG");
    drop((quitter, holder));
    for _ in 0..20 {
        assert_eq!(observer.call("LOCK.ACQUIRE other 1").code(), "BUSY");
    }
    observer.ok("SCRIPT KILL");
    script.read().error();
    assert_eq!(waiter.read().grant().owner, "c");
}

#[test]
fn a_shutdown_with_waiters_and_keep_alives_is_clean() {
    let mut server = Server::with("appendonly yes");
    let mut holder = server.client();
    holder.call("LOCK.ACQUIRE k 600000 OWNER a MAXHOLD 900000 KEEPALIVE").grant();
    let mut waiter = server.wait("k", "b");
    server.shut_down();
    assert!(waiter.try_read().is_err());
    server.restart();
    assert_eq!(server.holders("k"), ["a"]);
}
