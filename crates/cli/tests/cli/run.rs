//! `run`, while the lock is kept.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rustix::process::Signal;
use testkit::{Reply, Server, wait_until};

use crate::support::{BINARY, Job, Process, await_renewals, await_waiters, call, cli, count, hold, holder, run_script};

#[test]
fn the_command_runs_under_the_lock_and_is_told_of_it() {
    let server = Server::start();
    let mut client = server.client();
    let mut process = run_script(&server.url(), "job", "echo $LOCK_KEY $LOCK_OWNER $LOCK_FENCE end; cat # secret");
    process.await_stdout("end");
    let (owner, fence) = (holder(&mut client, "job", "owner").text(), holder(&mut client, "job", "fence").int());
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert_eq!(holder(&mut client, "job", "meta").text(), format!("host={host} pid={} program=sh", process.id()));
    assert!((20_000..=30_000).contains(&holder(&mut client, "job", "ttl").int()));

    process.write("from stdin\n");
    let finished = process.finish();
    assert_eq!(finished.exits(0), format!("job {owner} {fence} end\nfrom stdin\n"));
    assert_eq!(finished.stderr, "");
    assert_eq!(client.call("EXISTS job"), 0);
    assert_ne!(run_script(&server.url(), "job", "echo $LOCK_OWNER").finish().exits(0).trim(), owner);
}

#[test]
fn no_shell_reads_the_arguments() {
    let server = Server::start();
    let mut command = cli(&server.url(), "run job -- printf [%s]");
    command.args(["$HOME; *", "", "--ttl", "--", "a b"]);
    assert_eq!(Process::start(&mut command).finish().exits(0), "[$HOME; *][][--ttl][--][a b]");
}

#[test]
fn a_key_is_bytes() {
    let server = Server::start();
    let key = b"a \xff\n\x1b";
    let mut process = Process::start(cli(&server.url(), "run").arg(OsStr::from_bytes(key)).args(["--", "cat"]));
    process.write("up");
    process.await_stdout("up");
    assert_eq!(server.client().call_args(&[b"EXISTS".as_slice(), key]), 1);
    let rival = Process::start(cli(&server.url(), "run").arg(OsStr::from_bytes(key)).args(["--", "true"]));
    rival.finish().fails(75, r"a \xff\n\u{1b} is held");
}

#[test]
fn the_status_is_the_commands_own_and_the_lock_is_released() {
    let server = Server::start();
    for (script, status) in [("exit 0", 0), ("exit 3", 3), ("exit 255", 255), ("kill -9 $$", 137), ("kill $$", 143)] {
        run_script(&server.url(), "job", script).finish().exits(status);
    }
    call(&server.url(), "run job -- no-such-program").fails(127, "cannot run no-such-program");
    call(&server.url(), "run job -- /").fails(126, "cannot run /");
    assert_eq!(server.client().call("EXISTS job"), 0);
}

#[test]
fn a_busy_lock_runs_nothing() {
    let server = Server::start();
    server.client().call("LOCK.ACQUIRE job 600000 META backup-on-db1").grant();
    for words in ["", "--wait 50ms"] {
        let finished = call(&server.url(), &format!("run job {words} -- echo ran"));
        finished.fails(75, "busy: job is held by backup-on-db1");
        assert_eq!((finished.stdout.as_str(), finished.stderr.lines().count()), ("", 1));
    }
    call(&server.url(), "run job --busy-exit 9 -- echo ran").fails(9, "busy");
    let quiet = call(&server.url(), "run job --busy-exit 0 -- echo ran");
    assert_eq!((quiet.exits(0), quiet.stderr.as_str()), ("", ""));
}

#[test]
fn the_hold_is_renewed_past_its_ttl() {
    let server = Server::start();
    let process = hold(&server.url(), "job --ttl 2s");
    await_renewals(&mut server.client(), "job", 2500);
    process.finish().exits(0);
}

#[test]
fn a_long_wait_never_leaves_the_queue() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE doc 600000 OWNER reader SHARED").grant();
    let writer = run_script(&server.url(), "doc --ttl 2s --wait forever", "echo ran");
    await_waiters(&mut client, "doc", 1);
    // This reader would be let in at any instant at which the writer was not queued.
    let mut late_reader = server.client();
    late_reader.block_on("LOCK.ACQUIRE doc 600000 OWNER late SHARED WAIT 600000");
    let mut connections = std::collections::HashSet::new();
    wait_until("the wait has been resent twice", || {
        let info = client.call("LOCK.INFO doc");
        assert_eq!((info.field("holds").int(), info.field("waiters").int()), (1, 2));
        connections.insert(info.field("queue").items()[0].field("client").int());
        connections.len() == 3
    });
    client.call("LOCK.RELEASE doc reader");
    assert_eq!(writer.finish().exits(0), "ran\n");
    assert_eq!(late_reader.read().grant().owner, "late");
}

