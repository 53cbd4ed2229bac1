//! Cluster, Sentinel, and servers that come back.

use testkit::{Cluster, Port, Reply, Sentinel, Server, wait_until};

use crate::support::{Process, await_renewals, await_waiters, call, cli, count, hold, run_script};

/// The URL names first a Sentinel that is down.
fn watched_pair() -> (Sentinel, String, Port) {
    let (group, down) = (Sentinel::start(1, 1, ""), Port::reserve());
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", down.number, group.sentinels[0].port());
    (group, format!("redis+sentinel://{hosts}/{}", Sentinel::SERVICE), down)
}

/// The holder goes on renewing at `new_primary`, the waiter queues there, and the lock passes from one to the other.
#[track_caller]
fn assert_both_carry_on(new_primary: &Server, holder: Process, waiter: Process) {
    let mut client = new_primary.client();
    await_renewals(&mut client, "job", 1);
    await_waiters(&mut client, "job", 1);
    // Or the test would last as long as a grace.
    client.ok("LOCK.RESUME");
    assert_eq!(waiter.output("stdout"), "");
    let finished = holder.finish();
    assert_eq!((finished.exits(0), finished.stderr.as_str()), ("held\n", ""));
    assert_eq!(waiter.finish().exits(0), "ran\n");
    assert_eq!(client.call("EXISTS job"), 0);
}

fn holder_and_waiter(url: &str, primary: &Server) -> (Process, Process) {
    let holder = hold(url, "job --ttl 1m --timeout 2s");
    let waiter = run_script(url, "job --ttl 8s --timeout 2s --wait 5m", "echo ran");
    await_waiters(&mut primary.client(), "job", 1);
    (holder, waiter)
}

#[test]
fn holder_and_waiter_outlast_a_restart() {
    let mut server = Server::with("appendonly yes\nappendfsync always");
    let (holder, waiter) = holder_and_waiter(&server.url(), &server);
    server.restart();
    assert_both_carry_on(&server, holder, waiter);
}

#[test]
fn operators_commands_outlast_a_server_that_cannot_serve_yet() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE job 600000").grant();
    client.ok("CONFIG SET min-replicas-to-write 1");
    call(&server.url(), "break job --all --timeout 1s").fails(69, "NOREPLICAS");
    client.ok("CONFIG RESETSTAT");
    let breaker = Process::start(&mut cli(&server.url(), "break job --all --timeout 1m"));
    wait_until("it is refused", || client.info("errorstat_NOREPLICAS").is_some());
    client.ok("CONFIG SET min-replicas-to-write 0");
    assert_eq!(breaker.finish().exits(0), "job: broke 1 hold\n");
}

#[test]
fn a_break_that_may_have_run_is_not_resent() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE job 600000").grant();
    client.ok("CLIENT PAUSE 600000 WRITE");
    let breaker = Process::start(&mut cli(&server.url(), "break job --all --timeout 1m"));
    wait_until("it is sent", || client.call("CLIENT LIST").text().contains("cmd=lock.break"));
    client.call("CLIENT KILL TYPE normal");
    client.ok("CLIENT UNPAUSE");
    breaker.finish().fails(69, "may have taken effect");
    assert_eq!(count(&mut client, "job", "holds"), 1);
}

#[test]
fn a_grace_is_waited_out_and_never_busy() {
    let server = Server::with("lock.failover-grace 600000");
    let mut client = server.client();
    let process = run_script(&server.url(), "job --busy-exit 0", "echo ran");
    wait_until("it has tried again", || client.info_number("lock_refusals") > 1);
    client.ok("CONFIG SET lock.failover-grace 0");
    assert_eq!(process.finish().exits(0), "ran\n");
}

#[test]
fn the_grace_of_a_slot_that_has_moved_is_never_busy() {
    let cluster = Cluster::start(2, false, "");
    let slot = cluster.slot("job");
    let from = cluster.owner(slot, 0);
    let (mut old, mut new) = (cluster.nodes[from].client(), cluster.nodes[1 - from].client());
    old.ok("CONFIG SET lock.failover-grace 600000");
    wait_until("the other node is told", || new.call("CLUSTER INFO").text().contains("messages_module_received"));
    cluster.begin_migration(slot, from, 1 - from);
    cluster.finish_migration(slot, from, 1 - from);
    let process = run_script(&cluster.nodes[0].url(), "job --busy-exit 0", "echo ran");
    wait_until("it has tried again", || new.info_number("lock_refusals") > 2);
    old.ok("CONFIG SET lock.failover-grace 0");
    assert_eq!(process.finish().exits(0), "ran\n");
}

