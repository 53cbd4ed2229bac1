//! The rows of the table in docs/guarantees.md. Those for one server alone are in tests/server/journal.

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use testkit::network::{Cut, PROXY, Stops};
use testkit::{Cluster, Sentinel, Server, module_path, released_module};

use crate::clients::{Clients, Kind, LONG, SHORT, TAG, eventually};
use crate::group::{Group, Plan, System, follow, is_primary, node, stat};

/// From a promotion: the naming, the old lead, and then the grace or the write-off.
const SHORT_AFTER_FAILOVER: f64 = 40.0;
const LONG_AFTER_FAILOVER: f64 = 70.0;

under_both!(
    a_group_forms_around_a_server_that_is_at_work,
    the_module_is_loaded_into_a_running_group,
    a_backup_tool_holds_nothing_up,
    a_replica_restarts,
    a_replica_dies,
    the_primary_restarts_before_a_failover,
    a_planned_failover_and_the_way_back,
    a_planned_failover_among_three_nodes,
    a_planned_failover_just_after_a_replica_has_changed_its_address,
    a_rolling_upgrade_from_the_last_format,
    the_primary_dies,
    the_primary_of_three_nodes_dies_while_its_replicas_lag,
    the_primary_dies_under_the_stock_timeouts,
    the_primary_stalls_and_wakes,
    the_primary_is_cut_off_with_its_clients,
    most_witnesses_are_away,
);
alone!(a_replica_is_promoted_by_hand, a_replica_that_was_written_off_is_promoted_by_sentinel);

fn a_group_forms_around_a_server_that_is_at_work(system: System) {
    let start_node = || if system == System::Cluster { Cluster::node(node()) } else { node().start() };
    let (primary, replica) = (start_node(), start_node());
    let others = if system == System::Cluster { vec![start_node(), start_node()] } else { vec![] };
    if system == System::Cluster {
        primary.client().ok("CONFIG SET cluster-require-full-coverage no");
        primary.client().ok("CLUSTER ADDSLOTSRANGE 0 5460");
    }
    let clients = Clients::start([primary.port()]);
    [LONG, SHORT].into_iter().for_each(|ttl| clients.job(ttl));
    let start = Instant::now();
    let _sentinels = if system == System::Sentinel {
        follow(&replica, "127.0.0.1", &primary);
        replica.wait_for_sync(&primary);
        Vec::from_iter((0..3).map(|_| Sentinel::builder("127.0.0.1", primary.port(), 2, &[]).start()))
    } else {
        others
            .iter()
            .zip(["5461 10922", "10923 16383"])
            .for_each(|(it, range)| it.client().ok(format!("CLUSTER ADDSLOTSRANGE {range}")));
        others.iter().chain([&replica]).for_each(|other| Cluster::introduce(other, &primary, "127.0.0.1"));
        let line = format!("CLUSTER REPLICATE {}", primary.call("CLUSTER MYID").text());
        eventually("the replica knows its primary", || replica.call(&line) == "OK");
        replica.wait_for_sync(&primary);
        vec![]
    };
    eventually("it has its witnesses", || stat(&primary, "witnesses") == 3 && stat(&primary, "awaited_replicas") == 1);
    let formed = start.elapsed().as_secs_f64();
    clients.assert_sound();
    assert!(!primary.log().contains("a grace begins"));
    clients.assert_back_within(start, 0.0, formed);
}

fn the_module_is_loaded_into_a_running_group(system: System) {
    let node = node().without_module().config("enable-module-command yes");
    let group = Group::start(system, Plan { node, ..Plan::default() });
    let start = Instant::now();
    for node in group.nodes.iter().rev().chain(group.others.iter().filter(|_| system == System::Cluster)) {
        node.client().ok(format!("MODULE LOAD {}", module_path().display()));
    }
    let clients = Clients::start(group.nodes.iter().map(Server::port));
    eventually("it has its witnesses", || stat(&group.nodes[0], "witnesses") == 3);
    assert_eq!(stat(&group.nodes[0], "awaited_replicas"), 1);
    assert!(!group.nodes[0].log().contains("a grace begins"));
    clients.assert_back_within(start, 5.0, 5.0);
}

fn a_backup_tool_holds_nothing_up(system: System) {
    let (group, clients) = Group::at_work(system, Plan::default());
    let (start, primary) = (Instant::now(), &group.nodes[0]);
    // As `redis-cli --rdb` and `--replica` do, it announces no port, and acknowledges nothing.
    let mut tool = TcpStream::connect(("127.0.0.1", primary.port())).unwrap();
    tool.write_all(b"SYNC\r\n").unwrap();
    eventually("it is online", || primary.client().info("slave1").is_some_and(|line| line.contains("state=online")));
    clients.await_grants();
    drop(tool);
    eventually("it has gone", || primary.client().info_number("connected_slaves") == 1);
    clients.assert_back_within(start, 0.0, 0.0);
}

