//! The server faults. Each says whether it was seen to take effect.

use std::time::Duration;

use testkit::Reply;
use testkit::network::Stops;

use super::scene::Scene;
use super::{Deployment, Shard, within};
use crate::client::World;
use crate::wire::{Connection, Info, ask};

/// How long a fault may take to show.
pub(super) const EFFECT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
pub enum Fault {
    FreezePrimary,
    PauseWrites,
    FillMemory,
    Evict,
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
    FreezeBothReplicas,
    RestartReplicaEmpty,
    RestartReplicaStale,
    OrdinaryFailover,
    RestartPrimaryEmpty,
    RestartPrimaryStale,
    RestartTwoEmpty,
    FreezeReplicaAndFailOver,
    PromoteLaggard,
    PromoteTwice,
    PromoteBesideEmptyReplica,
    PromoteAfterMissedFailover,
    CutOffPrimary,
    CutOffWithReplica,
    TakeOverBesideReplica,
    ReshardInGrace,
    ReshardAndLoseTarget,
    ForeignReplica,
    CutOffWitnesses,
    PowerLoss,
    FailOverToOtherClock,
    CutOneWay,
    ReplaceBehindWitnesses,
    /// Not injected: the deployment took a stall for a failure.
    UnplannedFailover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Impact {
    /// The keys stay where they are.
    Stall,
    /// The keys go, whole, to another server or another run of this one.
    Move,
    /// Writes that no replica had yet are lost.
    Tail,
    /// Any acknowledged write can be lost.
    Loss,
    /// Besides, the old primary can go on answering beside the new one.
    Split,
}

/// From the start of a fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    None,
    /// Until 5 s after its end.
    Brief,
    /// Until a grace after its end.
    Grace,
    /// Until 10 s and a grace after the promotion.
    Failover,
}

impl Fault {
    pub fn impact(self) -> Impact {
        match self {
            Self::FreezePrimary | Self::PauseWrites | Self::FillMemory | Self::KillConnections => Impact::Stall,
            Self::KillReplica | Self::FreezeReplica | Self::CutReplication | Self::Snapshot => Impact::Stall,
            Self::StopPrimary | Self::HandOver | Self::Reshard | Self::ReshardAtomically => Impact::Move,
            Self::FreezeBothReplicas | Self::RestartReplicaEmpty | Self::RestartReplicaStale => Impact::Stall,
            Self::Evict | Self::ForeignReplica | Self::CutOffWitnesses => Impact::Stall,
            Self::PowerLoss | Self::FailOverToOtherClock => Impact::Loss,
            Self::CutOneWay | Self::ReplaceBehindWitnesses => Impact::Split,
            Self::OrdinaryFailover => Impact::Tail,
            Self::KillPrimary | Self::KillAndFailOver | Self::LagAndFailOver => Impact::Loss,
            Self::RestartPrimaryEmpty | Self::RestartPrimaryStale | Self::RestartTwoEmpty => Impact::Loss,
            Self::PromoteLaggard | Self::PromoteBesideEmptyReplica | Self::FreezeReplicaAndFailOver => Impact::Loss,
            Self::ReshardInGrace | Self::ReshardAndLoseTarget => Impact::Loss,
            Self::PromoteTwice | Self::PromoteAfterMissedFailover => Impact::Split,
            Self::CutOffPrimary | Self::CutOffWithReplica | Self::TakeOverBesideReplica => Impact::Split,
            Self::FreezeAndFailOver | Self::ForceFailover | Self::UnplannedFailover => Impact::Split,
        }
    }

    /// Whether it is meant to give its shard another primary.
    pub fn promotes(self) -> bool {
        let restarts = [Self::KillPrimary, Self::RestartPrimaryEmpty, Self::RestartPrimaryStale, Self::RestartTwoEmpty];
        self == Self::HandOver
            || (self.impact() >= Impact::Tail && self != Self::PowerLoss && !restarts.contains(&self))
    }

    /// For how long the defaults may refuse a short lease.
    pub fn pause(self) -> Pause {
        match self {
            Self::HandOver | Self::Reshard | Self::ReshardAtomically => Pause::Brief,
            Self::KillPrimary | Self::CutOffWitnesses => Pause::Brief,
            Self::PowerLoss => Pause::Grace,
            _ if self.promotes() => Pause::Failover,
            _ => Pause::None,
        }
    }
}

/// One fault, with all that the seed decides about it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blow {
    pub fault: Fault,
    /// It strikes the shard that serves this hash tag.
    pub tag: &'static str,
    pub length: Duration,
    /// Which replica, or which other primary.
    pub pick: usize,
    /// Which of two forms the fault takes.
    pub coin: bool,
}

