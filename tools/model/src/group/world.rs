//! A group, and one run of it.

use std::fmt::Arguments;

use fastrand::Rng;
use lock_engine::{ClientId, Micros, Notice, Now, SECOND, Settings};

use super::clients::Client;
use super::flaw::Flaw;
use super::node::Node;
use super::witnesses::Witness;

pub const GRACE: Micros = 15 * SECOND;
pub const STEP: Micros = SECOND / 4;
/// No fault comes before this, so that every node has met the others and has heard of a long promise.
const CALM: Micros = 30 * SECOND;
const LENGTH: Micros = 600 * SECOND;
const START: Now = Now { wall: 1_800_000_000 * SECOND, steady: 1000 * SECOND };

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Sentinel,
    Cluster,
}

#[derive(Clone, Copy)]
pub struct Deployment {
    pub name: &'static str,
    pub system: System,
    pub nodes: usize,
    pub confirms: bool,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub faults: u64,
    pub promises: u64,
    pub long_promises: u64,
    pub tightenings: u64,
    pub holds_through_failovers: u64,
    pub failovers_without_grace: u64,
}

pub struct World<'a> {
    pub deployment: Deployment,
    pub flaw: Option<Flaw>,
    pub rng: Rng,
    pub now: Now,
    pub nodes: Vec<Node>,
    pub witnesses: Vec<Witness>,
    /// The primary of each epoch.
    pub named: Vec<usize>,
    /// Until when two nodes cannot reach each other.
    pub cuts: [[Micros; 3]; 3],
    pub clients: Vec<Client>,
    pub last_write: u64,
    pub last_failover: Micros,
    pub violation: Option<String>,
    pub tally: &'a mut Tally,
    pub is_traced: bool,
}

impl<'a> World<'a> {
    pub fn new(deployment: Deployment, flaw: Option<Flaw>, seed: u64, tally: &'a mut Tally) -> Self {
        let confirm_replicas = deployment.confirms.into();
        let settings = Settings { failover_grace_ms: GRACE / 1000, confirm_replicas, ..Settings::DEFAULT };
        Self {
            deployment,
            flaw,
            rng: Rng::with_seed(seed),
            now: START,
            nodes: (0..deployment.nodes).map(|node| Node::new(settings, node == 0, START)).collect(),
            witnesses: Witness::all(deployment.system, START),
            named: vec![0],
            cuts: Default::default(),
            clients: Client::all(),
            last_write: 0,
            last_failover: 0,
            violation: None,
            tally,
            is_traced: false,
        }
    }

    pub fn run(mut self) -> Result<(), String> {
        while self.now.steady < START.steady + LENGTH && self.violation.is_none() {
            self.now = Now { wall: self.now.wall + STEP, steady: self.now.steady + STEP };
            if self.now.steady > START.steady + CALM {
                self.maybe_strike();
            }
            self.play_witnesses();
            self.awake().into_iter().for_each(|node| self.tick(node));
            self.play_clients(self.now.steady < START.steady + CALM);
            // A fault can come between a write and its replication.
            if self.rng.u8(..8) > 0 {
                self.replicate();
            }
        }
        self.violation.map_or(Ok(()), Err)
    }

    fn tick(&mut self, index: usize) {
        let (now, node) = (self.now, &mut self.nodes[index]);
        let was_in_grace = self.flaw == Some(Flaw::NoStrangers) && node.field("grace_ms_left", now) == STEP / 1000;
        node.notice(Notice::Tick, now);
        node.engine.handle_timeout(&mut node.keyspace, now);
        if now.steady % SECOND == 0 {
            node.sync(now);
        }
        if was_in_grace || (self.flaw == Some(Flaw::NoGrace) && node.field("grace_ms_left", now) * 1000 == GRACE) {
            drop(node.call(ClientId::MAX, "RESUME", now));
        }
        if self.is_traced
            && let Some(line) = node.engine.poll_log(now.steady)
        {
            self.trace(format_args!("node {index}: {line}"));
        }
        self.report(index);
    }

    pub fn is_awake(&self, node: usize) -> bool {
        self.nodes[node].stalled_until <= self.now.steady
    }

    pub fn awake(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.is_awake(node)).collect()
    }

    pub fn trace(&self, what: Arguments<'_>) {
        if self.is_traced {
            println!("{:7.2} {what}", (self.now.steady - START.steady) as f64 / 1e6);
        }
    }
}
