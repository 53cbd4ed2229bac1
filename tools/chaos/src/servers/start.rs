//! Starts a configuration's servers. Under Sentinel and Cluster they reach each other through a [`Network`].

use testkit::clock::Clock;
use testkit::network::{Network, PROXY};
use testkit::{Cluster, Sentinel, Server, Version};

use super::Deployment;
use super::deployment::{DOWN_AFTER_MS, NODE_TIMEOUT_MS, Servers};
use crate::config::{Config, Topology};

/// An idle link is pinged, and a broken one retried, this often at best.
const SETTINGS: &str = "repl-ping-replica-period 1\nrepl-backlog-size 16mb\nhz 20";
const CLUSTER_SETTINGS: &str = "cluster-replica-validity-factor 0\ncluster-require-full-coverage no";
/// Sentinel's usual periods would make each failover take a quarter of a minute. Five ping periods must exceed
/// a second: during a failover Sentinel reads a replica's `INFO` that often, and promotes none with an older one.
const SENTINEL_PACE: &str =
    "SENTINEL DEBUG info-period 200 ping-period 400 ask-period 100 tilt-period 1000 min-link-reconnect-period 500";
/// Only where the hellos give no lead.
const QUICK_HELLOS: &str = "SENTINEL DEBUG publish-period 250";

impl Deployment {
    pub fn start(config: Config, settings: &str) -> Self {
        // Valkey leaves an RDB on disk for up to a second before it loads it, and lost leases would run out meanwhile.
        let loading = if Version::current().valkey && config.tries_confirming { "swapdb" } else { "disabled" };
        let builder = Server::builder().config(format!("{SETTINGS}\nrepl-diskless-load {loading}\n{settings}"));
        let (primaries, mut network) = (config.topology.primaries(), Network::default());
        let count = primaries * (1 + config.replicas);
        let clocks: Vec<_> = (0..count).filter(|_| config.tries_defaults()).map(|_| Clock::new()).collect();
        let node = |index: usize| {
            let builder = clocks.get(index).map_or(builder.clone(), |clock| clock.given_to(builder.clone()));
            let node = match config.topology {
                Topology::Cluster => {
                    Cluster::node(builder.config(format!("{CLUSTER_SETTINGS}\ncluster-node-timeout {NODE_TIMEOUT_MS}")))
                }
                _ => builder.start(),
            };
            if config.is_proxied() {
                network.connect(&node);
            }
            node
        };
        let nodes: Vec<_> = (0..count).map(node).collect();
        let host = if config.is_proxied() { PROXY.to_string() } else { "127.0.0.1".into() };
        for replica in nodes[1..].iter().filter(|_| config.topology != Topology::Cluster) {
            replica.client().ok(format!("REPLICAOF {host} {}", nodes[0].port()));
            replica.client().ok("CONFIG REWRITE");
            replica.wait_for_sync(&nodes[0]);
        }
        let servers = match config.topology {
            Topology::Standalone => Servers::Standalone(nodes),
            Topology::Cluster => Servers::Cluster(Cluster::form(nodes, primaries, &host)),
            Topology::Sentinel => {
                let pace = [("down-after-milliseconds", DOWN_AFTER_MS), ("failover-timeout", 3000)];
                let group = Sentinel::watch(nodes, 3, &host, &pace);
                for line in [SENTINEL_PACE].into_iter().chain(config.tries_confirming.then_some(QUICK_HELLOS)) {
                    group.sentinels.iter().for_each(|sentinel| sentinel.client().ok(line));
                }
                Servers::Sentinel(group)
            }
        };
        Self { servers, network, clocks }
    }
}
