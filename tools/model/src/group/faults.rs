//! The faults. They come at random and overlap, and any replica may be promoted at any time.

use lock_engine::safety::{Beat, Status};
use lock_engine::{Micros, Notice, SECOND};

use super::flaw::Flaw;
use super::node::{Disk, Write};
use super::world::{System, World};

/// In seconds. They lie on both sides of the lead, the grace and the write-off.
const LENGTHS: [u64; 7] = [1, 4, 8, 20, 40, 70, 130];

impl World<'_> {
    pub fn maybe_strike(&mut self) {
        // Faults come in clusters, with time between them for a grace to end.
        let is_stormy = (self.now.steady / (20 * SECOND)).is_multiple_of(4);
        if self.rng.u32(..if is_stormy { 20 } else { 240 }) > 0 {
            return;
        }
        self.tally.faults += 1;
        let (count, primary) = (self.nodes.len(), self.named[self.named.len() - 1]);
        let other = (primary + self.rng.usize(1..count)) % count;
        let (node, witness) = (if self.rng.bool() { primary } else { other }, self.rng.usize(..self.witnesses.len()));
        let until = self.now.steady + LENGTHS[self.rng.usize(..LENGTHS.len())] * SECOND;
        let (kind, seconds) = (self.rng.u8(..13), (until - self.now.steady) / SECOND);
        self.trace(format_args!("fault {kind}: node {node}, other {other}, witness {witness}, for {seconds} s"));
        match kind {
            0 => self.nodes[node].stalled_until = until,
            1 | 2 => self.cut_link(primary, other, until),
            3 => self.isolate(node, until),
            4 => self.witnesses[witness].deaf_until = until,
            5 => self.witnesses[witness].cut_until[node] = until,
            6 => self.fail_over(other),
            7 => {
                self.isolate(primary, until);
                self.fail_over(other);
            }
            8 => {
                self.nodes[primary].stalled_until = until;
                self.fail_over(other);
            }
            9 => self.hand_over(primary, other),
            10 => self.restart(node, Disk::Whole),
            11 => self.restart(node, Disk::PowerLost),
            _ => {
                // Only confirmed grants cover a lost directory, and for long holds only while every replica has them.
                let is_level = |node: usize| self.nodes[node].offset() + 2 >= self.nodes[primary].offset();
                let is_whole = (0..count).all(|it| it == primary || (self.is_linked(it, primary) && is_level(it)));
                if self.deployment.confirms
                    && is_whole
                    && self.nodes[primary].field("confirming_replicas", self.now) == 2
                {
                    self.restart(node, Disk::Empty);
                }
            }
        }
    }

    fn cut_link(&mut self, a: usize, b: usize, until: Micros) {
        self.cuts[a.min(b)][a.max(b)] = until;
        for (primary, replica) in [(a, b), (b, a)] {
            if self.rng.bool() {
                self.drop_wire(primary, replica);
            }
        }
    }

    /// Its clients still reach it.
    fn isolate(&mut self, node: usize, until: Micros) {
        (0..self.nodes.len()).filter(|&other| other != node).for_each(|other| self.cut_link(node, other, until));
        self.witnesses.iter_mut().for_each(|witness| witness.cut_until[node] = until);
    }

    fn restart(&mut self, node: usize, disk: Disk) {
        self.flush(node);
        for replica in
            self.nodes[node].wires.iter().filter(|wire| wire.is_open).map(|it| it.replica).collect::<Vec<_>>()
        {
            self.leave(replica);
        }
        self.leave(node);
        self.nodes[node].restart(disk, self.now);
        self.witnesses.iter_mut().for_each(|witness| witness.unread[node].clear());
    }

    /// Sentinel also names an old primary that was never demoted. A cluster elects only replicas.
    fn fail_over(&mut self, node: usize) {
        let now = self.now;
        if !self.is_awake(node) || (self.nodes[node].is_primary() && self.deployment.system == System::Cluster) {
            return;
        }
        if self.flaw == Some(Flaw::AlwaysInStep) {
            self.repeat_last_status(node);
        }
        if !self.nodes[node].is_primary() {
            self.leave(node);
            self.nodes[node].promote(now);
        }
        self.named.push(node);
        self.last_failover = now.steady;
        self.trace(format_args!("{node} is promoted"));
    }

    /// A planned failover. Sometimes a replica is left out of it.
    fn hand_over(&mut self, primary: usize, successor: usize) {
        if self.nodes[primary].is_primary() && self.is_linked(successor, primary) && self.can_talk(primary, successor) {
            self.flush(primary);
            self.deliver(primary, successor);
            self.fail_over(successor);
            for node in self.awake() {
                if node == primary || self.rng.u8(..4) > 0 {
                    self.point(node, successor);
                }
            }
        }
    }

    fn repeat_last_status(&mut self, index: usize) {
        let (now, node) = (self.now, &mut self.nodes[index]);
        let status =
            |(_, write): &(u64, Write)| if let Write::Beat(beat) = write { Beat::decode(beat)?.status } else { None };
        if let Some(status) = node.stream.iter().rev().find_map(status).filter(|_| !node.is_primary()) {
            let status = Some(Status { at: now.wall, is_leading: true, ..status });
            node.notice(Notice::PrimaryLink { is_up: true }, now);
            node.engine.handle_beat(&Beat { is_last: true, status, ..Beat::default() }.encode(), now);
        }
    }
}
