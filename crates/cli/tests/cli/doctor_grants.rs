//! `doctor`, when nothing can be granted right now.

use std::fs;

use testkit::{Cluster, Server, wait_until};

use crate::support::{SOUND, first_finding, problems};

#[track_caller]
fn assert_stopped(server: &Server, level: &str, cause: &str) {
    let first = first_finding(&server.url(), "--strict", 1);
    assert!(first.starts_with(&format!("grants {level}: nothing is granted now")) && first.contains(cause), "{first}");
}

#[test]
fn a_failed_save_comes_first() {
    let server = Server::with(&format!("{SOUND}\nsave 3600 1"));
    let mut client = server.client();
    fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    client.call("BGSAVE");
    wait_until("the save fails", || client.info("rdb_last_bgsave_status").as_deref() == Some("err"));
    assert_eq!(client.call("LOCK.ACQUIRE job 1000").code(), "MISCONF");
    assert_stopped(&server, "unsafe", "MISCONF, because the last save failed");
    client.ok("CONFIG SET stop-writes-on-bgsave-error no");
    assert_eq!(problems(&server.url(), "--strict", 0), [""; 0]);
}

#[test]
fn each_refusal_is_named_as_the_server_names_it() {
    let server = Server::with(SOUND);
    let mut client = server.client();
    for (fault, code, cure) in
        [("maxmemory 1", "OOM", "maxmemory 0"), ("min-replicas-to-write 1", "NOREPLICAS", "min-replicas-to-write 0")]
    {
        client.ok(format!("CONFIG SET {fault}"));
        assert_eq!(client.call("LOCK.ACQUIRE job 1000").code(), code);
        assert_stopped(&server, "unsafe", code);
        client.ok(format!("CONFIG SET {cure}"));
        assert_eq!(problems(&server.url(), "--strict", 0), [""; 0]);
    }
    assert_eq!((client.call("DBSIZE").int(), client.info_number("lock_grants")), (0, 0));
}

#[test]
fn a_journal_that_cannot_be_used_is_named_until_it_is_mended() {
    let server = Server::without_room_for_a_journal();
    assert_stopped(&server, "unsafe", "redis-lock.journal");
    fs::remove_file(server.journal()).unwrap();
    wait_until("the journal works", || server.client().info_number("lock_journal_trouble") == 0);
    assert_eq!(problems(&server.url(), "--strict", 0), [""; 0]);
}

#[test]
fn a_refusal_is_found_without_config_too() {
    let server = Server::with(&format!("{SOUND}\nmin-replicas-to-write 1\nrename-command CONFIG \"\""));
    assert_stopped(&server, "unsafe", "NOREPLICAS");
}

#[test]
fn a_grace_and_a_pause_are_warnings() {
    assert_stopped(&Server::with("lock.failover-grace 600000"), "warning", "of the grace is left");
    let server = Server::with(SOUND);
    server.client().ok("CLIENT PAUSE 600000 WRITE");
    assert!(first_finding(&server.url(), "--timeout 2s", 0).contains("writes are paused"));
}

#[test]
fn a_cluster_that_is_down_comes_first() {
    let cluster = Cluster::start(1, false, SOUND);
    let mut client = cluster.nodes[0].client();
    client.ok("CLUSTER DELSLOTS 0");
    wait_until("it is down", || client.call("CLUSTER INFO").text().contains("cluster_state:fail"));
    assert_stopped(&cluster.nodes[0], "unsafe", "CLUSTERDOWN");
}