impl Blow {
    /// Whether it took effect, and when a replica took over. Leaves every server running.
    pub fn strike(self, deployment: &mut Deployment, shards: &[Shard], world: &World) -> (bool, Option<i64>) {
        let Self { fault, tag, length, pick, coin } = self;
        let shard = deployment.shard_of(tag, shards).clone();
        let others: Vec<_> = shards.iter().filter(|&other| *other != shard).collect();
        let target = || others[pick % others.len()];
        let [replica, sibling] = [0, 1].map(|next| shard.replicas[(pick % 2 + next) % shard.replicas.len()]);
        let primary = shard.primary;
        let mut scene =
            Scene { deployment, world, shard, tag, length, replica, sibling, coin, promoted_us: None.into() };
        scene.note(format!("{self:?} strikes {:?}", scene.shard));
        let took_effect = match fault {
            Fault::FreezePrimary => scene.freeze(&[primary]),
            Fault::PauseWrites => scene.pause_writes(),
            Fault::FillMemory => scene.fill_memory(),
            Fault::Evict => scene.evict(),
            Fault::KillConnections => matches!(ask(primary, "CLIENT KILL TYPE normal"), Reply::Int(1..)),
            Fault::KillReplica => scene.restart(replica, testkit::Server::kill),
            Fault::FreezeReplica => scene.freeze(&[replica]),
            Fault::CutReplication => scene.cut_replication(),
            Fault::Snapshot => scene.snapshot(),
            Fault::StopPrimary => scene.restart(primary, testkit::Server::shut_down),
            Fault::HandOver => scene.hand_over(),
            Fault::Reshard => scene.reshard(target().primary),
            Fault::ReshardAtomically => scene.reshard_atomically(target().primary),
            Fault::KillPrimary => scene.restart(primary, testkit::Server::kill),
            Fault::KillAndFailOver => scene.kill_and_fail_over(),
            Fault::LagAndFailOver => scene.lag_and_fail_over(),
            Fault::FreezeAndFailOver => scene.freeze_and_fail_over(),
            Fault::ForceFailover => scene.force_failover(),
            Fault::FreezeBothReplicas => scene.freeze(&[replica, sibling]),
            Fault::RestartReplicaEmpty => scene.restart_empty(&[replica]),
            Fault::RestartReplicaStale => scene.restart_stale(replica),
            Fault::OrdinaryFailover => scene.time_failover(),
            Fault::RestartPrimaryEmpty => scene.restart_empty(&[primary]),
            Fault::RestartPrimaryStale => scene.restart_stale(primary),
            Fault::RestartTwoEmpty => scene.restart_empty(&[primary, replica]),
            Fault::FreezeReplicaAndFailOver => scene.freeze_replica_and_fail_over(),
            Fault::PromoteLaggard => scene.promote_laggard(),
            Fault::PromoteTwice => scene.promote_twice(),
            Fault::PromoteBesideEmptyReplica => scene.promote_beside_empty_replica(),
            Fault::PromoteAfterMissedFailover => scene.promote_after_missed_failover(),
            Fault::CutOffPrimary => scene.cut_off_primary(Stops::All),
            Fault::CutOffWithReplica => scene.cut_off_with_replica(),
            Fault::TakeOverBesideReplica => scene.take_over_beside_replica(),
            Fault::ReshardInGrace => scene.reshard_in_grace(target().primary),
            Fault::ReshardAndLoseTarget => scene.reshard_and_lose_target(target()),
            Fault::ForeignReplica => scene.follow_as_tool(),
            Fault::CutOffWitnesses => scene.cut_off_witnesses(),
            Fault::PowerLoss => scene.restart(primary, testkit::Server::lose_power),
            Fault::FailOverToOtherClock => scene.fail_over_to_other_clock(),
            Fault::CutOneWay => scene.cut_off_primary([Stops::Outbound, Stops::Inbound][pick / 2 % 2]),
            Fault::ReplaceBehindWitnesses => scene.cut_off_primary(Stops::Witnesses),
            Fault::UnplannedFailover => unreachable!("no configuration lists it"),
        };
        (took_effect, scene.promoted_us.get())
    }
}

impl Scene<'_> {
    fn freeze(&mut self, ports: &[u16]) -> bool {
        ports.iter().for_each(|&port| self.deployment.node(port).freeze());
        let stalled = self.goes_unanswered(ports[0], "PING");
        ports.iter().for_each(|&port| self.deployment.node(port).thaw());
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

    /// The policy takes only keys with a TTL: every lock, and not the counter.
    fn evict(&self) -> bool {
        let port = self.shard.primary;
        let evictions = || Info::ask(port, "INFO stats").number("evicted_keys");
        let before = evictions();
        ask(port, "CONFIG SET maxmemory-policy volatile-lru");
        self.fill_memory();
        ask(port, "CONFIG SET maxmemory-policy noeviction");
        evictions() > before
    }

    fn restart(&mut self, port: u16, end: fn(&mut testkit::Server)) -> bool {
        let run_id = || Info::ask(port, "INFO server").text("run_id").map(str::to_owned);
        let before = run_id();
        let node = self.deployment.node(port);
        end(node);
        if node.pid().is_none() {
            node.restart();
        }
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
