//! Every state that a connection can be in, with every command that can block.

use testkit::{Client, Reply, Server, Version};

use crate::confirm::switch_on;
use crate::support::{Locks, NOBODY};

/// How a connection gets into each state. It speaks RESP3, which lets a subscriber send any command.
const STATES: [&[&str]; 11] = [
    &[],
    &["SUBSCRIBE channel"],
    &["PSUBSCRIBE pattern*"],
    &["SSUBSCRIBE channel"],
    &["SUBSCRIBE channel", "UNSUBSCRIBE"],
    &["CLIENT TRACKING ON"],
    &["CLIENT TRACKING ON BCAST PREFIX other"],
    &["CLIENT NO-EVICT ON"],
    &["WATCH other"],
    &["CLIENT REPLY OFF"],
    &["MONITOR"],
];

/// Each waits for a millisecond: for the lock `held`, for another reader of `read` to leave, or for a reply.
const WAITS: [&str; 5] = [
    "LOCK.ACQUIRE held 1000 WAIT 1",
    "LOCK.MACQUIRE 2 held free 1000 WAIT 1",
    "LOCK.CONVERT read a EXCLUSIVE WAIT 1",
    "LOCK.AWAIT held 1",
    "LOCK.INBOX 1",
];

/// Each has a reply that can wait for the disk or for a replica.
const PROMISES: [&str; 5] = [
    "LOCK.ACQUIRE new 600000 OWNER a",
    "LOCK.RENEW held a 600000",
    "LOCK.MRENEW 2 held read a 600000",
    "LOCK.CONVERT read a SHARED",
    "LOCK.EXEC held a INCR n",
];

fn with_locks(server: &Server) {
    server.hold("held", "a");
    for owner in ["a", "b"] {
        server.call(format!("LOCK.ACQUIRE read 600000 OWNER {owner} SHARED")).grant();
    }
}

/// The replies that the command gets on a connection in this state.
fn replies(server: &Server, state: &[&str], command: &str) -> Vec<Reply> {
    let mut client = server.resp3_client();
    client.call("LOCK.INBOX 0");
    state.iter().for_each(|line| client.send(line));
    client.send("ECHO before");
    client.send(command);
    client.send("ECHO after");
    // A connection that has turned its replies off answers again from here on.
    client.send("CLIENT REPLY ON");
    client.send("ECHO end");
    let all = read_until(&mut client, "end");
    let between = all.into_iter().skip_while(|reply| *reply != "before").skip(1);
    let is_monitors = |reply: &Reply| format!("{reply:?}").contains("127.0.0.1:");
    between.take_while(|reply| *reply != "after").filter(|reply| !is_monitors(reply)).collect()
}

fn read_until(client: &mut Client, last: &str) -> Vec<Reply> {
    std::iter::repeat_with(|| client.read()).take_while(|reply| *reply != last).collect()
}

fn each_gets_one_reply(server: &Server, commands: &[&str]) {
    for (state, command) in STATES.iter().flat_map(|state| commands.iter().map(move |command| (state, command))) {
        let replies = replies(server, state, command);
        assert_eq!(replies.len(), usize::from(*state != ["CLIENT REPLY OFF"]), "{state:?}, {command}: {replies:?}");
        let may_be_refused = *state == ["MONITOR"]
            || (Version::current().valkey && state.last().is_some_and(|line| line.contains("SUBSCRIBE ")));
        assert!(may_be_refused || !matches!(replies[..], [Reply::Error(_)]), "{state:?}, {command}: {replies:?}");
        assert_eq!((server.stat("waiters"), server.stat("awaits"), server.stat("unconfirmed")), (0, 0, 0));
        server.call("LOCK.RELEASE new a");
    }
    assert_eq!((server.holders("held"), server.holders("free")), (vec!["a".into()], vec![]));
}

#[test]
fn a_wait_or_a_promise_gets_exactly_one_reply_in_every_state() {
    let server = Server::start();
    with_locks(&server);
    each_gets_one_reply(&server, &[WAITS, PROMISES].concat());
}

#[test]
fn a_reply_that_waits_for_a_replica_comes_exactly_once_in_every_state() {
    let primary = Server::start();
    let replica = primary.replica("");
    with_locks(&primary);
    switch_on(&primary, &[&replica]);
    each_gets_one_reply(&primary, &PROMISES);
}

#[test]
fn a_subscriber_waits_or_is_told_why_it_cannot() {
    let server = Server::start();
    with_locks(&server);
    let [reply] = &replies(&server, &["SUBSCRIBE channel"], WAITS[0])[..] else { panic!("not one reply") };
    if Version::current().valkey {
        let refusal = "ERR this server cannot make a subscribed connection wait; use another connection, or REPLYTO";
        assert_eq!(reply.error(), refusal);
    } else {
        assert_eq!(*reply, Reply::Nil);
    }
    assert_eq!(server.call("LOCK.RELEASE held a"), 1);
    assert_eq!(server.holders("held"), NOBODY);
}
