//! `run`, when the lock cannot be kept: the command's whole group is dead before the lease can end.

use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};
use testkit::{Client, Server};

use crate::support::{Job, Process, await_renewals, cli, hold, run_script};

const LEASE: &str = "job --ttl 5s";

/// The lease's true end on the server's clock, which is ours. No renewal gets through afterwards.
fn stop_renewals(server: &Server) -> u128 {
    let mut client = server.client();
    client.ok("CLIENT PAUSE 600000 WRITE");
    client.call("PEXPIRETIME job").int().try_into().unwrap()
}

#[track_caller]
fn assert_dead_before(job: &mut Job, lease_end_ms: u128) {
    job.await_death();
    let now_ms = UNIX_EPOCH.elapsed().unwrap().as_millis();
    assert!(now_ms < lease_end_ms, "the group outlived the lease by {} ms", now_ms - lease_end_ms);
}

fn successor(server: &Server) -> Client {
    let mut client = server.client();
    client.block_on("LOCK.ACQUIRE job 1000 WAIT 60000");
    client
}

#[track_caller]
fn assert_dead_at_hand_over(job: &mut Job, mut successor: Client) {
    successor.read().grant();
    assert!(job.is_dead(), "the group runs on under the next holder");
}

fn guard_of(wrapper: &Process) -> Pid {
    let found = Command::new("pgrep").args(["-P", &wrapper.id().to_string(), "-f", "^lock-guard"]).output().unwrap();
    Pid::from_raw(String::from_utf8(found.stdout).unwrap().trim().parse().unwrap()).unwrap()
}

#[test]
fn the_server_freezes() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), LEASE);
    await_renewals(&mut server.client(), "job", 1);
    let lease_end = stop_renewals(&server);
    server.freeze();
    assert_dead_before(&mut job, lease_end);
    assert_eq!(job.terms(), 1);
    server.thaw();
    server.client().ok("CLIENT UNPAUSE");
    wrapper.finish().fails(76, "did not answer in time");
}

#[test]
fn the_server_dies() {
    let mut server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), &format!("{LEASE} --timeout 2s"));
    let lease_end = stop_renewals(&server);
    server.kill();
    assert_dead_before(&mut job, lease_end);
    wrapper.finish().fails(76, "cannot reach");
}

#[test]
fn the_wrapper_is_stopped() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), LEASE);
    let next = successor(&server);
    await_renewals(&mut server.client(), "job", 1);
    wrapper.signal(Signal::STOP);
    assert_dead_at_hand_over(&mut job, next);
    assert_eq!(job.terms(), 1);
    wrapper.signal(Signal::CONT);
    wrapper.finish().fails(76, "lost job");
}

#[test]
fn a_short_stop_of_the_wrapper_costs_nothing() {
    let server = Server::start();
    let wrapper = hold(&server.url(), "job");
    wrapper.signal(Signal::STOP);
    server.client().let_pass(100);
    wrapper.signal(Signal::CONT);
    await_renewals(&mut server.client(), "job", 1);
    wrapper.finish().exits(0);
}

#[test]
fn the_wrapper_is_killed() {
    let server = Server::start();
    // Nothing but the wrapper's death can end this job within the test's patience.
    let (mut job, wrapper) = Job::start(&server.url(), "job --ttl 1h");
    assert!(!job.is_dead());
    kill_process(guard_of(&wrapper), Signal::TERM).unwrap();
    wrapper.signal(Signal::KILL);
    job.await_death();
}

#[test]
fn the_wrapper_is_killed_at_any_point_of_its_start() {
    let server = Server::start();
    for step in 0..60 {
        let mut command = cli(&server.url(), "run job --shared --ttl 1h -- sh -c");
        let mut wrapper = command.arg("(sleep 50; echo survived) & wait").stdout(Stdio::piped()).spawn().unwrap();
        // Not a wait for anything: it moves the kill along the start.
        std::thread::sleep(Duration::from_micros(300 * step));
        wrapper.kill().unwrap();
        assert_eq!(wrapper.wait_with_output().unwrap().stdout, b"");
    }
}

#[test]
fn the_guard_is_killed() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), LEASE);
    let next = successor(&server);
    kill_process(guard_of(&wrapper), Signal::KILL).unwrap();
    assert_dead_at_hand_over(&mut job, next);
    wrapper.finish().fails(76, "guard process was killed");
}

#[test]
fn the_guard_is_stopped_and_the_server_hangs() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), LEASE);
    kill_process(guard_of(&wrapper), Signal::STOP).unwrap();
    assert_dead_before(&mut job, stop_renewals(&server));
    server.client().ok("CLIENT UNPAUSE");
    wrapper.finish().exits(76);
}

#[cfg(target_os = "linux")]
#[test]
fn the_command_itself_dies_even_with_both_wrapper_and_guard() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start_with(&server.url(), "job --ttl 1h", "read x; kill -9 $!; exec sleep 100");
    let (guard, mut wrapper) = (guard_of(&wrapper), wrapper);
    wrapper.write("\n");
    testkit::wait_until("the grandchild is out of the way", || {
        let sleeping = Command::new("pgrep").args(["-P", &wrapper.id().to_string(), "-x", "sleep"]).output();
        sleeping.unwrap().status.success()
    });
    wrapper.signal(Signal::STOP);
    kill_process(guard, Signal::KILL).unwrap();
    wrapper.signal(Signal::KILL);
    job.await_death();
}

#[test]
fn the_lock_is_broken() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), "other job --ttl 1h");
    assert_eq!(server.client().call("LOCK.BREAK job ALL"), 1);
    wrapper.finish().fails(76, "the hold is gone");
    assert!(job.is_dead());
    assert_eq!((job.terms(), server.client().call("DBSIZE").int()), (1, 0));
}

#[test]
fn a_loss_is_reported_even_if_the_command_ends_before_it_is_noticed() {
    let server = Server::start();
    let wrapper = hold(&server.url(), "job");
    assert_eq!(server.client().call("DEL job"), 1);
    wrapper.finish().fails(76, "lost job");
}

#[test]
fn the_lock_is_drained() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), LEASE);
    let next = successor(&server);
    assert_eq!(server.client().call("LOCK.BREAK job ALL DRAIN"), 1);
    assert_dead_at_hand_over(&mut job, next);
    wrapper.finish().fails(76, "it was drained");
}

#[test]
fn max_hold_is_reached() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start(&server.url(), "job --max-hold 5s");
    assert_dead_at_hand_over(&mut job, successor(&server));
    assert_eq!(job.terms(), 1);
    wrapper.finish().fails(76, "--max-hold");
}

#[test]
fn the_replica_stops_confirming() {
    let primary = Server::start();
    let replica = primary.replica("");
    let (mut job, wrapper) = Job::start(&primary.url(), &format!("{LEASE} --replicas 1"));
    await_renewals(&mut replica.client(), "job", 1);
    replica.freeze();
    // The replica's lease is the one that counts, and it can have no renewal made after this instant.
    assert_dead_before(&mut job, UNIX_EPOCH.elapsed().unwrap().as_millis() + 5000);
    wrapper.finish().exits(76);
}

#[test]
fn a_command_that_exits_0_on_term_still_gives_76() {
    let server = Server::start();
    let mut wrapper =
        run_script(&server.url(), "job --ttl 1h", "trap 'echo tidied; exit 0' TERM; echo held; sleep 100 & wait");
    wrapper.await_stdout("held");
    server.client().call("LOCK.BREAK job ALL");
    assert_eq!(wrapper.finish().exits(76), "held\ntidied\n");
}
