//! The faults that make a replica the primary.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use testkit::Sentinel;

use super::fault::{EFFECT_PATIENCE, Scene};
use super::{eventually, within};
use crate::config::{Cure, Topology};
use crate::wire::{Info, ask, ask_sentinel};

/// Long enough for a cluster to have given up on a manual failover.
const MANUAL_PATIENCE: Duration = Duration::from_secs(6);

impl Scene<'_> {
    /// The primary stops writing until the replica has everything.
    pub fn hand_over(&self) -> bool {
        if self.deployment.topology() == Topology::Cluster {
            ask(self.shard.replicas[0], "CLUSTER FAILOVER");
            return within(MANUAL_PATIENCE, || self.promoted());
        }
        ask(self.shard.primary, "FAILOVER");
        eventually("FAILOVER ends", || {
            Info::ask(self.shard.primary, "INFO replication").text("master_failover_state") == Some("no-failover")
        });
        // The new roles must outlive a restart.
        self.deployment.nodes().iter().for_each(|node| node.client().ok("CONFIG REWRITE"));
        self.promoted()
    }

    pub fn kill_and_fail_over(&mut self) -> bool {
        self.deployment.node(self.shard.primary).kill();
        self.deployment.hastily(|| eventually("a replica is promoted", || self.promoted()));
        self.rejoin();
        true
    }

    /// The primary dies with writes that no replica has, and is replaced while their leases still run.
    pub fn lag_and_fail_over(&mut self) -> bool {
        let (primary, replicas) = (self.shard.primary, self.shard.replicas.clone());
        let offset = || Info::ask(primary, "INFO replication").number("master_repl_offset");
        // Freezing alone loses nothing: the stream would wait in the socket.
        replicas.iter().for_each(|&port| self.deployment.node(port).freeze());
        ask(primary, "CLIENT KILL TYPE replica");
        let cut_at = offset();
        std::thread::sleep(self.length / 2);
        let lost_writes = offset() > cut_at;
        self.deployment.node(primary).kill();
        replicas.iter().for_each(|&port| self.deployment.node(port).thaw());
        eventually("a replica is promoted", || self.force_failover());
        self.rejoin();
        lost_writes
    }

    /// The old primary wakes up, and goes on answering until it hears of the new one.
    pub fn freeze_and_fail_over(&mut self) -> bool {
        self.deployment.node(self.shard.primary).freeze();
        let promoted = self.deployment.hastily(|| within(EFFECT_PATIENCE, || self.promoted()));
        self.deployment.node(self.shard.primary).thaw();
        promoted
    }

    /// Promotes a replica without a word to the primary.
    pub fn force_failover(&self) -> bool {
        let ordered = || match self.deployment.sentinels().first() {
            Some(sentinel) => ask(sentinel.port(), &format!("SENTINEL FAILOVER {}", Sentinel::SERVICE)) == "OK",
            None => ask(self.shard.replicas[0], "CLUSTER FAILOVER FORCE") == "OK",
        };
        within(MANUAL_PATIENCE, || self.promoted() || ordered()) && within(MANUAL_PATIENCE, || self.promoted())
    }

    /// Restarts the old primary. Under Sentinel it is a primary again until it is told otherwise, which can take
    /// longer than its grace; so where grace is the cure, it is told first.
    fn rejoin(&mut self) {
        let successor = self.deployment.sentinels().first().map(|sentinel| ask_sentinel(sentinel.port()));
        let node = self.deployment.node(self.shard.primary);
        if let Some(port) = successor.filter(|_| self.cure == Cure::Grace) {
            let mut config = File::options().append(true).open(node.dir().join("redis.conf")).expect("its redis.conf");
            writeln!(config, "\nreplicaof 127.0.0.1 {}", port.expect("Sentinel answers")).expect("a line is added");
        }
        node.restart();
    }

    /// A replica has become primary, and no Sentinel would send a client elsewhere.
    fn promoted(&self) -> bool {
        self.shard.replicas.iter().any(|&port| {
            Info::ask(port, "INFO replication").text("role") == Some("master")
                && self.deployment.sentinels().iter().all(|sentinel| ask_sentinel(sentinel.port()) == Some(port))
        })
    }
}
