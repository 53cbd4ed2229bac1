//! Which replies wait, and what becomes of them.

use testkit::{Reply, Server, wait_until};

use super::{switch_on, trio, unconfirmed};
use crate::support::{Fuse, Inbox, Locks, NOBODY, assert_has, assert_in, assert_mirrors, can_unblock, hang_up};

fn pair() -> (Server, Server) {
    let primary = Server::start();
    let replica = primary.replica("");
    switch_on(&primary, &[&replica]);
    (primary, replica)
}

#[test]
fn every_promise_waits_for_a_replica_and_no_refusal_or_release_does() {
    let (primary, replica) = pair();
    ["resent", "renewed", "converted", "written", "handed", "released"]
        .iter()
        .for_each(|key| _ = primary.hold(key, "a"));
    let mut waiter = primary.wait("handed", "b");
    replica.freeze();
    let mut promises = [
        "ACQUIRE new 600000",
        "MACQUIRE 2 x y 600000",
        "ACQUIRE resent 600000 OWNER a",
        "RENEW renewed a 600000",
        "MRENEW 2 resent renewed a 1",
        "CONVERT converted a SHARED",
        "EXEC written a RELEASE INCR n",
    ]
    .map(|command| unconfirmed(&primary, &format!("LOCK.{command}")));
    assert_eq!(
        ["RELEASE handed a", "RELEASE released a", "RENEW new z 1"].map(|it| primary.call(format!("LOCK.{it}"))),
        [1, 1, 0]
    );
    assert_eq!(primary.call("LOCK.ACQUIRE new 1"), Reply::Nil);
    assert_eq!(primary.call("LOCK.EXEC resent a INCR resent").code(), "WRONGTYPE");
    primary.client().let_pass(100);
    assert_eq!(primary.stat("unconfirmed"), 8);

    replica.thaw();
    assert!(promises.iter_mut().all(|client| matches!(client.read(), Reply::Array(_) | Reply::Int(1..))));
    waiter.read().grant();
    assert_eq!(replica.holders("handed"), ["b"]);
}

#[test]
fn a_grant_by_the_timer_waits_too() {
    let (primary, replica) = pair();
    let fuse = Fuse::lay(&primary, "k");
    let mut waiter = primary.wait("k", "b");
    fuse.light(&primary, &[]);
    waiter.read().grant();
    assert_eq!(replica.holders("k"), ["b"]);
}

#[test]
fn one_replica_of_two_may_be_frozen_or_dead_but_a_majority_of_five_needs_both() {
    let [primary, mut first, _second] = trio();
    first.freeze();
    primary.hold("k", "a");
    primary.ok("CONFIG SET lock.confirm-replicas 2");
    let mut client = unconfirmed(&primary, "LOCK.RENEW k a 600000");
    first.kill();
    primary.ok("CONFIG SET lock.confirm-replicas 1");
    assert_eq!(client.read(), 1);
    primary.hold("j", "a");
}

#[test]
fn with_too_few_replicas_nothing_is_promised_and_nothing_changes() {
    let (primary, mut replica) = pair();
    primary.hold("k", "a");
    let mut waiter = primary.wait("k", "b");
    replica.kill();
    wait_until("the replica is missed", || primary.stat("confirming_replicas") == 0);
    let digest = primary.call("DEBUG DIGEST");
    for command in [
        "ACQUIRE j 9 WAIT 600000",
        "ACQUIRE k 600000 OWNER a",
        "RENEW k a 600000",
        "CONVERT k a SHARED",
        "EXEC k a INCR n",
    ] {
        assert_has(primary.call(format!("LOCK.{command}")).error(), "NOREPLICAS lock.confirm-replicas is set");
    }
    assert_eq!((primary.call("DEBUG DIGEST"), primary.stat("noreplicas")), (digest, 5));
    assert_in(primary.call("LOCK.CHECK k a").int(), 1..);
    assert_eq!(primary.call("LOCK.RELEASE k a"), 1);
    assert_eq!(waiter.read().code(), "NOREPLICAS");
    assert_eq!(primary.call("EXISTS k j n"), 0);
}

