//! `doctor`.

use testkit::{Cluster, Server, wait_until};

use crate::support::{SOUND, at, call, problems, promise};

#[test]
fn a_server_with_no_settings_passes_every_check() {
    let server = Server::start();
    let finished = call(&server.url(), "doctor --strict --legacy *");
    let lines: Vec<Vec<_>> = finished.exits(0).lines().map(|line| line.split_whitespace().collect()).collect();
    let checks: Vec<_> = lines[1..7].iter().map(|words| words[1]).collect();
    assert_eq!(checks, ["module", "eviction", "persistence", "replication", "timeout", "legacy"]);
    assert_eq!(lines[1][2..5], ["ok", "version", env!("CARGO_PKG_VERSION")]);
    assert!(finished.stdout.contains("\nPromise: One owner through crashes, and holds survive them."));
    assert!(lines[5].contains(&"proxy"), "it vouches for the server's own timeout alone");
    assert!(finished.stdout.ends_with("\n0 unsafe, 0 warnings, 0 unchecked\n"));
}

#[test]
fn each_setting_is_found_and_its_cure_works() {
    let server = Server::with(&format!("{SOUND}\nlock.prefer-availability yes\nlock.allow-eviction yes"));
    let mut client = server.client();
    for (fault, finding, status, cure) in [
        ("maxmemory-policy volatile-lru", "eviction warning", 0, "maxmemory-policy noeviction"),
        ("maxmemory-policy allkeys-lru maxmemory 1gb", "eviction unsafe", 1, "lock.allow-eviction no"),
        ("min-replicas-to-write 1 min-replicas-max-lag 0", "replication warning", 0, "min-replicas-max-lag 10"),
        ("timeout 300", "timeout warning", 0, "timeout 0"),
        ("appendfsync everysec", "persistence warning", 0, "appendfsync always"),
        ("no-appendfsync-on-rewrite yes", "persistence warning", 0, "no-appendfsync-on-rewrite no"),
        ("appendonly no", "persistence warning", 0, "lock.prefer-availability no"),
    ] {
        client.ok(format!("CONFIG SET {fault}"));
        assert_eq!(problems(&server.url(), "", status), [at(&server, finding)]);
        assert!(call(&server.url(), "doctor --strict").exits(1).contains(cure), "{cure}");
        client.ok(format!("CONFIG SET {cure} min-replicas-to-write 0"));
        assert_eq!(problems(&server.url(), "--strict", 0), [""; 0]);
    }
}

#[test]
fn a_grace_stands_in_for_the_disk_unless_it_is_too_short() {
    let server = Server::with("lock.prefer-availability yes");
    assert!(promise(&server.url(), "warning").contains("After a crash, a lock can have two owners"));
    assert!(call(&server.url(), "doctor --strict").exits(1).contains("lock.failover-grace"));
    for (grace, status, findings) in [(1, 1, vec![at(&server, "grace warning")]), (1000, 0, vec![])] {
        server.client().ok(format!("CONFIG SET lock.failover-grace {grace}"));
        wait_until("the grace is over", || server.client().info_number("lock_grace_ms_left") == 0);
        assert_eq!(problems(&server.url(), "--strict", status), findings);
        promise(&server.url(), if status == 0 { "ok" } else { "warning" });
    }
    assert!(promise(&server.url(), "ok").contains("as long as no ttl is above 1.0s"));
}

#[test]
fn a_module_that_the_next_start_would_lack_is_a_warning() {
    let server = Server::builder().without_module().config("enable-module-command yes").start();
    server.client().ok(format!("MODULE LOAD {}", testkit::module_path().display()));
    assert_eq!(problems(&server.url(), "", 0), [at(&server, "module warning")]);
    server.client().ok("CONFIG REWRITE");
    assert_eq!(problems(&server.url(), "--strict", 0), [""; 0]);
}

