//! `metrics`.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;

use testkit::{Cluster, Sentinel, Server};

use crate::support::{Exporter, call, http_get, sentinel_url, series};

fn up(server: &Server) -> String {
    format!("redis_lock_up{{node=\"127.0.0.1:{}\"}}", server.port())
}

fn of(server: &Server, role: &str, name: &str) -> String {
    format!("redis_lock_{name}{{node=\"127.0.0.1:{}\",role=\"{role}\"}}", server.port())
}

#[test]
fn every_field_of_info_is_a_metric_and_times_are_in_seconds() {
    let server = Server::start();
    let mut client = server.client();
    let fence = client.call("LOCK.ACQUIRE job 600000 OWNER a").grant().fence;
    let mut waiter = server.blocked("LOCK.ACQUIRE job 600000 WAIT 600000");
    client.let_pass(20);
    client.call("LOCK.RELEASE job a");
    assert!(waiter.read().grant().fence > fence);
    client.ok("CONFIG SET maxmemory 1");
    assert_eq!(client.call("LOCK.ACQUIRE other 1000").code(), "OOM");

    let finished = call(&server.url(), "metrics");
    let text = finished.exits(0);
    assert!(text.contains("# TYPE redis_lock_grants_total counter\n"), "{text}");
    assert!(text.contains("# TYPE redis_lock_waiters gauge\n"), "{text}");
    let all = series(text);
    let value = |name| all[&of(&server, "primary", name)];
    assert_eq!([all[&up(&server)], value("grants_total"), value("handovers_total")], [1.0, 2.0, 1.0]);
    assert_eq!(value("wait_seconds_total"), client.info_number("lock_wait_ms_total") as f64 / 1000.0);
    assert_eq!(value("last_fence") as i64, client.info_number("lock_last_fence"));
    let own = ["up{", "errors_total{", "module_version{", "refusing{"];
    let from_info = all.keys().filter(|name| !own.iter().any(|own| name.contains(own)) && name.contains('{'));
    let info = client.call("INFO lock").text();
    assert_eq!(from_info.count(), info.lines().skip(1).filter(|line| !line.starts_with("lock_settings:")).count());

    let node = call(&server.url(), "metrics --json").json(0)[0].take();
    assert_eq!((&node["up"], &node["role"], &node["grants_total"]), (&true.into(), &"primary".into(), &2.into()));
    assert_eq!((&node["errors_total"]["OOM"], &node["errors_total"]["MISCONF"]), (&1.into(), &0.into()));
    assert_eq!((&node["refusing"]["OOM"], &node["refusing"]["MISCONF"]), (&1.into(), &0.into()));
    assert_eq!(node["recent_wait_seconds"]["99"], client.info_number("lock_wait_ms_p99") as f64 / 1000.0);
}

#[test]
fn keys_and_owners_add_no_series() {
    let server = Server::start();
    let exporter = Exporter::start(&server.url(), "");
    let before = exporter.scrape();
    server.client().pipeline((0..2000).map(|i| format!("LOCK.ACQUIRE key{} 600000", i / 2)));
    let after = exporter.scrape();
    assert!(before.keys().eq(after.keys()));
    assert_eq!(after[&of(&server, "primary", "refusals_total")], 1000.0);
}

#[test]
fn it_serves_one_path_and_says_when_it_cannot_listen() {
    let server = Server::start();
    let exporter = Exporter::start(&server.url(), "");
    let head = |path| http_get(&exporter.address, path).unwrap().0;
    assert!(head("/metrics?x=1").contains(" 200 ") && head("/metrics").contains("text/plain; version=0.0.4"));
    assert!(head("/").contains(" 404 "));
    call(&server.url(), &format!("metrics --listen {}", exporter.address)).fails(71, "cannot listen on");
    call(&server.url(), "metrics --listen 9479").fails(64, "IP:PORT");
}

#[test]
fn a_bad_or_unfinished_request_holds_up_no_scrape() {
    let server = Server::start();
    let exporter = Exporter::start(&server.url(), "");
    let with_body = |length: u64| format!("GET /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n");
    let mut left_open = Vec::new();
    for request in ["".into(), "GET /met".into(), "PING\r\n".into(), with_body(100_000), with_body(10_u64.pow(15))] {
        let mut stream = TcpStream::connect(&exporter.address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        left_open.push(stream);
        // The first might overtake it.
        for _ in 0..2 {
            assert_eq!(exporter.scrape()[&up(&server)], 1.0, "{request}");
        }
    }
}

#[test]
fn an_exporter_outlasts_an_outage_and_tells_of_it_once() {
    let mut server = Server::start();
    let exporter = Exporter::start(&server.url(), "");
    assert_eq!(exporter.scrape()[&up(&server)], 1.0);
    server.kill();
    for _ in 0..3 {
        assert_eq!(exporter.scrape(), BTreeMap::from([("redis_lock_discovery_up".into(), 0.0), (up(&server), 0.0)]));
    }
    assert_eq!(exporter.process.output("stderr").matches("cannot reach").count(), 1);
    let once = call(&server.url(), "metrics");
    once.fails(69, "cannot reach");
    assert_eq!(series(&once.stdout), BTreeMap::from([("redis_lock_discovery_up".into(), 0.0)]));
    server.restart();
    assert_eq!(exporter.scrape()[&up(&server)], 1.0);
}

#[test]
fn every_node_of_a_cluster_or_a_sentinel_group_is_there() {
    let (mut cluster, group) = (Cluster::start(1, true, ""), Sentinel::start(1, 1, ""));
    for (url, nodes) in [(cluster.nodes[0].url(), &cluster.nodes), (sentinel_url(&group), &group.nodes)] {
        let all = series(call(&url, "metrics").exits(0));
        for (node, role) in nodes.iter().zip(["primary", "replica"]) {
            assert_eq!([all[&up(node)], all[&of(node, role, "grants_total")]], [1.0, 0.0]);
        }
    }
    cluster.nodes[1].kill();
    let finished = call(&cluster.nodes[0].url(), "metrics");
    finished.fails(69, &format!("incomplete: cannot reach 127.0.0.1:{}", cluster.nodes[1].port()));
    assert_eq!([0, 1].map(|i| series(&finished.stdout)[&up(&cluster.nodes[i])]), [1.0, 0.0]);
}

#[test]
fn a_node_without_the_module_has_version_0() {
    let server = Server::builder().without_module().start();
    let finished = call(&server.url(), "metrics");
    finished.fails(69, "the lock module is not loaded");
    assert_eq!(series(&finished.stdout)[&of(&server, "primary", "module_version")], 0.0);
}
