//! On a terminal.

use testkit::Server;

use crate::support::{BINARY, Screen, await_renewals, await_waiters};

/// Asks twice. What it prints differs from its own text, which the terminal echoes.
const DIALOGUE: &str = "for i in 1 2; do echo ask-$i; read answer; echo got-$answer; done";

fn answer(screen: &mut Screen, text: &str) {
    screen.press(&format!("{text}\n"));
    screen.expect(&format!("got-{text}"));
}

fn finish_in_foreground(shell: &mut Screen, server: &Server) {
    shell.press("fg; echo status-$?\n");
    await_renewals(&mut server.client(), "job", 1);
    answer(shell, "one");
    answer(shell, "two");
    shell.expect("status-0");
}

#[test]
fn an_interactive_command_works_and_gives_the_terminal_back() {
    let server = Server::start();
    let script = format!("$CLI run job -- sh -c 'stty -echo; {DIALOGUE}'; read after; echo got-$after");
    let mut screen = Screen::start(&server.url(), "sh", &["-c", &script]);
    screen.expect("ask-1");
    for text in ["one", "two", "caller"] {
        answer(&mut screen, text);
    }
    assert_eq!(screen.status(), Some(0));
}

#[test]
fn an_interactive_shell_works() {
    let server = Server::start();
    let mut screen = Screen::start(&server.url(), BINARY, &["run", "job", "--", "bash", "--norc", "--noediting", "-i"]);
    assert!(!screen.expect("prompt> ").contains("job control"));
    screen.press("echo in-$LOCK_KEY; exit 6\n");
    screen.expect("in-job");
    assert_eq!(screen.status(), Some(6));
}

#[test]
fn ctrl_c_ends_the_command_and_frees_the_lock() {
    let server = Server::start();
    let mut screen = Screen::start(&server.url(), BINARY, &["run", "job", "--", "sh", "-c", DIALOGUE]);
    screen.expect("ask-1");
    // With no shell to resume it, Ctrl-Z must not leave it hanging.
    screen.press("\x1a");
    answer(&mut screen, "one");
    screen.press("\x03");
    assert_eq!(screen.status(), Some(130));
    assert_eq!(server.client().call("EXISTS job"), 0);
}

#[test]
fn ctrl_c_ends_the_script_or_the_loop_around_it_too() {
    let server = Server::start();
    let mut shell = Screen::shell(&server.url());
    let twice = r#"for i in 1 2; do $CLI run job -- sh -c "echo round-\$0; exec cat" $i; done"#;
    for line in [twice.to_owned(), format!("bash -c '{twice}'"), format!("sh -c '{twice}'")] {
        shell.press(&format!("{line}\n"));
        shell.expect("round-1");
        shell.press("\x03");
        assert!(!shell.expect("prompt> ").contains("round-2"));
        shell.press("echo status-$?\n");
        shell.expect("status-130");
        shell.expect("prompt> ");
        assert_eq!(server.call("EXISTS job"), 0);
    }
}

#[test]
fn ctrl_z_and_fg_work() {
    let server = Server::start();
    let mut shell = Screen::shell(&server.url());
    shell.press(&format!("$CLI run job -- sh -c '{DIALOGUE}'\n"));
    shell.expect("ask-1");
    shell.press("\x1a");
    shell.expect("Stopped");
    shell.expect("prompt> ");
    finish_in_foreground(&mut shell, &server);
}

#[test]
fn a_job_left_suspended_is_ended_and_loses_the_lock() {
    let server = Server::start();
    let mut shell = Screen::shell(&server.url());
    shell.press(&format!("$CLI run job --ttl 3s -- sh -c '{DIALOGUE}'\n"));
    shell.expect("ask-1");
    shell.press("\x1a");
    shell.expect("Stopped");
    server.client().call("LOCK.ACQUIRE job 1000 WAIT 60000").grant();
    shell.press("fg; echo status-$?\n");
    shell.expect("lost job");
    shell.expect("status-76");
}

#[test]
fn in_a_pipeline_the_terminal_goes_to_the_command_only_if_it_asks() {
    let server = Server::start();
    let mut shell = Screen::shell(&server.url());
    let pager = "{ read first; echo pager-$first; read answer </dev/tty; echo got-$answer; }";
    shell.press(&format!("$CLI run job -- sh -c 'echo up; exec sleep 100' | {pager}\n"));
    shell.expect("pager-up");
    answer(&mut shell, "key");
    shell.press("\x03");
    shell.expect("prompt> ");

    shell.press(&format!("$CLI run job -- sh -c '{DIALOGUE}' | cat\n"));
    shell.expect("ask-1");
    answer(&mut shell, "one");
    answer(&mut shell, "two");
    shell.expect("prompt> ");
}

#[test]
fn a_background_job_stops_for_input_until_it_is_brought_forward() {
    let server = Server::start();
    let mut shell = Screen::shell(&server.url());
    shell.press(&format!("set -b; $CLI run job -- sh -c '{DIALOGUE}' &\n"));
    shell.expect("Stopped");
    finish_in_foreground(&mut shell, &server);
}

#[test]
fn a_waiter_shows_whom_it_waits_for() {
    let server = Server::start();
    let (mut client, mut second) = (server.client(), server.client());
    client.call("LOCK.ACQUIRE job 600000 OWNER a META first\x1b[2J").grant();
    second.block_on("LOCK.ACQUIRE job 600000 OWNER b META second WAIT 600000");
    let mut screen =
        Screen::start(&server.url(), BINARY, &["run", "job", "--ttl", "2s", "--wait", "10m", "--", "true"]);
    screen.expect(r"waiting: job is held by first\u{1b}[2J");
    await_waiters(&mut client, "job", 2);
    client.call("LOCK.RELEASE job a");
    assert!(!screen.expect("waiting: job is held by second").contains("waiting"));
    client.call("LOCK.RELEASE job b");
    assert_eq!(screen.status(), Some(0));
}

#[test]
fn watch_redraws_what_fits_and_outlasts_an_outage() {
    let mut server = Server::start();
    let mut screen = Screen::start(&server.url(), BINARY, &["list", "--watch", "--interval", "20ms"]);
    screen.expect(" 0 locks");
    server.client().pipeline((10..30).map(|i| format!("LOCK.ACQUIRE key{i} 600000")));
    screen.expect(" 20 locks");
    let frame = screen.expect("\x1b[H\x1b[J");
    assert!(frame.contains("key10") && frame.matches('\n').count() == 9, "{frame}");
    server.kill();
    screen.expect("cannot reach");
    server.restart_without_journal();
    screen.expect(" 0 locks");
}
