//! Which replies wait for the disk, and that the server itself does not.

use testkit::{Reply, Server};

use crate::support::{Inbox, Locks, assert_in};

#[test]
fn each_long_promise_is_synced_off_the_main_thread_and_no_short_one_waits() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE k 30000 OWNER a").grant();
    assert_eq!(client.call("LOCK.RENEW k a 30000"), 1);
    assert_eq!(server.stat("confirmations"), 0);
    for (count, line) in (1..).zip(["ACQUIRE week 604800000", "ACQUIRE cron 1 MINHOLD 30001", "RENEW k a 40000"]) {
        let syncs = server.stat("journal_syncs");
        assert!(matches!(client.call(format!("LOCK.{line}")), Reply::Array(_) | Reply::Int(1)), "{line}");
        assert_in(server.stat("journal_syncs"), syncs + 1..);
        assert_eq!(server.stat("confirmations"), count);
    }
    assert_eq!(server.stat("journal_hurried_syncs"), 0);
}

#[test]
fn long_promises_that_come_together_share_their_syncs() {
    let server = Server::start();
    let mut inbox = Inbox::open(&server);
    inbox.request_all((0..2000).map(|at| (format!("ACQUIRE k{at} 600000"), at.to_string())));
    (0..2000).for_each(|at| drop(inbox.reply(&at.to_string()).grant()));
    assert_in(server.stat("journal_syncs"), 1..500);
}

#[test]
fn a_script_syncs_on_the_spot_but_not_for_each_of_its_locks() {
    let server = Server::start();
    server.client().transaction(&["LOCK.ACQUIRE k 600000"])[0].grant();
    assert_eq!(server.stat("journal_hurried_syncs"), 1);
    server.client().eval("for i = 1, 5000 do assert(redis.call('LOCK.ACQUIRE', 'k' .. i, 600000)) end");
    assert_in(server.stat("journal_hurried_syncs"), 2..50);
}

/// Valkey 9 would stall such a pipeline behind a blocked command.
#[test]
fn a_pipeline_of_long_promises_is_answered_wherever_the_server_cuts_it() {
    let server = Server::start();
    for padding in 0..80 {
        let ping = format!("PING p{}", "-".repeat(padding));
        let acquires = (100..400).map(|at| format!("LOCK.ACQUIRE k{padding}:{at} 600000 OWNER a"));
        let replies = server.client().pipeline([ping].into_iter().chain(acquires));
        replies[1..].iter().for_each(|reply| drop(reply.grant()));
    }
}