fn a_replica_restarts(system: System) {
    let (mut group, clients) = Group::at_work(system, Plan::default());
    let start = Instant::now();
    group.nodes[1].restart();
    group.nodes[1].wait_for_sync(&group.nodes[0]);
    clients.assert_back_within(start, 0.0, start.elapsed().as_secs_f64() + 1.0);
}

fn a_replica_dies(system: System) {
    let (mut group, clients) = Group::at_work(system, Plan::default());
    group.nodes[1].kill();
    let start = Instant::now();
    clients.await_error("a lease above 30000 ms must be on every replica");
    let renewal = |upto| group.nodes[0].call(format!("LOCK.RENEW {TAG}job-120 job 120000 {upto}"));
    assert_eq!(renewal("").code(), "NOREPLICAS");
    assert!((30_000..120_000).contains(&renewal("UPTO").int()));
    clients.assert_back_within(start, 0.0, 61.0);
    assert!(clients.refused_until(Kind::Long, start) > 55.0);
}

fn the_primary_restarts_before_a_failover(system: System) {
    let (mut group, clients) = Group::at_work(system, Plan::default());
    group.nodes[0].restart();
    let start = Instant::now();
    group.nodes[1].wait_for_sync(&group.nodes[0]);
    // A long lease waits for the replica's full sync too, which Redis puts off for 5 s.
    clients.assert_back_within(start, 5.0, start.elapsed().as_secs_f64() + 1.0);
    assert!(is_primary(&group.nodes[0]));
}

fn hand_over_twice(group: &Group, clients: &Clients) {
    let mut primary = 0;
    for _ in 0..2 {
        let start;
        (primary, start) = group.hand_over(primary);
        clients.assert_back_within(start, 5.0, 5.0);
    }
}

fn a_planned_failover_and_the_way_back(system: System) {
    let (group, clients) = Group::at_work(system, Plan::default());
    hand_over_twice(&group, &clients);
}

fn a_planned_failover_among_three_nodes(system: System) {
    let (group, clients) = Group::at_work(system, Plan { replicas: 2, ..Plan::default() });
    hand_over_twice(&group, &clients);
}

fn a_planned_failover_just_after_a_replica_has_changed_its_address(system: System) {
    let (group, clients) = Group::at_work(system, Plan::default());
    let announce = |host| {
        group.nodes[1].client().ok(format!("CONFIG SET replica-announce-ip {host}"));
        group.nodes[0].call("CLIENT KILL TYPE replica");
        eventually("it is back", || {
            group.nodes[0].client().info("slave0").is_some_and(|it| it.starts_with(&format!("ip={host},")))
        });
        group.nodes[1].wait_for_sync(&group.nodes[0]);
    };
    announce("localhost".to_owned());
    eventually("it counts twice", || stat(&group.nodes[0], "awaited_replicas") == 2);
    announce(PROXY.to_string());
    let (_, start) = group.hand_over(0);
    clients.assert_back_within(start, 5.0, LONG_AFTER_FAILOVER + 2.0);
}

fn a_rolling_upgrade_from_the_last_format(system: System) {
    let old = released_module("0.2.0");
    let node = node().without_module().config(format!("loadmodule {old:?}"));
    let (mut group, clients) = Group::at_work(system, Plan { node, ..Plan::default() });
    let upgrade = |node: &mut Server| {
        node.shut_down();
        node.edit_config(|config| config.replace(old.to_str().unwrap(), module_path().to_str().unwrap()));
        node.restart();
        eventually("its link is up", || node.client().info("master_link_status").as_deref() == Some("up"));
    };
    upgrade(&mut group.nodes[1]);
    eventually("it knows that its primary is old", || {
        group.nodes[1].log().contains("its primary has an older version")
    });
    let (_, start) = group.hand_over(0);
    clients.assert_back_within(start, 5.0, 5.0);
    upgrade(&mut group.nodes[0]);
    clients.await_grants();
    clients.assert_back_within(start, 5.0, start.elapsed().as_secs_f64());
}

fn the_primary_dies(system: System) {
    let (mut group, clients) = Group::at_work(system, Plan::default());
    group.nodes[0].kill();
    let (_, promoted) = group.await_promotion();
    clients.assert_back_within(promoted, SHORT_AFTER_FAILOVER, LONG_AFTER_FAILOVER);
}

