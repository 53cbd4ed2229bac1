//! Where a password may and may not show. `connection.rs` covers the messages.

use std::fs;

use tempfile::TempDir;
use testkit::Server;

use crate::support::{Process, call, cli, holder};

/// It prints the command lines of its wrapper and of all that the wrapper has started, and its own environment.
const SPY: &str = "for pid in $PPID $(pgrep -P $PPID); do ps -ww -o args= -p $pid; done; env";

#[test]
fn a_url_in_a_file_or_an_option_reaches_neither_ps_nor_the_job() {
    let (server, dir) = (Server::with("requirepass hunter2"), TempDir::new().unwrap());
    let (url, file) = (server.url().replace("//", "//:hunter2@"), dir.path().join("url"));
    fs::write(&file, format!("{url}\n")).unwrap();
    let absent = format!("unix://{}/absent", dir.path().display());
    let spy = |options: &str, in_file: bool| {
        let mut command = cli(&absent, &format!("run job {options} -- sh -c"));
        command.arg(SPY).envs(in_file.then_some(("REDIS_URL_FILE", &file)));
        let finished = Process::start(&mut command).finish();
        let seen = finished.exits(0);
        assert!(seen.contains("redis-lock run job") && seen.contains("lock-guard"), "{seen}");
        assert!(!seen.contains("hunter2"), "{options}: {seen}");
    };
    spy("", true);
    for options in [format!("--url-file {}", file.display()), format!("--url {url}"), format!("-nu{url}")] {
        spy(&options, false);
    }

    let mut typed_wins = cli(&absent, &format!("list --url {absent}"));
    Process::start(typed_wins.env("REDIS_URL_FILE", &file)).finish().fails(69, "absent");
    call(&absent, &format!("list --url {url} --url-file x")).fails(64, "not both");
    let misplaced = call(&absent, &format!("list --url-file {url}"));
    misplaced.fails(64, "cannot read <URL>");
    assert!(!misplaced.stderr.contains("hunter2"));
}

#[test]
fn a_script_is_named_by_its_program_and_nothing_else_of_it() {
    let server = Server::start();
    for (script, program) in [
        ("cat - /dev/null", "cat"),
        ("PGPASSWORD='hunter2 hunter2' cat", "cat"),
        ("PGPASSWORD=$(echo hunter2 hunter2) cat", "/bin/sh"),
    ] {
        let process = Process::start(cli(&server.url(), "run job -c").arg(script).env("SHELL", "/bin/sh"));
        testkit::wait_until("it holds", || server.call("EXISTS job") == 1);
        let meta = holder(&mut server.client(), "job", "meta").text();
        assert!(meta.ends_with(&format!(" program={program}")), "{meta}");
        process.finish().exits(0);
    }
}
