//! What happens to a server, and what each event does to its safety.

use std::mem;

use super::slot_graces::NodeId;
use super::state::{Safety, rule_of};
use crate::settings::Settings;
use crate::time::{Micros, Now, from_ms, to_ms};

impl Safety {
    /// The server has started, or is replacing its data, so it has lost its memory of what it confirmed.
    pub fn loading(&mut self, now: Now) {
        self.quorum.forget(now);
        self.slot_graces.listed = None;
    }

    /// A primary whose data is loaded counts as promoted too.
    pub fn promoted(&mut self, now: Now) {
        self.primary_since = Some(now.steady);
        self.quorum.change_role();
        let grace_end = self.rule.filter(|rule| rule.grace > 0).map(|rule| now.steady + rule.grace);
        self.slot_graces.promoted(grace_end);
        self.heartbeat.slots = None;
        self.heartbeat.arrivals = self.rule.map(|_| 0);
    }

    pub fn demoted(&mut self, now: Now) {
        if self.primary_since.take().is_some() && self.rule.is_none() {
            self.quorum.forget(now);
        }
        self.quorum.change_role();
        // Keep the slots that we listed as primary: the new primary replicated from us, so it has their locks.
        if let Some((slots, _)) = self.heartbeat.slots.take() {
            self.slot_graces.listed = Some(slots);
        }
    }

    pub fn configured(&mut self, settings: &Settings, now: Now) {
        let was_confirming = self.rule.is_some();
        self.failover_grace = from_ms(settings.failover_grace_ms);
        self.rule = rule_of(settings);
        if !self.is_primary() {
            return;
        }
        match (was_confirming, self.rule.is_some()) {
            (false, true) if self.plain_grace_left(now.steady) == 0 => self.quorum.adopt(now.wall),
            (false, true) | (true, false) => self.quorum.forget(now),
            _ => {}
        }
        self.heartbeat.is_owed |= was_confirming || self.rule.is_some();
    }

    /// A replica has come online, or gone.
    pub fn link_changed(&mut self, is_online: bool) {
        if self.rule.is_some() {
            *self.heartbeat.arrivals.get_or_insert(0) += usize::from(is_online);
        }
    }

    /// Another node of the cluster has told of its grace.
    pub fn told(&mut self, sender: NodeId, message: &[u8], steady: Micros) {
        self.slot_graces.hear(sender, message, steady);
    }

    /// A few times a second.
    pub fn tick(&mut self, steady: Micros) {
        self.slot_graces.drop_ended(steady);
    }

    /// A line for the server's log, when a grace has begun or ended.
    pub fn news(&mut self, steady: Micros) -> Option<String> {
        let left = self.grace_left(steady).div_ceil(1000);
        if mem::replace(&mut self.has_logged_grace, left > 0) == (left > 0) {
            return None;
        }
        Some(match (left, self.rule) {
            (0, _) => "the grace has ended".into(),
            (_, None) => format!("a grace begins: no lock is granted for {left} ms"),
            (_, Some(rule)) => format!(
                "a grace begins: grants may have been lost, so no lock is granted or renewed until {} ms after the \
                 replicas first acknowledge",
                to_ms(rule.grace)
            ),
        })
    }
}
