//! Damage done to a real server reaches the history and the verdict.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use chaos::check::Check;
use chaos::client::{Client, Hold, Request, World};
use chaos::config::{CONFIGS, Cure};
use chaos::history::Seen;
use chaos::history::now_us;
use chaos::keys;
use chaos::servers::{Deployment, audit};
use testkit::{Server, wait_until};

use crate::{broken, client};

fn world() -> World {
    World::new(Cure::None)
}

#[test]
fn a_key_without_a_ttl() {
    let (world, server, key) = (world(), Server::start(), keys::busy().next().expect("a key"));
    // The module will not let a real lock lose its TTL.
    server.client().ok(format!("SET {key} planted"));
    audit::watch_ttls(server.port(), &world.recorder, || world.recorder.lock().ttls.is_empty());
    assert_eq!(broken(&world), [Check::Ttl]);
}

#[test]
fn a_replica_that_lacks_a_lock() {
    let (world, deployment) = (world(), Deployment::start(CONFIGS[0], "replica-read-only no"));
    let (shard, [primary, replica]) = (&deployment.settle()[0], deployment.nodes()) else { panic!("two nodes") };
    primary.client().call("LOCK.ACQUIRE job 600000").grant();
    audit::compare_digests(shard, &world.recorder);
    assert_eq!(broken(&world), []);
    assert_eq!(replica.client().call("DEL job"), 1);
    audit::compare_digests(shard, &world.recorder);
    assert!(world.recorder.lock().digests[0].differences[0].starts_with("job: "));
    assert_eq!(broken(&world), [Check::Digest]);
}

#[test]
fn a_waiter_that_is_never_served() {
    let (world, server) = (world(), Server::start());
    let mut holder = server.client();
    holder.call("LOCK.ACQUIRE job 600000").grant();
    thread::scope(|scope| {
        scope.spawn(|| client(&world, &server).wait_patiently(Request::mutex("job", "waiter", 100)));
        wait_until("the waiter queues", || *holder.call("LOCK.INFO job").field("waiters") == 1);
        world.out_of_time.store(true, Ordering::Relaxed);
    });
    assert_eq!(broken(&world), [Check::Stuck]);
}

#[test]
fn a_waiter_that_is_served_too_long_after_a_fault() {
    let (world, server) = (world(), Server::start());
    let mut holder = server.client();
    holder.call("LOCK.ACQUIRE job 600000 OWNER holder").grant();
    thread::scope(|scope| {
        scope.spawn(|| client(&world, &server).wait_patiently(Request::mutex("job", "waiter", 600_000)));
        wait_until("the waiter queues", || *holder.call("LOCK.INFO job").field("waiters") == 1);
        audit::find_stuck_waiters(&world.recorder, now_us(), Duration::ZERO);
        assert_eq!(holder.call("LOCK.RELEASE job holder"), 1);
    });
    assert_eq!(broken(&world), [Check::Stuck]);
    client(&world, &server).wait_patiently(Request::mutex("job", "served", 600_000));
    audit::find_stuck_waiters(&world.recorder, now_us(), Duration::ZERO);
    assert_eq!(broken(&world), []);
}

#[test]
fn a_lock_that_outlives_the_clients() {
    let (world, deployment) = (world(), Deployment::of(vec![Server::start()]));
    audit::find_leftovers(&deployment, &world.recorder, Duration::ZERO);
    assert_eq!(broken(&world), []);
    deployment.nodes()[0].client().call("LOCK.ACQUIRE job 600000").grant();
    audit::find_leftovers(&deployment, &world.recorder, Duration::ZERO);
    assert_eq!(broken(&world), [Check::Stuck]);
}

#[test]
fn a_hold_that_is_taken_back() {
    let (world, server) = (world(), Server::start());
    let mut holder = client(&world, &server);
    let request = Request { keep_alive: true, max_hold_ms: Some(600_000), ..Request::mutex("job", "o", 300_000) };
    let mut hold = holder.acquire(request).expect("a free lock");
    assert_eq!(server.client().call("DEL job"), 1);
    assert_eq!(holder.renew(&mut hold), None);
    assert_eq!(broken(&world), [Check::Lease, Check::KeepAlive]);
}

