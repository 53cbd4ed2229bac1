//! `list`, `info`, `break` and `log`.

use serde_json::{Value, json};
use testkit::{Client, Server};

use crate::support::{Process, call, cells, cli, count, hold, holder};

/// Checks that the fields that change from run to run are numbers, and takes them out.
fn without(mut value: Value, names: &[&str]) -> Value {
    for name in names {
        assert!(value.as_object_mut().unwrap().remove(*name).is_some_and(|field| field.is_i64()), "{name}");
    }
    value
}

fn addr(client: &mut Client) -> String {
    client.call("CLIENT INFO").text().split(' ').find_map(|field| field.strip_prefix("addr=")).unwrap().into()
}

#[test]
fn list_is_a_sorted_table_of_locks_alone() {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(call(&server.url(), "list --json").exits(0), "[]\n");
    client.ok("SET job:text value");
    client.call("LOCK.ACQUIRE job:répertoire 600000 OWNER ann META nightly").grant();
    client.call("LOCK.ACQUIRE job:a 600000 OWNER robert LIMIT 3").grant();
    client.call("LOCK.ACQUIRE job:a 600000 LIMIT 3").grant();
    client.call("LOCK.ACQUIRE other 600000 SHARED").grant();
    let mut waiter = server.client();
    waiter.block_on("LOCK.ACQUIRE job:a 1000 WAIT 600000");

    let mut rows = cells(call(&server.url(), "list job:*").exits(0));
    assert_eq!(rows[0], ["KEY", "HOLDS", "WAITERS", "MODE", "STATE", "TTL", "AGE", "OWNER", "FROM", "META"]);
    rows.iter_mut().for_each(|row| drop(row.drain(5..7)));
    let from = format!("default@{}", addr(&mut client));
    let expected = [
        ["job:a", "2", "1", "limit=3", "held", "robert", &from, "-"],
        ["job:répertoire", "1", "0", "exclusive", "held", "ann", &from, "nightly"],
    ];
    assert_eq!(rows[1..], expected);
    assert_eq!(cells(call(&server.url(), "list").exits(0))[3][..4], ["other", "1", "0", "shared"]);
}

#[test]
fn list_reads_past_the_first_batch_and_minds_no_closed_pipe() {
    let server = Server::start();
    server.client().pipeline((0..3000).map(|i| format!("LOCK.ACQUIRE key{i} 600000")));
    assert_eq!(call(&server.url(), "list --json").json(0).as_array().unwrap().len(), 3000);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = cli(&server.url(), "list").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()));
}

#[test]
fn watch_gives_a_program_one_line_a_refresh() {
    let server = Server::start();
    let mut watch = Process::start(&mut cli(&server.url(), "list --watch --interval 10ms --json"));
    watch.await_stdout("[]\n[]\n");
    server.client().call("LOCK.ACQUIRE job 600000").grant();
    watch.await_stdout("\n[{\"key\":\"job\"");
}

#[test]
fn info_shows_holders_and_queue() {
    let server = Server::start();
    let (mut client, mut waiter) = (server.client(), server.client());
    let fence = client.call("LOCK.ACQUIRE doc 600000 OWNER r1 SHARED META reading").grant().fence;
    client.call("LOCK.ACQUIRE doc 600000 OWNER r2 SHARED").grant();
    waiter.ok("CLIENT SETNAME editor");
    let (holder_addr, waiter_addr) = (addr(&mut client), addr(&mut waiter));
    waiter.block_on("LOCK.ACQUIRE doc 1000 OWNER w META writing WAIT 600000");

    let finished = call(&server.url(), "info doc --count 1");
    let parts: Vec<_> = finished.exits(0).split("\n\n").collect();
    assert_eq!(parts[0], "doc: 2 holds, 1 waiter");
    assert_eq!(cells(parts[1])[1][..4], ["r1", &fence.to_string(), "shared", "held"]);
    assert!(parts[1].ends_with("reading\nand 1 more"), "{finished:?}");
    assert_eq!(cells(parts[2])[1][..2], ["w", "exclusive"]);
    assert_eq!(cells(parts[2])[1][4..], [&format!("default@{waiter_addr}"), "editor", "writing"]);
    assert!(parts[3].starts_with("In the way: doc is held by reading"), "{finished:?}");

    let mut lock = call(&server.url(), "info doc --count 1 --json").json(0);
    assert!(
        lock["holders"][0]["ttl_ms"].as_i64() > Some(500_000) && lock["holders"][0]["age_ms"].as_i64() < Some(100_000)
    );
    lock["holders"][0] = without(lock["holders"][0].take(), &["ttl_ms", "age_ms"]);
    lock["queue"][0] = without(lock["queue"][0].take(), &["waited_ms"]);
    let holder = json!({
        "owner": "r1", "meta": "reading", "fence": fence, "state": "held", "entries": 1, "limit": null, "client": client.id(),
        "weight": 1, "seats": null, "addr": holder_addr, "name": null, "user": "default"
    });
    let queued = json!({
        "owner": "w", "meta": "writing", "limit": 1, "client": waiter.id(),
        "weight": 1, "addr": waiter_addr, "name": "editor", "user": "default"
    });
    assert_eq!(
        lock,
        json!({ "key": "doc", "holds": 2, "waiters": 1, "holders": [holder], "queue": [queued], "in_the_way": "held" })
    );

    call(&server.url(), "info free").fails(1, "free is not held");
    assert_eq!(call(&server.url(), "info free --json").json(1), Value::Null);
}

