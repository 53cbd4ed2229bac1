//! Finding the waiters that can never be served.
//!
//! A waiter *pins* the holds of the owners in its `HOLDING`, and a conversion pins its own hold: they stay until it is
//! served. Any other hold will be released. So the search plays the best future on a copy that has only the pinned holds:
//! it serves whoever the one rule admits, and takes away what they pinned. Serving one waiter never harms another that
//! could have been served before it, so the order does not matter, and whoever is left is stuck in every future. That
//! covers circles through a queue's order, semaphores and several keys, with no case for any of them.
//!
//! Some who are stuck only stand behind a deadlock. To tell, the newest that is left has its pins taken away. If that lets
//! it be served, it was waiting for itself, and it is the one to be told. Then the next newest, and so on.
//!
//! The work is linear in the waiters and holds of the keys concerned, and comes in steps. The copy leaves out whatever
//! came after the search began, and lacks whatever has gone since. Both can only hide a deadlock, until the next search;
//! one that is found was there at the beginning.

use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::admit::{self, Room};
use super::inspect;
use super::plan::Moment;
use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::fences::Fence;
use crate::parse::quoted;
use crate::server::{OpenKey, Server};
use crate::time::Micros;
use crate::value::{Hold, Limit, Load, Lock, Serial, Terms};
use crate::wait::budget::{self, Budget};
use crate::wait::waiter::{Turn, Waiter};

/// How many keys an error names.
const NAMED: usize = 8;

/// A line to look at, and the waiter whose being served led there.
type Wake = (usize, Option<usize>);

struct Node {
    waiter: Arc<Waiter>,
    lines: SmallVec<[usize; 1]>,
    /// How many of them do not admit it yet.
    barred: usize,
    pins: bool,
    /// For a conversion: whether its hold is there.
    has_hold: bool,
    served: Option<Wake>,
}

#[derive(Default)]
struct Line {
    key: Key,
    pinned: Lock,
    /// Those that are not served yet, by owner.
    conversions: BTreeMap<Bytes, usize>,
    queue: VecDeque<usize>,
    admits_first: bool,
}

#[derive(Default)]
struct Pin {
    count: usize,
    /// Where the owner has a hold.
    lines: Vec<usize>,
}

/// With how far it has got.
#[derive(Clone, Copy)]
enum Stage {
    Keys(Turn),
    Waiters(usize, Turn),
    Holds(usize, Serial),
    Play,
    Clear,
}

pub struct Search {
    /// The steady time and the last fence when it began.
    began: (Micros, Fence),
    stage: Stage,
    nodes: Vec<Node>,
    node_of: BTreeMap<Turn, usize>,
    lines: Vec<Line>,
    line_of: BTreeMap<Key, usize>,
    pins: BTreeMap<Bytes, Pin>,
    last_serial: Serial,
    wakes: Vec<Wake>,
    /// Owners that have lost a pin, with the lines where that is still to be followed up.
    unpinned: Vec<(Bytes, Vec<usize>, usize)>,
    /// The nodes that pin, newest first.
    suspects: BinaryHeap<(u64, usize)>,
    on_trial: Option<usize>,
    /// Those to be told.
    pub victims: Vec<(Arc<Waiter>, Error)>,
}

impl Search {
    pub fn new(moment: &Moment<'_>) -> Self {
        let (nodes, node_of, lines, line_of, pins, wakes, unpinned, suspects, victims) = Default::default();
        let (began, stage) = ((moment.now.steady, moment.state.fences.last()), Stage::Keys(0));
        let (last_serial, on_trial) = (0, None);
        Self {
            began,
            stage,
            nodes,
            node_of,
            lines,
            line_of,
            pins,
            last_serial,
            wakes,
            unpinned,
            suspects,
            on_trial,
            victims,
        }
    }

    /// Does one small piece. False when there is none left.
    pub fn step(&mut self, moment: &Moment<'_>, server: &mut impl Server, budget: &mut Budget) -> bool {
        let queues = &moment.state.queues;
        budget.spend(budget::ENTRY);
        self.stage = match self.stage {
            Stage::Keys(from) => match queues.pinners.range(from..).next().and_then(|&turn| queues.waiter(turn)) {
                Some(waiter) => {
                    self.add_keys(waiter, budget);
                    Stage::Keys(waiter.turn + 1)
                }
                None => Stage::Waiters(0, 0),
            },
            Stage::Waiters(line, _) if line == self.lines.len() => Stage::Holds(0, 0),
            Stage::Waiters(line, from) => {
                match queues.get(&self.lines[line].key).and_then(|it| it.line_from(from).next()) {
                    Some(waiter) => {
                        if waiter.is_waiting() && waiter.arrived <= self.began.0 {
                            self.add_waiter(line, waiter, budget);
                        }
                        Stage::Waiters(line, waiter.turn + 1)
                    }
                    None => Stage::Waiters(line + 1, 0),
                }
            }
            Stage::Holds(line, _) if line == self.lines.len() => Stage::Play,
            Stage::Holds(line, from) => self.add_holds(moment, server, line, from, budget),
            Stage::Play => self.play(moment.state.settings.max_holds, budget),
            Stage::Clear => return self.clear(),
        };
        true
    }

