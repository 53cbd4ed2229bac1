//! Redis's replication in outline: streams, links, partial and full syncs, and acknowledgements.

use lock_engine::safety::{Answer, Beat, Heard, Link, Report};
use lock_engine::{Notice, SECOND};

use super::flaw::Flaw;
use super::node::{Wire, Write};
use super::world::World;

impl World<'_> {
    pub fn can_talk(&self, a: usize, b: usize) -> bool {
        self.is_awake(a) && self.is_awake(b) && self.cuts[a.min(b)][a.max(b)] <= self.now.steady
    }

    /// Two round trips to every replica that can be reached.
    pub fn replicate(&mut self) {
        for replica in self.awake() {
            let primary = self.nodes[replica].primary;
            if self.nodes[replica].is_primary() || !self.nodes[primary].is_primary() || !self.can_talk(replica, primary)
            {
                continue;
            }
            if !self.is_linked(replica, primary) {
                self.connect(replica, primary);
            }
            for _ in 0..2 {
                self.report(primary);
                self.deliver(primary, replica);
            }
            self.report(primary);
        }
    }

    pub fn is_linked(&self, replica: usize, primary: usize) -> bool {
        self.nodes[primary].wires.iter().any(|wire| wire.replica == replica && wire.is_open)
    }

    pub fn connect(&mut self, replica: usize, primary: usize) {
        self.leave(replica);
        self.flush(primary);
        let (now, theirs, ours) = (self.now, &self.nodes[primary].stream, &self.nodes[replica].stream);
        let is_partial = ours.last().is_some_and(|(id, _)| theirs.get(ours.len() - 1).is_some_and(|it| it.0 == *id));
        if !is_partial {
            self.nodes[replica].stream = theirs.clone();
            let locks = self.nodes[primary].keyspace.locks.clone();
            let lost_until = self.nodes[replica].sync_in_full(locks, now);
            if self.deployment.confirms && self.flaw != Some(Flaw::LostHoldsUnnoticed) {
                self.nodes[replica].notice(Notice::LostPromises(lost_until), now);
            }
        }
        self.trace(format_args!("{replica} follows {primary}, partial: {is_partial}"));
        self.nodes[replica].notice(Notice::PrimaryLink { is_up: true }, now);
        self.nodes[primary].wires.retain(|wire| wire.replica != replica);
        self.nodes[primary].wires.push(Wire { replica, is_open: true, acked: 0 });
        self.nodes[primary].notice(Notice::Link { is_online: true }, now);
    }

    /// The replica closes its link. A primary that it can reach notices at once.
    pub fn leave(&mut self, replica: usize) {
        let now = self.now;
        self.nodes[replica].notice(Notice::PrimaryLink { is_up: false }, now);
        for primary in 0..self.nodes.len() {
            self.nodes[primary]
                .wires
                .iter_mut()
                .filter(|wire| wire.replica == replica)
                .for_each(|it| it.is_open = false);
            if self.can_talk(replica, primary) {
                self.drop_wire(primary, replica);
            }
        }
    }

    pub fn drop_wire(&mut self, primary: usize, replica: usize) {
        let (now, node) = (self.now, &mut self.nodes[primary]);
        if let Some(position) = node.wires.iter().position(|wire| wire.replica == replica) {
            node.wires.remove(position);
            node.notice(Notice::Link { is_online: false }, now);
        }
    }

    /// The replica applies what it lacks, or now and then only a part of it, and acknowledges.
    pub fn deliver(&mut self, primary: usize, replica: usize) {
        if !self.is_linked(replica, primary) {
            return;
        }
        let (now, from, all) = (self.now, self.nodes[replica].stream.len(), self.nodes[primary].stream.len());
        let end = if self.rng.u8(..16) == 0 { self.rng.usize(from..=all) } else { all };
        // A real replica's acknowledgement of each second is of whole writes to the socket, so never a roll call's answer.
        let mut acked = (now.steady % SECOND == 0 && end == all).then_some(from as u64).filter(|_| from == all);
        for position in from..end {
            let entry = self.nodes[primary].stream[position].clone();
            let node = &mut self.nodes[replica];
            node.stream.push(entry.clone());
            match entry.1 {
                Write::Batch(key, batch) => {
                    node.engine.handle_batch(&mut node.keyspace, &key, &batch, Some(now.wall)).expect("it applies");
                    node.keyspace.batches.clear();
                }
                Write::Beat(beat) => {
                    let heard = node.engine.handle_beat(&beat, now).expect("it can be read");
                    let question = Beat::decode(&beat).and_then(|beat| beat.question);
                    match (heard, question.filter(|_| self.flaw == Some(Flaw::AnyFailoverIsPlanned))) {
                        (Heard::HangUp, _) => return self.leave(replica),
                        (Heard::Acknowledge, None) | (_, Some((Answer::WasPrimary, _))) => {
                            acked = Some(position as u64)
                        }
                        _ => {}
                    }
                }
            }
        }
        let wire = self.nodes[primary].wires.iter_mut().find(|wire| wire.replica == replica).expect("they are linked");
        wire.acked = wire.acked.max(acked.unwrap_or(0));
    }

    fn write(&mut self, node: usize, write: Write) {
        self.last_write += 1;
        self.nodes[node].stream.push((self.last_write, write));
    }

    pub fn flush(&mut self, node: usize) {
        for (key, batch) in std::mem::take(&mut self.nodes[node].keyspace.batches) {
            self.write(node, Write::Batch(key, batch));
        }
    }

    /// What the module does between commands.
    pub fn report(&mut self, index: usize) {
        if !self.nodes[index].is_primary() {
            return;
        }
        self.flush(index);
        let (now, count, node) = (self.now, self.nodes.len(), &mut self.nodes[index]);
        if !node.engine.poll_report(now.steady) {
            return;
        }
        let link = |replica: usize, acked| Link {
            address: (Default::default(), replica as i64 + 1),
            acked,
            has_answered: false,
        };
        let links = match self.flaw {
            Some(Flaw::LongDoesNotWait | Flaw::CutDoesNotWait) => {
                (0..count).filter(|&other| other != index).map(|other| link(other, u64::MAX)).collect()
            }
            _ => node.wires.iter().map(|wire| link(wire.replica, wire.acked)).collect(),
        };
        let report = Report { offset: node.offset(), links, arrivals: 0, has_locks: true };
        if let Some(beat) = node.engine.handle_report(report, true, now) {
            self.write(index, Write::Beat(beat.encode()));
        }
        for _ in 0..self.nodes[index].engine.poll_roll_call(now.steady) {
            let node = &mut self.nodes[index];
            let beat = node.engine.handle_question(node.offset()).expect("a beat");
            self.write(index, Write::Beat(beat.encode()));
        }
    }
}
