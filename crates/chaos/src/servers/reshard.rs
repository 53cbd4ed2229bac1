//! The faults that move a slot, with its holders and waiters, to another primary.

use testkit::{Cluster, Reply, Version};

use super::fault::{EFFECT_PATIENCE, Scene};
use super::{Deployment, within};
use crate::keys;
use crate::wire::{ask, ask_items};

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
        let served = || matches!(ask(target, &format!("EXISTS {}", self.tag)), Reply::Int(_));
        !matches!(reply, Reply::Error(_)) && within(EFFECT_PATIENCE, served)
    }

    fn cluster_and_slot(&self) -> (&Cluster, i64) {
        let Deployment::Cluster(cluster) = &*self.deployment else { unreachable!("only a cluster is resharded") };
        (cluster, cluster.slot(self.tag))
    }
}

fn index(cluster: &Cluster, port: u16) -> usize {
    cluster.nodes.iter().position(|node| node.port() == port).expect("one of our nodes")
}
