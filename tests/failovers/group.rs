//! A primary and its replicas under Sentinel, or as one shard of three in a cluster. The nodes reach each other and are
//! reached by their witnesses through a network that can be cut.

use std::time::Instant;

use testkit::network::{Cut, Network, PROXY, Stops};
use testkit::{Cluster, Reply, Sentinel, Server, ServerBuilder};

use crate::clients::{Clients, LONG, SHORT, ask, eventually};

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Sentinel,
    Cluster,
}

/// With the servers' own defaults.
pub fn node() -> ServerBuilder {
    Server::builder().bare()
}

pub struct Plan {
    pub replicas: usize,
    pub node: ServerBuilder,
    /// In how many ms a failure is detected; `None` leaves the stock timeouts.
    pub detection: Option<u32>,
}

impl Default for Plan {
    fn default() -> Self {
        Self { replicas: 1, node: node(), detection: Some(5000) }
    }
}

pub struct Group {
    pub system: System,
    /// The first starts as the primary.
    pub nodes: Vec<Server>,
    /// The Sentinels; or the other two primaries, and then their replicas.
    pub others: Vec<Server>,
    pub network: Network,
}

/// Sentinel closes a node's connections as it changes its role, so this asks until it is answered.
fn info(server: &Server, field: &str) -> String {
    let mut reply = None;
    eventually("it answers", || {
        reply = ask(server.port(), "INFO everything");
        reply.is_some()
    });
    reply.unwrap().text().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().into()
}

pub fn stat(server: &Server, name: &str) -> i64 {
    info(server, &format!("lock_{name}")).parse().unwrap()
}

pub fn is_primary(server: &Server) -> bool {
    server.pid().is_some() && info(server, "role") == "master"
}

/// The role outlasts a restart.
pub fn follow(replica: &Server, host: impl std::fmt::Display, primary: &Server) {
    replica.call(format!("REPLICAOF {host} {}", primary.port())).text();
    replica.client().ok("CONFIG REWRITE");
}

impl Group {
    /// With a short job and a long one at work.
    pub fn at_work(system: System, plan: Plan) -> (Self, Clients) {
        let group = Self::start(system, plan);
        let clients = group.clients();
        (group, clients)
    }

    pub fn start(system: System, plan: Plan) -> Self {
        let mut network = Network::default();
        let mut connected = |server: Server| {
            network.connect(&server);
            server
        };
        let (nodes, others) = if system == System::Sentinel {
            let nodes: Vec<_> = (0..=plan.replicas).map(|_| connected(plan.node.clone().start())).collect();
            nodes[1..].iter().for_each(|replica| follow(replica, PROXY, &nodes[0]));
            nodes[1..].iter().for_each(|replica| replica.wait_for_sync(&nodes[0]));
            let pace = Vec::from_iter(plan.detection.map(|ms| ("down-after-milliseconds", ms)));
            let Sentinel { nodes, sentinels } = Sentinel::watch(nodes, 3, &PROXY.to_string(), &pace);
            (nodes, sentinels)
        } else {
            let pace = plan.detection.map(|ms| format!("cluster-node-timeout {ms}")).unwrap_or_default();
            let nodes = (0..3 * (1 + plan.replicas)).map(|_| connected(Cluster::node(plan.node.clone().config(&pace))));
            let (mut ours, mut others) = (Vec::new(), Vec::new());
            for (i, node) in Cluster::form(nodes.collect(), 3, &PROXY.to_string()).nodes.into_iter().enumerate() {
                if i % 3 == 0 { ours.push(node) } else { others.push(node) }
            }
            (ours, others)
        };
        Self { system, nodes, others, network }
    }

    pub fn clients(&self) -> Clients {
        let clients = Clients::start(self.nodes.iter().map(Server::port));
        [LONG, SHORT].into_iter().for_each(|ttl| clients.job(ttl));
        clients
    }

    pub fn cut_off(&self, node: usize, stops: Stops) {
        self.network.cut(Cut::off(&[self.nodes[node].port()], stops));
    }

    /// Waits until a replica has taken the first node's place, and gives it and the time.
    pub fn await_promotion(&self) -> (usize, Instant) {
        let promoted = || (1..self.nodes.len()).find(|&node| is_primary(&self.nodes[node]));
        eventually("a replica is promoted", || promoted().is_some());
        (promoted().unwrap(), Instant::now())
    }

    /// The steps of a planned failover in docs/operations.md. Gives the new primary, and when grants stopped.
    pub fn hand_over(&self, from: usize) -> (usize, Instant) {
        let others = || (0..self.nodes.len()).filter(|&node| node != from);
        let (old, mut start) = (&self.nodes[from], Instant::now());
        if self.system == System::Cluster {
            let to = others().next().unwrap();
            eventually("the replica is ready", || self.nodes[to].call("CLUSTER FAILOVER") == "OK");
            eventually("the roles have changed", || is_primary(&self.nodes[to]) && !is_primary(old));
            // A replica that hears from the old primary first can stay behind it, in a chain.
            let follows =
                |node: &Server, primary: &Server| node.client().info_number("master_port") == primary.port().into();
            for sibling in others().skip(1).map(|node| &self.nodes[node]) {
                let line = format!("CLUSTER REPLICATE {}", self.nodes[to].call("CLUSTER MYID").text());
                eventually("it follows the new primary", || {
                    follows(sibling, &self.nodes[to]) || sibling.call(&line) == "OK"
                });
            }
            return (to, start);
        }
        let sentinel = |line: &str| self.others[0].call(format!("SENTINEL {line} {}", Sentinel::SERVICE));
        let is_fit = |it: &Reply| *it.field("flags") == "slave" && *it.field("master-link-status") == "ok";
        eventually("Sentinel sees a sound group", || {
            start = Instant::now();
            sentinel("REPLICAS").items().iter().all(is_fit) && *sentinel("MASTER").field("flags") == "master"
        });
        let mut operator = old.client();
        operator.ok("CONFIG SET repl-ping-replica-period 1000000");
        operator.ok("CLIENT PAUSE 600000 WRITE");
        others().for_each(|replica| self.nodes[replica].client().catch_up_with(&mut operator));
        assert_eq!(sentinel("FAILOVER"), "OK");
        let named =
            |&node: &usize| sentinel("GET-MASTER-ADDR-BY-NAME").items()[1] == &*self.nodes[node].port().to_string();
        eventually("Sentinel names a new primary", || others().any(|node| named(&node)));
        let to = others().find(named).unwrap();
        operator.ok(format!("REPLICAOF {PROXY} {}", self.nodes[to].port()));
        operator.ok("CONFIG SET repl-ping-replica-period 10");
        operator.ok("CONFIG REWRITE");
        operator.ok("CLIENT UNPAUSE");
        (to, start)
    }
}