    fn add_keys(&mut self, waiter: &Waiter, budget: &mut Budget) {
        for key in &waiter.request.keys {
            budget.spend(budget::ENTRY + key.name.len() / 256);
            self.line_of.entry(key.clone()).or_insert_with(|| {
                self.lines.push(Line { key: key.clone(), ..Line::default() });
                self.lines.len() - 1
            });
        }
    }

    fn add_waiter(&mut self, line: usize, waiter: &Arc<Waiter>, budget: &mut Budget) {
        let node = *self.node_of.entry(waiter.turn).or_insert(self.nodes.len());
        if node == self.nodes.len() {
            let (lines, pins) = (SmallVec::new(), waiter.pins());
            self.nodes.push(Node { waiter: Arc::clone(waiter), lines, barred: 0, pins, has_hold: false, served: None });
            self.suspects.extend(pins.then_some((waiter.arrival(), node)));
            waiter.request.holding.iter().for_each(|owner| self.pins.entry(owner.clone()).or_default().count += 1);
            budget.spend(waiter.request.holding.len() * budget::ENTRY);
            if waiter.is_wide() {
                self.add_keys(waiter, budget);
            }
        }
        self.nodes[node].lines.push(line);
        self.nodes[node].barred += 1;
        if waiter.converts() {
            self.lines[line].conversions.insert(waiter.owner.clone(), node);
        } else {
            self.lines[line].queue.push_back(node);
        }
    }

    fn add_holds(
        &mut self,
        moment: &Moment<'_>,
        server: &mut impl Server,
        line: usize,
        from: Serial,
        budget: &mut Budget,
    ) -> Stage {
        let key = self.lines[line].key.clone();
        let open = server.open(key.db, &key.name, false);
        budget.spend(budget::key(&key));
        for (index, hold) in open.lock().holds_from(from).enumerate() {
            if budget.is_spent() && index > 0 {
                return Stage::Holds(line, hold.serial());
            }
            budget.spend(budget::ENTRY);
            let is_live =
                inspect::sure_for(moment, hold) > 0 && !moment.state.unconfirmed.is_revoked(&key, hold.serial());
            if is_live && hold.fence <= self.began.1 {
                if let Some(&node) = self.lines[line].conversions.get(&hold.owner) {
                    self.nodes[node].has_hold = true;
                }
                self.put(line, &hold.owner, hold.terms().limit, hold.terms().weight);
            }
        }
        self.wakes.push((line, None));
        Stage::Holds(line + 1, 0)
    }

    /// Gives the owner this hold in place of any other, or no hold unless it is pinned.
    fn put(&mut self, line: usize, owner: &Bytes, limit: Limit, weight: u32) {
        self.take(line, owner);
        if self.is_pinned(line, owner) {
            self.last_serial += 1;
            let terms = Some(Box::new(Terms { limit, weight, ..Terms::PLAIN }));
            let hold =
                Hold { owner: owner.clone(), fence: self.last_serial, granted: 0, deadline: 0, client: None, terms };
            self.lines[line].pinned.insert(hold);
            self.pins.entry(owner.clone()).or_default().lines.push(line);
        }
    }

    fn take(&mut self, line: usize, owner: &Bytes) {
        let pinned = &mut self.lines[line].pinned;
        pinned.by_owner(owner).map(Hold::serial).and_then(|serial| pinned.take(serial));
    }

    fn is_pinned(&self, line: usize, owner: &Bytes) -> bool {
        self.pins.get(owner).is_some_and(|pin| pin.count > 0)
            || self.lines[line].conversions.get(owner).is_some_and(|&node| self.nodes[node].pins)
    }

