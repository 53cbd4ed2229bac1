//! A primary and its replicas, watched by Sentinel.

use crate::{Server, wait_until};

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
        let (name, port, quorum) = (Self::SERVICE, nodes[0].port(), sentinels / 2 + 1);
        let builder = Server::builder().sentinel().config(format!(
            "sentinel monitor {name} 127.0.0.1 {port} {quorum}
             sentinel down-after-milliseconds {name} 1000
             sentinel failover-timeout {name} 3000"
        ));
        let watchers: Vec<_> = (0..sentinels).map(|_| builder.clone().start()).collect();
        for watcher in &watchers {
            let mut client = watcher.client();
            wait_until("Sentinel knows its peers and the replicas", || {
                let known = client.call(format!("SENTINEL REPLICAS {name}"));
                known.items().iter().filter(|r| *r.field("master-link-status") == "ok").count() == replicas
                    && client.call(format!("SENTINEL SENTINELS {name}")).items().len() == sentinels - 1
            });
        }
        Self { sentinels: watchers, nodes }
    }

    /// The index in `nodes` of the server that the first Sentinel takes for the primary.
    pub fn primary(&self) -> usize {
        let address = self.sentinels[0].client().call(format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Self::SERVICE));
        let port = address.items()[1].text();
        self.nodes.iter().position(|node| node.port().to_string() == port).expect("one of our nodes")
    }
}
