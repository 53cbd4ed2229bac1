//! `LOCK.INBOX` and `REPLYTO`.

use testkit::{Reply, Server, wait_until};

use crate::support::{Inbox, Locks, NOBODY, assert_has, assert_in, can_unblock, hang_up};

const WAITERS: usize = 10_000;

#[test]
fn ten_thousand_waiters_on_one_key_are_served_in_order_among_blocked_clients() {
    let server = Server::start();
    let mut inbox = Inbox::on(server.resp3_client(), server.resp3_client());
    let ask = |n: usize| (format!("ACQUIRE k 600000 OWNER o{n} WAIT 600000"), format!("t{n}"));
    server.hold("k", "o0");
    inbox.request_all((1..70).map(ask));
    let mut blocked = server.wait("k", "o70");
    inbox.request_all((71..=WAITERS).map(ask));
    for n in 1..=WAITERS {
        assert_eq!(inbox.sender.call(format!("LOCK.RELEASE k o{}", n - 1)), 1);
        let reply = if n == 70 { blocked.read() } else { inbox.reply(&format!("t{n}")) };
        assert_eq!(reply.grant().owner, format!("o{n}"));
    }
    assert_eq!(["inboxes", "inbox_pending", "inbox_unread"].map(|name| server.stat(name)), [1, 0, 0]);
}

#[test]
fn ten_thousand_keys_are_waited_for_on_two_connections() {
    let server = Server::start();
    let mut client = server.client();
    client.eval(&format!("for n = 1, {WAITERS} do redis.call('LOCK.ACQUIRE', n, 600000, 'OWNER', 'a') end"));
    let mut inbox = Inbox::on(server.client(), client);
    inbox.request_all((1..=WAITERS).map(|n| (format!("ACQUIRE {n} 600000 WAIT 600000"), n.to_string())));
    for n in 1..=WAITERS {
        if n % 2000 == 1 {
            inbox.sender.pipeline((n..n + 2000).map(|n| format!("LOCK.RELEASE {n} a")));
        }
        inbox.reply(&n.to_string()).grant();
    }
}

#[test]
fn every_kind_of_reply_arrives() {
    let server = Server::start();
    let mut inbox = Inbox::open(&server);
    ["a", "b"].iter().for_each(|owner| _ = server.call(format!("LOCK.ACQUIRE k 600000 OWNER {owner} SHARED")).grant());
    inbox.request("ACQUIRE k 1 WAIT 1", "nil");
    assert_eq!(inbox.reply("nil"), Reply::Nil);
    inbox.request("MACQUIRE 2 j k 1 WAIT 1 WHY", "why");
    assert_has(inbox.reply("why").error(), "LOCKBUSY held retry=");
    inbox.request("ACQUIRE k 1 OWNER c WAIT 600000", "old");
    inbox.request("ACQUIRE k 1 OWNER c WAIT 600000", "new");
    assert_eq!(
        [server.call("LOCK.RELEASE k c"), inbox.reply("old"), inbox.reply("new")],
        [Reply::Int(0), Reply::Nil, Reply::Nil]
    );
    inbox.request("CONVERT k a EXCLUSIVE WAIT 600000", "convert");
    inbox.request("AWAIT k 600000", "await");
    assert_eq!(server.call("LOCK.RELEASE k b"), 1);
    assert_eq!(inbox.reply("convert"), server.holder("k", "fence"));
    assert_eq!(inbox.sender.call(format!("LOCK.RENEW k nobody 1 REPLYTO {} t", inbox.id)), 0);
    inbox.request("RENEW k a 900000", "long");
    assert_eq!(inbox.reply("long"), 1);
    assert_eq!(server.call("LOCK.RENEW k a 1 EXACT"), 1);
    assert_eq!(inbox.reply("await"), 1);
}