    fn play(&mut self, max_holds: usize, budget: &mut Budget) -> Stage {
        if let Some((owner, mut lines, cause)) = self.unpinned.pop() {
            if let Some(line) = lines.pop() {
                if !self.is_pinned(line, &owner) {
                    self.take(line, &owner);
                }
                self.wakes.push((line, Some(cause)));
                self.unpinned.push((owner, lines, cause));
            }
        } else if let Some(wake) = self.wakes.pop() {
            budget.spend(self.lines[wake.0].conversions.len() / 4);
            if let Some(node) = self.next_served(wake.0, max_holds) {
                self.serve(node, wake, budget);
            }
        } else if let Some(node) = self.on_trial.take() {
            if self.nodes[node].served.is_some() {
                self.victims.push((Arc::clone(&self.nodes[node].waiter), self.verdict(node)));
            }
        } else if let Some((_, node)) = self.suspects.pop() {
            if self.nodes[node].served.is_none() {
                self.on_trial = Some(node);
                self.unpin(node, budget);
            }
        } else {
            return Stage::Clear;
        }
        Stage::Play
    }

    /// A waiter that this line was the last to admit.
    fn next_served(&mut self, line: usize, max_holds: usize) -> Option<usize> {
        let Line { pinned, conversions, queue, admits_first, .. } = &mut self.lines[line];
        let load = Load::of(pinned);
        let can_convert = |(owner, node): &(&Bytes, &usize)| {
            let Node { waiter, has_hold, .. } = &self.nodes[**node];
            let own = if pinned.by_owner(owner).is_some() { 0 } else { waiter.request.weight.into() };
            !has_hold || admit::tolerates(Load { weight: load.weight + own, ..load }, waiter.request.limit)
        };
        if let Some((_, &node)) = conversions.iter().find(can_convert) {
            return Some(node);
        }
        let is_barred = *admits_first || conversions.values().any(|&node| self.nodes[node].pins);
        let first = *queue.front().filter(|_| !is_barred)?;
        let Node { waiter, barred, .. } = &mut self.nodes[first];
        let room = Room { load, has_owner: pinned.by_owner(&waiter.owner).is_some(), has_earlier_waiter: false };
        *admits_first = admit::crowding(room, &waiter.request, max_holds).is_none();
        *barred -= usize::from(*admits_first);
        (*barred == 0).then_some(first)
    }

    fn serve(&mut self, node: usize, wake: Wake, budget: &mut Budget) {
        self.unpin(node, budget);
        let Node { waiter, lines, served, has_hold, .. } = &mut self.nodes[node];
        *served = Some(wake);
        // One on trial is told instead, so it leaves with what it had.
        let gets_hold = (*has_hold || !waiter.converts()) && self.on_trial != Some(node);
        let waiter = Arc::clone(waiter);
        for line in mem::take(lines) {
            budget.spend(budget::ENTRY);
            if waiter.converts() {
                self.lines[line].conversions.remove(&waiter.owner);
            } else {
                self.lines[line].queue.pop_front();
                self.lines[line].admits_first = false;
            }
            // Another waiter may have pinned the hold that this one gets.
            if gets_hold {
                self.put(line, &waiter.owner, waiter.request.limit, waiter.request.weight);
            }
            self.wakes.push(if line == wake.0 { wake } else { (line, Some(node)) });
        }
    }

    fn unpin(&mut self, node: usize, budget: &mut Budget) {
        let Node { waiter, lines, pins, .. } = &mut self.nodes[node];
        if !mem::take(pins) {
            return;
        }
        self.unpinned.extend(waiter.converts().then(|| (waiter.owner.clone(), lines.to_vec(), node)));
        for owner in &waiter.request.holding {
            budget.spend(budget::ENTRY);
            let pin = self.pins.get_mut(owner).expect("each pin has been counted");
            pin.count -= 1;
            self.unpinned.extend((pin.count == 0).then(|| (owner.clone(), mem::take(&mut pin.lines), node)));
        }
    }

    /// Names the keys by which taking the victim's pins away led back to the victim.
    fn verdict(&self, victim: usize) -> Error {
        let (mut lines, mut next) = (Vec::new(), self.nodes[victim].served);
        for _ in 0..8 * NAMED {
            let Some((line, cause)) = next.take() else { break };
            lines.extend(Some(line).filter(|line| !lines.contains(line)));
            next = cause.filter(|&node| node != victim).and_then(|node| self.nodes[node].served);
        }
        let names: Vec<_> = lines.iter().take(NAMED).map(|&line| quoted(&self.lines[line].key.name)).collect();
        Error::Deadlock(names.join(", ") + if lines.len() > NAMED || next.is_some() { " and more" } else { "" })
    }

    /// Frees a little. False when all is freed.
    fn clear(&mut self) -> bool {
        let trees =
            [self.node_of.pop_first().is_some(), self.line_of.pop_first().is_some(), self.pins.pop_first().is_some()];
        [self.nodes.pop().is_some(), self.lines.pop().is_some()].contains(&true) || trees.contains(&true)
    }
}
