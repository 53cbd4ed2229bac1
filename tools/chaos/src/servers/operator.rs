//! Promotions by hand. Left to itself a deployment picks its best replica, and is so slow that lost leases run out.

use testkit::Sentinel;

use super::deployment::DOWN_AFTER_MS;
use super::{Deployment, eventually, follows, is_primary};
use crate::config::Topology;
use crate::wire::ask;
use testkit::network::PROXY;

impl Deployment {
    /// Or they would undo what is done by hand.
    pub(super) fn dismiss_sentinels(&self) {
        let line = format!("SENTINEL REMOVE {}", Sentinel::SERVICE);
        self.sentinels().iter().for_each(|sentinel| sentinel.client().ok(&line));
    }

    /// Makes every other node follow `primary`, and has the Sentinels watch that. A cluster needs neither.
    pub(super) fn recall_sentinels(&self, primary: u16) {
        if self.topology() == Topology::Cluster {
            return;
        }
        let replicas: Vec<_> = self.ports().into_iter().filter(|&port| port != primary).collect();
        replicas.iter().for_each(|&port| self.repoint(port, primary));
        eventually("the replicas are linked", || replicas.iter().all(|&port| follows(port, primary)));
        let name = Sentinel::SERVICE;
        for mut client in self.sentinels().iter().map(|sentinel| sentinel.client()) {
            client.ok(format!("SENTINEL MONITOR {name} {PROXY} {primary} 2"));
            client.ok(format!("SENTINEL SET {name} down-after-milliseconds {DOWN_AFTER_MS} failover-timeout 3000"));
        }
    }

    pub(super) fn promote(&self, port: u16) {
        if self.topology() == Topology::Cluster {
            let take_over = || ask(port, "CLUSTER FAILOVER TAKEOVER") == "OK";
            eventually("the replica takes over", || is_primary(port) || take_over());
        } else {
            set_role(port, "NO ONE");
        }
    }

    /// A cluster's replica finds its new primary by itself.
    pub(super) fn repoint(&self, port: u16, primary: u16) {
        if self.topology() != Topology::Cluster {
            set_role(port, &format!("{PROXY} {primary}"));
        }
    }
}

/// The role must outlive a restart.
fn set_role(port: u16, primary: &str) {
    for line in [&format!("REPLICAOF {primary}"), "CONFIG REWRITE"] {
        let reply = ask(port, line);
        assert!(reply.text().starts_with("OK"), "{line} gave {reply:?}");
    }
}