#[test]
fn a_closed_inbox_leaves_no_waiter_and_no_unread_grant_but_keeps_its_turns() {
    let server = Server::start();
    let mut inbox = Inbox::open(&server);
    for key in ["unread", "resent", "queued"] {
        server.hold(key, "a");
        inbox.request(&format!("ACQUIRE {key} 600000 OWNER b WAIT 600000 MINHOLD 600000"), key);
    }
    let (mut next, _later) = (server.wait("unread", "c"), server.wait("queued", "c"));
    assert_eq!(server.call("LOCK.MRELEASE 2 unread resent a"), 2);
    server.hold("resent", "b");
    hang_up(&server, inbox.reader);
    next.read().grant();
    assert_eq!(*server.call("LOCK.LOG").items()[0].field("reason"), "unread");
    assert_eq!((server.holders("resent"), server.queue("queued")), (vec!["b".into()], vec!["c".into()]));
    let _back = server.wait("queued", "b");
    assert_eq!(server.queue("queued"), ["b", "c"]);
    assert_eq!(inbox.sender.call(format!("LOCK.ACQUIRE free 9 REPLYTO {} t", inbox.id)).code(), "LOCKNOINBOX");
    assert_eq!(server.holders("free"), NOBODY);
}

#[test]
fn an_inbox_is_one_users_and_not_for_scripts() {
    let server = Server::with("user other on nopass ~* +@all");
    let mut inbox = Inbox::open(&server);
    assert_has(
        inbox.sender.eval(&format!("return redis.call('LOCK.AWAIT', 'k', 1, 'REPLYTO', '{}', 't')", inbox.id)).error(),
        "script",
    );
    assert_has(inbox.sender.eval("return redis.call('LOCK.INBOX', 0)").error(), "script");
    inbox.sender.ok("AUTH other x");
    assert_eq!(inbox.sender.call(format!("LOCK.ACQUIRE k 9 REPLYTO {} t", inbox.id)).code(), "LOCKNOINBOX");
    inbox.reader.ok("AUTH other x");
    assert_ne!(inbox.reader.call("LOCK.INBOX 600000").items()[0], &*inbox.id);
    assert_eq!([server.call("DBSIZE").int(), server.stat("inboxes")], [0, 1]);
}

#[test]
fn keepalive_binds_to_the_inbox_and_the_sender_may_go() {
    let server = Server::start();
    let mut inbox = Inbox::open(&server);
    server.hold("k", "a");
    let mut sender = server.client();
    assert_eq!(
        sender.call(format!("LOCK.ACQUIRE k 1 WAIT 600000 MAXHOLD 600000 KEEPALIVE REPLYTO {} t", inbox.id)),
        "PENDING"
    );
    hang_up(&server, sender);
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    inbox.reply("t").grant();
    assert_eq!(server.holder("k", "client"), inbox.reader.id());
    drop(inbox);
    wait_until("the hold has ended", || server.holders("k") == NOBODY);
}

#[test]
fn a_read_ends_on_time_or_when_it_is_unblocked() {
    let server = Server::start();
    let mut inbox = Inbox::open(&server);
    let (start, empty) = (inbox.sender.time_ms(), inbox.reader.call("LOCK.INBOX 30"));
    assert_in(inbox.sender.time_ms() - start, 29..);
    assert_eq!(inbox.reader.transaction(&["LOCK.INBOX 600000"])[0], empty);
    if can_unblock(&server) {
        inbox.reader.block_on("LOCK.INBOX 600000");
        assert_eq!(server.call(format!("CLIENT UNBLOCK {}", inbox.reader.id())), 1);
        assert_eq!(inbox.reader.read(), empty);
        server.hold("k", "a");
        let mut waiter = server.blocked("LOCK.ACQUIRE k 1 WAIT 600000 WHY");
        assert_eq!(server.call(format!("CLIENT UNBLOCK {}", waiter.id())), 1);
        assert_eq!(waiter.read().code(), "LOCKBUSY");
    }
}

#[test]
fn a_demotion_ends_each_wait_with_an_error_that_can_still_be_read() {
    let (server, other) = (Server::start(), Server::start());
    let mut inbox = Inbox::open(&server);
    server.hold("k", "a");
    inbox.request("ACQUIRE k 1 WAIT 600000", "t");
    server.ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    assert_eq!(inbox.reply("t").code(), "TRYAGAIN");
    assert_eq!(inbox.reader.call("LOCK.INBOX 600000").code(), "READONLY");
}

#[test]
fn waits_cannot_fill_memory_past_maxmemory() {
    let server = Server::start();
    let mut inbox = Inbox::open(&server);
    server.ok("CONFIG SET maxmemory 1");
    assert_eq!(inbox.sender.call(format!("LOCK.AWAIT k 600000 AFTER 0 REPLYTO {} t", inbox.id)).code(), "OOM");
    assert_eq!(inbox.sender.call("LOCK.AWAIT k 1 AFTER 0"), 0);
}
