//! What may happen next, and what must be true.
//!
//! Most actions are whole exchanges, so that a few of them make a failover. The delays split an exchange into single
//! messages, between which anything else may happen.

use stateright::{Model, Property};

use super::flaw::Flaw;
use super::node::{GRACE, Origin};
use super::owners::Tick;
use super::world::{Disk, NODES, OldLinks, World};

pub const ONE_OWNER: &str = "one owner at a time";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// With a round trip to the replica `via`. Having none is a delay.
    Acquire {
        node: usize,
        via: Option<usize>,
    },
    Renew {
        node: usize,
        via: Option<usize>,
    },
    /// A link that is not vetted at once is a delay.
    Follow {
        node: usize,
        primary: usize,
        old_links: OldLinks,
        is_vetted: bool,
    },
    Promote(usize),
    Restart(usize, Disk),
    Wait(Tick),
    Beat(usize),
    Apply {
        primary: usize,
        wire: usize,
    },
    DeliverAck {
        primary: usize,
        wire: usize,
    },
    Close {
        primary: usize,
        wire: usize,
    },
}

/// How many actions a sequence may have, and how many of them may be of each costly kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub actions: u8,
    pub restarts: u8,
    pub delays: u8,
}

impl Scope {
    fn after(mut self, action: Action) -> Option<Self> {
        use Action::*;
        match action {
            Restart(..) => self.restarts = self.restarts.checked_sub(1)?,
            Acquire { via: Some(_), .. } | Renew { via: Some(_), .. } | Follow { is_vetted: true, .. } => {}
            Promote(_) | Wait(_) => {}
            _ => self.delays = self.delays.checked_sub(1)?,
        }
        self.actions = self.actions.checked_sub(1)?;
        Some(self)
    }
}

pub struct Search {
    pub scope: Scope,
    pub flaw: Option<Flaw>,
}

impl Model for Search {
    /// With what is left of the scope.
    type State = (World, Scope);
    type Action = Action;

    fn init_states(&self) -> Vec<Self::State> {
        vec![(World::new(self.flaw), self.scope)]
    }

    fn actions(&self, (world, left): &Self::State, actions: &mut Vec<Action>) {
        if left.actions == 0 {
            return;
        }
        for primary in world.primaries() {
            requests(world, primary, actions);
            replication(world, primary, actions);
        }
        for node in 0..NODES {
            actions.extend(world.nodes[node].primary.is_none().then_some(Action::Promote(node)));
            actions.extend([Disk::Empty, Disk::Stale, Disk::Whole].map(|disk| Action::Restart(node, disk)));
        }
        actions.extend((1..=GRACE).map(Action::Wait));
        actions.retain(|&action| left.after(action).is_some());
    }

    fn next_state(&self, (world, left): &Self::State, action: Action) -> Option<Self::State> {
        let mut world = world.clone();
        match action {
            Action::Acquire { node, via } => {
                world.acquire(node);
                via.into_iter().for_each(|replica| world.round_trip(node, replica));
            }
            Action::Renew { node, via } => {
                world.renew(node);
                via.into_iter().for_each(|replica| world.round_trip(node, replica));
            }
            Action::Follow { node, primary, old_links, is_vetted } => {
                world.connect(node, primary, old_links);
                if is_vetted {
                    world.vet(primary, node);
                }
            }
            Action::Promote(node) => world.promote(node),
            Action::Restart(node, disk) => world.restart(node, disk),
            Action::Wait(ticks) => world.wait(ticks),
            Action::Beat(primary) => world.beat(primary),
            Action::Apply { primary, wire } => world.apply(primary, wire),
            Action::DeliverAck { primary, wire } => world.deliver_ack(primary, wire),
            Action::Close { primary, wire } => world.close(primary, wire),
        }
        Some((world, left.after(action)?))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        fn carries_on(world: &World) -> bool {
            world.promised_by == Origin::Successor && world.tick == 0
        }
        vec![
            Property::<Self>::always(ONE_OWNER, |_, (world, _)| !world.owners.were_two),
            // A rule that refused everything would pass the first.
            Property::<Self>::sometimes("a successor renews at once", |_, (world, _)| {
                carries_on(world) && world.owners.latest.owner == 0
            }),
            Property::<Self>::sometimes("a successor grants at once", |_, (world, _)| {
                carries_on(world) && world.owners.latest.owner != 0
            }),
            Property::<Self>::sometimes("a primary that has lost its memory grants again", |_, (world, _)| {
                world.promised_by == Origin::LostMemory
            }),
        ]
    }
}

fn requests(world: &World, node: usize, actions: &mut Vec<Action>) {
    let linked = world.nodes[node].wires().iter().filter(|wire| wire.is_open).map(|wire| Some(wire.replica));
    let vias = linked.chain([None]);
    if world.may_promise(node, false) {
        actions.extend(vias.clone().map(|via| Action::Acquire { node, via }));
    }
    if world.may_promise(node, true) && world.holder(node).is_some() {
        actions.extend(vias.map(|via| Action::Renew { node, via }));
    }
}

fn replication(world: &World, primary: usize, actions: &mut Vec<Action>) {
    let wires = world.nodes[primary].wires();
    for node in (0..NODES).filter(|&node| node != primary) {
        let follow = |old_links, is_vetted| Action::Follow { node, primary, old_links, is_vetted };
        actions.extend([true, false].map(|is_vetted| follow(OldLinks::Gone, is_vetted)));
        actions.extend(wires.iter().any(|wire| wire.replica == node).then(|| follow(OldLinks::Linger, false)));
    }
    actions.extend((!wires.is_empty()).then_some(Action::Beat(primary)));
    for (wire, it) in wires.iter().enumerate() {
        actions.extend(world.is_behind(primary, wire).then_some(Action::Apply { primary, wire }));
        actions.extend((it.acked < it.sent).then_some(Action::DeliverAck { primary, wire }));
        actions.push(Action::Close { primary, wire });
    }
}
