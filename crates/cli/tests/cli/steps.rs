//! `acquire`, `renew` and `release`.

use std::process::Command;

use rustix::process::Signal;
use testkit::Server;

use crate::support::{BINARY, Process, await_waiters, call, cli, holder, page};

#[test]
fn a_hold_passes_from_one_process_to_the_next() {
    let server = Server::start();
    let (url, mut client) = (server.url(), server.client());
    let printed = call(&url, "acquire a b --ttl 5m").exits(0).to_owned();
    let owner = holder(&mut client, "b", "owner").text();
    assert_eq!(printed, format!("{owner}\n"));
    assert!(holder(&mut client, "a", "meta").text().ends_with(&format!("pid={} program=acquire", std::process::id())));
    let busy = call(&url, "acquire a");
    busy.fails(75, "a is held");
    assert_eq!(busy.stdout, "");

    assert_eq!(call(&url, &format!("renew a b {owner} --ttl 1h")).exits(0), "");
    assert!(client.call("PTTL b").int() > 3_000_000);
    call(&url, "renew a b stranger").fails(1, "a, b is not held by stranger");
    call(&url, "release a stranger").fails(1, "not held");
    assert_eq!(call(&url, &format!("release a b {owner}")).exits(0), "");
    assert_eq!(client.call("DBSIZE"), 0);
    call(&url, &format!("release a b {owner}")).fails(1, "not held");
}

#[test]
fn the_manuals_steps_work() {
    let server = Server::start();
    let manual = page("run");
    let script =
        manual.split("```sh\n").find(|block| block.starts_with("owner=")).unwrap().split("```").next().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script.replace("redis-lock", "\"$0\""), BINARY]).env("REDIS_URL", server.url());
    Process::start(&mut shell).finish().exits(0);
    assert_eq!(server.client().info("cmdstat_lock.release").map(|stats| stats.starts_with("calls=1,")), Some(true));
}

#[test]
fn the_grant_comes_as_json_and_with_seats() {
    let server = Server::start();
    let (url, mut client) = (server.url(), server.client());
    let grant = call(&url, "acquire gpus --limit 4 --weight 2 --seats --ttl 5m --json").json(0);
    assert_eq!(grant["owner"], holder(&mut client, "gpus", "owner").text());
    assert_eq!(grant["fence"], holder(&mut client, "gpus", "fence").int());
    assert_eq!(grant["seats"], serde_json::json!([0, 1]));
    assert!((150_000..=300_000).contains(&grant["valid_ms"].as_i64().unwrap()));
    assert!(call(&url, "acquire gpus --limit 4 --weight 2 --seats").exits(0).ends_with(" 2,3\n"));
    assert!(call(&url, "acquire other --json").json(0)["seats"].is_null());
}

#[test]
fn min_hold_and_max_hold_bind_the_later_steps() {
    let server = Server::start();
    let url = server.url();
    for (option, left) in [("", 1), ("--now", 0)] {
        let key = format!("job{option}");
        let owner = call(&url, &format!("acquire {key} --min-hold 10m --max-hold 1h")).exits(0).to_owned();
        call(&url, &format!("renew {key} {owner} --ttl 2h")).fails(65, "--max-hold");
        call(&url, &format!("release {key} {owner} {option}")).exits(0);
        assert_eq!(server.call(format!("EXISTS {key}")), left);
    }
}

#[test]
fn a_hold_whose_owner_nobody_learns_is_given_back() {
    let server = Server::start();
    let mut client = server.client();
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$0\" acquire job --min-hold 10m >/dev/full", BINARY]).env("REDIS_URL", server.url());
    Process::start(&mut shell).finish().fails(71, "cannot print the owner");
    assert_eq!(client.call("EXISTS job"), 0);

    client.call("LOCK.ACQUIRE job 600000").grant();
    let waiter = Process::start(&mut cli(&server.url(), "acquire job --wait forever"));
    await_waiters(&mut client, "job", 1);
    waiter.signal(Signal::TERM);
    assert_eq!(waiter.finish().exits(143), "");
    await_waiters(&mut client, "job", 0);
}
