//! The clients: what they ask for, how they reach a server, and what they may believe.

mod counters;
mod hold;
mod jobs;
mod link;
mod request;
mod roles;
mod steps;
mod store;
mod sweep;

use std::sync::atomic::AtomicBool;

use fastrand::Rng;

use crate::config::Cure;
use crate::history::{Recorder, Seen};
pub use hold::Hold;
use link::Link;
pub use link::{Habit, Route};
pub use request::Request;
pub use roles::Role;
pub use store::Store;

/// What all the clients of a run share.
pub struct World {
    pub cure: Cure,
    pub recorder: Recorder,
    pub store: Store,
    /// The faults have stopped: finish what was begun.
    pub stopping: AtomicBool,
    /// Whoever still waits is stuck.
    pub out_of_time: AtomicBool,
}

impl World {
    pub fn new(cure: Cure) -> Self {
        let (recorder, store, stopping, out_of_time) = Default::default();
        Self { cure, recorder, store, stopping, out_of_time }
    }
}

pub struct Client<'a> {
    world: &'a World,
    link: Link<'a>,
    rng: Rng,
}

impl<'a> Client<'a> {
    pub fn new(world: &'a World, route: Route, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { world, link: Link::new(world, route, rng.fork()), rng }
    }

    pub fn use_inbox(&mut self, is_used: bool) {
        self.link.uses_inbox = is_used;
    }

    fn saw(&self, what: Seen) {
        self.world.recorder.lock().saw(what);
    }
}

fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

fn sleep_us(us: i64) {
    std::thread::sleep(std::time::Duration::from_micros(us.max(0) as u64));
}
