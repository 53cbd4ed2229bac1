//! Replies in RESP2 and RESP3, and commands inside transactions and scripts.

use testkit::{Reply, Server};

use crate::support::{Locks, assert_has, assert_in};

fn names(map: &Reply) -> String {
    map.items().iter().step_by(2).map(Reply::text).collect::<Vec<_>>().join(" ")
}

#[test]
fn replies_differ_between_the_protocols_only_in_their_maps() {
    for resp3 in [false, true] {
        let server = Server::start();
        let connect = || if resp3 { server.resp3_client() } else { server.client() };
        let (mut holder, mut waiter) = (connect(), connect());
        assert_eq!(holder.call("LOCK.INFO k"), Reply::Nil);
        let grant = holder.call("LOCK.ACQUIRE k 600000 OWNER a SHARED META here").grant();
        assert_eq!((&*grant.owner, grant.valid), ("a", 600_000));
        assert_eq!(waiter.call("LOCK.ACQUIRE k 1"), Reply::Nil);
        assert_eq!(waiter.call("LOCK.ACQUIRE k 1 WAIT 1"), Reply::Nil);
        waiter.block_on("LOCK.ACQUIRE k 600000 OWNER b WAIT 600000");

        let info = holder.call("LOCK.INFO k");
        let (first, next) = (&info.field("holders").items()[0], &info.field("queue").items()[0]);
        assert_eq!(names(&info), "holds waiters holders queue");
        assert_eq!(names(first), "owner fence limit ttl age meta entries client state weight seats addr name user");
        assert_eq!(names(next), "owner limit waited meta client weight addr name user");
        assert_eq!((first.field("limit"), next.field("limit").int()), (&Reply::Nil, 1));
        assert_eq!((first.field("client").int(), next.field("client").int()), (holder.id(), waiter.id()));

        assert_eq!(holder.call("LOCK.BREAK k ALL"), 1);
        assert_eq!(waiter.read().grant().owner, "b");
        let log = holder.call("LOCK.LOG");
        assert_eq!(names(&log.items()[0]), "time db key owner fence meta held reason event by");
        holder.call("HSET h field value");
        for map in [&info, first, next, &log.items()[0], &holder.call("LOCK.EXEC k b HGETALL h")] {
            assert_eq!(matches!(map, Reply::Map(_)), resp3, "{map:?}");
        }
    }
}

#[test]
fn an_owner_that_the_server_makes_is_a_fresh_uuid_even_after_a_restart() {
    let mut server = Server::start();
    let first = server.call("LOCK.ACQUIRE k 600000").grant().owner;
    assert_eq!(first.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    assert_eq!(&first[14..15], "4");
    server.restart();
    assert_ne!(server.call("LOCK.ACQUIRE j 600000").grant().owner, first);
}

#[test]
fn a_wait_tries_once_in_a_transaction_or_a_script() {
    let server = Server::start();
    server.hold("k", "a");
    let mut client = server.client();
    let replies = client.transaction(&["LOCK.ACQUIRE k 1 WAIT 600000", "LOCK.AWAIT k 600000"]);
    assert_eq!(replies, [Reply::Nil, Reply::Int(0)]);
    assert_eq!(client.eval("return redis.call('LOCK.ACQUIRE', 'k', 1, 'WAIT', 600000)"), Reply::Nil);
    assert_eq!(client.eval("return redis.call('LOCK.AWAIT', 'k', 600000)"), 0);
    assert_eq!(server.stat("waiters") + server.stat("awaits"), 0);
}

#[test]
fn a_script_that_releases_and_acquires_again_does_not_overtake_a_waiter() {
    let server = Server::start();
    server.hold("k", "a");
    let mut waiter = server.wait("k", "b");
    let script = "redis.call('LOCK.RELEASE', 'k', 'a') return redis.call('LOCK.ACQUIRE', 'k', 600000)";
    assert_eq!(server.client().eval(script), Reply::Nil);
    assert_eq!(waiter.read().grant().owner, "b");
}

#[test]
fn a_transaction_that_deletes_and_acquires_does_not_overtake_a_waiter() {
    let server = Server::start();
    server.hold("k", "a");
    let mut waiter = server.wait("k", "b");
    assert_eq!(server.client().transaction(&["DEL k", "LOCK.ACQUIRE k 600000"]), [Reply::Int(1), Reply::Nil]);
    assert_eq!(waiter.read().grant().owner, "b");
}

#[test]
fn a_fence_passes_through_lua_exactly() {
    let server = Server::start();
    let fence = server.client().eval("return redis.call('LOCK.ACQUIRE', 'k', 600000)[2]").int();
    assert_eq!(server.holder("k", "fence"), fence);
    assert_in(fence, 1 << 50..1 << 53);
}

#[test]
fn keepalive_is_refused_in_scripts_and_functions_but_not_in_transactions() {
    let server = Server::start();
    let mut client = server.client();
    let call = "return redis.pcall('LOCK.ACQUIRE', 'k', 1, 'MAXHOLD', 600000, 'KEEPALIVE')";
    assert_has(client.eval(call).error(), "not allowed in a script");
    let library = format!("#!lua name=lib\nredis.register_function('f', function() {call} end)");
    assert_eq!(client.call_args(&["FUNCTION", "LOAD", &library]), "lib");
    assert_has(client.call("FCALL f 0").error(), "not allowed in a script");
    assert_eq!(client.call("DBSIZE"), 0);
    client.transaction(&["LOCK.ACQUIRE k 1 MAXHOLD 600000 KEEPALIVE"])[0].grant();
    assert_eq!(server.holder("k", "client"), client.id());
}

#[test]
fn a_read_only_script_may_check_but_not_release() {
    let server = Server::start();
    server.hold("k", "a");
    let run =
        |command| server.client().call_args(&["EVAL_RO", &format!("return redis.call('{command}', 'k', 'a')"), "0"]);
    assert_in(run("LOCK.CHECK").int(), 1..=600_000);
    assert_has(run("LOCK.RELEASE").error(), "read-only");
}

#[test]
fn commands_pipelined_behind_a_wait_run_after_its_grant() {
    let server = Server::start();
    server.hold("k", "a");
    let mut waiter = server.wait("k", "b");
    waiter.send("LOCK.RELEASE k b");
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    waiter.read().grant();
    assert_eq!(waiter.read(), 1);
}
