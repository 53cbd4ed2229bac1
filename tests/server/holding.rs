//! Faults that users of other locks have met while holding one.

use std::io::Write;
use std::net::TcpStream;

use testkit::{Reply, Server};

use crate::support::{Locks, assert_in};

#[test]
fn a_client_that_dies_at_any_byte_of_an_acquire_leaves_no_key_without_a_ttl() {
    let server = Server::start();
    let mut client = server.client();
    let request = "*3\r\n$12\r\nLOCK.ACQUIRE\r\n$1\r\nk\r\n$5\r\n30000\r\n";
    for length in 0..=request.len() {
        TcpStream::connect(("127.0.0.1", server.port())).unwrap().write_all(&request.as_bytes()[..length]).unwrap();
        assert_ne!(client.call("PTTL k"), -1);
    }
    assert_eq!(client.call("LOCK.AWAIT k 600000 AFTER 0"), 1);
    assert_ne!(client.call("PTTL k"), -1);
}

#[test]
fn a_stale_holder_can_neither_release_nor_renew() {
    let server = Server::start();
    let stale = server.call("LOCK.ACQUIRE k 10 OWNER a").grant();
    let fresh = server.call("LOCK.ACQUIRE k 600000 OWNER b WAIT 600000").grant();
    assert!(fresh.fence > stale.fence);
    let expiry = server.expiry("k");
    for command in ["LOCK.RELEASE k a", "LOCK.RENEW k a 900000", "LOCK.CHECK k a"] {
        assert_eq!(server.call(command), 0);
    }
    assert_eq!((server.holders("k"), server.expiry("k")), (vec!["b".into()], expiry));
}

#[test]
fn a_waiters_lease_runs_from_its_grant_and_valid_counts_the_wait() {
    let server = Server::start();
    let mut client = server.client();
    server.hold("k", "a");
    let sent = client.time_ms();
    let mut waiter = server.wait("k", "b");
    client.let_pass(200);
    let released = client.time_ms();
    assert_eq!(client.call("LOCK.RELEASE k a"), 1);
    let valid = waiter.read().grant().valid;
    assert_in(valid, 600_200..=server.expiry("k") - sent + 1);
    assert_in(server.expiry("k"), released + 600_000..=client.time_ms() + 600_001);
}

#[test]
fn a_resend_on_another_connection_gets_the_same_hold() {
    let server = Server::start();
    assert_eq!(server.hold("k", "x"), server.hold("k", "x"));
    assert_eq!(server.call("LOCK.RELEASE k x"), 1);
    assert_eq!(server.call("EXISTS k"), 0);
}

#[test]
fn a_short_reader_does_not_end_a_long_readers_hold() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE k 600000 OWNER long SHARED").grant();
    client.call("LOCK.ACQUIRE k 10 OWNER short SHARED").grant();
    client.let_pass(10);
    assert_eq!(client.call("LOCK.ACQUIRE k 1000"), Reply::Nil);
    assert_eq!(server.holders("k"), ["long"]);
}

#[test]
fn a_lapsed_permit_that_is_released_twice_adds_no_permit() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE k 10 OWNER a LIMIT 2").grant();
    client.let_pass(10);
    assert_eq!([(); 2].map(|()| client.call("LOCK.RELEASE k a")), [0, 0]);
    assert_eq!([(); 3].map(|()| client.call("LOCK.ACQUIRE k 600000 LIMIT 2") != Reply::Nil), [true, true, false]);
}

#[test]
fn a_bad_renewal_changes_nothing_and_good_ones_do_not_add_up() {
    let server = Server::start();
    let mut client = server.client();
    server.hold("k", "a");
    let expiry = server.expiry("k");
    for ttl in ["0", "-1", "1.5", "9223372036854775807"] {
        assert_eq!(client.call(format!("LOCK.RENEW k a {ttl}")).code(), "ERR");
    }
    assert_eq!(server.expiry("k"), expiry);
    assert_eq!(client.pipeline(vec!["LOCK.RENEW k a 700000".into(); 100]), [1; 100]);
    assert_in(client.call("PTTL k").int(), 600_002..=700_001);
}

#[test]
fn two_clients_that_take_two_keys_in_opposite_orders_both_progress_and_never_overlap() {
    let server = Server::start();
    std::thread::scope(|scope| {
        for keys in ["a b", "b a"] {
            let mut client = server.client();
            scope.spawn(move || {
                for _ in 0..200 {
                    let owner = client.call(format!("LOCK.MACQUIRE 2 {keys} 600000 WAIT 600000")).grant().owner;
                    assert_eq!([client.call("INCR inside"), client.call("DECR inside")], [1, 0]);
                    assert_eq!(client.call(format!("LOCK.MRELEASE 2 {keys} {owner}")), 2);
                }
            });
        }
    });
    assert_eq!(server.stat("grants"), 400);
}