#[test]
fn a_request_whose_reply_is_lost_is_resent() {
    let server = Server::start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE job 600000 OWNER first").grant();
    let mut process = run_script(&server.url(), "job --wait 1m", "echo $LOCK_FENCE; cat");
    await_waiters(&mut client, "job", 1);
    let commands = ["MULTI", "LOCK.RELEASE job first", "CLIENT KILL TYPE normal", "LOCK.INFO job", "EXEC"];
    let replies = client.pipeline(commands.map(String::from));
    let granted = replies[4].items()[2].field("holders").items()[0].field("fence").int();
    process.await_stdout(&granted.to_string());
    assert_eq!(count(&mut client, "job", "holds"), 1);
    process.finish().exits(0);
}

#[test]
fn with_no_option_a_job_outlasts_a_restart_and_a_failover_that_is_detected_in_5_s() {
    let primary = Server::start();
    let replica = primary.replica("");
    let mut group = Sentinel::watch(vec![primary, replica], 1, "127.0.0.1", &[("down-after-milliseconds", 5000)]);
    let holder = hold(&crate::support::sentinel_url(&group), "job");
    group.nodes[0].restart();
    await_renewals(&mut group.nodes[0].client(), "job", 1);
    group.nodes[1].wait_for_sync(&group.nodes[0]);
    group.nodes[0].kill();
    wait_until("the replica is promoted", || group.primary() == 1);
    await_renewals(&mut group.nodes[1].client(), "job", 1);
    assert_eq!(holder.finish().exits(0), "held\n");
}

#[test]
fn sentinel_replaces_a_frozen_primary() {
    let (group, url, _down) = watched_pair();
    let (holder, waiter) = holder_and_waiter(&url, &group.nodes[0]);
    group.nodes[1].wait_for_sync(&group.nodes[0]);
    group.nodes[0].freeze();
    wait_until("the replica is promoted", || group.sentinels[0].log().contains("+switch-master"));
    assert_both_carry_on(&group.nodes[1], holder, waiter);

    let findings = call(&url, "doctor --json --timeout 1s").json(2);
    let unchecked: Vec<_> = findings.as_array().unwrap().iter().filter(|it| it["level"] == "unchecked").collect();
    assert_eq!(unchecked.len(), 1);
    assert_eq!(unchecked[0]["node"], format!("127.0.0.1:{}", group.nodes[0].port()));
}

#[test]
fn sentinel_replaces_a_primary_that_goes_on_answering() {
    let (group, url, _down) = watched_pair();
    let (holder, waiter) = holder_and_waiter(&url, &group.nodes[0]);
    group.nodes[1].wait_for_sync(&group.nodes[0]);
    // Sentinel cannot demote it now, so only asking Sentinel reveals the change.
    group.nodes[0].client().ok("ACL SETUSER default -slaveof -replicaof -failover");
    let mut sentinel = group.sentinels[0].client();
    wait_until("the failover starts", || sentinel.call("SENTINEL FAILOVER locks") == "OK");
    wait_until("the replica is promoted", || group.primary() == 1);
    await_renewals(&mut group.nodes[1].client(), "job", 1);
    // The old primary has room now for a waiter that is still queued there, which must not count.
    assert_eq!(group.nodes[0].client().call("LOCK.BREAK job ALL"), 1);
    assert_both_carry_on(&group.nodes[1], holder, waiter);
    assert_eq!(group.nodes[0].client().info("role").as_deref(), Some("master"));
}

#[test]
fn a_sentinel_that_hangs_does_not_cost_the_lock() {
    let group = Sentinel::start(2, 0, "");
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", group.sentinels[0].port(), group.sentinels[1].port());
    let holder = hold(&format!("redis+sentinel://{hosts}/{}", Sentinel::SERVICE), "job --ttl 8s --timeout 1m");
    group.sentinels[0].freeze();
    await_renewals(&mut group.nodes[0].client(), "job", 3000);
    group.sentinels[0].thaw();
    holder.finish().exits(0);
}

#[test]
fn a_hold_that_is_lost_together_with_its_connection_is_reported() {
    let server = Server::start();
    let mut holder = run_script(&server.url(), "job", "echo held; read line");
    holder.await_stdout("held");
    server.client().transaction(&["LOCK.BREAK job ALL", "CLIENT KILL TYPE normal"]);
    holder.finish().fails(76, "job");
}

#[test]
fn a_grant_that_no_replica_confirms_does_not_keep_others_out() {
    let server = Server::start();
    let unconfirmed = run_script(&server.url(), "job --wait forever --replicas 1 --timeout 1s", "echo ran");
    wait_until("it holds", || count(&mut server.client(), "job", "holds") == 1);
    call(&server.url(), "run job --wait 20s -- true").exits(0);
    let _replica = server.replica("");
    assert_eq!(unconfirmed.finish().exits(0), "ran\n");
    call(&server.url(), "run once --min-hold 10m --replicas 2 --timeout 1s -- true").fails(69, "1 of 2 replicas");
    assert_eq!(server.call("EXISTS once"), 0, "a job that never started keeps no --min-hold");
}