#[test]
fn after_the_timeout_a_new_grant_is_taken_back_and_check_vouches_for_confirmed_time_alone() {
    let (primary, replica) = pair();
    primary.call("LOCK.ACQUIRE old 100000 OWNER a").grant();
    replica.freeze();
    let mut clients = ["ACQUIRE new 600000 OWNER a MINHOLD 600000", "RENEW old a 600000", "EXEC old a INCR n"]
        .map(|command| unconfirmed(&primary, &format!("LOCK.{command}")));
    assert_eq!(primary.call("LOCK.CHECK new a"), 0);
    assert_in(primary.call("LOCK.CHECK old a").int(), 1..=100_000);
    primary.ok("CONFIG SET lock.confirm-timeout 1");
    assert_eq!(
        clients.each_mut().map(|client| client.read().code().to_owned()),
        ["NOREPLICAS", "NOREPLICAS", "LOCKUNCONFIRMED"]
    );
    wait_until("the grant has been taken back", || primary.call("EXISTS new") == 0);
    assert_eq!(primary.call("INCRBY n 0"), 1);
    assert_eq!(*primary.call("LOCK.LOG MATCH new").items()[0].field("reason"), "unconfirmed");
    assert_in(primary.call("LOCK.CHECK old a").int(), 1..=100_000);

    replica.thaw();
    wait_until("the renewal is confirmed after all", || primary.call("LOCK.CHECK old a").int() > 100_000);
    assert_mirrors(&replica, &primary);
}

#[test]
fn a_keep_alive_is_vouched_for_only_while_replicas_answer() {
    let (primary, replica) = pair();
    let mut holder = primary.client();
    holder.call("LOCK.ACQUIRE k 700 OWNER a MAXHOLD 600000 KEEPALIVE").grant();
    holder.let_pass(700);
    wait_until("it is vouched for past its deadline", || primary.call("LOCK.CHECK k a") != 0);
    replica.freeze();
    wait_until("it is vouched for no longer", || primary.call("LOCK.CHECK k a") == 0);
    assert_eq!(primary.holders("k"), ["a"]);
}

#[test]
fn a_grant_whose_client_has_gone_is_taken_back_unless_it_has_been_resent() {
    let (primary, replica) = pair();
    replica.freeze();
    let [lost, first, mut resend] =
        ["j", "k", "k"].map(|key| unconfirmed(&primary, &format!("LOCK.ACQUIRE {key} 600000 OWNER a")));
    [lost, first].into_iter().for_each(|client| hang_up(&primary, client));
    wait_until("the grant is taken back", || primary.holders("j") == NOBODY);
    replica.thaw();
    assert_eq!(primary.holder("k", "fence"), resend.read().grant().fence);
}

#[test]
fn an_unblocked_client_never_gets_the_reply_of_its_earlier_command() {
    let (primary, replica) = pair();
    if !can_unblock(&primary) {
        return;
    }
    primary.hold("j", "a");
    replica.freeze();
    let mut client = unconfirmed(&primary, "LOCK.ACQUIRE k 600000");
    assert_eq!(primary.call(format!("CLIENT UNBLOCK {}", client.id())), 1);
    assert_eq!(client.read().code(), "NOREPLICAS");
    wait_until("the grant is taken back", || primary.holders("k") == NOBODY);
    client.block_on("LOCK.RENEW j a 1");
    assert_eq!(primary.call(format!("CLIENT UNBLOCK {}", client.id())), 0);
    replica.thaw();
    assert_eq!(client.read(), 1);
}

#[test]
fn what_cannot_wait_is_unsafe_and_no_ttl_is() {
    let (primary, _replica) = pair();
    primary.hold("k", "a");
    let mut client = primary.client();
    let replies = client.transaction(&[
        "LOCK.ACQUIRE j 9",
        "LOCK.RENEW k a 9",
        "LOCK.CONVERT k a SHARED",
        "LOCK.EXEC k a INCR n",
    ]);
    assert!(replies[..3].iter().all(|reply| reply.code() == "LOCKUNSAFE") && replies[3] == 1, "{replies:?}");
    assert_has(client.eval("return redis.call('LOCK.ACQUIRE', 'j', 9)").error(), "LOCKUNSAFE");
    client.call("LOCK.ACQUIRE long 900000").grant();
    assert_eq!(client.call("LOCK.RENEW k a 900000"), 1);
    client.call("LOCK.ACQUIRE j 9 WAIT 900000 MINHOLD 900000 MAXHOLD 900000").grant();
    assert_has(primary.call("LOCK._ACK k x").error(), "for replication only");
}

