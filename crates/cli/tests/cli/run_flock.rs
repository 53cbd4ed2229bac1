//! `run` in place of `flock`: its options, and a command that behaves as it would alone.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use testkit::{Reply, Server, wait_until};

use crate::support::{
    BINARY, Finished, Job, Process, await_renewals, await_waiters, call, cli, hold, holder, run_script,
};

/// `"$0"` is `redis-lock`.
fn start_bash(server: &Server, script: &str) -> Process {
    let mut command = Command::new("bash");
    Process::start(command.args(["-c", script, BINARY]).env("REDIS_URL", server.url()).current_dir(server.dir()))
}

fn bash(server: &Server, script: &str) -> Finished {
    start_bash(server, script).finish()
}

#[test]
fn the_short_options_mean_what_they_do_to_flock() {
    let server = Server::start();
    let url = server.url();
    let reader = hold(&url, "-s doc");
    for (words, status) in [
        ("-s", 0),
        ("-xs", 0),
        ("-sx", 75),
        ("-e -n", 75),
        ("-n -w 600", 75),
        ("-w 600 --nb", 75),
        ("-w 0", 75),
        ("-w .05 -E 9", 9),
        ("--nonblock --conflict-exit-code 1", 1),
    ] {
        call(&url, &format!("run {words} doc -- true")).exits(status);
    }
    let writer = run_script(&url, "-x -w 600 doc", "echo ran");
    let mut client = server.client();
    await_waiters(&mut client, "doc", 1);
    // Were the number milliseconds, it would have given up by then.
    client.let_pass(700);
    reader.finish().exits(0);
    assert_eq!(writer.finish().exits(0), "ran\n");
}

#[test]
fn a_command_in_one_word_goes_to_the_users_shell() {
    let server = Server::start();
    for (shell, name) in [("bash", "bash"), ("", "/bin/sh")] {
        let mut command = cli(&server.url(), "run job -c");
        command.arg("echo $0 $LOCK_KEY | cat; exit 3").env("SHELL", shell);
        assert_eq!(Process::start(&mut command).finish().exits(3), format!("{name} job\n"));
    }
}

#[test]
fn words_that_would_run_nothing_or_lock_the_wrong_thing_exit_64() {
    let server = Server::start();
    for (words, message) in [
        ("run k -h 127.0.0.1 -- echo ran", "use --url"),
        ("-h 127.0.0.1 run k -- echo ran", "use --url"),
        ("run k -h127.0.0.1 -- echo ran", "use --url"),
        ("run k -h -- echo ran", "cannot go with a command"),
        ("run k --help -c true", "cannot go with a command"),
        ("run '' -- echo ran", "the key is empty"),
        ("acquire k ''", "the key is empty"),
        ("acquire k >&-", "stdout is closed"),
        ("release k ''", "OWNER"),
        ("run k -c true -- echo ran", "cannot be used with"),
        ("run k -w nan -- echo ran", "expected a duration"),
        ("run k -w 1e12 -- echo ran", "more than 100 years"),
        ("run k --weight 2 -- echo ran", "--weight needs a --limit"),
        ("run k --seats -- echo ran", "--limit"),
        ("run k j --limit 2 --seats -- echo ran", "one key"),
        ("run k --free-on-failure -- echo ran", "--min-hold"),
    ] {
        let finished = bash(&server, &format!("\"$0\" {words}"));
        finished.fails(64, message);
        assert_eq!(finished.stdout, "");
    }
    for words in ["-h", "run -h", "-h run", "run k --help", "help run"] {
        assert!(call(&server.url(), words).exits(0).contains("Usage"));
    }
    assert_eq!(call(&server.url(), "run k -- printf %s -h").exits(0), "-h");
}

#[test]
fn weights_take_seats() {
    let server = Server::start();
    let first = hold(&server.url(), "gpus --limit 4 --seats");
    assert_eq!(call(&server.url(), "run gpus --limit 4 --weight 3 --seats -- printenv LOCK_SEATS").exits(0), "1,2,3\n");
    call(&server.url(), "run gpus --limit 4 --weight 4 -- true").exits(75);
    first.finish().exits(0);
    call(&server.url(), "run gpus --limit 4 --weight 4 -- printenv LOCK_SEATS").exits(1);
}

