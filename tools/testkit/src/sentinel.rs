//! A primary and its replicas, watched by Sentinel.

use std::net::IpAddr;

use crate::{Server, ServerBuilder, wait_until};

pub struct Sentinel {
    pub sentinels: Vec<Server>,
    /// The first starts as the primary.
    pub nodes: Vec<Server>,
}

impl Sentinel {
    /// The name under which the primary is monitored.
    pub const SERVICE: &str = "locks";

    /// Returns once a failover could succeed. `config` goes to the data nodes.
    pub fn start(sentinels: usize, replicas: usize, config: &str) -> Self {
        let mut nodes = vec![Server::with(config)];
        for _ in 0..replicas {
            nodes.push(nodes[0].replica(config));
        }
        let pace = [("down-after-milliseconds", 1000), ("failover-timeout", 3000)];
        Self::watch(nodes, sentinels, "127.0.0.1", &pace)
    }

    /// Has new Sentinels watch these nodes, of which the first is the primary. They reach it at `host`.
    pub fn watch(nodes: Vec<Server>, sentinels: usize, host: &str, settings: &[(&str, u32)]) -> Self {
        let start = |_| Self::builder(host, nodes[0].port(), sentinels / 2 + 1, settings).start();
        let group = Self { sentinels: (0..sentinels).map(start).collect(), nodes };
        group.wait_until_ready();
        group
    }

    /// For one Sentinel.
    pub fn builder(host: &str, port: u16, quorum: usize, settings: &[(&str, u32)]) -> ServerBuilder {
        let name = Self::SERVICE;
        let names = if host.parse::<IpAddr>().is_ok() { "no" } else { "yes" };
        let builder = Server::builder().sentinel().config(format!(
            "sentinel resolve-hostnames {names}
             sentinel announce-hostnames {names}
             sentinel monitor {name} {host} {port} {quorum}"
        ));
        let with =
            |builder: ServerBuilder, (setting, value): &_| builder.config(format!("sentinel {setting} {name} {value}"));
        settings.iter().fold(builder, with)
    }

    /// Waits until a failover could succeed.
    pub fn wait_until_ready(&self) {
        let (name, replicas) = (Self::SERVICE, self.nodes.len() - 1);
        for watcher in &self.sentinels {
            let mut client = watcher.client();
            wait_until("Sentinel knows its peers and the replicas", || {
                let known = client.call(format!("SENTINEL REPLICAS {name}"));
                known.items().iter().filter(|r| *r.field("master-link-status") == "ok").count() >= replicas
                    && client.call(format!("SENTINEL SENTINELS {name}")).items().len() >= self.sentinels.len() - 1
            });
        }
    }

    /// The index in `nodes` of the server that the first Sentinel takes for the primary.
    pub fn primary(&self) -> usize {
        let address = self.sentinels[0].client().call(format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Self::SERVICE));
        let port = address.items()[1].text();
        self.nodes.iter().position(|node| node.port().to_string() == port).expect("one of our nodes")
    }
}