#[test]
fn exec_gives_its_commands_own_reply_in_either_protocol() {
    let (primary, _replica) = pair();
    primary.hold("k", "a");
    primary.client().pipeline(["HSET h f 1", "SADD s 1", "ZADD z 1.5 m -inf n", "XADD x 1-1 f v"].map(String::from));
    primary.client().call_args(&["SET", "text", "a\r\nb"]);
    let commands = [
        "GET text",
        "GET absent",
        "TYPE h",
        "HGETALL h",
        "SMEMBERS s",
        "ZRANGE z 0 -1 WITHSCORES",
        "DECRBY zero 0",
        "TTL absent",
        "XRANGE x - +",
        "LPOP absent 2",
        "LOLWUT VERSION 1",
        "MGET text absent",
    ];
    for mut client in [primary.client(), primary.resp3_client()] {
        for command in commands {
            assert_eq!(client.call(format!("LOCK.EXEC k a {command}")), client.call(command), "{command}");
        }
    }
}

#[test]
fn pipelined_promises_are_answered_in_order() {
    let (primary, _replica) = pair();
    let replies = primary.client().pipeline((0..50).map(|i| format!("LOCK.ACQUIRE k{i} 600000 OWNER o{i}")));
    assert!(replies.iter().enumerate().all(|(i, reply)| reply.grant().owner == format!("o{i}")));
}

#[test]
fn nothing_is_streamed_during_a_pause_and_promises_are_kept_all_the_same() {
    let (primary, replica) = pair();
    replica.freeze();
    let mut client = unconfirmed(&primary, "LOCK.ACQUIRE k 9000 MAXHOLD 600000 KEEPALIVE");
    primary.ok("CONFIG SET repl-ping-replica-period 3600");
    primary.ok("CLIENT PAUSE 600000 WRITE");
    let offset = primary.client().info_number("master_repl_offset");
    replica.thaw();
    client.read().grant();
    primary.client().let_pass(250);
    assert_eq!(primary.client().info_number("master_repl_offset"), offset);
}

#[test]
fn switching_off_sends_the_waiting_replies_and_leaves_the_holds() {
    let (primary, replica) = pair();
    replica.freeze();
    let mut client = unconfirmed(&primary, "LOCK.ACQUIRE k 600000 OWNER a");
    primary.ok("CONFIG SET lock.confirm-replicas 0 lock.failover-grace 0");
    client.read().grant();
    assert_in(primary.call("LOCK.CHECK k a").int(), 1..);
    primary.call("LOCK.ACQUIRE j 30000").grant();
}

#[test]
fn an_idle_primary_stops_streaming_and_no_beat_reaches_the_aof() {
    let mut primary = Server::with("appendonly yes\nrepl-ping-replica-period 3600");
    let replica = primary.replica("");
    switch_on(&primary, &[&replica]);
    let mut client = primary.client();
    wait_until("the stream is still", || {
        let offset = client.info_number("master_repl_offset");
        client.let_pass(300);
        client.info_number("master_repl_offset") == offset
    });
    primary.restart();
    assert!(!primary.log().contains("_ACK"), "{}", primary.log());
}

#[test]
fn with_an_inbox_one_connection_has_many_promises_on_their_way() {
    let (primary, replica) = pair();
    let mut inbox = Inbox::open(&primary);
    ["a", "b"].iter().for_each(|owner| _ = primary.call(format!("LOCK.ACQUIRE doc 9000 OWNER {owner} SHARED")).grant());
    replica.freeze();
    (0..16).for_each(|n| inbox.request(&format!("ACQUIRE k{n} 600000 OWNER a"), "grant"));
    inbox.request("RENEW doc a 600000 UPTO", "renewal");
    inbox.request("CONVERT doc a EXCLUSIVE WAIT 600000", "conversion");
    assert_eq!([primary.call("LOCK.RELEASE doc b").int(), primary.stat("unconfirmed")], [1, 18]);
    let mut closing = Inbox::open(&primary);
    closing.request("ACQUIRE orphan 600000", "t");
    drop(closing);
    wait_until("the grant is taken back", || primary.holders("orphan") == NOBODY);
    replica.thaw();
    (0..16).for_each(|_| _ = inbox.reply("grant").grant());
    assert_eq!(
        [inbox.reply("renewal"), inbox.reply("conversion")],
        [Reply::Int(600_000), replica.holder("doc", "fence")]
    );
    assert_in(primary.stat("confirm_ms_p99"), 1..);
}

#[test]
fn check_vouches_for_no_more_than_a_shortening_that_a_replica_may_have() {
    let (primary, replica) = pair();
    primary.hold("k", "a");
    replica.freeze();
    let _renewals = ["100000 EXACT", "600000"].map(|ttl| unconfirmed(&primary, &format!("LOCK.RENEW k a {ttl}")));
    assert_in(primary.call("LOCK.CHECK k a").int(), 1..=100_000);
}
