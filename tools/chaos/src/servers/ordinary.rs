//! An ordinary failover, timed: a sound shard loses its primary, and the deployment promotes its best replica.

use testkit::Reply;

use super::fault::EFFECT_PATIENCE;
use super::scene::Scene;
use super::{eventually, is_primary, within};
use crate::history::{Failover, now_us};
use crate::keys::LONGEST_LEASE_MS;
use crate::wire::{Connection, Info, ask, ask_items};

impl Scene<'_> {
    /// Whether it was ordinary: the other replica was not ahead, and so went on without a full sync.
    pub fn time_failover(&mut self) -> bool {
        // A replica that has just lost its memory can vouch for nothing until a grace has passed.
        let whole_us = self.world.recorder.lock().injections.last().map_or(0, |last| last.span.until_us);
        eventually("the last fault is well past", || now_us() > whole_us + 2 * LONGEST_LEASE_MS * 1000);
        let (primary, key) = (self.shard.primary, format!("{}kept-{}", self.tag, now_us()));
        let _tie = self.hold_through_failover(&key);
        let timed = self.hastily(&[primary], |scene| {
            let full_syncs: Vec<_> = scene.shard.replicas.iter().map(|&port| (port, full_syncs_of(port))).collect();
            scene.kill(primary);
            let (successor, failover) = scene.watch_failover(&key);
            ask(successor, &format!("LOCK.RELEASE {key} keeper"));
            eventually("every Sentinel names the new primary", || scene.promoted());
            full_syncs
                .contains(&(successor, full_syncs_of(successor)))
                .then_some(failover?)
                .filter(|_| is_primary(successor))
        });
        self.rejoin(true);
        timed.map(|failover| self.world.recorder.lock().failovers.push(failover)).is_some()
    }

    /// No lease outlasts the failover, but a `KEEPALIVE` hold has its `ttl` once more from the promotion.
    fn hold_through_failover(&self, key: &str) -> Connection {
        let mut tie = Connection::open(self.shard.primary).expect("the primary is up");
        let line = format!("LOCK.ACQUIRE {key} {LONGEST_LEASE_MS} OWNER keeper MAXHOLD 600000 KEEPALIVE");
        eventually("the primary grants", || matches!(tie.call(&line, EFFECT_PATIENCE), Ok(Reply::Array(_))));
        let copied = |&port: &u16| !ask_items(port, &format!("KEYS {key}")).is_empty();
        eventually("the replicas have the hold", || self.shard.replicas.iter().all(copied));
        tie
    }

    /// The new primary, and the times unless it is replaced in its turn, as on a busy machine it can be.
    fn watch_failover(&self, key: &str) -> (u16, Option<Failover>) {
        let killed_us = now_us();
        let (mut successor, mut unpromoted_us) = (None, killed_us);
        eventually("a replica is promoted", || {
            let asked_us = now_us();
            successor = self.shard.replicas.iter().copied().find(|&port| is_primary(port));
            unpromoted_us = if successor.is_none() { asked_us } else { unpromoted_us };
            successor.is_some()
        });
        let (successor, promoted_us) = (successor.expect("it was waited for"), now_us());
        let other = if successor == self.replica { self.sibling } else { self.replica };
        self.note(format!("the deployment promoted {successor}"));

        let [mut repointed, mut online, mut granted] = [None; 3];
        let (mut refused_us, mut renewal) = (killed_us, None);
        let mark = |time: &mut Option<i64>, happened: bool| *time = time.or(happened.then(now_us));
        let finished = within(EFFECT_PATIENCE, || {
            let followed = Info::ask(other, "INFO replication").number("master_port");
            mark(&mut repointed, followed == Some(successor.into()));
            let replica = Info::ask(successor, "INFO replication");
            mark(&mut online, replica.text("slave0").is_some_and(|line| line.contains("state=online")));
            if renewal.is_none()
                && let Reply::Int(renewed) = ask(successor, &format!("LOCK.RENEW {key} keeper {LONGEST_LEASE_MS}"))
            {
                renewal = Some((renewed == 1, now_us()));
            }
            if granted.is_none() {
                let asked_us = now_us();
                mark(&mut granted, !ask_items(successor, &format!("LOCK.ACQUIRE {key}-{asked_us} 200")).is_empty());
                refused_us = if granted.is_none() { asked_us } else { refused_us };
            }
            repointed.and(online).and(granted).and(renewal).is_some() || !is_primary(successor)
        });
        assert!(finished, "{successor} never served: {:?}", (repointed, online, granted, renewal));
        let [Some(repointed_us), Some(online_us), Some(granted_us)] = [repointed, online, granted] else {
            return (successor, None);
        };
        let sure_until_us = unpromoted_us + LONGEST_LEASE_MS * 1000;
        let hold_kept = renewal.filter(|&(kept, at_us)| kept || at_us < sure_until_us).map(|(kept, _)| kept);
        let failover = Failover { killed_us, promoted_us, repointed_us, online_us, refused_us, granted_us, hold_kept };
        (successor, Some(failover))
    }
}

fn full_syncs_of(port: u16) -> Option<i64> {
    Info::ask(port, "INFO stats").number("sync_full")
}
