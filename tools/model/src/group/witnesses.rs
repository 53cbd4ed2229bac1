//! The failover system in outline: three Sentinels, or a cluster's two other primaries. Each hears of a failover when it
//! happens to, so they can disagree for any time.

use std::mem;

use lock_engine::safety::{ClusterView, Hello, JournalState, NodeId, Shard};
use lock_engine::{Engine, Micros, Notice, Now, SECOND, Settings, Slots};

use super::flaw::Flaw;
use super::world::{STEP, System, World};

/// The slots of the group's own shard. The others have one each.
const OURS: (u16, u16) = (2, 16383);

pub struct Witness {
    /// The latest epoch that it knows.
    pub epoch: usize,
    /// Until when it hears of no later one, and until when it cannot reach each node.
    pub deaf_until: Micros,
    pub cut_until: [Micros; 3],
    /// For each node, the epochs of the hellos that wait in the socket.
    pub unread: [Vec<usize>; 3],
    /// In a cluster, its own module.
    engine: Engine,
}

fn node_id(node: usize) -> NodeId {
    [b'0' + node as u8; 40]
}

fn voter_id(voter: usize) -> NodeId {
    [b'a' + voter as u8; 40]
}

fn view(own: (u16, u16), shard_size: usize, others: Vec<Shard>) -> ClusterView {
    let none = || Slots::of_ranges([]).expect("no slots");
    ClusterView {
        owned: Slots::of_ranges([own]).expect("slots"),
        leaving: none(),
        arriving: none(),
        shard_size,
        others,
    }
}

impl Witness {
    pub fn all(system: System, now: Now) -> Vec<Self> {
        let new = |_| {
            let mut engine = Engine::new(Settings::DEFAULT);
            engine.handle_notice(Notice::Promoted, now);
            engine.handle_notice(Notice::Journal(JournalState::Sound), now);
            Self { epoch: 0, deaf_until: 0, cut_until: [0; 3], unread: Default::default(), engine }
        };
        (0..if system == System::Sentinel { 3 } else { 2 }).map(new).collect()
    }
}

impl World<'_> {
    pub fn play_witnesses(&mut self) {
        for index in 0..self.witnesses.len() {
            if self.witnesses[index].deaf_until <= self.now.steady && self.rng.bool() {
                self.witnesses[index].epoch = self.named.len() - 1;
            }
            for node in 0..self.nodes.len() {
                if self.deployment.system == System::Sentinel {
                    self.send_hellos(index, node);
                }
                // A witness that knows better makes a node follow the primary, in its own time.
                let (witness, latest) = (&self.witnesses[index], self.named.len() - 1);
                if witness.epoch == latest && self.reaches(index, node) && self.rng.u8(..40) == 0 {
                    self.point(node, self.named[latest]);
                }
            }
        }
        if self.deployment.system == System::Cluster {
            self.awake().into_iter().for_each(|node| self.ask_voters(node));
        }
    }

    fn reaches(&self, witness: usize, node: usize) -> bool {
        self.is_awake(node) && self.witnesses[witness].cut_until[node] <= self.now.steady
    }

    pub fn point(&mut self, node: usize, primary: usize) {
        if node != primary && (self.nodes[node].is_primary() || self.nodes[node].primary != primary) {
            self.trace(format_args!("{node} is told to follow {primary}"));
            self.flush(node);
            if self.nodes[node].is_primary() {
                self.nodes[node].demote(self.now);
            }
            self.leave(node);
            self.nodes[node].primary = primary;
        }
    }

    /// The last epoch whose primary was this node.
    fn last_epoch_of(&self, node: usize) -> usize {
        self.named.iter().rposition(|&named| named == node).unwrap_or(0)
    }

    fn send_hellos(&mut self, index: usize, node: usize) {
        let (now, epoch) = (self.now, self.witnesses[index].epoch);
        let is_forged = self.flaw == Some(Flaw::NoLead) && !self.reaches(index, node) && self.is_awake(node);
        if (now.steady / STEP + 3 * index as u64).is_multiple_of(8) {
            let epoch = if is_forged { self.last_epoch_of(node) } else { epoch };
            self.witnesses[index].unread[node].push(epoch);
        }
        if !self.reaches(index, node) && !is_forged {
            return;
        }
        let mut unread = mem::take(&mut self.witnesses[index].unread[node]);
        // A Sentinel gives up on a silent connection, so the latest hellos may be lost.
        unread.truncate(self.rng.usize(1..=2 * unread.len().max(1)));
        for (position, &epoch) in unread.iter().enumerate() {
            let primary = self.named[epoch];
            let epoch = if self.flaw == Some(Flaw::EpochIgnored) { 0 } else { epoch as u64 };
            let hello =
                Hello::parse(format!("s,1,{index:040},0,locks,node,{primary},{epoch}").as_bytes()).expect("a hello");
            let age = if self.flaw == Some(Flaw::OldHellosCount) { (unread.len() - 1 - position) as u64 } else { 0 };
            if self.nodes[node].engine.wants_hellos() {
                let (hello, at) = (Box::new(hello), now.steady - 2 * SECOND * age);
                self.nodes[node].notice(Notice::Hello { hello, is_own: primary == node, at }, now);
            }
        }
    }

    fn ask_voters(&mut self, node: usize) {
        let now = self.now;
        if !self.nodes[node].engine.poll_view(now.steady) {
            return;
        }
        let voter = |index: usize| Shard { id: voter_id(index), epoch: 0, ranges: vec![(index as u16, index as u16)] };
        let own = view(OURS, self.nodes.len(), vec![voter(0), voter(1)]);
        for (to, question) in self.nodes[node].engine.handle_view(&own, |_| false, now) {
            let Some(index) = (0..2).find(|&index| to == Some(voter_id(index))) else { continue };
            let epoch = match self.reaches(index, node) {
                true => self.witnesses[index].epoch,
                false if self.flaw == Some(Flaw::NoVote) => self.last_epoch_of(node),
                false => continue,
            };
            let ours = Shard { id: node_id(self.named[epoch]), epoch: epoch as u64 + 1, ranges: vec![OURS] };
            let (theirs, engine) = (
                view((index as u16, index as u16), 1, vec![ours, voter(1 - index)]),
                &mut self.witnesses[index].engine,
            );
            engine.handle_notice(Notice::Told(node_id(node), question), now);
            for (_, reply) in engine.handle_view(&theirs, |_| false, now) {
                self.nodes[node].notice(Notice::Told(voter_id(index), reply), now);
            }
        }
    }
}
