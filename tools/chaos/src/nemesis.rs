//! Injects the server faults one at a time, and audits the deployment after each.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::check::idle_tags;
use crate::client::World;
use crate::config::{Cure, Topology};
use crate::history::{Injection, Span, now_us};
use crate::keys::TAGS;
use crate::servers::{Blow, Deployment, Fault, Shard, audit, eventually, grants_long, within};

/// How long waiters and locks get to drain once a fault has ended. No lease is as long.
pub const DRAIN_PATIENCE: Duration = Duration::from_secs(30);
/// After a failover, long leases and tightenings are back within this time.
pub const WRITE_OFF_PATIENCE: Duration = Duration::from_secs(75);
const TRIES_PER_FAULT: usize = 10;
/// For 2 s, Redis Cluster lets a node win again with the votes of its last election, in an epoch that nobody accepts.
/// Its next election is two failovers away.
const REST_AFTER_ELECTION: Duration = Duration::from_secs(1);

pub fn schedule(faults: &[Fault], rounds: usize, rng: &mut Rng) -> Vec<Blow> {
    (0..rounds).flat_map(|_| round(faults.to_vec(), rng)).collect()
}

/// Each fault once, so that a shorter run's schedule is the start of a longer one's.
fn round(mut faults: Vec<Fault>, rng: &mut Rng) -> Vec<Blow> {
    rng.shuffle(&mut faults);
    let blow = |fault| Blow {
        fault,
        tag: TAGS[rng.usize(..TAGS.len())],
        // Too short for a frozen server to be taken for dead.
        length: Duration::from_millis(rng.u64(200..=650)),
        pick: rng.usize(..),
        coin: rng.bool(),
    };
    faults.into_iter().map(blow).collect()
}

pub struct Nemesis<'a> {
    deployment: &'a mut Deployment,
    world: &'a World,
    /// As they were at `settled_us`.
    shards: Vec<Shard>,
    settled_us: i64,
}

impl<'a> Nemesis<'a> {
    pub fn new(deployment: &'a mut Deployment, world: &'a World) -> Self {
        let shards = deployment.settle();
        Self { deployment, world, shards, settled_us: now_us() }
    }

    /// Spreads the blows over at least that many operations.
    pub fn inject_all(&mut self, blows: &[Blow], operations: u64) {
        self.deployment.await_service(&self.shards);
        for (number, blow) in (1..).zip(blows) {
            self.await_operations((operations * number).div_ceil(blows.len() as u64));
            self.settle(0);
            for _ in 0..TRIES_PER_FAULT {
                if self.inject(blow) {
                    break;
                }
            }
        }
        self.settle(0);
    }

    /// However slow the machine, as long as the clients get somewhere.
    fn await_operations(&self, due: u64) {
        let operations = || self.world.recorder.lock().operations;
        while let done = operations()
            && done < due
        {
            eventually("the clients make progress", || operations() > done);
        }
    }

    fn inject(&mut self, blow: &Blow) -> bool {
        // After a failover, long leases are back later than short ones. Now and then the next one waits for them.
        if self.world.cure == Cure::Defaults && blow.fault.promotes() && blow.pick.is_multiple_of(5) {
            let primary = self.deployment.shard_of(blow.tag, &self.shards).primary;
            assert!(within(WRITE_OFF_PATIENCE, || grants_long(primary, blow.tag)), "long leases never came back");
        }
        let (fault, recorder, from_us) = (blow.fault, &self.world.recorder, now_us());
        let (took_effect, promoted_us) = blow.strike(self.deployment, &self.shards, self.world);
        let ended_us = promoted_us.unwrap_or_else(now_us);
        self.settle(fault.promotes().into());
        let (span, settled) = (Span::since(from_us), Instant::now());
        recorder.lock().injections.push(Injection { fault, span, ended_us, took_effect });
        // At once, because a replica's mistake is gone when the lease is; and again when the clients are back.
        self.shards.iter().for_each(|shard| audit::compare_digests(shard, recorder));
        self.deployment.await_service(&self.shards);
        audit::find_stuck_waiters(recorder, self.settled_us, DRAIN_PATIENCE);
        within(DRAIN_PATIENCE, || idle_tags(&recorder.lock(), Span::since(span.until_us)).is_empty());
        self.settle(0);
        audit::compare_digests(self.deployment.shard_of(blow.tag, &self.shards), recorder);
        if fault.promotes() && self.deployment.topology() == Topology::Cluster {
            std::thread::sleep(REST_AFTER_ELECTION.saturating_sub(settled.elapsed()));
        }
        took_effect
    }

    /// Records a change of primary beyond the `planned` ones as the fault that it is.
    fn settle(&mut self, planned: usize) {
        let shards = self.deployment.settle();
        if shards.iter().filter(|shard| !self.shards.contains(shard)).count() > planned {
            let (fault, span) = (Fault::UnplannedFailover, Span::since(self.settled_us));
            self.world.recorder.lock().injections.push(Injection {
                fault,
                span,
                ended_us: span.until_us,
                took_effect: true,
            });
        }
        (self.shards, self.settled_us) = (shards, now_us());
    }
}
