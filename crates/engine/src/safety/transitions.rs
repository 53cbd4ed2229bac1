//! What happens to a server, and what each event does to its safety.

use std::mem;

use super::beat::Answer;
use super::cuts::Cut;
use super::durability::BURST_GAP;
use super::state::{Damage, JournalState, Safety};
use super::times::LEAD;
use crate::journal::group::GroupFacts;
use crate::journal::{Facts, Found};
use crate::numbers::{Ticket, digest};
use crate::settings::Settings;
use crate::time::{Micros, Now, SECOND, to_ms};

/// The journal has the time at which this node was last in step rounded down to this, so that it changes seldom.
const IN_STEP_GRAIN: Micros = 10 * SECOND;

const CUTS_PER_TICK: usize = 10_000;

impl Safety {
    /// The server has started, or is replacing its data, so it has lost its memory of what it confirmed.
    pub fn loading(&mut self, now: Now) {
        self.following.lose_data(self.quorum.remembers() && self.following.term != 0, now.wall);
        if !self.is_blank {
            self.quorum.forget(now);
        }
        self.slot_graces.listed = None;
    }

    /// A primary whose data is loaded counts as promoted too, though it succeeds nobody.
    pub fn promoted(&mut self, now: Now) {
        let is_successor = !mem::replace(&mut self.is_primary, true) && self.has_been_replica;
        let (predecessor, has_old_primary) = (self.following.status.take(), self.following.has_old_primary);
        self.following.stop();
        self.plain_grace_from = Some(now.steady);
        self.quorum.change_role();
        self.heartbeat.arrivals = Some(0);
        if self.following.term != 0 {
            self.begin_term(now);
        }
        if is_successor {
            self.voters.change_role(now.steady);
            self.bus.promoted(predecessor.map_or(0, |status| status.shard_size as usize), now.steady);
            self.update_rule();
            self.await_naming();
            self.sentinels.was_passed_over = false;
            let own_epoch = self.sentinels.epoch.take().unwrap_or(0);
            if !has_old_primary && self.is_journalled() {
                // A primary that had been replaced, perhaps by this very node, has less to hand over than was promised.
                self.succeed(predecessor.filter(|status| status.is_leading && status.epoch >= own_epoch), now);
            }
        }
        if let Some(rule) = self.rule {
            self.slot_graces.promoted(now.steady + rule.grace.max(self.longest.get(now.wall)));
            let lacks_for = mem::take(&mut self.following.abstains_until).saturating_sub(now.wall);
            if lacks_for > 0 {
                self.add_damage(Damage::Inherited, now.steady + lacks_for);
            }
        }
    }

    /// From here on, what this primary has is not simply more of what its replicas have had from it.
    pub(super) fn begin_term(&mut self, now: Now) {
        self.following.term = digest([now.wall, now.steady].map(u64::to_le_bytes).as_flattened(), self.following.term);
        (self.roll_call, self.awaited_followers) = Default::default();
        self.owe_status();
    }

    /// A server that has started as a replica has looked into its journal. Its locks will be its primary's.
    pub fn remembered(&mut self, found: Found, facts: Facts, now: Now) {
        if found == Found::Nothing {
            return;
        }
        self.restore_group(&facts, now);
        if !self.is_blank {
            self.quorum.forget(now);
        }
        self.following.mendable_from = (found == Found::Everything && facts.group.remembers).then_some(now.wall);
    }

    fn restore_group(&mut self, facts: &Facts, now: Now) {
        self.has_peers |= facts.has_peers;
        self.is_blank &= !facts.has_peers;
        if !mem::replace(&mut self.has_restored_group, true) {
            let group = &facts.group;
            self.sentinels.restore(group, now.steady);
            self.voters.are_bound = group.has_voters;
            self.longest = group.longest;
            self.cuts.on_any_key = Cut { grants: group.cut_until[0], restatements: group.cut_until[1] };
            self.following.term = group.term;
            self.following.abstains_until = self.following.abstains_until.max(group.abstains_until);
            self.following.has_diverged = group.has_diverged;
        }
    }

