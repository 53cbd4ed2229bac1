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
    /// `appendfsync always`.
    Aof,
    /// A client believes a reply only once `WAIT` has counted every replica.
    Wait,
    /// `lock.failover-grace`.
    Grace,
    None,
}

impl Cure {
    /// The mildest kind of fault across which `check` is not promised. Between such faults every check is.
    pub fn gives_up_at(self, check: Check) -> Option<Impact> {
        match (self, check) {
            // A tie lasts only while the key stays on its server.
            (_, Check::KeepAlive) => Some(Impact::Move),
            (Self::Grace | Self::None, Check::Lease | Check::RedisCounter) => Some(Impact::Loss),
            (Self::None, Check::Limit | Check::Succession) => Some(Impact::Loss),
            // The new primary renews a hold that the old one lets lapse, and grants again.
            (Self::Grace, Check::Limit | Check::Succession) => Some(Impact::Split),
            _ => None,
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
            Cure::Aof | Cure::Grace => faults.push(KillPrimary),
            // `WAIT` cannot cover a primary that comes straight back empty: its replicas copy it.
            Cure::Wait | Cure::None => faults.extend([FreezeAndFailOver, ForceFailover]),
        }
        faults
    }
}
