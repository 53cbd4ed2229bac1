//! The shard that a fault strikes, and the steps that faults are made of. Each step leaves a note in the history.

use std::cell::Cell;
use std::time::Duration;

use super::{Deployment, Shard, eventually, follows, grants};
use crate::client::World;
use crate::history::now_us;
use testkit::network::Cut;

pub(super) struct Scene<'a> {
    pub deployment: &'a mut Deployment,
    pub world: &'a World,
    pub shard: Shard,
    pub tag: &'a str,
    pub length: Duration,
    /// The replica that the seed picked, and the shard's other one, if it has two.
    pub replica: u16,
    pub sibling: u16,
    /// Picks between two forms of a fault.
    pub coin: bool,
    /// When a replica was first seen to have taken over.
    pub promoted_us: Cell<Option<i64>>,
}

impl Scene<'_> {
    pub fn note(&self, what: String) {
        self.world.recorder.lock().notes.push((now_us(), what));
    }

    /// Lets the clients work for the length of the fault.
    pub fn linger(&self) {
        std::thread::sleep(self.length);
    }

    pub fn kill(&mut self, port: u16) {
        self.deployment.node(port).kill();
        self.note(format!("killed {port}"));
    }

    /// From whatever RDB it last wrote or received.
    pub fn start(&mut self, port: u16) {
        self.deployment.node(port).restart();
        self.note(format!("started {port}"));
    }

    pub fn promote(&self, port: u16) {
        self.deployment.promote(port);
        self.note(format!("promoted {port}"));
    }

    /// Returns once the link is up.
    pub fn attach(&self, replica: u16, primary: u16) {
        self.deployment.repoint(replica, primary);
        eventually("the replica follows its new primary", || follows(replica, primary));
        self.note(format!("{replica} follows {primary}"));
    }

    /// `work` gives the port that it leaves as primary.
    pub fn by_hand(&mut self, work: impl FnOnce(&mut Self) -> u16) {
        self.deployment.dismiss_sentinels();
        let primary = work(self);
        self.deployment.recall_sentinels(primary);
    }

    /// Replaces the present cut. What that held up arrives late.
    pub fn cut(&self, cut: Cut) {
        self.note(format!("{cut:?}"));
        self.deployment.network.cut(cut);
    }

    /// Replaces the present cut. What that held up is lost.
    pub fn reset(&self, cut: Cut) {
        self.note(format!("{cut:?}, and what was held up is lost"));
        self.deployment.network.reset(cut);
    }

    /// One replica of two being out must stop nothing.
    pub fn await_grant(&self, primary: u16) {
        eventually("a primary with one replica grants", || grants(primary, self.tag));
    }
}