    /// A primary has read its journal, and has taken its locks from there. No lease is longer than `max_ttl`.
    pub fn recovered(&mut self, found: Found, facts: Facts, max_ttl: Micros, now: Now) {
        if found == Found::Nothing {
            if facts.was_replica {
                // It is either new or has lost its directory. Sentinels whose epoch has risen will tell which.
                (self.has_been_replica, self.sentinels.epoch) = (true, Some(0));
                self.await_naming();
            }
            return;
        }
        let (is_whole, group) = (found == Found::Everything, facts.group);
        let until = |left: Micros| (left > 0).then_some(now.steady + left);
        let grace = if is_whole { 0 } else { facts.longest_unsynced.max(self.grace()) };
        let damage = match found {
            Found::Damage { horizon: Some(horizon) } => horizon.saturating_sub(now.wall),
            Found::Damage { horizon: None } => max_ttl,
            _ => 0,
        };
        self.loss_until = until(grace.max(facts.grace_left));
        if let Some(until) = until(damage.max(facts.damage_left).max(group.abstains_until.saturating_sub(now.wall))) {
            self.add_damage(Damage::Journal, until);
        }
        self.disk.latest_shortened = facts.latest_shortened;

        self.restore_group(&facts, now);
        self.following.abstains_until = 0;
        self.await_naming();
        // A whole journal says nothing of what a successor has granted meanwhile. Only witnesses can.
        let may_be_replaced = self.has_peers && !self.is_watched();
        self.plain_grace_from.take_if(|_| !may_be_replaced);
        // A replica acknowledges long promises before they are on its disk.
        self.following.in_step_at = if is_whole || !facts.was_replica { group.in_step_at } else { 0 };
        if is_whole && group.remembers {
            self.quorum.remember();
        } else if !self.is_blank {
            self.quorum.forget(now);
        }
        if self.following.term != 0 && (facts.was_replica || !is_whole) {
            self.begin_term(now);
        }
        self.roster.restore(&group, now.steady);
        self.has_been_replica |= facts.was_replica;
        if facts.was_replica || group.is_succeeding {
            self.has_peers = true;
            self.succeed(None, now);
        }
    }

    pub fn journal_changed(&mut self, journal: JournalState) {
        if journal == JournalState::Off {
            (self.loss_until, self.damage, self.disk.last_cut) = (None, None, 0);
            (self.succession, self.survivors, self.roster, self.cuts) = Default::default();
            (self.sentinels, self.voters.are_bound, self.lead_until) = (Default::default(), false, Micros::MAX);
        }
        if self.journal == JournalState::Off || journal == JournalState::Off {
            self.heartbeat.arrivals.get_or_insert(0);
        }
        // A sync that is under way belongs to the old files, and so does what a burst has put on the disk.
        (self.disk.begun, self.disk.burst_length) = (self.disk.synced, 0);
        self.has_peers |= journal == JournalState::Sound && !self.is_primary;
        self.journal = journal;
    }

    /// An operator says that no promise is running that this server does not know, and that whoever is absent is gone.
    pub fn resumed(&mut self, now: Now) {
        if self.rule.is_some() && self.doubt_left(now.steady) > 0 {
            self.quorum.adopt(now.wall);
            self.heartbeat.is_owed = true;
        }
        (self.plain_grace_from, self.loss_until, self.damage) = (None, None, None);
        (self.succession, self.survivors) = Default::default();
        self.slot_graces.end_all();
        self.imports.forget_heard();
        self.roster.forget_gone();
        self.bus.resumed();
        self.sentinels.forget_silent(now.steady);
        self.sentinels.was_passed_over = false;
        if !self.leads(now.steady) {
            (self.voters.are_bound, self.sentinels.epoch) = (false, None);
        }
        // Sentinels that are there and name another node keep their word.
        if !self.is_watched() {
            self.lead_until = Micros::MAX;
        } else if self.sentinels.rival.is_none() {
            self.lead_until = self.lead_until.max(now.steady + LEAD);
        }
        self.owe_status();
        self.note_group(now.steady);
    }

    pub fn demoted(&mut self, now: Now) {
        if self.is_primary {
            let lacks_nothing = self.doubt_left(now.steady) == 0 && !self.slot_graces.has_unlisted();
            self.following.part = lacks_nothing.then_some(Answer::WasPrimary);
            if self.rule.is_none() && !self.is_blank {
                self.quorum.forget(now);
            }
        }
        (self.is_primary, self.has_been_replica, self.has_peers) = (false, true, true);
        (self.plain_grace_from, self.succession, self.survivors) = Default::default();
        (self.roster, self.roll_call, self.heartbeat) = Default::default();
        self.quorum.change_role();
        // Keep the slots that we listed as primary: the new primary replicated from us, so it has their locks.
        if let Some(slots) = mem::take(&mut self.bus).sure_slots {
            self.slot_graces.listed = Some(slots);
        }
        self.update_rule();
    }

