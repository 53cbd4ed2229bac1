//! The faults that move a slot, with its holders and waiters, to another primary.

use testkit::{Cluster, Reply, Version};

use super::fault::{EFFECT_PATIENCE, Scene};
use super::{Deployment, within};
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
        cluster.begin_migration(slot, from, to);
        let mut locks_moved = 0;
        while let [key] = ask_items(self.shard.primary, &format!("CLUSTER GETKEYSINSLOT {slot} 1")).as_slice() {
            let key = key.text();
            let is_lock = ask(self.shard.primary, &format!("TYPE {key}")) == "leaselock";
            let reply = cluster.migrate_key(&key, from, to);
            // BUSYKEY would mean that the lock exists on both primaries.
            assert!(reply == "OK" || reply == "NOKEY", "MIGRATE of {key} gave {reply:?}");
            locks_moved += usize::from(is_lock && reply == "OK");
            std::thread::sleep(self.length / 50);
        }
        cluster.finish_migration(slot, from, to);
        locks_moved > 0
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
