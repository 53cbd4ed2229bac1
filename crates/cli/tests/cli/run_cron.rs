//! A nightly job that one host of many runs, and its systemd unit.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;
use testkit::{Server, project_root, wait_until};

use crate::support::{BINARY, Job, Process, call, run_script};

#[test]
fn a_grace_is_never_busy_even_for_a_user_that_may_only_lock() {
    let server = Server::start();
    let mut admin = server.client();
    admin.ok("ACL SETUSER cron on >pw ~* +lock.acquire +lock.renew +lock.release +lock.check");
    admin.ok("CONFIG SET lock.failover-grace 600000");
    admin.ok(format!("REPLICAOF 127.0.0.1 {}", server.port()));
    admin.ok("REPLICAOF NO ONE");
    let url = format!("redis://cron:pw@127.0.0.1:{}", server.port());
    let hosts = [(); 3].map(|()| run_script(&url, "nightly --min-hold 10m --busy-exit 0", "echo ran"));
    let refusals = |text: String| text.trim_start_matches("count=").parse::<i64>().unwrap();
    wait_until("they keep trying", || admin.info("errorstat_LOCKBUSY").is_some_and(|text| refusals(text) >= 12));
    admin.ok("LOCK.RESUME");
    assert_eq!(hosts.map(|host| host.finish().exits(0).to_owned()).concat(), "ran\n");
    call(&url, "run nightly -- true").fails(75, "nightly is kept by --min-hold");
}

#[test]
fn a_failed_job_gives_up_its_min_hold_on_request() {
    let server = Server::start();
    let url = server.url();
    call(&url, "run kept --min-hold 10m -- false").exits(1);
    call(&url, "run kept -- true").fails(75, "kept stays taken for ");
    assert!(call(&url, "info kept").exits(0).contains("minhold"));

    let retry = |command| call(&url, &format!("run k --min-hold 10m --free-on-failure -- {command}"));
    retry("false").exits(1);
    retry("no-such-program").exits(127);
    assert_eq!(retry("echo ran").exits(0), "ran\n");
    assert_eq!(retry("echo ran").exits(75), "");
}

fn unit(kind: &str) -> String {
    fs::read_to_string(project_root().join(format!("packaging/systemd/nightly.{kind}"))).unwrap()
}

fn setting(name: &str) -> String {
    unit("service").lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into())).unwrap()
}

/// As systemd.kill(5) has it: with `mixed`, TERM goes to the main process alone, and a later KILL to all.
#[test]
fn stopping_the_unit_gives_the_job_one_term() {
    assert_eq!(setting("KillMode"), "mixed");
    let line = setting("ExecStart");
    let words = line.strip_prefix("redis-lock run ").unwrap().split(" -- ").next().unwrap();
    let server = Server::start();
    let mut client = server.client();

    let (job, mut wrapper) = Job::start_with(&server.url(), words, "until read x; do :; done; exit 3");
    wrapper.signal(Signal::TERM);
    wait_until("the job has had TERM", || job.terms() > 0);
    client.let_pass(500);
    assert_eq!(job.terms(), 1);
    wrapper.write("\n");
    wrapper.finish().exits(3);
    assert_eq!(client.call("EXISTS nightly"), 0, "another host may try");

    for output in ["ran\n", ""] {
        assert_eq!(call(&server.url(), &format!("run {words} --wait 1s -- echo ran")).exits(0), output);
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit_and_the_timer() {
    let dir = TempDir::new().unwrap();
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no"]);
    for kind in ["service", "timer"] {
        let path = dir.path().join(format!("nightly.{kind}"));
        fs::write(&path, unit(kind).replace("ExecStart=redis-lock", &format!("ExecStart={BINARY}"))).unwrap();
        verify.arg(path);
    }
    let finished = Process::start(&mut verify).finish();
    // A setting that it does not know is only a warning.
    assert!(finished.exits(0).is_empty() && !finished.stderr.contains("nightly"), "{finished:?}");
}