#[test]
fn replication_is_checked_from_either_end() {
    let mut primary = Server::with(SOUND);
    let replica = primary.replica(SOUND);
    let on_replication = |url: &str, status| problems(url, "", status);
    assert_eq!(problems(&primary.url(), "--strict", 0), [""; 0]);
    assert!(promise(&primary.url(), "ok").contains("a promotion by hand once the primary is dead"));
    primary.client().ok("CONFIG SET min-replicas-to-write 1");
    primary.client().ok("CONFIG SET min-replicas-max-lag 0");
    assert_eq!(on_replication(&primary.url(), 0), [at(&primary, "replication warning")]);
    primary.client().ok("CONFIG SET min-replicas-max-lag 10");

    replica.client().ok("CONFIG SET replica-read-only no");
    assert_eq!(on_replication(&primary.url(), 1), [at(&replica, "replication unsafe")]);
    replica.client().ok("CONFIG SET replica-read-only yes");
    primary.kill();
    wait_until("the link is down", || replica.client().info("master_link_status").as_deref() == Some("down"));
    assert_eq!(
        on_replication(&replica.url(), 2),
        [at(&replica, "replication warning"), at(&primary, "connection unchecked")]
    );
}

#[test]
fn a_replica_without_the_module_is_unsafe() {
    let primary = Server::with(SOUND);
    let builder = Server::builder().without_module().config(SOUND);
    let replica = builder.config(format!("replicaof 127.0.0.1 {}", primary.port())).start();
    replica.wait_for_sync(&primary);
    assert!(problems(&primary.url(), "", 1).contains(&at(&replica, "module unsafe")));
    assert!(promise(&primary.url(), "warning").starts_with("None"));
}

#[test]
fn every_node_of_a_cluster_is_checked() {
    let cluster = Cluster::start(1, true, &format!("{SOUND}\nmin-replicas-to-write 1\nlock.allow-eviction yes"));
    cluster.nodes[1].client().ok("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1gb");
    wait_until("it knows its cluster", || cluster.nodes[0].client().info_number("lock_witnesses") == 1);
    assert_eq!(problems(&cluster.nodes[0].url(), "", 1), [at(&cluster.nodes[1], "eviction unsafe")]);
}

#[test]
fn legacy_locks_without_a_ttl_are_listed_and_left_alone() {
    let server = Server::with(SOUND);
    let mut client = server.client();
    for command in
        ["SET lock:b x NX", "SET lock:a x NX", "SET lock:fine x NX PX 600000", "SET data x", "SADD lock:set x"]
    {
        client.call(command);
    }
    let findings = call(&server.url(), "doctor --legacy lock:* --json").json(1);
    let keys: Vec<_> = findings.as_array().unwrap().iter().filter_map(|finding| finding["key"].as_str()).collect();
    assert_eq!(keys, ["lock:a", "lock:b"]);
    assert_eq!(client.call("PTTL lock:a"), -1);
    client.call("PEXPIRE lock:a 600000 NX");
    assert_eq!(client.call("LOCK.ACQUIRE lock:b 1000 LEGACY HEAL 600000"), testkit::Reply::Nil);
    assert_eq!(problems(&server.url(), "--legacy lock:*", 0), [""; 0]);
}

#[test]
fn what_cannot_be_checked_does_not_pass() {
    let server = Server::with(&format!("{SOUND}\nrename-command CONFIG \"\""));
    assert_eq!(
        problems(&server.url(), "", 2),
        [at(&server, "persistence unchecked"), at(&server, "timeout unchecked")]
    );
    assert!(promise(&server.url(), "warning").starts_with("Unknown"));
}

#[test]
fn one_cause_is_one_warning_however_many_nodes_have_it() {
    let cluster = Cluster::start(3, false, "timeout 300");
    let finished = call(&cluster.nodes[0].url(), "doctor");
    let text = finished.exits(0);
    assert!(text.matches("CONFIG SET timeout 0").count() == 1 && text.contains(" 1 warning, "), "{text}");
    let named = text.lines().find(|line| line.trim_start().starts_with("on: ")).unwrap();
    assert!(cluster.nodes.iter().all(|node| named.contains(&format!(":{}", node.port()))), "{text}");
}
