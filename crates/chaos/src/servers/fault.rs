//! The server faults. Each says whether it was seen to take effect.

use std::time::Duration;

use testkit::Reply;

use super::{Deployment, Shard, within};
use crate::config::Cure;
use crate::wire::{Connection, Info, ask};

/// How long a fault may take to show.
pub(super) const EFFECT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    FreezePrimary,
    PauseWrites,
    FillMemory,
    KillConnections,
    KillReplica,
    FreezeReplica,
    CutReplication,
    Snapshot,
    StopPrimary,
    HandOver,
    Reshard,
    ReshardAtomically,
    KillPrimary,
    KillAndFailOver,
    LagAndFailOver,
    FreezeAndFailOver,
    ForceFailover,
    /// Not injected: the deployment took a stall for a failure.
    UnplannedFailover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Impact {
    /// The keys stay where they are.
    Stall,
    /// The keys go, whole, to another server or another run of this one.
    Move,
    /// Acknowledged writes can be lost.
    Loss,
    /// Besides, the old primary can go on answering beside the new one.
    Split,
}

impl Fault {
    pub fn impact(self) -> Impact {
        match self {
            Self::FreezePrimary | Self::PauseWrites | Self::FillMemory | Self::KillConnections => Impact::Stall,
            Self::KillReplica | Self::FreezeReplica | Self::CutReplication | Self::Snapshot => Impact::Stall,
            Self::StopPrimary | Self::HandOver | Self::Reshard | Self::ReshardAtomically => Impact::Move,
            Self::KillPrimary | Self::KillAndFailOver | Self::LagAndFailOver => Impact::Loss,
            Self::FreezeAndFailOver | Self::ForceFailover | Self::UnplannedFailover => Impact::Split,
        }
    }

    /// Whether it is meant to give its shard another primary.
    pub fn promotes(self) -> bool {
        self == Self::HandOver || (self != Self::KillPrimary && self.impact() >= Impact::Loss)
    }
}

/// One fault, with all that the seed decides about it.
#[derive(Clone, Copy)]
pub struct Blow {
    pub fault: Fault,
    /// It strikes the shard that serves this hash tag.
    pub tag: &'static str,
    pub length: Duration,
    /// Which replica, or which other primary.
    pub pick: usize,
}

impl Blow {
    /// Whether it took effect. Leaves every server running.
    pub fn strike(self, deployment: &mut Deployment, shards: &[Shard], cure: Cure) -> bool {
        let Self { fault, tag, length, pick } = self;
        let shard = deployment.shard_of(tag, shards).clone();
        let others: Vec<_> = shards.iter().map(|other| other.primary).filter(|&port| port != shard.primary).collect();
        let (primary, replica) = (shard.primary, shard.replicas[pick % shard.replicas.len()]);
        let mut scene = Scene { deployment, shard, tag, length, cure };
        match fault {
            Fault::FreezePrimary => scene.freeze(primary),
            Fault::PauseWrites => scene.pause_writes(),
            Fault::FillMemory => scene.fill_memory(),
            Fault::KillConnections => matches!(ask(primary, "CLIENT KILL TYPE normal"), Reply::Int(1..)),
            Fault::KillReplica => scene.restart(replica, testkit::Server::kill),
            Fault::FreezeReplica => scene.freeze(replica),
            Fault::CutReplication => scene.cut_replication(),
            Fault::Snapshot => scene.snapshot(),
            Fault::StopPrimary => scene.restart(primary, testkit::Server::shut_down),
            Fault::HandOver => scene.hand_over(),
            Fault::Reshard => scene.reshard(others[pick % others.len()]),
            Fault::ReshardAtomically => scene.reshard_atomically(others[pick % others.len()]),
            Fault::KillPrimary => scene.restart(primary, testkit::Server::kill),
            Fault::KillAndFailOver => scene.kill_and_fail_over(),
            Fault::LagAndFailOver => scene.lag_and_fail_over(),
            Fault::FreezeAndFailOver => scene.freeze_and_fail_over(),
            Fault::ForceFailover => scene.force_failover(),
            Fault::UnplannedFailover => unreachable!("no configuration lists it"),
        }
    }
}

pub(super) struct Scene<'a> {
    pub deployment: &'a mut Deployment,
    pub shard: Shard,
    pub tag: &'a str,
    pub length: Duration,
    pub cure: Cure,
}

impl Scene<'_> {
    fn freeze(&mut self, port: u16) -> bool {
        self.deployment.node(port).freeze();
        let stalled = self.goes_unanswered(port, "PING");
        self.deployment.node(port).thaw();
        stalled
    }

    fn pause_writes(&self) -> bool {
        let port = self.shard.primary;
        ask(port, "CLIENT PAUSE 60000 WRITE");
        let stalled = self.goes_unanswered(port, &format!("DEL {}absent", self.tag));
        ask(port, "CLIENT UNPAUSE");
        stalled
    }

    /// Takes the length of the fault to find out.
    fn goes_unanswered(&self, port: u16, line: &str) -> bool {
        Connection::open(port).is_ok_and(|mut connection| connection.call(line, self.length).is_err())
    }

    fn fill_memory(&self) -> bool {
        let port = self.shard.primary;
        let refusals = || Info::ask(port, "INFO errorstats").text("errorstat_OOM").map(str::to_owned);
        let before = refusals();
        ask(port, "CONFIG SET maxmemory 1");
        std::thread::sleep(self.length);
        ask(port, "CONFIG SET maxmemory 0");
        refusals() != before
    }

    fn restart(&mut self, port: u16, end: fn(&mut testkit::Server)) -> bool {
        let run_id = || Info::ask(port, "INFO server").text("run_id").map(str::to_owned);
        let before = run_id();
        end(self.deployment.node(port));
        self.deployment.node(port).restart();
        before.is_some() && run_id() != before
    }

    fn cut_replication(&self) -> bool {
        let resyncs = || Info::ask(self.shard.primary, "INFO stats").number("sync_partial_ok");
        let before = resyncs();
        ask(self.shard.primary, "CLIENT KILL TYPE replica");
        within(EFFECT_PATIENCE, || resyncs() > before)
    }

    /// Gives a later restart a rewritten AOF, or a stale RDB, to load.
    fn snapshot(&self) -> bool {
        let info = || Info::ask(self.shard.primary, "INFO persistence");
        let (line, done, busy) = match info().number("aof_enabled") {
            Some(1) => ("BGREWRITEAOF", "aof_rewrites", "aof_rewrite_in_progress"),
            _ => ("BGSAVE", "rdb_saves", "rdb_bgsave_in_progress"),
        };
        let before = info().number(done);
        ask(self.shard.primary, line);
        within(EFFECT_PATIENCE, || info().number(done) > before && info().number(busy) == Some(0))
    }
}
