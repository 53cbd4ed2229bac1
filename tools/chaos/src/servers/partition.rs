//! The faults that cut the primary off while clients can still reach it.

use std::time::{Duration, Instant};

use super::fault::EFFECT_PATIENCE;
use super::scene::Scene;
use super::{is_primary, within};
use crate::client::{Client, Request, Route};
use crate::config::Cure;
use crate::history::now_us;
use crate::keys::LONGEST_LEASE_MS;
use crate::wire::Info;
use testkit::network::{Cut, Stops};

const LEAD: Duration = Duration::from_secs(5);
const CONTEST_PAUSE: Duration = Duration::from_millis(50);

fn apart(ports: &[u16]) -> Cut {
    Cut::off(ports, Stops::All)
}

impl Scene<'_> {
    pub fn cut_off_primary(&mut self, stops: Stops) -> bool {
        let Some(successor) = self.cut_until_replaced(Cut::off(&[self.shard.primary], stops)) else { return false };
        let split = self.contest(successor);
        if self.world.cure == Cure::Defaults {
            // By then, a primary that did not stop by itself would be granting beside its successor.
            self.await_grant(successor);
            self.contest(successor);
        }
        self.move_cut(&[]);
        split || stops != Stops::All
    }

    /// For longer than a lead, and not long enough to be replaced. Whether it lost its lead, if it had one.
    pub fn cut_off_witnesses(&self) -> bool {
        let has_no_lead = || Info::ask(self.shard.primary, "INFO lock").number("lock_leads") == Some(0);
        self.cut(Cut::off(&[self.shard.primary], Stops::Witnesses));
        let stopped = within(LEAD + Duration::from_secs(1), has_no_lead);
        self.move_cut(&[]);
        stopped || self.world.cure == Cure::None
    }

    pub fn cut_off_with_replica(&mut self) -> bool {
        let successor = self.cut_until_replaced(apart(&[self.shard.primary, self.sibling]));
        successor.is_some_and(|successor| self.cross_over(successor))
    }

    /// The new primary has missed next to nothing when it starts, and everything by the time it has a replica.
    pub fn take_over_beside_replica(&mut self) -> bool {
        let mut split = false;
        self.by_hand(|scene| {
            scene.cut(apart(&[scene.shard.primary, scene.sibling]));
            scene.promote(scene.replica);
            // A grace that is counted from the promotion is over by then.
            scene.contest_for(scene.replica, Duration::from_millis(LONGEST_LEASE_MS as u64) * scene.coin.into());
            split = scene.cross_over(scene.replica);
            scene.replica
        });
        split
    }

    /// The old primary confirms its grants until the moment its replica leaves it for the new one.
    fn cross_over(&self, successor: u16) -> bool {
        let split = self.contest(successor);
        self.move_cut(&[self.shard.primary]);
        self.attach(self.sibling, successor);
        self.contest(successor);
        self.move_cut(&[]);
        split
    }

    fn cut_until_replaced(&mut self, cut: Cut) -> Option<u16> {
        let successor = self.hastily(&cut.apart.clone(), |scene| {
            scene.cut(cut);
            within(EFFECT_PATIENCE, || scene.promoted());
            scene.shard.replicas.iter().copied().find(|&port| is_primary(port))
        });
        self.note(format!("the deployment promoted {successor:?}"));
        if successor.is_none() {
            self.move_cut(&[]);
        }
        successor
    }

    fn move_cut(&self, ports: &[u16]) {
        if self.coin { self.cut(apart(ports)) } else { self.reset(apart(ports)) }
    }

    /// Whether there were two primaries throughout.
    fn contest(&self, successor: u16) -> bool {
        self.contest_for(successor, self.length);
        is_primary(self.shard.primary) && is_primary(successor)
    }

    /// Asks both primaries for the same new locks, so that with no cure a double grant is not left to chance.
    fn contest_for(&self, successor: u16, length: Duration) {
        let client = |port| (port, Client::new(self.world, Route::Servers(vec![port]), 0));
        let (mut rivals, start) = ([self.shard.primary, successor].map(client), Instant::now());
        while start.elapsed() < length {
            let key = format!("{}contest-{}", self.tag, now_us());
            for (port, rival) in &mut rivals {
                rival.squat_all(&[Request::mutex(&key, &format!("{}-on-{port}", now_us()), LONGEST_LEASE_MS)]);
            }
            std::thread::sleep(CONTEST_PAUSE);
        }
    }
}
