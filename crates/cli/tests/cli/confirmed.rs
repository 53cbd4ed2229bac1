//! Every command, where replicas confirm grants.

use testkit::{Client, Cluster, Port, Reply, Sentinel, Server, wait_until};

use crate::support::{
    CONFIRMING, Process, await_confirming, await_renewals, await_waiters, call, cli, count, hold, holder, run_script,
    sentinel_url, set_on_all, settle, trio,
};

/// Long enough for a failover on a busy machine.
const GRACE_MS: u64 = 60_000;

fn await_refusals(client: &mut Client, more: i64) {
    let goal = client.info_number("lock_noreplicas") + more;
    wait_until("NOREPLICAS is given", || client.info_number("lock_noreplicas") >= goal);
}

fn require(primary: &Server, replicas: u32) {
    primary.client().ok(format!("CONFIG SET lock.confirm-replicas {replicas}"));
}

#[test]
fn too_few_replicas_are_neither_a_busy_lock_nor_a_lost_one() {
    let nodes = trio(GRACE_MS);
    let (url, mut client) = (nodes[0].url(), nodes[0].client());
    let (stays, leaves) = (hold(&url, "stays --ttl 1m"), hold(&url, "leaves --ttl 1m"));
    require(&nodes[0], 3);
    await_refusals(&mut client, 6);
    call(&url, "run free --busy-exit 0 --timeout 1s -- echo ran").fails(69, "NOREPLICAS");

    let finished = leaves.finish();
    assert_eq!((finished.exits(0), finished.stderr.as_str()), ("held\n", ""));
    assert_eq!(client.call("EXISTS leaves free"), 0);

    let waiter = run_script(&url, "free --wait 1m", "echo ran");
    await_refusals(&mut client, 6);
    require(&nodes[0], 1);
    assert_eq!(waiter.finish().exits(0), "ran\n");
    await_renewals(&mut client, "stays", 1);
    stays.finish().exits(0);
}

#[test]
fn a_grant_that_is_taken_back_is_asked_for_again() {
    let nodes = trio(GRACE_MS);
    let mut client = nodes[0].client();
    client.ok("CONFIG SET lock.confirm-timeout 200");
    nodes[1..].iter().for_each(Server::freeze);
    let process = run_script(&nodes[0].url(), "job --min-hold 10m --timeout 1m", "echo ran");
    wait_until("two grants time out", || client.info_number("lock_confirm_timeouts") >= 2);
    assert_eq!(process.output("stdout"), "");
    client.ok("CONFIG SET lock.confirm-timeout 30000");
    nodes[1..].iter().for_each(Server::thaw);
    assert_eq!(process.finish().exits(0), "ran\n");
}

#[test]
fn a_ttl_above_the_grace_is_granted_and_kept_while_a_replica_is_away() {
    let mut nodes = trio(3000);
    let (url, mut client) = (nodes[0].url(), nodes[0].client());
    call(&url, "acquire cron --ttl 15m").exits(0);
    let process = hold(&url, "job --ttl 4s");
    nodes[1].kill();
    client.let_pass(5000);
    assert!(holder(&mut client, "job", "ttl").int() <= 3000);
    let finished = process.finish();
    assert_eq!((finished.exits(0), finished.stderr.as_str()), ("held\n", ""));
}

#[test]
fn a_primary_that_restarts_empty_is_waited_for() {
    let mut nodes = trio(GRACE_MS);
    nodes[0].kill();
    nodes[0].restart_without_journal();
    set_on_all(&nodes, "lock.failover-grace 600000");
    let mut client = nodes[0].client();
    wait_until("a request meets the grace", || client.call("LOCK.ACQUIRE other 1") == Reply::Nil);
    let process = run_script(&nodes[0].url(), "job --busy-exit 0", "echo ran");
    wait_until("it has tried again", || client.info_number("lock_refusals") > 3);
    client.ok("LOCK.RESUME");
    assert_eq!(process.finish().exits(0), "ran\n");
}

