//! A running deployment, and when it counts as whole.

use testkit::clock::Clock;
use testkit::network::Network;
use testkit::{Cluster, Reply, Sentinel, Server};

use super::{eventually, grants};
use crate::client::Route;
use crate::config::Topology;
use crate::keys::TAGS;
use crate::wire::{Info, ask, ask_items, ask_sentinel, ask_text};

/// Longer than a partition, so that a primary that is cut off goes on answering, and a busy machine fails nobody.
pub(super) const NODE_TIMEOUT_MS: u32 = 10_000;
/// To Sentinel a write pause looks like death, and on a busy machine the one for a digest can take seconds.
pub(super) const DOWN_AFTER_MS: u32 = 30_000;
const HASTY_DOWN_AFTER_MS: u32 = 1000;
const HASTY_NODE_TIMEOUT_MS: u32 = 600;

pub struct Deployment {
    pub servers: Servers,
    pub(super) network: Network,
    /// One for each node, or none.
    pub(super) clocks: Vec<Clock>,
}

pub enum Servers {
    Standalone(Vec<Server>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

/// A primary and its replicas, by port.
#[derive(Clone, Debug, PartialEq)]
pub struct Shard {
    pub primary: u16,
    pub replicas: Vec<u16>,
}

impl Deployment {
    /// Servers that were started elsewhere.
    pub fn of(nodes: Vec<Server>) -> Self {
        Self { servers: Servers::Standalone(nodes), network: Network::default(), clocks: Vec::new() }
    }

    pub fn topology(&self) -> Topology {
        match self.servers {
            Servers::Standalone(_) => Topology::Standalone,
            Servers::Sentinel(_) => Topology::Sentinel,
            Servers::Cluster(_) => Topology::Cluster,
        }
    }

    pub fn nodes(&self) -> &[Server] {
        let (Servers::Standalone(nodes)
        | Servers::Sentinel(Sentinel { nodes, .. })
        | Servers::Cluster(Cluster { nodes })) = &self.servers;
        nodes
    }

    pub fn node(&mut self, port: u16) -> &mut Server {
        let (Servers::Standalone(nodes)
        | Servers::Sentinel(Sentinel { nodes, .. })
        | Servers::Cluster(Cluster { nodes })) = &mut self.servers;
        nodes.iter_mut().find(|node| node.port() == port).expect("one of our nodes")
    }

    pub(super) fn clock(&self, port: u16) -> &Clock {
        &self.clocks[self.nodes().iter().position(|node| node.port() == port).expect("one of our nodes")]
    }

    pub fn sentinels(&self) -> &[Server] {
        if let Servers::Sentinel(group) = &self.servers { &group.sentinels } else { &[] }
    }

    pub fn ports(&self) -> Vec<u16> {
        self.nodes().iter().map(Server::port).collect()
    }

    pub fn route(&self) -> Route {
        match self.sentinels() {
            [] => Route::Servers(self.ports()),
            sentinels => {
                Route::Sentinels { sentinels: sentinels.iter().map(Server::port).collect(), fallback: self.ports() }
            }
        }
    }

    /// Whether the deployment gives up quickly on a silent primary. The `victims` are not asked to.
    pub(super) fn set_hasty(&self, hasty: bool, victims: &[u16]) {
        set_down_after(self.sentinels(), if hasty { HASTY_DOWN_AFTER_MS } else { DOWN_AFTER_MS });
        if let Servers::Cluster(cluster) = &self.servers {
            let ms = if hasty { HASTY_NODE_TIMEOUT_MS } else { NODE_TIMEOUT_MS };
            for node in cluster.nodes.iter().filter(|node| !victims.contains(&node.port())) {
                node.client().ok(format!("CONFIG SET cluster-node-timeout {ms}"));
            }
        }
    }

    /// Waits until every replica is linked and everybody agrees on who is primary.
    pub fn settle(&self) -> Vec<Shard> {
        let mut shards = Vec::new();
        eventually("the deployment is whole", || {
            shards = self.shards();
            let replicas = self.nodes().len() / self.topology().primaries() - 1;
            even_out(&shards, replicas);
            shards.len() == self.topology().primaries()
                && shards.iter().all(|shard| shard.replicas.len() == replicas)
                && self.sentinels().iter().all(|sentinel| sentinel_agrees(sentinel.port(), &shards[0]))
                && (self.topology() != Topology::Cluster || self.cluster_agrees())
        });
        shards
    }

    /// The one of `shards` that serves `tag`.
    pub fn shard_of<'a>(&self, tag: &str, shards: &'a [Shard]) -> &'a Shard {
        let serves = |shard: &&Shard| matches!(ask(shard.primary, &format!("EXISTS {tag}")), Reply::Int(_));
        let mut found = None;
        eventually("a primary serves the slot", || {
            found = shards.iter().find(serves);
            found.is_some()
        });
        found.expect("it was waited for")
    }