#[test]
fn a_hold_that_is_gone_when_its_holder_ends_it() {
    let (world, server) = (world(), Server::start());
    let mut holder = client(&world, &server);
    let endings: [fn(&mut Client, Hold); 2] = [|c, hold| c.release(hold, false), |c, hold| c.break_own(hold)];
    for end in endings {
        let hold = holder.acquire(Request::mutex("job", "o", 300_000)).expect("a free lock");
        assert_eq!(server.client().call("DEL job"), 1);
        end(&mut holder, hold);
        assert_eq!(broken(&world), [Check::Lease]);
    }
}

#[test]
fn a_hold_that_is_gone_at_its_guarded_write() {
    let (world, server) = (world(), Server::start());
    let (mut holder, mut admin) = (client(&world, &server), server.client());
    let mut hold = holder.acquire(Request::mutex("job", "o", 300_000)).expect("a free lock");
    thread::scope(|scope| {
        // A client records each reply before it goes on, so holding the history stops it between read and write.
        let history = world.recorder.lock();
        let increment = scope.spawn(|| holder.increment_in_redis(&mut hold, true));
        wait_until("the counter is read", || admin.call("INFO commandstats").text().contains("cmdstat_get:"));
        assert_eq!(admin.call("DEL job"), 1);
        drop(history);
        assert_eq!(increment.join().expect("no panic"), None);
    });
    assert_eq!(broken(&world), [Check::Lease]);
}

#[test]
fn a_seat_and_a_weight_that_are_given_twice() {
    let (world, server) = (world(), Server::start());
    let mut holder = client(&world, &server);
    for (weight, expected) in [(2, &[Check::Seats][..]), (3, &[Check::Limit, Check::Seats])] {
        for owner in ["first", "second"] {
            let request = Request { limit: 4, weight, seats: true, ..Request::mutex("pool", owner, 300_000) };
            let hold = holder.acquire(request).expect("a free lock");
            holder.abandon(hold);
            assert_eq!(server.client().call("DEL pool"), 1);
        }
        assert_eq!(broken(&world), expected);
    }
}

#[test]
fn a_double_grant_that_comes_by_an_inbox() {
    let (world, server) = (world(), Server::start());
    let (mut holder, mut waiter) = (client(&world, &server), client(&world, &server));
    let hold = holder.acquire(Request::mutex("job", "first", 300_000)).expect("a free lock");
    holder.abandon(hold);
    waiter.use_inbox(true);
    thread::scope(|scope| {
        scope.spawn(|| {
            let hold = waiter.acquire(Request { wait_ms: 300_000, ..Request::mutex("job", "second", 300_000) });
            waiter.abandon(hold.expect("the lock is broken"));
        });
        wait_until("it waits", || server.client().info_number("lock_waiters") == 1);
        assert_eq!(server.client().call("DEL job"), 1);
    });
    assert_eq!(world.recorder.lock().count(Seen::InboxGrant), 1);
    assert_eq!(broken(&world), [Check::Limit]);
}

#[test]
fn a_reply_that_the_workload_cannot_cause() {
    let (world, server) = (world(), Server::without_room_for_a_journal());
    assert!(client(&world, &server).acquire(Request::mutex("job", "o", 100)).is_none());
    assert_eq!(broken(&world), [Check::Reply]);
}

fn crashes_after(harm: fn(&mut Server)) -> Vec<Check> {
    let (world, mut server) = (world(), Server::start());
    harm(&mut server);
    audit::find_crashes(Deployment::of(vec![server]), &world.recorder);
    broken(&world)
}

#[test]
fn a_server_that_dies_by_itself() {
    let exit = |server: &mut Server| {
        server.client().send("SHUTDOWN NOSAVE");
        wait_until("the server is gone", || std::net::TcpStream::connect(("127.0.0.1", server.port())).is_err());
    };
    assert_eq!(crashes_after(exit), [Check::Crash]);
    assert_eq!(crashes_after(Server::restart), []);
}

#[test]
fn a_crash_report_from_before_a_restart() {
    let crash = |server: &mut Server| {
        server.client().call_args(&["DEBUG", "LOG", "=== BUG REPORT START ==="]);
        server.restart();
    };
    assert_eq!(crashes_after(crash), [Check::Crash]);
}
