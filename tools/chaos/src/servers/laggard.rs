//! The faults that promote a replica which lacks grants that its sibling has confirmed.

use super::scene::Scene;
use super::{eventually, offset};
use crate::wire::Info;
use testkit::network::{Cut, Stops};

pub(super) fn lagging(ports: &[u16]) -> Cut {
    Cut::off(ports, Stops::AllButBus)
}

impl Scene<'_> {
    pub fn promote_laggard(&mut self) -> bool {
        self.after_lag(|scene| {
            scene.promote_and_attach(scene.replica, scene.sibling);
            scene.replica
        })
    }

    /// The second primary continues the first one's stream exactly, and still lacks what that one lacked.
    pub fn promote_twice(&mut self) -> bool {
        self.after_lag(|scene| {
            scene.promote_and_attach(scene.replica, scene.sibling);
            scene.promote_and_attach(scene.sibling, scene.replica);
            scene.sibling
        })
    }

    /// The only other copy is lost with the primary, so no replica is left to show that the laggard lags.
    pub fn promote_beside_empty_replica(&mut self) -> bool {
        self.after_lag(|scene| {
            scene.restart_empty(&[scene.sibling]);
            scene.promote_and_attach(scene.replica, scene.sibling);
            scene.replica
        })
    }

    /// The laggard misses a whole primary: its sibling is promoted and grants, and only then is it promoted itself.
    pub fn promote_after_missed_failover(&mut self) -> bool {
        let (old, laggard, sibling, mut lagged) = (self.shard.primary, self.replica, self.sibling, false);
        self.by_hand(|scene| {
            lagged = scene.lag_and_kill();
            scene.promote(sibling);
            scene.start(old);
            scene.attach(old, sibling);
            scene.await_grant(sibling);
            scene.linger();
            // In a cluster it must outbid its sibling's epoch, so it must have heard of it.
            scene.deployment.repoint(laggard, sibling);
            let heard = || Info::ask(laggard, "INFO replication").number("master_port") == Some(sibling.into());
            eventually("the laggard hears of the new primary", heard);
            scene.promote(laggard);
            scene.reset(Cut::default());
            laggard
        });
        lagged
    }

    pub(super) fn promote_and_attach(&self, primary: u16, replica: u16) {
        self.promote(primary);
        self.attach(replica, primary);
    }

    /// `replace` gives the port that it leaves as primary.
    fn after_lag(&mut self, replace: impl FnOnce(&mut Self) -> u16) -> bool {
        let mut lagged = false;
        self.by_hand(|scene| {
            lagged = scene.lag_and_kill();
            scene.reset(Cut::default());
            let successor = replace(scene);
            scene.start(scene.shard.primary);
            scene.attach(scene.shard.primary, successor);
            successor
        });
        lagged
    }

    /// Whether the picked replica is behind its sibling.
    pub(super) fn lag_and_kill(&mut self) -> bool {
        self.cut(lagging(&[self.replica]));
        self.await_grant(self.shard.primary);
        self.linger();
        self.kill(self.shard.primary);
        offset(self.replica) < offset(self.sibling)
    }
}
