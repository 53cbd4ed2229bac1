//! `doctor --strict` passes no replicated deployment that can give a lock two owners.

use testkit::{Cluster, Sentinel, Server, wait_until};

use crate::support::{
    CONFIRMING, SOUND, at, await_confirming, call, first_finding, problems, promise, sentinel_url, set_on_all, settle,
    trio,
};

const SAFE: &str = "lock.confirm-replicas 1 lock.failover-grace 1000";

/// In any order, and without what passes by itself, as a grace does.
#[track_caller]
fn assert_fails_on(url: &str, expected: impl IntoIterator<Item = String>) {
    let mut found = problems(url, "--strict", 1);
    found.retain(|finding| !finding.ends_with("grants warning"));
    let mut expected: Vec<_> = expected.into_iter().collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[track_caller]
fn await_pass(url: &str) {
    wait_until("doctor passes", || call(url, "doctor --strict").status == Some(0));
}

fn follower(primary: &Server, builder: testkit::ServerBuilder) -> Server {
    let known = primary.client().info_number("connected_slaves");
    let replica = builder.config(format!("replicaof 127.0.0.1 {}", primary.port())).start();
    let is_online = |line: String| line.contains("state=online");
    wait_until("it is online", || primary.client().info(&format!("slave{known}")).is_some_and(is_online));
    replica
}

#[test]
fn the_defaults_pass_under_sentinel_and_doctor_says_what_a_failover_costs() {
    let group = Sentinel::start(3, 1, "");
    let url = sentinel_url(&group);
    let detect_in = |ms| {
        group.sentinels.iter().for_each(|it| it.client().ok(format!("SENTINEL SET locks down-after-milliseconds {ms}")))
    };
    detect_in(30_000);
    await_pass(&url);
    let words = promise(&url, "ok");
    assert!(words.starts_with("One owner through crashes, partitions and failovers, for any client."), "{words}");
    assert!(words.contains("stop for up to 73 s") && words.contains("a ttl of 65 s or more"), "{words}");
    detect_in(40_001);
    assert_fails_on(&url, [at(&group.nodes[0], "witnesses warning")]);
    detect_in(40_000);
    assert_eq!(problems(&url, "--strict", 0), [""; 0]);

    set_on_all(&group.nodes, "lock.prefer-availability yes");
    assert!(promise(&url, "warning").contains("two owners"));
    assert!(call(&url, "doctor --strict").exits(1).contains("CONFIG SET lock.prefer-availability no"));
}

#[test]
fn sentinels_that_are_gone_for_good_are_named_until_they_are_forgotten() {
    let mut group = Sentinel::start(3, 1, "");
    let primary = &group.nodes[0];
    wait_until("it has heard them", || primary.client().info_number("lock_witnesses") == 3);
    group.sentinels.pop();
    for sentinel in &group.sentinels {
        sentinel.client().ok("SENTINEL SET locks down-after-milliseconds 30000");
        sentinel.call("SENTINEL RESET locks");
    }
    let url = sentinel_url(&group);
    wait_until("doctor tells", || {
        call(&url, "doctor").stdout.contains("it counts 3 Sentinels and needs most of them, but there are 2")
    });
    wait_until("it forgets", || {
        primary.call("LOCK.RESUME") == "OK" && primary.client().info_number("lock_witnesses") == 2
    });
    await_pass(&url);
}

#[test]
fn the_defaults_pass_in_a_cluster() {
    let cluster = Cluster::start(3, true, "");
    await_pass(&cluster.nodes[0].url());
    assert!(call(&cluster.nodes[0].url(), "doctor").exits(0).contains("a ttl of 59 s or more"));
}

#[test]
fn a_primary_that_cannot_hear_its_sentinels_is_named() {
    let group = Sentinel::start(1, 1, "user default on nopass ~* &* +@all -client|setname");
    group.sentinels[0].client().ok("SENTINEL SET locks down-after-milliseconds 30000");
    assert_fails_on(&sentinel_url(&group), [at(&group.nodes[0], "witnesses warning")]);
    assert!(promise(&sentinel_url(&group), "warning").contains("two owners"));
}

#[test]
fn a_chain_of_replicas_and_two_with_one_address_are_named() {
    let nodes = trio(1000);
    let behind = nodes[1].replica("lock.confirm-replicas 1\nlock.failover-grace 1000");
    assert!(call(&nodes[0].url(), "doctor --strict").exits(1).contains("it has replicas of its own"));
    drop(behind);
    let twin = Server::builder().config(format!("replica-announce-port {}", nodes[2].port()));
    let _twin = follower(&nodes[0], twin);
    assert!(call(&nodes[0].url(), "doctor --strict").exits(1).contains("two of its replicas have the address"));
    promise(&nodes[0].url(), "warning");
}

#[test]
fn confirming_passes_only_with_a_majority() {
    let nodes = trio(1000);
    let url = nodes[0].url();
    await_confirming(&nodes[0], 2);
    assert_eq!(problems(&url, "--strict", 0), [""; 0]);
    let words = promise(&nodes[2].url(), "ok");
    assert!(words.contains("failovers, for any client") && words.contains("1 node of 3 down"), "{words}");

    let on_all = |finding: &'static str| nodes.iter().map(move |node| at(node, finding));
    set_on_all(&nodes, "lock.failover-grace 1");
    assert_fails_on(&url, on_all("grace warning"));

    set_on_all(&nodes, "lock.failover-grace 0");
    await_pass(&url);

    set_on_all(&nodes, "lock.confirm-replicas 3");
    assert_fails_on(&url, on_all("confirmation unsafe").chain([at(&nodes[0], "grants unsafe")]));
    assert!(first_finding(&url, "", 1).contains("NOREPLICAS, because lock.confirm-replicas is 3"));

    set_on_all(&nodes, "lock.confirm-replicas 2");
    await_pass(&url);
    assert!(promise(&url, "ok").contains("Grants stop while any node is down"));

    set_on_all(&nodes, SAFE);
    nodes[1].client().ok("CONFIG SET lock.failover-grace 2000");
    assert_fails_on(&url, [at(&nodes[1], "settings warning")]);
    promise(&url, "warning");
    nodes[1].client().ok(format!("CONFIG SET {SAFE} lock.log-length 5"));
    assert_fails_on(&url, [at(&nodes[1], "settings warning")]);
    promise(&url, "ok");
    set_on_all(&nodes, "lock.log-length 1024");

    let fourth = nodes[0].replica("lock.confirm-replicas 1\nlock.failover-grace 1000");
    assert_fails_on(&url, on_all("confirmation warning").chain([at(&fourth, "confirmation warning")]));
    assert!(call(&url, "doctor").exits(0).contains("set lock.confirm-replicas 2 on every node"));
}

#[test]
fn a_command_that_confirming_needs_must_not_be_renamed() {
    let nodes = trio(1000);
    for command in ["CLIENT", "ROLE"] {
        let config = format!("lock.confirm-replicas 1\nlock.failover-grace 1000\nrename-command {command} \"\"");
        let replica = follower(&nodes[0], Server::builder().config(config));
        assert!(problems(&nodes[0].url(), "", 1).contains(&at(&replica, "commands unsafe")), "{command}");
        drop(replica);
        wait_until("it has gone", || nodes[0].client().info_number("connected_slaves") == 2);
    }
    let plain = Server::with("rename-command INFO \"\"");
    assert_eq!(problems(&plain.url(), "--strict", 2), [at(&plain, "commands unchecked")]);
}

#[test]
fn a_primary_whose_replicas_are_away_is_no_single_server() {
    let primary = Server::with(SOUND);
    drop(primary.replica(SOUND));
    wait_until("it has gone", || primary.client().info_number("connected_slaves") == 0);
    assert_fails_on(&primary.url(), [at(&primary, "replication warning")]);
}

#[test]
fn sentinel_must_have_its_quorum_and_every_node_must_answer() {
    let mut group = Sentinel::start(1, 2, CONFIRMING);
    settle(&group.nodes, 1000);
    let (url, mut sentinel) = (sentinel_url(&group), group.sentinels[0].client());
    // No failover, however busy the machine.
    sentinel.ok("SENTINEL SET locks down-after-milliseconds 600000");
    await_pass(&url);
    sentinel.ok("SENTINEL SET locks quorum 2");
    assert_fails_on(&url, [at(&group.sentinels[0], "sentinel warning")]);
    sentinel.ok("SENTINEL SET locks quorum 1");

    group.nodes[2].kill();
    await_confirming(&group.nodes[0], 1);
    assert_fails_on(&url, [at(&group.nodes[0], "replication warning"), at(&group.nodes[2], "connection unchecked")]);
    group.nodes[0].client().ok("LOCK.RESUME");
    assert_eq!(problems(&url, "--strict", 2), [at(&group.nodes[2], "connection unchecked")]);
    assert!(promise(&url, "warning").starts_with("Unknown"));
    // The primary alone no longer knows of that replica.
    assert_fails_on(&group.nodes[0].url(), [at(&group.nodes[0], "replication warning")]);
    group.nodes[0].client().ok("ACL SETUSER default -pubsub");
    assert_fails_on(&group.nodes[0].url(), [at(&group.nodes[0], "replication warning")]);
}

#[test]
#[ignore = "needs a released module, which make test-matrix builds"]
fn the_first_release_is_checked_and_cannot_confirm() {
    let module = testkit::released_module("0.1.0");
    let released = || Server::builder().without_module().config(format!("loadmodule {module:?}\n{SOUND}"));
    let old = released().start();
    assert_eq!(problems(&old.url(), "--strict", 0), [""; 0]);
    call(&old.url(), "run job -- true").fails(69, "older than this client");

    let primary = Server::with(CONFIRMING);
    let replica = follower(&primary, released());
    let report = call(&primary.url(), "doctor --strict");
    let port = replica.port().to_string();
    assert!(
        report.exits(1).lines().any(|line| line.contains(&port) && line.contains("which a failover can then lose"))
    );
    promise(&primary.url(), "warning");
}