    /// Waits until every primary grants again, which includes the end of its grace.
    pub fn await_service(&self, shards: &[Shard]) {
        for tag in TAGS {
            eventually("the primary grants again", || grants(self.shard_of(tag, shards).primary, tag));
        }
    }

    fn shards(&self) -> Vec<Shard> {
        let infos: Vec<_> = self.ports().into_iter().map(|port| (port, Info::ask(port, "INFO replication"))).collect();
        let shard = |primary: u16| {
            let linked = infos.iter().filter(|(_, info)| info.is_linked_to(primary));
            Shard { primary, replicas: linked.map(|(port, _)| *port).collect() }
        };
        infos.iter().filter(|(_, info)| info.text("role") == Some("master")).map(|(port, _)| shard(*port)).collect()
    }

    fn cluster_agrees(&self) -> bool {
        let views: Vec<_> = self.ports().into_iter().map(cluster_view).collect();
        views.iter().all(|view| view.is_some() && *view == views[0])
    }
}

/// Takes back a replica that a cluster has moved by itself, since the faults count on shards of one size.
fn even_out(shards: &[Shard], replicas: usize) {
    let spare = shards.iter().find_map(|shard| shard.replicas.get(replicas));
    if let Some((&spare, short)) = spare.zip(shards.iter().find(|shard| shard.replicas.len() < replicas)) {
        ask(spare, &format!("CLUSTER REPLICATE {}", ask_text(short.primary, "CLUSTER MYID")));
    }
}

fn set_down_after(sentinels: &[Server], ms: u32) {
    let line = format!("SENTINEL SET {} down-after-milliseconds {ms}", Sentinel::SERVICE);
    sentinels.iter().for_each(|sentinel| sentinel.client().ok(&line));
}

fn sentinel_agrees(port: u16, shard: &Shard) -> bool {
    let primary = ask(port, &format!("SENTINEL MASTER {}", Sentinel::SERVICE));
    let replicas = ask_items(port, &format!("SENTINEL REPLICAS {}", Sentinel::SERVICE));
    let fit = |replica: &&Reply| *replica.field("flags") == "slave" && *replica.field("master-link-status") == "ok";
    ask_sentinel(port) == Some(shard.primary)
        && *primary.field("flags") == "master"
        && *primary.field("num-other-sentinels") == "2"
        && replicas.iter().filter(fit).count() == shard.replicas.len()
}

/// Who follows whom and who has which slots, if this node sees nothing amiss.
fn cluster_view(port: u16) -> Option<Vec<String>> {
    let nodes = ask_text(port, "CLUSTER NODES");
    let sound = Info::ask(port, "CLUSTER INFO").text("cluster_state") == Some("ok") && !nodes.contains("fail");
    let essence = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        format!("{} {} {:?}", words[0], words[3], &words[8..])
    };
    let mut view: Vec<_> = nodes.lines().map(essence).collect();
    view.sort();
    sound.then_some(view)
}
