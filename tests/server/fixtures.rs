//! Files of every format still load. The READMEs in tests/fixtures say what is in them.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use testkit::{Reply, Server, wait_until};

use crate::support::{Locks, promote};
use testkit::clock::{Clock, NEW_YEAR, SECOND};

const RDB: &[u8] = include_bytes!("../fixtures/format-1/dump.rdb");
const AOF: &[u8] = include_bytes!("../fixtures/format-1/appendonly.aof");
const REWRITTEN: &[u8] = include_bytes!("../fixtures/format-1/rewritten.aof");
const STREAM: &[u8] = include_bytes!("../fixtures/format-1/replication.stream");
const LAST_RELEASE: &[u8] = include_bytes!("../fixtures/format-1/last-release.aof");
const DUMP: &[u8] = include_bytes!("../fixtures/format-1/rich.dump");

/// The time of the first grant, and so its fence.
const FIRST: i64 = NEW_YEAR;
/// The fence of the last grant, which was released.
const LAST: i64 = FIRST + 10 * SECOND + 1;
const NOW: i64 = FIRST + 20 * SECOND;

/// Valkey's clock creeps by up to a millisecond even while it is stopped.
fn seconds(ms: &Reply) -> i64 {
    (ms.int() + 500) / 1000
}

/// Of each holder: its fence after `FIRST`, its ttl and age, and the rest.
fn describe(info: &Reply) -> Vec<String> {
    let line = |holder: &Reply| {
        let fields = ["owner", "limit", "meta", "entries", "state"].map(|name| holder.field(name));
        let [ttl, age] = ["ttl", "age"].map(|name| seconds(holder.field(name)));
        format!("{} {ttl}s {age}s {fields:?}", holder.field("fence").int() - FIRST).replace('"', "")
    };
    info.field("holders").items().iter().map(line).collect()
}

/// `logged` is what the log of `rich` has already.
fn assert_rich(server: &Server, clock: &Clock, logged: &[&str]) {
    // A write, so that the loaded binding is undone by now.
    assert_eq!(server.call("LOCK.RELEASE rich nobody"), 0);
    assert_eq!(
        describe(&server.call("LOCK.INFO rich")),
        [
            "1 40s 20s [full, 9, host-1, 2, held]",
            "4 40s 20s [tightened, 8, , 1, held]",
            "3 60s 20s [cron, (nil), , 0, minhold]",
            "5 50s 20s [drained, (nil), , 1, draining]",
            "8 15s 20s [tied, (nil), , 1, held]",
            "10000000 20s 10s [dropped, (nil), , 1, held]",
        ]
    );
    let uses = ["RENEW rich full 100010", "RENEW rich full 99990", "RELEASE rich full ENTRY inner"];
    assert_eq!(uses.map(|command| server.call(format!("LOCK.{command}"))), [0, 1, 1]);
    assert_eq!(server.call("LOCK.RELEASE rich full ENTRY outer"), 1);
    assert_eq!((server.holder("rich", "state").text(), seconds(&server.holder("rich", "ttl"))), ("minhold".into(), 10));

    clock.stop_at(FIRST + 75 * SECOND);
    clock.wait_for(server);
    assert_eq!(server.call("LOCK.RELEASE rich nobody"), 0);
    let log = server.call("LOCK.LOG MATCH rich");
    let ending = |entry: &Reply| ["owner", "event", "reason"].map(|name| entry.field(name).text()).join(" ");
    assert_eq!(
        log.items().iter().map(ending).collect::<Vec<_>>(),
        [&["drained broken deploy", "tightened expired ", "dropped disconnected ", "tied disconnected "], logged]
            .concat()
    );
}

fn loads(config: &str, name: &str, content: &[u8], last_fence: i64) {
    let clock = Clock::stopped_at(NOW);
    let server = clock.server().config(config).file(name, content).start();
    assert_others(&server, last_fence);
    assert_rich(&server, &clock, &[]);
}

fn assert_others(server: &Server, last_fence: i64) {
    assert_eq!(server.stat("last_fence"), last_fence);
    assert_eq!(describe(&server.call("LOCK.INFO plain")), ["0 70s 20s [a, 1, , 1, held]"]);
    let far = server.client().transaction(&["SELECT 3", "LOCK.INFO far", "DBSIZE"]);
    assert_eq!((describe(&far[1]), far[2].int()), (vec!["9 40s 20s [b, 1, , 1, draining]".into()], 1));
}

#[test]
fn the_rdb_loads() {
    loads("", "dump.rdb", RDB, LAST);
}

#[test]
fn the_aof_loads() {
    loads("appendonly yes", "appendonly.aof", AOF, LAST);
}