#[test]
#[cfg(target_os = "linux")]
fn the_command_has_the_signals_and_files_that_it_would_have_alone() {
    let server = Server::start();
    // The last eight digits: the C library keeps signal 33 for its own use.
    let probes = [
        r"sed -En 's/^(Sig[IB]..).*(.{8})$/\1 \2/p' /proc/self/status",
        "readlink /proc/self/fd/{0,2,3,4,5,6,7,8,9,10,11,12}",
    ];
    let mut seen = Vec::new();
    for caller in [
        "env --default-signal",
        "env --default-signal --ignore-signal=INT,TERM,PIPE,CHLD,HUP,QUIT,USR1,CONT",
        "env --default-signal --block-signal=INT,TERM,CHLD,CONT,USR2",
        "env <&- 2>&- 3</dev/null 7>seven",
    ] {
        let both = probes.map(|probe| {
            let [alone, locked] = ["", "\"$0\" run job --"].map(|wrapper| {
                let finished = bash(&server, &format!("exec </dev/zero 2>/dev/null; {caller} {wrapper} {probe}"));
                (finished.status, finished.stdout)
            });
            assert_eq!(locked, alone, "{caller} {probe}");
            alone
        });
        assert!(!seen.contains(&both), "{caller} changes nothing: {both:?}");
        seen.push(both);
    }
}

#[test]
fn a_signal_that_the_caller_ignores_does_not_end_the_wait() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE job 600000 OWNER rival").grant();
    let waiter = start_bash(&server, r#"trap '' INT; exec "$0" run job -w 600 -- echo ran"#);
    await_waiters(&mut client, "job", 1);
    waiter.signal(Signal::INT);
    client.call("LOCK.RELEASE job rival");
    assert_eq!(waiter.finish().exits(0), "ran\n");
}

#[test]
fn output_through_a_process_substitution_is_whole() {
    let server = Server::start();
    let finished = bash(&server, r#""$0" run k -- bash -c 'seq 200000 > >(gzip > out)' && gunzip <out | wc -l"#);
    assert_eq!((finished.exits(0).trim(), finished.stderr.as_str()), ("200000", ""));
}

#[test]
fn what_the_command_leaves_behind_finishes_under_the_lock() {
    let server = Server::start();
    let script = format!(
        "cd {:?}; exec 3<&0; (while kill -0 $$ 2>/dev/null; do sleep .01; done; echo orphan; cat <&3 >out) & exit 4",
        server.dir()
    );
    let mut process = run_script(&server.url(), "job --ttl 3s --linger forever", &script);
    process.await_stdout("orphan");
    await_renewals(&mut server.client(), "job", 1200);
    process.write("the rest");
    let finished = process.finish();
    assert_eq!((finished.status, finished.stderr.as_str()), (Some(4), ""));
    assert_eq!(fs::read_to_string(server.dir().join("out")).unwrap(), "the rest");
    assert_eq!(server.call("EXISTS job"), 0);
}

#[test]
fn term_or_a_lost_lock_ends_the_lingering() {
    let server = Server::start();
    let words = "job --ttl 3s --linger forever";
    let (mut job, wrapper) = Job::start_with(&server.url(), words, "exit 0");
    wrapper.signal(Signal::TERM);
    wrapper.finish().fails(0, "left processes running");
    assert!(job.is_dead());

    let (mut job, wrapper) = Job::start_with(&server.url(), words, "exit 0");
    server.call("LOCK.BREAK job ALL");
    wrapper.finish().fails(76, "the hold is gone");
    assert!(job.is_dead());
}

#[test]
fn a_waiter_tries_again_while_the_server_has_no_room_for_it() {
    for password in ["", "secret"] {
        let server = Server::start();
        let mut admin = server.client();
        admin.call_args(&["CONFIG", "SET", "requirepass", password, "maxclients", "1"]);
        let url = format!("redis://:{password}@127.0.0.1:{}", server.port());
        call(&url, "run job --timeout 300ms -E 0 -- echo ran").exits(69);
        let before = admin.info_number("rejected_connections");
        let mut waiter = run_script(&url, "job --wait forever", "echo ran; cat");
        wait_until("it is turned away", || admin.info_number("rejected_connections") >= before + 3);
        admin.ok("CONFIG SET maxclients 100");
        waiter.await_stdout("ran");
        assert_ne!(holder(&mut admin, "job", "owner"), Reply::Nil);
        waiter.finish().exits(0);
    }
}

#[test]
fn an_option_may_be_repeated_and_the_last_one_counts() {
    let server = Server::start();
    server.call("LOCK.ACQUIRE job 600000").grant();
    call(&server.url(), "run job -n -n -E 3 -E 4 -- true").exits(4);
    call(&server.url(), "run job -w forever -w 0 -- true").exits(75);
    call(&server.url(), "run other -s -s -x -x -- true").exits(0);
}
