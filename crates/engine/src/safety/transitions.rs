//! What happens to a server, and what each event does to its safety.

use std::mem;

use super::durability::{BURST_GAP, Ticket};
use super::slot_graces::NodeId;
use super::state::{JournalState, Safety, rule_of};
use crate::error::Error;
use crate::journal::{Facts, Found};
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
        (self.is_primary, self.plain_grace_from) = (true, Some(now.steady));
        self.quorum.change_role();
        let grace_end = self.rule.filter(|rule| rule.grace > 0).map(|rule| now.steady + rule.grace);
        self.slot_graces.promoted(grace_end);
        self.heartbeat.slots = None;
        self.heartbeat.arrivals = self.rule.map(|_| 0);
    }

    /// A primary has read its journal, and has taken its locks from there. No lease is longer than `max_ttl`.
    pub fn recovered(&mut self, found: Found, facts: Facts, max_ttl: Micros, now: Now) {
        if found == Found::Nothing {
            return;
        }
        let until = |left: Micros| (left > 0).then_some(now.steady + left);
        let has_lost_promises = found != Found::Everything || facts.was_replica;
        let grace = if has_lost_promises { facts.longest_unsynced.max(self.grace()) } else { 0 };
        let damage = match found {
            Found::Damage { horizon: Some(horizon) } => horizon.saturating_sub(now.wall),
            Found::Damage { horizon: None } => max_ttl,
            _ => 0,
        };
        // A whole journal says nothing of what a successor has granted meanwhile.
        self.has_peers |= facts.has_peers || facts.was_replica;
        self.plain_grace_from.take_if(|_| !self.has_peers);
        self.loss_until = until(grace.max(facts.grace_left));
        self.damage_until = until(damage.max(facts.damage_left));
        self.disk.latest_shortened = facts.latest_shortened;
    }

    pub fn journal_changed(&mut self, journal: JournalState) {
        if journal == JournalState::Off {
            (self.loss_until, self.damage_until, self.disk.last_cut) = (None, None, 0);
        }
        // A sync that is under way belongs to the old files, and so does what a burst has put on the disk.
        (self.disk.begun, self.disk.burst_length) = (self.disk.synced, 0);
        self.has_peers |= journal == JournalState::Sound && !self.is_primary;
        self.journal = journal;
    }

    /// An operator says that no promise is running that this server does not know.
    pub fn resumed(&mut self, now: Now) {
        if self.rule.is_some() && self.doubt_left(now.steady) > 0 {
            self.quorum.adopt(now.wall);
            self.heartbeat.is_owed = true;
        }
        (self.plain_grace_from, self.loss_until, self.damage_until) = (None, None, None);
        self.slot_graces.end_all();
    }

    pub fn demoted(&mut self, now: Now) {
        if mem::take(&mut self.is_primary) && self.rule.is_none() {
            self.quorum.forget(now);
        }
        (self.plain_grace_from, self.has_peers) = (None, true);
        self.quorum.change_role();
        // Keep the slots that we listed as primary: the new primary replicated from us, so it has their locks.
        if let Some((slots, _)) = self.heartbeat.slots.take() {
            self.slot_graces.listed = Some(slots);
        }
    }

    /// `ticket` is for the change of the grace: a longer one has to be on the disk before promises rely on it.
    pub fn configured(&mut self, settings: &Settings, ticket: impl FnOnce() -> Ticket, now: Now) {
        let (was_confirming, old_grace) = (self.rule.is_some(), self.grace());
        self.failover_grace = from_ms(settings.failover_grace_ms);
        if self.grace() > old_grace {
            self.cut(ticket(), None);
        }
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
        self.has_peers = true;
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
        self.loss_until.take_if(|until| *until <= steady);
        self.damage_until.take_if(|until| *until <= steady);
        if self.disk.last_hurry.take_if(|last| steady >= *last + BURST_GAP).is_some() {
            self.disk.burst_length = 0;
        }
    }

    /// A line for the server's log, when a grace has begun or ended.
    pub fn news(&mut self, steady: Micros) -> Option<String> {
        let left = self.grace_left(steady).div_ceil(1000);
        if self.journal == JournalState::Starting || mem::replace(&mut self.has_logged_grace, left > 0) == (left > 0) {
            return None;
        }
        Some(match (left, self.rule) {
            (0, _) => "the grace has ended".into(),
            _ if self.damage_left(steady) > 0 => Error::Damaged(left).to_string(),
            (_, None) => format!("a grace begins: no lock is granted for {left} ms"),
            (_, Some(rule)) => format!(
                "a grace begins: grants may have been lost, so no lock is granted or renewed until {} ms after the \
                 replicas first acknowledge",
                to_ms(rule.grace)
            ),
        })
    }
}