#[test]
fn weights_and_seats_are_shown() {
    let server = Server::start();
    for weight in [1, 3] {
        server.call(format!("LOCK.ACQUIRE gpus 600000 LIMIT 8 WEIGHT {weight} SEATS"));
    }
    let row = cells(call(&server.url(), "info gpus").exits(0).split("\n\n").nth(1).unwrap()).remove(2);
    assert_eq!([&row[2], &row[7]], ["limit=8,weight=3", "1,2,3"]);
    let holder = call(&server.url(), "info gpus --json").json(0)["holders"][1].take();
    assert_eq!(json!([holder["weight"], holder["seats"]]), json!([3, [1, 2, 3]]));
}

#[test]
fn info_says_what_is_in_the_way() {
    let server = Server::start();
    let says = |server: &Server, key, reason: &str, words: &str| {
        assert_eq!(call(&server.url(), &format!("info {key} --json")).json(0)["in_the_way"], reason);
        let finished = call(&server.url(), &format!("info {key}"));
        assert!(finished.exits(0).contains(&format!("\nIn the way: {words}")), "{finished:?}");
    };
    call(&server.url(), "run nightly --min-hold 10m -- false").exits(1);
    says(&server, "nightly", "minhold", "--min-hold (MINHOLD), for ");
    let _waiter = server.blocked("LOCK.MACQUIRE 2 nightly free 1000 WAIT 600000");
    says(&server, "free", "queue", "the queue. free is promised to 1 earlier waiter");
    server.client().ok("SET old token");
    call(&server.url(), "info old").fails(65, "such as a SET NX lock");

    let mut restarted = Server::start();
    restarted.call("LOCK.ACQUIRE kept 600000").grant();
    for command in ["SAVE", "CONFIG SET lock.failover-grace 600000", "CONFIG REWRITE"] {
        restarted.client().ok(command);
    }
    restarted.restart_without_journal();
    says(&restarted, "kept", "grace", "the grace after a restart");
    call(&restarted.url(), "info free").fails(1, "free is not held. In the way: the grace");
    call(&restarted.url(), "info free --json").fails(1, "In the way: the grace");
}

#[test]
fn list_tells_of_the_locks_that_eviction_hides() {
    let server = Server::start();
    server.call("LOCK.ACQUIRE job 600000 OWNER a").grant();
    server.client().ok("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1");
    let finished = call(&server.url(), "list");
    assert!(finished.stderr.contains("has 1 held lock that no scan shows"), "{finished:?}");
    call(&server.url(), "info job").exits(0);
}

#[test]
fn the_log_says_who_drained_a_job_and_why() {
    let server = Server::with("user ann on >word ~* +@all");
    let job = hold(&server.url(), "job --ttl 10m");
    call(&server.url().replace("//", "//ann:word@"), "break job --drain --reason deploy").exits(0);
    job.finish();
    let row = cells(call(&server.url(), "log").exits(0)).remove(1);
    assert!(humantime::parse_rfc3339(&row[0]).unwrap().elapsed().unwrap() < testkit::PATIENCE);
    assert_eq!([&row[1], &row[3], &row[9]], ["drained", "job", "deploy"]);
    assert!(row[7].contains("program=sh") && row[8].starts_with("ann@127.0.0.1:"), "{row:?}");
}

#[test]
#[ignore = "needs a released module, which make test-matrix builds"]
fn the_first_release_lacks_only_the_new_fields() {
    let module = testkit::released_module("0.1.0");
    let server = Server::builder().without_module().config(format!("loadmodule {module:?}")).start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE job 600000 OWNER a").grant();
    assert_eq!(cells(call(&server.url(), "list").exits(0))[1][7..], ["a", "-", "-"]);
    let holder = call(&server.url(), "info job --json").json(0)["holders"][0].take();
    assert_eq!(json!([holder["weight"], holder["seats"], holder["addr"]]), json!([1, null, null]));
    call(&server.url(), "break job").exits(0);
    assert_eq!(call(&server.url(), "log --json").json(0)[0].get("by"), Some(&Value::Null));
    let node = call(&server.url(), "metrics --json").json(0)[0].take();
    assert_eq!((&node["breaks_total"], node.get("drains_total")), (&1.into(), None));
    call(&server.url(), "top").fails(65, "top needs version 0.2.0");
}