#[test]
fn contenders_never_overlap() {
    let server = Server::start();
    let script = format!("cd {:?} && mkdir inside && echo $LOCK_FENCE >>fences && rmdir inside", server.dir());
    let contenders: Vec<_> = (0..12).map(|_| run_script(&server.url(), "job --wait 1m", &script)).collect();
    for contender in contenders {
        contender.finish().exits(0);
    }
    let fences = std::fs::read_to_string(server.dir().join("fences")).unwrap();
    let fences: Vec<i64> = fences.lines().map(|line| line.parse().unwrap()).collect();
    assert!(fences.len() == 12 && fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[test]
fn shared_and_limit_admit_others() {
    let server = Server::start();
    let _readers = [hold(&server.url(), "doc --shared"), hold(&server.url(), "doc --shared")];
    call(&server.url(), "run doc -- true").fails(75, "and 1 other");
    let _permits = [hold(&server.url(), "pool --limit 2"), hold(&server.url(), "pool --limit 2")];
    call(&server.url(), "run pool --limit 2 -- true").exits(75);
}

#[test]
fn several_keys_are_taken_all_or_none() {
    let server = Server::start();
    let mut client = server.client();
    let process = hold(&server.url(), "b a b --ttl 3s");
    await_renewals(&mut client, "a", 1);
    assert_eq!(holder(&mut client, "a", "fence"), holder(&mut client, "b", "fence"));
    call(&server.url(), "run c a -- true").fails(75, "a is held");
    assert_eq!(client.call("EXISTS c"), 0);
    process.finish().exits(0);
    assert_eq!(client.call("DBSIZE"), 0);
    assert_eq!(call(&server.url(), "run b a -- printenv LOCK_KEY").exits(0), "b\n");
}

#[test]
fn min_hold_keeps_a_late_host_from_running_the_job_again() {
    let server = Server::start();
    assert_eq!(call(&server.url(), "run cron --min-hold 10m -- echo ran").exits(0), "ran\n");
    call(&server.url(), "run cron --min-hold 10m -- echo ran").fails(75, "cron stays taken for ");
    assert!(server.client().call("PTTL cron").int() > 500_000);
}

#[test]
fn replicas_must_confirm_the_grant() {
    let primary = Server::start();
    let replica = primary.replica("");
    let process = hold(&primary.url(), "job --replicas 1");
    assert_eq!(count(&mut replica.client(), "job", "holds"), 1);
    process.finish().exits(0);

    let refused = call(&primary.url(), "run job --replicas 2 --timeout 1s -- echo ran");
    refused.fails(69, "of 2 replicas confirmed");
    assert_eq!((refused.stdout.as_str(), primary.client().call("EXISTS job")), ("", Reply::Int(0)));
}

#[test]
fn signals_reach_the_whole_group() {
    let server = Server::start();
    let names = "HUP INT QUIT TERM USR1 USR2 ALRM WINCH";
    let grandchild = format!(
        "for s in {names}; do trap \"echo got $s\" $s; done; for i in $(seq 20); do echo ready; read x && break; done"
    );
    let mut process = run_script(&server.url(), "job", &format!("trap : {names}; sh -c '{grandchild}'; exit 7"));
    process.await_stdout("ready");
    use Signal as S;
    for (signal, name) in
        [S::HUP, S::INT, S::QUIT, S::TERM, S::USR1, S::USR2, S::ALARM, S::WINCH].iter().zip(names.split(' '))
    {
        process.signal(*signal);
        process.await_stdout(&format!("got {name}"));
    }
    assert_eq!(count(&mut server.client(), "job", "holds"), 1);
    process.write("\n");
    process.finish().exits(7);
}

#[test]
fn a_signal_ends_a_wait() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE job 600000").grant();
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let waiter = run_script(&server.url(), "job --wait 10m", "echo ran");
        await_waiters(&mut client, "job", 1);
        waiter.signal(signal);
        assert_eq!(waiter.finish().exits(status), "");
        await_waiters(&mut client, "job", 0);
    }
}

#[test]
fn what_the_caller_ignores_does_no_harm() {
    let server = Server::start();
    let script = r#"trap '' HUP CHLD; exec "$0" run job -- sh -c 'kill -HUP $$; exit 4'"#;
    let mut command = Command::new("bash");
    Process::start(command.args(["-c", script, BINARY]).env("REDIS_URL", server.url())).finish().exits(4);
}

#[test]
fn what_the_command_leaves_behind_is_dead_before_the_release() {
    let server = Server::start();
    let (mut job, wrapper) = Job::start_with(&server.url(), "job --ttl 3s --linger 100ms", "read x; exit 5");
    let mut next = server.client();
    next.block_on("LOCK.ACQUIRE job 1000 WAIT 60000");
    let finishing = std::thread::spawn(|| wrapper.finish());
    next.read().grant();
    assert!(job.is_dead());
    finishing.join().unwrap().fails(5, "left processes running, which were ended");
}

#[test]
fn the_servers_refusal_is_passed_on() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("SET text value");
    call(&server.url(), "run text -- true").fails(65, "WRONGTYPE");
    call(&server.url(), "run job --ttl 8d -- true").fails(65, "ttl");
    call(&Server::without_room_for_a_journal().url(), "run job --wait forever -- true").fails(65, "LOCKUNSAFE");
}
