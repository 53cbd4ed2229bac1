//! docs/proxies.md, on the real proxies. scripts/test-proxies runs these.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Port, Reply, Server, wait_until};

use crate::support::{Process, await_renewals, await_waiters, call, code_blocks, hold, page, run_script};

struct Proxy {
    url: String,
    _process: Process,
    _place: (TempDir, Port),
}

/// `config` makes the file from the port to listen on. Its path is the command's last argument.
fn proxy(command: &str, name: &str, config: impl FnOnce(u16) -> String) -> Proxy {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    fs::write(dir.path().join(name), config(port.number)).unwrap();
    let process = Process::start(Command::new("sh").arg("-c").arg(format!("exec {command} {name}")).current_dir(&dir));
    wait_until("the proxy listens", || TcpStream::connect(("127.0.0.1", port.number)).is_ok());
    Proxy { url: format!("redis://127.0.0.1:{}", port.number), _process: process, _place: (dir, port) }
}

fn haproxy(nodes: [&Server; 2], idle: &str) -> Proxy {
    proxy("haproxy -db -f", "haproxy.cfg", |port| {
        let [a, b] = nodes.map(|node| format!("127.0.0.1:{}", node.port()));
        let config = code_blocks(&page("proxies"), "haproxy").remove(0).replace(":6380", &format!(":{port}"));
        config.replace("10.0.0.1:6379", &a).replace("10.0.0.2:6379", &b).replace(" 1h", &format!(" {idle}"))
    })
}

fn envoy(server: &Server, filter: &str, kind: &str, mut settings: Value) -> Proxy {
    let address = |port| json!({ "socket_address": { "address": "127.0.0.1", "port_value": port } });
    settings["@type"] = format!("type.googleapis.com/envoy.extensions.filters.network.{filter}.v3.{kind}").into();
    settings["stat_prefix"] = "locks".into();
    proxy("envoy --disable-hot-restart --concurrency 1 -c", "envoy.json", |port| {
        let filters = json!([{ "name": format!("envoy.filters.network.{filter}"), "typed_config": settings }]);
        let endpoints = json!([{ "lb_endpoints": [{ "endpoint": { "address": address(server.port()) } }] }]);
        let resources = json!({
            "listeners": [{ "address": address(port), "filter_chains": [{ "filters": filters }] }],
            "clusters": [{ "name": "locks", "load_assignment": { "cluster_name": "locks", "endpoints": endpoints } }],
        });
        json!({ "static_resources": resources }).to_string()
    })
}

fn holder_and_waiter(proxy: &Proxy, primary: &Server) -> [Process; 2] {
    let (holder, waiter) = (hold(&proxy.url, "job"), run_script(&proxy.url, "job --wait 5m", "echo ran"));
    await_waiters(&mut primary.client(), "job", 1);
    [holder, waiter]
}

fn finish([holder, waiter]: [Process; 2]) {
    assert_eq!(waiter.output("stdout"), "");
    holder.finish().exits(0);
    assert_eq!(waiter.finish().exits(0), "ran\n");
}

#[test]
#[ignore = "needs the proxies, which make test-proxies installs"]
fn haproxy_carries_a_holder_and_a_waiter_through_a_failover() {
    let mut primary = Server::start();
    let replica = primary.replica("");
    let proxy = haproxy([&primary, &replica], "1h");
    let jobs = holder_and_waiter(&proxy, &primary);
    replica.wait_for_sync(&primary);
    primary.kill();
    wait_until("it has no server", || call(&proxy.url, "list --timeout 1s").stderr.contains("if it has no server"));
    let late = run_script(&proxy.url, "other --wait 5m", "echo ran");
    replica.client().ok("REPLICAOF NO ONE");
    await_renewals(&mut replica.client(), "job", 1);
    // Or the test would last as long as a grace.
    replica.client().ok("LOCK.RESUME");
    assert_eq!(late.finish().exits(0), "ran\n");
    finish(jobs);
}

#[test]
#[ignore = "needs the proxies, which make test-proxies installs"]
fn an_idle_timeout_ends_a_raw_keepalive_and_no_job() {
    let primary = Server::start();
    let replica = primary.replica("");
    let proxy = haproxy([&primary, &replica], "2s");
    let jobs = holder_and_waiter(&proxy, &primary);
    let (client, mut raw) = (redis::Client::open(proxy.url.as_str()).unwrap(), None);
    let mut acquire = redis::cmd("LOCK.ACQUIRE");
    acquire.arg(&["raw", "1000", "KEEPALIVE", "MAXHOLD", "600000"]);
    // Until its first check of each server, HAProxy uses the replica too.
    wait_until("it reaches the primary", || {
        client.get_connection().is_ok_and(|new| acquire.exec(raw.insert(new)).is_ok())
    });
    wait_until("the hold has gone", || primary.call("LOCK.INFO raw") == Reply::Nil);
    finish(jobs);
}

#[test]
#[ignore = "needs the proxies, which make test-proxies installs"]
fn envoy_carries_locks_as_tcp_and_is_named_as_a_redis_proxy() {
    let server = Server::start();
    let passing = envoy(&server, "tcp_proxy", "TcpProxy", json!({ "cluster": "locks" }));
    finish(holder_and_waiter(&passing, &server));
    call(&passing.url, "doctor --strict").exits(0);

    let routes = json!({ "catch_all_route": { "cluster": "locks" } });
    let settings = json!({ "settings": { "op_timeout": "5s" }, "prefix_routes": routes });
    let reading = envoy(&server, "redis_proxy", "RedisProxy", settings);
    for words in ["doctor", "run job -- true"] {
        call(&reading.url, words).fails(64, "is Envoy's redis_proxy");
    }
}

#[test]
#[ignore = "needs the proxies, which make test-proxies installs"]
fn twemproxy_is_named() {
    let (server, statistics) = (Server::start(), Port::reserve());
    let command = format!("nutcracker --stats-addr 127.0.0.1 --stats-port {} -c", statistics.number);
    let proxy = proxy(&command, "pool.yml", |port| {
        format!("pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n   - 127.0.0.1:{}:1\n", server.port())
    });
    for words in ["doctor", "run job --timeout 1s -- true"] {
        call(&proxy.url, words).fails(69, "like twemproxy, it cannot carry locks");
    }
}