#[test]
fn break_ends_a_lone_hold_and_log_tells_of_it() {
    let server = Server::start();
    let (mut client, mut waiter) = (server.client(), server.client());
    let fence = client.call("LOCK.ACQUIRE job 600000 OWNER stuck META web1").grant().fence;
    waiter.block_on("LOCK.ACQUIRE job 600000 OWNER next WAIT 600000");
    assert_eq!(call(&server.url(), "break job --reason hung").exits(0), "job: broke 1 hold\n");
    assert_eq!(waiter.read().grant().owner, "next");

    let mut entry = without(call(&server.url(), "log --json").json(0)[0].take(), &["time_ms", "held_ms"]);
    let by = entry.as_object_mut().unwrap().remove("by").unwrap();
    let expected = json!({ "event": "broken", "key": "job", "owner": "stuck", "meta": "web1", "reason": "hung", "db": 0, "fence": fence });
    assert_eq!(entry, expected);
    let row = cells(call(&server.url(), "log j*").exits(0)).remove(1);
    assert!(humantime::parse_rfc3339(&row[0]).unwrap().elapsed().unwrap() < testkit::PATIENCE);
    assert_eq!(row[1..4], ["broken", "0", "job"]);
    assert_eq!(row[5..], [&fence.to_string(), "stuck", "web1", by.as_str().unwrap(), "hung"]);
    assert_eq!(call(&server.url(), "log other* --json").exits(0), "[]\n");
}

#[test]
fn break_does_not_guess_among_several_holds() {
    let server = Server::start();
    let mut client = server.client();
    let fences = [(); 3].map(|()| client.call("LOCK.ACQUIRE doc 600000 SHARED").grant().fence);
    call(&server.url(), "break doc").fails(64, &fences[2].to_string());
    call(&server.url(), "break doc --fence 1").fails(1, "no hold with fence 1");
    assert_eq!(count(&mut client, "doc", "holds"), 3);
    call(&server.url(), &format!("break doc --fence {}", fences[0])).exits(0);
    assert_eq!(holder(&mut client, "doc", "fence"), fences[1]);
    let said = call(&server.url(), "break doc --all --drain").exits(0).to_owned();
    assert!(said.starts_with("doc: draining 2 holds; the time that was promised runs out in "), "{said}");
    assert_eq!(holder(&mut client, "doc", "state"), "draining");
    assert_eq!(
        call(&server.url(), "break doc --all --json").json(0),
        json!({ "key": "doc", "affected": 2, "drain": false })
    );
    call(&server.url(), "break doc").fails(1, "doc is not held");
}

#[test]
fn control_bytes_reach_no_terminal() {
    let server = Server::start();
    let mut client = server.client();
    let odd: &[u8] = b"\x1b[2J\t\r\n\0\x7f\xc2\x9b\xff";
    let mut acquire = |key: &[u8]| client.call_args(&[b"LOCK.ACQUIRE", key, b"600000", b"OWNER", odd, b"META", odd]);
    [odd, b"plain", b"gone"].map(&mut acquire).iter().for_each(|reply| drop(reply.grant()));
    assert_eq!(client.call_args(&[b"LOCK.BREAK", b"gone".as_slice(), b"ALL", b"REASON", odd]), 1);
    client.call_args(&[b"LOCK.ACQUIRE", odd, b"600000"]);
    client.call_args(&[b"SET", [b"old", odd].concat().as_slice(), b"token"]);

    for words in ["list", "info plain", "log", "top", "doctor --legacy old*", "run plain -- true"] {
        let finished = call(&server.url(), words);
        let text = finished.stdout + &finished.stderr;
        assert!(text.contains(r"\u{1b}[2J\t\r\n\0\u{7f}\u{9b}\xff"), "{words}: {text:?}");
        assert!(text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{words}: {text:?}");
    }
    for words in ["list", "info plain", "log", "top", "doctor --legacy old*"] {
        let text = call(&server.url(), &format!("{words} --json")).stdout;
        assert!(text.contains("1b5b324a090d0a007fc29bff"), "{words}: {text:?}");
        assert!(text.trim_end().chars().all(|c| (' '..='~').contains(&c)), "{words}: {text:?}");
    }
    assert_eq!(call(&server.url(), "list --json").json(0)[0]["key"], *String::from_utf8_lossy(odd));
}
