//! Three nodes and one lock. Nothing moves unless an action moves it, so a node that no action names is dead, frozen or
//! cut off. Any node may be promoted at any time, whatever the others are doing.

use std::sync::Arc;

use lock_engine::Now;
use lock_engine::safety::Heard;

use super::flaw::Flaw;
use super::node::{GRACE, Node, Origin, Primary, RULE, TICK, Wire, Write};
use super::owners::{Hold, Owners, Tick};

pub const NODES: usize = 3;
/// Round trips in which a sound link is trusted and its replica hears so.
const VETTING: usize = 4;

/// What a restart finds on disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disk {
    Empty,
    /// All but the lock's last write.
    Stale,
    Whole,
}

/// What the primary still has of a replica's earlier links when a new one comes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OldLinks {
    Gone,
    Linger,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub flaw: Option<Flaw>,
    pub nodes: [Arc<Node>; NODES],
    pub owners: Owners,
    /// Of the primary that made the last promise.
    pub promised_by: Origin,
    pub tick: Tick,
    /// The engine only compares wall times with that of a loss of memory, so this moves only after one.
    wall: u64,
    last_id: u8,
    last_owner: u8,
}

impl World {
    /// Node 0 is the primary, and all three know that the lock is held.
    pub fn new(flaw: Option<Flaw>) -> Self {
        let hold = Hold { owner: 0, until: GRACE };
        let node = Arc::new(Node { stream: vec![(0, Write::Start), (0, Write::Hold(hold))], ..Node::default() });
        let nodes = [(); NODES].map(|()| node.clone());
        let (owners, promised_by) = (Owners::new(hold), Origin::First);
        let mut world = Self { flaw, nodes, owners, promised_by, tick: 0, wall: 1, last_id: 0, last_owner: 0 };
        world.promote(0);
        for replica in 1..NODES {
            world.connect(replica, 0, OldLinks::Gone);
            world.vet(0, replica);
        }
        world
    }

    /// Whether the node would write a grant or a renewal, as `rules/plan.rs` has it.
    pub fn may_promise(&self, node: usize, is_renewal: bool) -> bool {
        let quorum = &self.nodes[node].quorum;
        let ignores_grace = is_renewal && self.flaw == Some(Flaw::RenewalInGrace);
        quorum.online_count() >= RULE.replicas && (ignores_grace || quorum.grace_left(RULE, self.now().steady) == 0)
    }

    pub fn holder(&self, node: usize) -> Option<u8> {
        self.nodes[node].last_hold().filter(|(_, hold)| hold.until > self.tick).map(|(_, hold)| hold.owner)
    }

    /// The holder that this node knows, if any, releases; and a new owner asks.
    pub fn acquire(&mut self, node: usize) {
        if let Some(owner) = self.holder(node) {
            self.owners.release(owner);
            self.drop_promises(|hold| hold.owner == owner);
        }
        self.last_owner += 1;
        self.promise(node, self.last_owner);
    }

    /// The holder that this node knows renews, or acquires again.
    pub fn renew(&mut self, node: usize) {
        self.promise(node, self.holder(node).expect("there is a holder"));
    }

    fn promise(&mut self, node: usize, owner: u8) {
        let ttl = GRACE + Tick::from(self.flaw == Some(Flaw::TtlAboveGrace));
        let hold = Hold { owner, until: self.tick + ttl };
        let node = self.node(node);
        node.write(Write::Hold(hold));
        let offset = node.offset();
        node.as_primary().promises.push((offset, hold));
    }

    pub fn wait(&mut self, ticks: Tick) {
        self.tick += ticks;
        let tick = self.tick;
        self.drop_promises(|hold| hold.until <= tick);
        self.primaries().into_iter().for_each(|node| self.report(node, 0));
    }

    pub fn promote(&mut self, node: usize) {
        self.leave(node);
        self.last_id += 1;
        self.node(node).quorum.change_role();
        let (id, since) = (self.last_id, self.now().steady);
        let origin = match self.nodes[node].quorum.grace_left(RULE, since) {
            0 if id == 1 => Origin::First,
            0 => Origin::Successor,
            _ => Origin::LostMemory,
        };
        self.node(node).primary = Some(Primary { id, origin, since, ..Primary::default() });
        if self.nodes[node].stream.is_empty() {
            self.node(node).write(Write::Start);
        }
        self.report(node, 0);
    }

    /// It comes back in the role that it had.
    pub fn restart(&mut self, node: usize, disk: Disk) {
        self.leave(node);
        let kept = match disk {
            Disk::Empty => 0,
            Disk::Stale => self.nodes[node].last_hold().map_or(0, |(index, _)| index),
            Disk::Whole => usize::MAX,
        };
        self.node(node).stream.truncate(kept);
        self.node(node).quorum = Default::default();
        self.forget(node, Flaw::RestartForgetsNothing);
        if self.nodes[node].primary.is_some() {
            self.promote(node);
        }
    }

