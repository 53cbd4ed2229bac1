//! The faults that make a replica the primary.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use testkit::Sentinel;

use super::fault::EFFECT_PATIENCE;
use super::scene::Scene;
use super::{eventually, is_primary, offset, within};
use crate::config::{Cure, Topology};
use crate::history::now_us;
use crate::wire::{Info, ask, ask_sentinel};
use testkit::network::PROXY;

/// Long enough for a cluster to have given up on a manual failover.
const MANUAL_PATIENCE: Duration = Duration::from_secs(6);

impl Scene<'_> {
    /// The primary stops writing until the replica has everything.
    pub fn hand_over(&self) -> bool {
        if self.deployment.topology() == Topology::Cluster {
            ask(self.shard.replicas[0], "CLUSTER FAILOVER");
            return within(MANUAL_PATIENCE, || self.promoted());
        }
        if let Some(sentinel) = self.deployment.sentinels().first() {
            return self.hand_over_by(sentinel.port());
        }
        ask(self.shard.primary, "FAILOVER");
        eventually("FAILOVER ends", || {
            Info::ask(self.shard.primary, "INFO replication").text("master_failover_state") == Some("no-failover")
        });
        // The new roles must outlive a restart.
        self.deployment.nodes().iter().for_each(|node| node.client().ok("CONFIG REWRITE"));
        self.promoted()
    }

    /// The steps in docs/operations.md.
    fn hand_over_by(&self, sentinel: u16) -> bool {
        let primary = self.shard.primary;
        // A tool that has followed it lately might be a node that can be promoted, for all that the module knows.
        if Info::ask(primary, "INFO lock").number("lock_awaited_replicas") > Some(self.shard.replicas.len() as i64) {
            ask(primary, "LOCK.RESUME");
        }
        ask(primary, "CONFIG SET repl-ping-replica-period 1000000");
        ask(primary, "CLIENT PAUSE 60000 WRITE");
        eventually("the replicas catch up", || self.shard.replicas.iter().all(|&port| offset(port) >= offset(primary)));
        let named = || ask_sentinel(sentinel).filter(|&port| port != primary);
        let is_ordered = ask(sentinel, &format!("SENTINEL FAILOVER {}", Sentinel::SERVICE)) == "OK";
        if let Some(successor) = (is_ordered && within(MANUAL_PATIENCE, || named().is_some())).then(named).flatten() {
            self.deployment.repoint(primary, successor);
        }
        for line in ["CONFIG SET repl-ping-replica-period 1", "CONFIG REWRITE", "CLIENT UNPAUSE"] {
            ask(primary, line);
        }
        is_ordered && within(MANUAL_PATIENCE, || self.promoted())
    }

    /// The replicas' clocks are ahead or behind by the length of the fault, until the successor is in its grace.
    pub fn fail_over_to_other_clock(&mut self) -> bool {
        let shift =
            |scene: &Self, us| scene.shard.replicas.iter().for_each(|&port| scene.deployment.clock(port).shift(us));
        // With no grace, setting the clock right again would alter leases that are running.
        let sign = if self.world.cure == Cure::None { 0 } else { [1, -1][usize::from(self.coin)] };
        let us = self.length.as_micros() as i64 * sign;
        shift(self, us);
        self.note(format!("the replicas' clocks differ by {us} us"));
        self.linger();
        self.kill_and_fail_over();
        std::thread::sleep(Duration::from_secs(4));
        shift(self, 0);
        true
    }

    pub fn kill_and_fail_over(&mut self) -> bool {
        self.kill(self.shard.primary);
        self.hastily(&[self.shard.primary], |scene| eventually("a replica is promoted", || scene.promoted()));
        self.rejoin(false);
        true
    }

    /// The frozen replica wakes to a stream from a dead primary, and to a sibling that has taken over.
    pub fn freeze_replica_and_fail_over(&mut self) -> bool {
        let (primary, frozen) = (self.shard.primary, self.replica);
        self.deployment.node(frozen).freeze();
        self.note(format!("froze {frozen}"));
        self.await_grant(primary);
        self.kill(primary);
        let promoted = self.hastily(&[primary, frozen], |scene| within(EFFECT_PATIENCE, || scene.leads(scene.sibling)));
        self.deployment.node(frozen).thaw();
        self.note(format!("thawed {frozen}"));
        if promoted {
            self.attach(frozen, self.sibling);
        }
        self.rejoin(false);
        promoted
    }

    /// The primary dies with writes that no replica has, and is replaced while their leases still run.
    pub fn lag_and_fail_over(&mut self) -> bool {
        let (primary, replicas) = (self.shard.primary, self.shard.replicas.clone());
        let offset = || offset(primary);
        // Freezing alone loses nothing: the stream would wait in the socket.
        replicas.iter().for_each(|&port| self.deployment.node(port).freeze());
        ask(primary, "CLIENT KILL TYPE replica");
        let cut_at = offset();
        std::thread::sleep(self.length / 2);
        let lost_writes = offset() > cut_at;
        self.deployment.node(primary).kill();
        replicas.iter().for_each(|&port| self.deployment.node(port).thaw());
        eventually("a replica is promoted", || self.force_failover());
        self.rejoin(false);
        lost_writes
    }

    /// The old primary wakes up, and goes on answering until it hears of the new one.
    pub fn freeze_and_fail_over(&mut self) -> bool {
        self.deployment.node(self.shard.primary).freeze();
        let promoted = self.hastily(&[self.shard.primary], |scene| within(EFFECT_PATIENCE, || scene.promoted()));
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

    /// Restarts the old primary. Under Sentinel it is a primary again until it is told otherwise, unless it is
    /// `told` first.
    pub(super) fn rejoin(&mut self, told: bool) {
        let successor = self.deployment.sentinels().first().map(|sentinel| ask_sentinel(sentinel.port()));
        let node = self.deployment.node(self.shard.primary);
        if let Some(port) = successor.filter(|_| told) {
            let mut config = File::options().append(true).open(node.dir().join("redis.conf")).expect("its redis.conf");
            writeln!(config, "\nreplicaof {PROXY} {}", port.expect("Sentinel answers")).expect("a line is added");
        }
        self.start(self.shard.primary);
    }

    /// Lets the deployment give up on the `victims` quickly, for as long as `work` takes.
    pub(super) fn hastily<T>(&mut self, victims: &[u16], work: impl FnOnce(&mut Self) -> T) -> T {
        self.deployment.set_hasty(true, victims);
        let result = work(self);
        self.deployment.set_hasty(false, victims);
        result
    }

    pub(super) fn promoted(&self) -> bool {
        let is_promoted = self.shard.replicas.iter().any(|&port| self.leads(port));
        self.promoted_us.set(self.promoted_us.get().or(is_promoted.then(now_us)));
        is_promoted
    }

    /// It is a primary, and no Sentinel would send a client elsewhere.
    fn leads(&self, port: u16) -> bool {
        is_primary(port)
            && self.deployment.sentinels().iter().all(|sentinel| ask_sentinel(sentinel.port()) == Some(port))
    }
}
