//! A Redis Cluster.

use crate::{Port, Reply, Server, ServerBuilder, wait_until};

const SLOTS: usize = 16384;

pub struct Cluster {
    /// The primaries, then one replica for each, if asked for.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Returns once every node knows every other and all slots are served.
    pub fn start(primaries: usize, with_replicas: bool, config: &str) -> Self {
        let count = if with_replicas { primaries * 2 } else { primaries };
        Self::form((0..count).map(|_| Self::node(Server::builder().config(config))).collect(), primaries, "127.0.0.1")
    }

    /// Starts a node that belongs to no cluster yet.
    pub fn node(builder: ServerBuilder) -> Server {
        let bus = Port::reserve();
        let mut node = builder.config(format!("cluster-enabled yes\ncluster-port {}", bus.number)).start();
        node.spare_ports.push(bus);
        node
    }

    /// The nodes after the `primaries` become their replicas, in turn. They reach each other at `host`.
    pub fn form(nodes: Vec<Server>, primaries: usize, host: &str) -> Self {
        let (count, cluster) = (nodes.len(), Self { nodes });
        for (i, node) in cluster.nodes.iter().enumerate() {
            let mut client = node.client();
            client.ok(format!("CLUSTER SET-CONFIG-EPOCH {}", i + 1));
            if i < primaries {
                client.ok(format!(
                    "CLUSTER ADDSLOTSRANGE {} {}",
                    i * SLOTS / primaries,
                    (i + 1) * SLOTS / primaries - 1
                ));
            }
            cluster.nodes[..i].iter().for_each(|other| Self::introduce(node, other, host));
        }
        cluster.wait_for_view(|nodes| nodes.lines().count() == count && !nodes.contains("handshake"));
        let pairs = || cluster.nodes[primaries..].iter().zip((0..primaries).cycle());
        pairs().for_each(|(replica, i)| replica.client().ok(format!("CLUSTER REPLICATE {}", cluster.id(i))));
        pairs().for_each(|(replica, i)| replica.wait_for_sync(&cluster.nodes[i]));
        cluster.wait_for_view(|nodes| nodes.matches("slave").count() == count - primaries);
        cluster
    }

    pub fn introduce(node: &Server, other: &Server, host: &str) {
        node.client().ok(format!("CLUSTER MEET {host} {} {}", other.port(), other.spare_ports[0].number));
    }

    /// Waits until every node reports a sound cluster and a `CLUSTER NODES` that passes `test`.
    pub fn wait_for_view(&self, test: impl Fn(&str) -> bool) {
        for node in &self.nodes {
            let mut client = node.client();
            wait_until("the cluster agrees", || {
                client.call("CLUSTER INFO").text().contains("cluster_state:ok")
                    && test(&client.call("CLUSTER NODES").text())
            });
        }
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].client().call("CLUSTER MYID").text()
    }

    pub fn slot(&self, key: &str) -> i64 {
        self.nodes[0].client().call_args(&["CLUSTER", "KEYSLOT", key]).int()
    }

    /// The node that serves `slot`, as `observer` sees it.
    pub fn owner(&self, slot: i64, observer: usize) -> usize {
        let ranges = self.nodes[observer].client().call("CLUSTER SLOTS");
        let covers = |range: &&Reply| (range.items()[0].int()..=range.items()[1].int()).contains(&slot);
        let port = ranges.items().iter().find(covers).expect("the slot is served").items()[2].items()[1].int();
        self.nodes.iter().position(|node| i64::from(node.port()) == port).expect("one of our nodes")
    }

    /// The three steps of a migration by `MIGRATE`, apart, so that a test can act between them.
    pub fn begin_migration(&self, slot: i64, from: usize, to: usize) {
        self.nodes[to].client().ok(format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].client().ok(format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    pub fn migrate_key(&self, key: &str, from: usize, to: usize) -> Reply {
        self.nodes[from].client().call(format!("MIGRATE 127.0.0.1 {} {key} 0 20000", self.nodes[to].port()))
    }

    pub fn finish_migration(&self, slot: i64, from: usize, to: usize) {
        for node in [to, from] {
            self.nodes[node].client().ok(format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }
}