    /// `REPLICAOF`, or a reconnect.
    pub fn connect(&mut self, replica: usize, primary: usize, old_links: OldLinks) {
        self.leave(replica);
        if self.node(replica).primary.take().is_some() {
            self.node(replica).quorum.change_role();
        }
        if !self.nodes[replica].can_continue_with(&self.nodes[primary]) {
            self.node(replica).stream = self.nodes[primary].stream.clone();
            self.forget(replica, Flaw::SyncForgetsNothing);
        }
        let sent = self.nodes[replica].offset();
        let wires = &mut self.node(primary).as_primary().wires;
        wires.retain(|wire| wire.replica != replica || old_links == OldLinks::Linger);
        wires.push(Wire { replica, is_open: true, sent, acked: 0 });
        self.report(primary, 1);
    }

    pub fn vet(&mut self, primary: usize, replica: usize) {
        (0..VETTING).for_each(|_| self.round_trip(primary, replica));
    }

    /// A beat, all that the replica lacks, and its acknowledgement. A replica that hangs up connects again.
    pub fn round_trip(&mut self, primary: usize, replica: usize) {
        let wires = self.nodes[primary].wires();
        let wire = wires.iter().rposition(|wire| wire.replica == replica).expect("they are linked");
        self.beat(primary);
        while self.is_behind(primary, wire) {
            self.apply(primary, wire);
        }
        self.deliver_ack(primary, wire);
        if !self.nodes[primary].wires()[wire].is_open {
            self.connect(replica, primary, OldLinks::Gone);
        }
    }

    pub fn beat(&mut self, primary: usize) {
        let now = self.now();
        self.report(primary, 0);
        self.node(primary).beat(now);
    }

    pub fn is_behind(&self, primary: usize, wire: usize) -> bool {
        let Wire { replica, is_open, .. } = self.nodes[primary].wires()[wire];
        is_open && self.nodes[replica].offset() < self.nodes[primary].offset()
    }

    /// The replica applies one write and acknowledges it, even a challenge: Redis may do that before the link closes.
    pub fn apply(&mut self, primary: usize, wire: usize) {
        let (replica, now, flaw) = (self.nodes[primary].wires()[wire].replica, self.now(), self.flaw);
        let (id, write) = self.nodes[primary].stream[self.nodes[replica].stream.len()].clone();
        let (node, mut is_open) = (self.node(replica), true);
        if let Write::Beat(mut beat) = write.clone() {
            if flaw == Some(Flaw::StaleBeatClears) && beat.complete_at > 0 {
                beat.complete_at = now.wall;
            }
            is_open = node.quorum.hear(&beat, now) == Heard::Acknowledge || flaw == Some(Flaw::HangUpIgnored);
        }
        node.stream.push((id, write));
        let sent = node.offset();
        let wire = &mut self.node(primary).as_primary().wires[wire];
        (wire.sent, wire.is_open) = (sent, is_open);
    }

    /// It may have been on its way since before the replica left.
    pub fn deliver_ack(&mut self, primary: usize, wire: usize) {
        let wire = &mut self.node(primary).as_primary().wires[wire];
        wire.acked = wire.sent;
        self.report(primary, 0);
    }

    pub fn close(&mut self, primary: usize, wire: usize) {
        self.node(primary).as_primary().wires.remove(wire);
        self.report(primary, 0);
    }

    pub fn primaries(&self) -> Vec<usize> {
        (0..NODES).filter(|&node| self.nodes[node].primary.is_some()).collect()
    }

    fn report(&mut self, primary: usize, arrivals: usize) {
        let (now, flaw) = (self.now(), self.flaw);
        for hold in self.node(primary).report(arrivals, now, flaw) {
            self.owners.tell(hold, self.tick);
            self.promised_by = self.node(primary).as_primary().origin;
        }
    }

    fn forget(&mut self, node: usize, unless: Flaw) {
        let now = self.now();
        if self.flaw != Some(unless) {
            self.node(node).quorum.forget(now);
        }
        self.wall += 1;
    }

    /// The node's primary is not told.
    fn leave(&mut self, node: usize) {
        for primary in self.primaries() {
            if let Some(wire) = self.nodes[primary].wires().iter().position(|it| it.replica == node && it.is_open) {
                self.node(primary).as_primary().wires[wire].is_open = false;
            }
        }
    }

    fn drop_promises(&mut self, is_moot: impl Fn(&Hold) -> bool) {
        for primary in self.primaries() {
            self.node(primary).as_primary().promises.retain(|(_, hold)| !is_moot(hold));
        }
    }

    fn node(&mut self, node: usize) -> &mut Node {
        Arc::make_mut(&mut self.nodes[node])
    }

    fn now(&self) -> Now {
        Now { wall: self.wall, steady: u64::from(self.tick) * TICK }
    }
}