/// Kills the primary under a holder, a waiter and the operator's commands. `successor` waits for the new one.
fn ride_through(url: &str, nodes: &mut [Server], successor: impl Fn(&[Server]) -> usize) {
    let holder = hold(url, "job --ttl 1m");
    let waiter = run_script(url, "job --wait 5m", "echo ran");
    let mut client = nodes[0].client();
    await_waiters(&mut client, "job", 1);
    client.call("LOCK.ACQUIRE {job}stuck 60000").grant();
    nodes[0].kill();
    let start = |words| Process::start(&mut cli(url, &format!("--timeout 1m {words}")));
    let [list, info, log, doctor, broken, run] =
        ["list job", "info job", "log", "doctor --strict", "break {job}stuck", "run {job}free -- echo ran"].map(start);

    let mut client = nodes[successor(nodes)].client();
    for process in [list, info] {
        let finished = process.finish();
        assert!(finished.exits(0).contains("program=sh"), "{finished:#?}");
    }
    log.finish().exits(0);
    let report = doctor.finish();
    let names_the_dead =
        |line: &str| line.starts_with(&format!("127.0.0.1:{} ", nodes[0].port())) && line.contains("unchecked");
    assert!(report.status != Some(0) && report.stdout.lines().any(names_the_dead), "{report:#?}");
    assert_eq!(broken.finish().exits(0), "{job}stuck: broke 1 hold\n");
    assert_eq!(run.finish().exits(0), "ran\n");
    await_renewals(&mut client, "job", 1);
    await_waiters(&mut client, "job", 1);
    let finished = holder.finish();
    assert_eq!((finished.exits(0), finished.stderr.as_str()), ("held\n", ""));
    assert_eq!(waiter.finish().exits(0), "ran\n");
    assert_eq!(count(&mut client, "job", "holds"), 0);
}

#[test]
fn every_command_rides_through_a_failover_under_sentinel() {
    let mut group = Sentinel::start(1, 2, CONFIRMING);
    settle(&group.nodes, GRACE_MS);
    await_confirming(&group.nodes[0], 2);
    let url = sentinel_url(&group);
    // Ask Sentinel, not the nodes: it closes their connections as it promotes one.
    let named = || group.sentinels[0].call("SENTINEL GET-MASTER-ADDR-BY-NAME locks").items()[1].text();
    ride_through(&url, &mut group.nodes, |nodes| {
        wait_until("a replica is promoted", || named() != nodes[0].port().to_string());
        nodes.iter().position(|node| node.port().to_string() == named()).unwrap()
    });
}

#[test]
fn every_command_rides_through_a_failover_in_a_cluster() {
    let mut cluster = Cluster::start(1, true, CONFIRMING);
    let bus = Port::reserve();
    let third = Server::with(&format!("cluster-enabled yes\ncluster-port {}\n{CONFIRMING}", bus.number));
    for node in &cluster.nodes {
        node.client().ok(format!("CLUSTER MEET 127.0.0.1 {} {}", third.port(), bus.number));
    }
    wait_until("it knows the slots", || third.call("CLUSTER INFO").text().contains("cluster_state:ok"));
    third.client().ok(format!("CLUSTER REPLICATE {}", cluster.id(0)));
    third.wait_for_sync(&cluster.nodes[0]);
    cluster.nodes.push(third);
    settle(&cluster.nodes, GRACE_MS);
    await_confirming(&cluster.nodes[0], 2);
    for node in &cluster.nodes {
        wait_until("it knows the shard", || call(&node.url(), "doctor --strict").stdout.contains("1 node of 3 down"));
    }
    set_on_all(&cluster.nodes, "cluster-node-timeout 3000");
    let url = format!("{},127.0.0.1:{}", cluster.nodes[0].url(), cluster.nodes[2].port());
    ride_through(&url, &mut cluster.nodes, |nodes| {
        // One primary has nobody to vote. The replica that is ahead must win, as in an election.
        let ahead = [1, 2].into_iter().max_by_key(|&i| nodes[i].client().info_number("slave_repl_offset")).unwrap();
        nodes[ahead].client().ok("CLUSTER FAILOVER TAKEOVER");
        ahead
    });
}
