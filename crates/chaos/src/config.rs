//! The configurations, the faults that each meets, and what each promises.

use crate::check::Check;
use crate::keys::LONGEST_LEASE_MS;
use crate::servers::Fault::{self, *};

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
    /// `appendfsync always`.
    Aof,
    /// A client believes a reply only once `WAIT` has counted every replica.
    Wait,
    /// `lock.failover-grace`.
    Grace,
    None,
}

impl Cure {
    /// Whether `check` is promised across a fault that can lose writes. Between such faults every check is.
    pub fn covers(self, check: Check) -> bool {
        let needs_the_writes = matches!(check, Check::Lease | Check::RedisCounter);
        let needs_exclusion = matches!(check, Check::Limit | Check::Succession);
        match self {
            Self::Aof | Self::Wait => true,
            Self::Grace => !needs_the_writes,
            Self::None => !needs_the_writes && !needs_exclusion,
        }
    }

    pub fn server_settings(self) -> String {
        match self {
            Self::Aof => "appendonly yes\nappendfsync always".into(),
            // A save point makes a clean stop write a snapshot.
            Self::Grace => format!("lock.failover-grace {LONGEST_LEASE_MS}\nsave 3600 1"),
            Self::Wait | Self::None => String::new(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub name: &'static str,
    pub topology: Topology,
    pub cure: Cure,
}

pub const CONFIGS: [Config; 7] = [
    Config { name: "standalone-aof", topology: Topology::Standalone, cure: Cure::Aof },
    Config { name: "standalone-grace", topology: Topology::Standalone, cure: Cure::Grace },
    Config { name: "sentinel-wait", topology: Topology::Sentinel, cure: Cure::Wait },
    Config { name: "sentinel-grace", topology: Topology::Sentinel, cure: Cure::Grace },
    Config { name: "sentinel-async", topology: Topology::Sentinel, cure: Cure::None },
    Config { name: "cluster-wait", topology: Topology::Cluster, cure: Cure::Wait },
    Config { name: "cluster-grace", topology: Topology::Cluster, cure: Cure::Grace },
];

impl Config {
    pub fn faults(&self, atomic_migration: bool) -> Vec<Fault> {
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
            // Grace cannot cover two primaries at once: the new one renews a hold that the old one lets lapse.
            Cure::Aof | Cure::Grace => faults.push(KillPrimary),
            // `WAIT` cannot cover a primary that comes straight back empty: its replicas copy it.
            Cure::Wait | Cure::None => faults.extend([FreezeAndFailOver, ForceFailover]),
        }
        faults
    }
}
