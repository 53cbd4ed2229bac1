//! The faults that move a slot, with its holders and waiters, to another primary.

use std::time::Duration;

use testkit::{Cluster, Reply, Version};

use super::deployment::Servers;
use super::fault::EFFECT_PATIENCE;
use super::laggard::lagging;
use super::scene::Scene;
use super::{Shard, eventually, within};
use crate::keys;
use crate::wire::{Info, ask, ask_items};
use testkit::network::Cut;

pub fn has_atomic_migration() -> bool {
    let version = Version::current();
    if version.valkey { version.major >= 9 } else { version.has_redis(8, 4) }
}

impl Scene<'_> {
    /// Key by key and slowly, so that clients meet a slot that is half here and half there.
    pub fn reshard(&self, target: u16) -> bool {
        let (cluster, slot) = self.cluster_and_slot();
        let (from, to) = (index(cluster, self.shard.primary), index(cluster, target));
        let mut source = cluster.nodes[from].client();
        // Whether it moved a lock away from its waiters.
        let mut migrate = |key: &str| {
            let lock = source.call(format!("LOCK.INFO {key} COUNT 1"));
            let reply = source.call(format!("MIGRATE 127.0.0.1 {target} {key} 0 20000"));
            // BUSYKEY would mean that the lock exists on both primaries.
            assert!(reply == "OK" || reply == "NOKEY", "MIGRATE of {key} gave {reply:?}");
            reply == "OK" && matches!(lock, Reply::Array(_)) && *lock.field("waiters") != 0
        };
        self.note(format!("moving {} from {} to {target}", self.tag, self.shard.primary));
        cluster.begin_migration(slot, from, to);
        // These go first and at once: left alone they soon end here, and begin again on the target.
        let contended = [keys::QUIET[0]].into_iter().chain(keys::BUSY);
        let queues_left_behind = contended.filter(|name| migrate(&format!("{}{name}", self.tag))).count();
        while let [key] = ask_items(self.shard.primary, &format!("CLUSTER GETKEYSINSLOT {slot} 1")).as_slice() {
            migrate(&key.text());
            std::thread::sleep(self.length / 50);
        }
        cluster.finish_migration(slot, from, to);
        queues_left_behind > 0
    }

    pub fn reshard_atomically(&self, target: u16) -> bool {
        let (cluster, slot) = self.cluster_and_slot();
        let reply = if Version::current().valkey {
            let id = cluster.id(index(cluster, target));
            ask(self.shard.primary, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {id}"))
        } else {
            ask(target, &format!("CLUSTER MIGRATION IMPORT {slot} {slot}"))
        };
        self.note(format!("moving {} from {} to {target} atomically: {reply:?}", self.tag, self.shard.primary));
        !matches!(reply, Reply::Error(_)) && within(EFFECT_PATIENCE, || self.is_served_by(target))
    }

    /// The slot leaves a primary that has lost grants, while their leases still run.
    pub fn reshard_in_grace(&mut self, target: u16) -> bool {
        let (old, lagged) = (self.shard.primary, self.lag_and_kill());
        self.reset(Cut::default());
        self.promote_and_attach(self.replica, self.sibling);
        (self.shard.primary, self.length) = (self.replica, Duration::ZERO);
        self.await_known_owner(&[target], self.replica);
        if self.coin && has_atomic_migration() {
            self.reshard_atomically(target);
        } else {
            self.reshard(target);
        }
        self.note(format!("{target} has the slot"));
        // Its slots have gone to two primaries, so it may not know which to follow. Only an empty node can be told.
        self.restart_empty(&[old]);
        let (cluster, _) = self.cluster_and_slot();
        let line = format!("CLUSTER REPLICATE {}", cluster.id(index(cluster, self.replica)));
        let followed = || Info::ask(old, "INFO replication").number("master_port");
        eventually("the old primary rejoins", || followed() == Some(self.replica.into()) || ask(old, &line) == "OK");
        self.is_served_by(target) && lagged
    }

    /// The slot's new primary dies before either of its replicas has the locks that came with it.
    pub fn reshard_and_lose_target(&mut self, target: &Shard) -> bool {
        self.cut(lagging(&target.replicas));
        // Valkey moves no slot while a connected replica is silent.
        ask(target.primary, "CLIENT KILL TYPE replica");
        self.length = Duration::ZERO;
        self.reshard(target.primary);
        self.note(format!("{} has the slot", target.primary));
        self.await_known_owner(&target.replicas, target.primary);
        let moved = self.is_served_by(target.primary);
        self.kill(target.primary);
        self.reset(Cut::default());
        self.promote_and_attach(target.replicas[0], target.replicas[1]);
        self.start(target.primary);
        moved
    }

    fn is_served_by(&self, port: u16) -> bool {
        matches!(ask(port, &format!("EXISTS {}", self.tag)), Reply::Int(_))
    }

    fn await_known_owner(&self, observers: &[u16], owner: u16) {
        let (cluster, slot) = self.cluster_and_slot();
        let knows = |&port: &u16| cluster.owner(slot, index(cluster, port)) == index(cluster, owner);
        eventually("the slot's owner is known", || observers.iter().all(knows));
    }

    fn cluster_and_slot(&self) -> (&Cluster, i64) {
        let Servers::Cluster(cluster) = &self.deployment.servers else { unreachable!("only a cluster is resharded") };
        // The test kit would ask its first node, which may be down.
        (cluster, ask(self.shard.primary, &format!("CLUSTER KEYSLOT {}", self.tag)).int())
    }
}

fn index(cluster: &Cluster, port: u16) -> usize {
    cluster.nodes.iter().position(|node| node.port() == port).expect("one of our nodes")
}