    /// `ticket` is for the change of the grace: a longer one has to be on the disk before promises rely on it.
    pub fn configured(&mut self, settings: &Settings, ticket: impl FnOnce() -> Ticket, now: Now) {
        let (was_confirming, old_grace) = (self.rule.is_some(), self.grace());
        let (was_in_grace, was_sure) = (self.grace_left(now.steady) > 0, self.doubt_left(now.steady) == 0);
        self.take_settings(settings);
        if self.grace() > old_grace {
            self.cut(ticket(), None);
        }
        if !self.is_primary() {
            return;
        }
        match (was_confirming, self.rule.is_some()) {
            (false, true) if !was_in_grace => self.quorum.adopt(now.wall),
            (false, true) => self.quorum.forget(now),
            (true, false) => {
                self.quorum.forget(now);
                self.succession.take_if(|_| was_sure);
                if !self.is_watched() {
                    self.start_grace(now);
                }
            }
            _ => {}
        }
        self.heartbeat.is_owed |= was_confirming || self.rule.is_some();
    }

    /// A replica has come online, or gone.
    pub fn link_changed(&mut self, is_online: bool) {
        self.has_peers |= !self.is_journalled();
        *self.heartbeat.arrivals.get_or_insert(0) += usize::from(is_online);
    }

    /// A few times a second.
    pub fn tick(&mut self, now: Now) {
        let steady = now.steady;
        self.slot_graces.drop_ended(steady);
        self.imports.drop_ended(steady);
        self.cuts.forget(0, now.wall, CUTS_PER_TICK);
        self.loss_until.take_if(|until| *until <= steady);
        self.damage.take_if(|(_, until)| *until <= steady);
        self.bus.listens_until.take_if(|until| *until <= steady);
        self.end_finished_succession(steady);
        if self.is_primary && steady < self.lead_until {
            self.sentinels.tidy(steady);
        }
        if self.disk.last_hurry.take_if(|last| steady >= *last + BURST_GAP).is_some() {
            self.disk.burst_length = 0;
        }
    }

    /// Works out what the journal is to say of the group.
    pub fn note_group(&mut self, steady: Micros) {
        let following = &self.following;
        self.group = GroupFacts { longest: self.longest, ..GroupFacts::default() };
        if self.has_peers {
            self.group = GroupFacts {
                term: following.term,
                remembers: self.quorum.remembers(),
                is_succeeding: self.is_primary && self.succession_left(steady) > SECOND,
                has_diverged: following.has_diverged,
                has_voters: self.voters.are_bound,
                in_step_at: following.in_step_at / IN_STEP_GRAIN * IN_STEP_GRAIN,
                abstains_until: following.abstains_until,
                cut_until: [self.cuts.of_all_keys().grants, self.cuts.of_all_keys().restatements],
                ..self.group
            };
            self.sentinels.save(&mut self.group);
            self.roster.save(&mut self.group);
        }
    }

    /// A line for the server's log, when a grace or the lead has begun or ended.
    pub fn news(&mut self, steady: Micros) -> Option<String> {
        if self.warning.is_some() || self.journal == JournalState::Starting || !self.is_primary {
            return self.warning.take();
        }
        let has_no_lead = !self.leads(steady);
        if mem::replace(&mut self.has_logged_no_lead, has_no_lead) != has_no_lead {
            let named = "the failover system has named this node as the primary";
            return Some(self.check_lead(steady).map_or_else(|error| error.to_string(), |()| named.into()));
        }
        let left = self.grace_left(steady).div_ceil(1000);
        if has_no_lead || mem::replace(&mut self.has_logged_grace, left > 0) == (left > 0) {
            return None;
        }
        Some(match (left, self.check_memory(steady), self.rule) {
            (0, ..) => "the grace has ended".into(),
            (_, Err(error), _) if self.damage.is_some() => error.to_string(),
            (_, _, None) => format!("a grace begins: no lock is granted for {left} ms"),
            (_, _, Some(rule)) => format!(
                "a grace begins: grants may have been lost, so no lock is granted or renewed until {} ms after the \
                 replicas first acknowledge",
                to_ms(rule.grace)
            ),
        })
    }
}
