//! The configurations, the faults that each meets, and what each promises.

use crate::check::Check;
use crate::keys::LONGEST_LEASE_MS;
use crate::servers::Fault::{self, *};
use crate::servers::Impact;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Standalone,
    Sentinel,
    Cluster,
}

impl Topology {
    pub fn primaries(self) -> usize {
        if self == Self::Cluster { 3 } else { 1 }
    }

    pub fn replicas_each(self) -> usize {
        if self == Self::Sentinel { 2 } else { 1 }
    }
}

/// What is done about the writes that a crash or a failover loses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cure {
    /// The module's own journal, which needs no setting.
    Journal,
    /// `appendfsync always`.
    Aof,
    /// A client believes a reply only once `WAIT` has counted every replica.
    Wait,
    /// `lock.failover-grace`.
    Grace,
    /// `lock.confirm-replicas 1` and the grace. Clients do nothing special.
    Confirm,
    None,
}

impl Cure {
    /// The mildest kind of fault across which `check` is not promised. Between such faults every check is.
    pub fn gives_up_at(self, check: Check) -> Option<Impact> {
        match (self, check) {
            // A tie lasts only while the key stays on its server.
            (_, Check::KeepAlive) => Some(Impact::Move),
            // The journal has the locks, and none of the user's data.
            (Self::Journal, Check::RedisCounter) => Some(Impact::Loss),
            (Self::Grace | Self::None, Check::Lease | Check::RedisCounter) => Some(Impact::Tail),
            // A primary that lacks confirmed writes waits out their leases, but cannot bring them back.
            (Self::Confirm, Check::Lease | Check::RedisCounter) => Some(Impact::Loss),
            (Self::None, Check::Limit | Check::Seats | Check::Succession) => Some(Impact::Tail),
            // The new primary renews a hold that the old one lets lapse, and grants again.
            (Self::Grace, Check::Limit | Check::Seats | Check::Succession) => Some(Impact::Split),
            _ => None,
        }
    }

    pub fn server_settings(self) -> String {
        match self {
            Self::Aof => "appendonly yes\nappendfsync always".into(),
            // A save point makes a clean stop write a snapshot.
            Self::Journal => "save 3600 1".into(),
            Self::Grace => format!("lock.failover-grace {LONGEST_LEASE_MS}\nsave 3600 1"),
            // The timeout is shorter than most freezes, so that those take grants back.
            Self::Confirm => {
                format!("lock.confirm-replicas 1\nlock.confirm-timeout 300\nlock.failover-grace {LONGEST_LEASE_MS}")
            }
            Self::Wait | Self::None => String::new(),
        }
    }

    /// `WAIT` knows nothing of a write whose reply came by an inbox.
    pub fn allows_inbox(self) -> bool {
        self != Self::Wait
    }

    /// A grace does not hold `SET NX` clients back, and the journal does not keep their keys.
    pub fn allows_set_nx(self) -> bool {
        !matches!(self, Self::Journal | Self::Grace | Self::Confirm)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub name: &'static str,
    pub topology: Topology,
    pub cure: Cure,
    /// Each shard has two replicas, and the servers reach each other through a proxy that can be cut.
    pub proxied: bool,
}

pub const CONFIGS: [Config; 12] = [
    Config { name: "standalone", topology: Topology::Standalone, cure: Cure::Journal, proxied: false },
    Config { name: "standalone-aof", topology: Topology::Standalone, cure: Cure::Aof, proxied: false },
    Config { name: "standalone-grace", topology: Topology::Standalone, cure: Cure::Grace, proxied: false },
    Config { name: "sentinel-wait", topology: Topology::Sentinel, cure: Cure::Wait, proxied: false },
    Config { name: "sentinel-grace", topology: Topology::Sentinel, cure: Cure::Grace, proxied: false },
    Config { name: "sentinel-async", topology: Topology::Sentinel, cure: Cure::None, proxied: false },
    Config { name: "cluster-wait", topology: Topology::Cluster, cure: Cure::Wait, proxied: false },
    Config { name: "cluster-grace", topology: Topology::Cluster, cure: Cure::Grace, proxied: false },
    Config { name: "sentinel-confirm", topology: Topology::Sentinel, cure: Cure::Confirm, proxied: true },
    Config { name: "sentinel-confirm-off", topology: Topology::Sentinel, cure: Cure::None, proxied: true },
    Config { name: "cluster-confirm", topology: Topology::Cluster, cure: Cure::Confirm, proxied: true },
    Config { name: "cluster-confirm-off", topology: Topology::Cluster, cure: Cure::None, proxied: true },
];

impl Config {
    pub fn faults(&self, atomic_migration: bool) -> Vec<Fault> {
        if self.proxied {
            return self.proxied_faults(atomic_migration);
        }
        let mut faults =
            vec![FreezePrimary, PauseWrites, FillMemory, KillConnections, KillReplica, FreezeReplica, CutReplication];
        faults.extend(match self.topology {
            Topology::Standalone => [Snapshot, StopPrimary, HandOver].as_slice(),
            Topology::Sentinel => &[KillAndFailOver, LagAndFailOver],
            Topology::Cluster => &[KillAndFailOver, LagAndFailOver, HandOver, Reshard],
        });
        if self.topology == Topology::Cluster && atomic_migration {
            faults.push(ReshardAtomically);
        }
        match self.cure {
            Cure::Journal => faults.extend([KillPrimary, Evict]),
            Cure::Aof | Cure::Grace => faults.push(KillPrimary),
            // `WAIT` cannot cover a primary that comes straight back empty: its replicas copy it.
            Cure::Wait | Cure::Confirm | Cure::None => faults.extend([FreezeAndFailOver, ForceFailover]),
        }
        faults
    }

    fn proxied_faults(&self, atomic_migration: bool) -> Vec<Fault> {
        let mut faults = vec![FreezePrimary, PauseWrites, KillConnections, CutReplication];
        faults.extend([FreezeReplica, FreezeBothReplicas, RestartReplicaEmpty, RestartReplicaStale]);
        faults.extend([RestartPrimaryEmpty, RestartPrimaryStale, RestartTwoEmpty]);
        faults.extend([OrdinaryFailover, FreezeAndFailOver, FreezeReplicaAndFailOver]);
        faults.extend([PromoteLaggard, PromoteTwice, PromoteBesideEmptyReplica, PromoteAfterMissedFailover]);
        faults.extend([CutOffPrimary, CutOffWithReplica, TakeOverBesideReplica]);
        if self.topology == Topology::Cluster {
            faults.extend([HandOver, Reshard, ReshardInGrace, ReshardAndLoseTarget]);
            faults.extend(atomic_migration.then_some(ReshardAtomically));
        } else {
            faults.push(ForceFailover);
        }
        faults
    }

    /// Mixes in the name, so that a configuration has the same schedule alone as among the others, and as its twin.
    pub fn seed(&self, seed: u64) -> u64 {
        self.name.trim_end_matches("-off").bytes().fold(seed, |seed, byte| seed.rotate_left(7) ^ u64::from(byte))
    }
}