#[test]
fn sentinel_has_a_login_of_its_own_and_mistakes_are_named() {
    let group = Sentinel::start(1, 0, "");
    let (sentinel, node) = (group.sentinels[0].port(), group.nodes[0].port());
    let list = |url: String| call(&url, "list");
    list(format!("redis://127.0.0.1:{sentinel}")).fails(64, "is a Sentinel: use redis+sentinel://");
    list(format!("redis+sentinel://127.0.0.1:{node}/locks")).fails(64, "is not a Sentinel");
    list(format!("redis+sentinel://127.0.0.1:{sentinel}/other")).fails(69, "knows no service other");

    group.sentinels[0].client().ok("ACL SETUSER default >watchword");
    let mut client = group.nodes[0].client();
    client.ok("ACL SETUSER ann on >dataword +@all ~*");
    client.ok("SELECT 2");
    client.call("LOCK.ACQUIRE in-two 600000").grant();
    let url = format!("redis+sentinel://ann:dataword@127.0.0.1:{sentinel}/locks/2");
    list(url.clone()).fails(77, "sentinel_pass");
    assert!(list(format!("{url}?sentinel_pass=watchword")).exits(0).contains("in-two"));
}

#[test]
fn a_cluster_replaces_the_only_node_that_the_url_names() {
    let mut cluster = Cluster::start(3, true, "cluster-node-timeout 2000");
    let old = cluster.owner(cluster.slot("job"), 0);
    let (holder, waiter) = holder_and_waiter(&cluster.nodes[old].url(), &cluster.nodes[old]);
    cluster.nodes[old + 3].wait_for_sync(&cluster.nodes[old]);
    cluster.nodes[old].kill();
    let mut client = cluster.nodes[old + 3].client();
    wait_until("the replica serves the slot", || client.call("EXISTS job") == 1);
    assert_both_carry_on(&cluster.nodes[old + 3], holder, waiter);

    let seeds = format!("{},127.0.0.1:{}", cluster.nodes[old].url(), cluster.nodes[old + 3].port());
    assert_eq!(call(&seeds, "list --json").exits(0), "[]\n");
}

#[test]
fn holder_and_waiter_follow_a_slot_that_moves() {
    let cluster = Cluster::start(2, false, "");
    let slot = cluster.slot("job");
    let from = cluster.owner(slot, 0);
    let (to, url) = (1 - from, cluster.nodes[1 - from].url());
    let (holder, waiter) = holder_and_waiter(&url, &cluster.nodes[from]);
    cluster.begin_migration(slot, from, to);
    assert_eq!(cluster.migrate_key("job", from, to), "OK");

    let mut client = cluster.nodes[to].client();
    let mut expiry = || client.pipeline(["ASKING", "PEXPIRETIME job"].map(String::from))[1].int();
    let before = expiry();
    wait_until("a renewal follows ASK", || expiry() > before);
    assert_eq!(call(&url, "list --json").json(0)[0]["key"], "job");
    cluster.finish_migration(slot, from, to);
    assert_both_carry_on(&cluster.nodes[to], holder, waiter);
}

#[test]
fn every_command_covers_a_cluster() {
    let mut cluster = Cluster::start(3, false, "");
    let url = cluster.nodes[0].url();
    let keys = ["a", "b", "c"];
    for key in keys {
        let mut client = cluster.nodes[cluster.owner(cluster.slot(key), 0)].client();
        client.call(format!("LOCK.ACQUIRE {key} 600000")).grant();
        client.ok(format!("SET old:{{{key}}} token"));
        assert_eq!(client.call("DBSIZE"), Reply::Int(2), "each key is on a node of its own");
    }
    let keys_in = |json: serde_json::Value| -> Vec<String> {
        json.as_array().unwrap().iter().filter_map(|item| item["key"].as_str().map(String::from)).collect()
    };
    assert_eq!(keys_in(call(&url, "list --json").json(0)), keys);
    assert_eq!(keys_in(call(&url, "doctor --legacy old:* --json").json(1)).len(), 3);
    for key in keys {
        assert_eq!(call(&url, &format!("info {key} --json")).json(0)["holds"], 1);
        call(&url, &format!("break {key}")).exits(0);
    }
    assert_eq!(keys_in(call(&url, "log --json --count 2").json(0)), ["c", "b"]);
    call(&url, "run {a}1 {a}2 -- true").exits(0);
    call(&url, "run a b -- true").fails(65, "CROSSSLOT");

    // A listing with a node missing would pass for the whole.
    cluster.nodes[2].kill();
    call(&url, "list --timeout 2s").fails(69, &cluster.nodes[2].port().to_string());
}