/// The old primary comes back too, and takes itself for the primary at first.
fn the_primary_of_three_nodes_dies_while_its_replicas_lag(system: System) {
    let (mut group, clients) = Group::at_work(system, Plan { replicas: 2, ..Plan::default() });
    group.network.cut(Cut::off(&[1, 2].map(|node| group.nodes[node].port()), Stops::AllButBus));
    clients.await_grant(Kind::Short);
    group.nodes[0].kill();
    group.network.reset(Cut::default());
    let (_, promoted) = group.await_promotion();
    group.nodes[0].restart();
    clients.assert_back_within(promoted, SHORT_AFTER_FAILOVER, LONG_AFTER_FAILOVER);
}

fn the_primary_dies_under_the_stock_timeouts(system: System) {
    let mut group = Group::start(system, Plan { detection: None, ..Plan::default() });
    let clients = Clients::start(group.nodes.iter().map(Server::port));
    // The ttl that doctor names.
    clients.job(Duration::from_secs(if system == System::Sentinel { 65 } else { 59 }));
    group.nodes[0].kill();
    let (_, promoted) = group.await_promotion();
    clients.assert_back_within(promoted, SHORT_AFTER_FAILOVER, LONG_AFTER_FAILOVER);
}

fn the_primary_stalls_and_wakes(system: System) {
    let (group, clients) = Group::at_work(system, Plan::default());
    group.nodes[0].freeze();
    let (_, promoted) = group.await_promotion();
    let mut woken = TcpStream::connect(("127.0.0.1", group.nodes[0].port())).unwrap();
    woken.write_all(format!("LOCK.ACQUIRE {TAG}woken 30000\r\n").as_bytes()).unwrap();
    group.nodes[0].thaw();
    let reply = redis::Parser::new().parse_value(woken).map(testkit::Reply::from).unwrap();
    assert!(["NOREPLICAS", "MOVED", "CLUSTERDOWN"].contains(&reply.code()), "{reply:?}");
    clients.assert_back_within(promoted, SHORT_AFTER_FAILOVER, LONG_AFTER_FAILOVER);
}

fn the_primary_is_cut_off_with_its_clients(system: System) {
    let (group, clients) = Group::at_work(system, Plan::default());
    group.cut_off(0, Stops::All);
    let (_, promoted) = group.await_promotion();
    clients.assert_back_within(promoted, SHORT_AFTER_FAILOVER, LONG_AFTER_FAILOVER);
    assert_eq!(stat(&group.nodes[0], "leads"), 0);
    assert!(group.nodes[0].client().info("lock_lead_error").unwrap().contains("cannot be sure that it is the primary"));
    assert!(group.nodes[0].log().contains("cannot be sure that it is the primary"));
}

fn most_witnesses_are_away(system: System) {
    let group = Group::start(system, Plan { detection: None, ..Plan::default() });
    let (clients, primary) = (group.clients(), &group.nodes[0]);
    let start = Instant::now();
    group.others[0].freeze();
    primary.client().let_pass(7000);
    assert_eq!(clients.refused_until(Kind::Short, start), 0.0, "one of three is no majority");
    group.others[0].thaw();
    clients.assert_sound();

    group.others[..2].iter().for_each(Server::freeze);
    clients.await_error(if system == System::Sentinel { "1 Sentinels have named it" } else { "other primaries" });
    group.others[..2].iter().for_each(Server::thaw);
    clients.assert_back_within(Instant::now(), 5.0, 5.0);
}

fn a_replica_is_promoted_by_hand() {
    let (mut primary, replica) = (node().start(), node().start());
    follow(&replica, "127.0.0.1", &primary);
    replica.wait_for_sync(&primary);
    let clients = Clients::start([primary.port(), replica.port()]);
    [LONG, SHORT].into_iter().for_each(|ttl| clients.job(ttl));
    follow(&replica, PROXY, &primary);
    clients.await_grant(Kind::Short);
    primary.kill();
    replica.client().ok("REPLICAOF NO ONE");
    clients.assert_back_within(Instant::now(), 30.0, 60.5);
}

fn a_replica_that_was_written_off_is_promoted_by_sentinel() {
    let mut group = Group::start(System::Sentinel, Plan { detection: None, ..Plan::default() });
    let clients = Clients::start(group.nodes.iter().map(Server::port));
    group.nodes[1].shut_down();
    clients.await_error("must be on every replica");
    clients.await_grant(Kind::Long);
    group.nodes[0].call(format!("LOCK.ACQUIRE {TAG}lost 600000")).grant();
    group.nodes[0].kill();
    group.nodes[1].restart();
    eventually("Sentinel agrees", || group.others[0].call(format!("SENTINEL FAILOVER {}", Sentinel::SERVICE)) == "OK");
    clients.await_error("LOCKUNSAFE this node was out of step");
    assert!(stat(&group.nodes[1], "grace_ms_left") > 50_000);
    group.nodes[1].client().ok("LOCK.RESUME");
    clients.await_grants();
}
