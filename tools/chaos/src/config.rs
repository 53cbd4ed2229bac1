//! The configurations, the faults that each meets, and what each promises.

use crate::check::Check;
use crate::keys::{GRACE_MS, LONGEST_LEASE_MS};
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
}

/// What is done about the writes that a crash or a failover loses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cure {
    /// The module's own journal, on a primary that nothing replaces. It needs no setting.
    Journal,
    /// The same with `appendfsync always`.
    Aof,
    /// The defaults under Sentinel or Cluster, with a shorter grace.
    Defaults,
    /// `lock.confirm-replicas 1`.
    Confirm,
    /// `lock.prefer-availability yes`.
    None,
}

impl Cure {
    /// The mildest kind of fault across which `check` is not promised. Between such faults every check is.
    pub fn gives_up_at(self, check: Check) -> Option<Impact> {
        match (self, check) {
            // A tie lasts only while the key stays on its server.
            (_, Check::KeepAlive) => Some(Impact::Move),
            // A release is not confirmed, so a failover can bring its hold back.
            (_, Check::Released) => Some(Impact::Tail),
            // The journal has the locks, and none of the user's data.
            (Self::Journal, Check::RedisCounter) => Some(Impact::Loss),
            (Self::Defaults | Self::None, Check::Lease | Check::RedisCounter) => Some(Impact::Tail),
            // A primary that lacks confirmed writes waits out their leases, but cannot bring them back.
            (Self::Confirm, Check::Lease | Check::RedisCounter) => Some(Impact::Loss),
            (Self::None, Check::Limit | Check::Seats | Check::Succession) => Some(Impact::Tail),
            _ => None,
        }
    }

    pub fn server_settings(self) -> String {
        match self {
            Self::Aof => "appendonly yes\nappendfsync always".into(),
            // A save point makes a clean stop write a snapshot.
            Self::Journal => "save 3600 1".into(),
            Self::Defaults => format!("lock.failover-grace {GRACE_MS}"),
            // The timeout is shorter than most freezes, so that those take grants back.
            Self::Confirm => {
                format!("lock.confirm-replicas 1\nlock.confirm-timeout 300\nlock.failover-grace {LONGEST_LEASE_MS}")
            }
            Self::None => "lock.prefer-availability yes".into(),
        }
    }

    /// A grace does not hold `SET NX` clients back, and the journal does not keep their keys.
    pub fn allows_set_nx(self) -> bool {
        matches!(self, Self::Aof | Self::None)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub name: &'static str,
    pub topology: Topology,
    pub cure: Cure,
    /// For each primary.
    pub replicas: usize,
    /// It meets the faults that are meant for confirmed grants, which take no account of the witnesses.
    pub tries_confirming: bool,
    /// Its clients are the shipped ones, in place of the run's own.
    pub is_shipped: bool,
}

const fn config(name: &'static str, topology: Topology, cure: Cure, replicas: usize) -> Config {
    Config { name, topology, cure, replicas, tries_confirming: false, is_shipped: false }
}

const fn confirming(name: &'static str, topology: Topology, cure: Cure) -> Config {
    Config { tries_confirming: true, ..config(name, topology, cure, 2) }
}

const fn shipped(config: Config) -> Config {
    Config { is_shipped: true, ..config }
}

pub const CONFIGS: [Config; 11] = [
    config("standalone", Topology::Standalone, Cure::Journal, 1),
    config("standalone-aof", Topology::Standalone, Cure::Aof, 1),
    confirming("sentinel-confirm-off", Topology::Sentinel, Cure::None),
    confirming("cluster-confirm-off", Topology::Cluster, Cure::None),
    confirming("sentinel-confirm", Topology::Sentinel, Cure::Confirm),
    confirming("cluster-confirm", Topology::Cluster, Cure::Confirm),
    config("sentinel-off", Topology::Sentinel, Cure::None, 1),
    config("cluster-off", Topology::Cluster, Cure::None, 1),
    config("sentinel", Topology::Sentinel, Cure::Defaults, 1),
    config("sentinel-three", Topology::Sentinel, Cure::Defaults, 2),
    config("cluster", Topology::Cluster, Cure::Defaults, 1),
];

pub const SHIPPED_CONFIGS: [Config; 4] = [
    shipped(config("clients-standalone", Topology::Standalone, Cure::Journal, 1)),
    shipped(confirming("clients-confirm", Topology::Sentinel, Cure::Confirm)),
    shipped(config("clients-sentinel", Topology::Sentinel, Cure::Defaults, 1)),
    shipped(config("clients-cluster", Topology::Cluster, Cure::Defaults, 1)),
];

impl Config {
    /// Whether its servers reach each other through a proxy that can be cut.
    pub fn is_proxied(&self) -> bool {
        self.topology != Topology::Standalone
    }

    /// Whether it has jobs, and leases as long as the grace and longer.
    pub fn tries_defaults(&self) -> bool {
        self.is_proxied() && !self.tries_confirming
    }

    pub fn faults(&self, atomic_migration: bool) -> Vec<Fault> {
        let mut faults = vec![FreezePrimary, PauseWrites, KillConnections, CutReplication, FreezeReplica];
        if self.tries_confirming {
            faults.extend([FreezeBothReplicas, RestartReplicaEmpty, RestartReplicaStale]);
            faults.extend([RestartPrimaryEmpty, RestartPrimaryStale, RestartTwoEmpty]);
            faults.extend([OrdinaryFailover, FreezeAndFailOver, FreezeReplicaAndFailOver]);
            faults.extend([PromoteLaggard, PromoteTwice, PromoteBesideEmptyReplica, PromoteAfterMissedFailover]);
            faults.extend([CutOffPrimary, CutOffWithReplica, TakeOverBesideReplica]);
            faults.extend(match self.topology {
                Topology::Cluster => [HandOver, ReshardInGrace, ReshardAndLoseTarget].as_slice(),
                _ => &[ForceFailover],
            });
        } else {
            faults.extend([FillMemory, KillReplica, KillPrimary, HandOver]);
            faults.extend(match self.cure {
                Cure::Aof => [Snapshot, StopPrimary].as_slice(),
                Cure::Journal => &[Snapshot, StopPrimary, Evict],
                _ => &[Evict, ForeignReplica, CutOffWitnesses, PowerLoss],
            });
        }
        if self.is_shipped && self.topology == Topology::Standalone {
            // Nothing tells a client with one address of another primary.
            faults.retain(|fault| *fault != HandOver);
        }
        if self.tries_defaults() {
            faults.extend([KillAndFailOver, LagAndFailOver, FreezeAndFailOver, ForceFailover, FailOverToOtherClock]);
            faults.extend([CutOffPrimary, CutOneWay, ReplaceBehindWitnesses]);
        }
        if self.topology == Topology::Cluster {
            faults.extend([Reshard].into_iter().chain(atomic_migration.then_some(ReshardAtomically)));
        }
        faults
    }

    /// Mixes in the name, so that a configuration has the same schedule alone as among the others, and as its twin.
    pub fn seed(&self, seed: u64) -> u64 {
        self.name.trim_end_matches("-off").bytes().fold(seed, |seed, byte| seed.rotate_left(7) ^ u64::from(byte))
    }
}