/// Without the preamble, an AOF has the fences of the holds that are left, but not the counter.
#[test]
fn the_rewritten_aof_loads() {
    loads("appendonly yes", "appendonly.aof", REWRITTEN, LAST - 1);
}

#[test]
fn the_journal_loads() {
    let clock = Clock::stopped_at(NOW);
    let server = (clock.server())
        .file("redis-lock.journal/head", include_bytes!("../fixtures/journal-1/head"))
        .file("redis-lock.journal/base", include_bytes!("../fixtures/journal-1/base"))
        .file("redis-lock.journal/2.log", include_bytes!("../fixtures/journal-1/2.log"))
        .start();
    assert_eq!(server.stat("grace_ms_left"), 0);
    assert_others(&server, LAST);
    let lines = ["SELECT 5", "DBSIZE", "SELECT 6", "DBSIZE", "SELECT 7", "LOCK.INFO swapped"];
    let replies = server.client().transaction(&lines);
    assert_eq!([replies[1].int(), replies[3].int()], [0, 0]);
    assert_eq!(replies[5].field("holders").items()[0].field("seats").items(), [0, 1]);
    assert_rich(&server, &clock, &[]);
}

/// A replica that has been sent this stream, and then promoted.
fn follower(clock: &Clock, stream: &'static [u8]) -> Server {
    let primary = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = clock.server().config(format!("replicaof 127.0.0.1 {}", primary.local_addr().unwrap().port())).start();
    // Plays the primary's part, until the replica hangs up.
    thread::spawn(move || {
        let link = primary.accept().unwrap().0;
        for word in BufReader::new(&link).lines().map_while(Result::ok) {
            let reply: &[u8] = match &*word {
                "PING" => b"+PONG\r\n",
                "REPLCONF" => b"+OK\r\n",
                "PSYNC" => break,
                _ => continue,
            };
            (&link).write_all(reply).unwrap();
        }
        (&link).write_all(stream).unwrap();
        io::copy(&mut &link, &mut io::sink())
    });
    let mut client = server.client();
    wait_until("the stream's last command has run", || client.call("GET end") == "1");
    promote(&server);
    server
}

#[test]
fn a_replica_follows_the_stream() {
    let clock = Clock::stopped_at(NOW);
    let server = follower(&clock, STREAM);
    assert_others(&server, LAST);
    assert_rich(&server, &clock, &["lapsed expired ", "broken broken stuck"]);
}

#[test]
fn a_release_that_was_stored_as_it_came_loads() {
    let (clock, aof) = (Clock::stopped_at(NOW), [AOF, LAST_RELEASE].concat());
    let server = clock.server().config("appendonly yes").file("appendonly.aof", aof).start();
    assert_eq!(server.call("KEYS *").items(), ["rich"]);
}

#[test]
fn the_dump_payload_restores() {
    let clock = Clock::stopped_at(NOW);
    let server = clock.server().start();
    assert_eq!(server.client().call_args(&[b"RESTORE", &b"rich"[..], b"0", DUMP]), "OK");
    assert_rich(&server, &clock, &[]);
}

#[test]
fn every_file_of_format_2_has_its_weights_and_seats() {
    let clock = Clock::stopped_at(NOW);
    let with = |config, name, content: &[u8]| clock.server().config(config).file(name, content).start();
    let restored = clock.server().start();
    let dump = include_bytes!("../fixtures/format-2/rich.dump");
    assert_eq!(restored.client().call_args(&[b"RESTORE", &b"rich"[..], b"0", dump]), "OK");
    for server in [
        with("", "dump.rdb", include_bytes!("../fixtures/format-2/dump.rdb")),
        with("appendonly yes", "appendonly.aof", include_bytes!("../fixtures/format-2/appendonly.aof")),
        with("appendonly yes", "appendonly.aof", include_bytes!("../fixtures/format-2/rewritten.aof")),
        follower(&clock, include_bytes!("../fixtures/format-2/replication.stream")),
        restored,
    ] {
        let info = server.call("LOCK.INFO rich");
        let row = |holder: &Reply| format!("{:?}", ["owner", "weight", "seats"].map(|name| holder.field(name)));
        assert_eq!(
            info.field("holders").items().iter().map(row).collect::<Vec<_>>(),
            [r#"["one", 1, [2]]"#, r#"["heavy", 5, (nil)]"#, r#"["split", 3, [0, 1, 3]]"#]
        );
        assert_eq!(server.call("LOCK.ACQUIRE rich 1 LIMIT 10 SEATS").items()[3].items(), [4]);
    }
}
