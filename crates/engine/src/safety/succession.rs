//! What a primary does when another node may have led before it.
//!
//! The old primary may promise until 7 s after this one is named, which is the end of the *old lead*. One grace later every
//! short promise of its making has run out, so nothing new is granted until then. Long promises need no waiting out, since
//! they were on every replica before they were made (`roster.rs`), unless this node is *out of step*.
//!
//! Jobs go on meanwhile. A hold whose deadline lies beyond the old lead cannot have lapsed on the old primary, so nobody
//! else can have been granted its room, and its owner may renew it.

use super::beat::Status;
use super::state::{Damage, Safety, Succession};
use super::times::{OLD_LEAD, WRITE_OFF};
use crate::time::{Micros, Now, SECOND};

impl Safety {
    pub(super) fn succeed(&mut self, predecessor: Option<Status>, now: Now) {
        self.succession = Some(Succession { promoted: now, predecessor, old_lead_end: None });
        self.plain_grace_from = None;
        if self.waits_out_failovers() {
            self.roster.expect_strangers(now.steady);
        }
        if self.is_watched() {
            self.survivors.connected_until = now.wall + OLD_LEAD;
        } else {
            self.start_grace(now);
        }
    }

    /// The wall time from which the `ttl` of an inherited keep-alive hold counts. An old primary that has not heard of
    /// its successor vouches for such a hold without writing anything, so even a planned failover leaves it some time.
    pub fn inherited_connection_end(&self, wall: Micros) -> Micros {
        if self.waits_out_failovers() { self.survivors.connected_until.max(wall) } else { wall }
    }

    /// Whether the old primary may have vouched for a keep-alive hold for longer than this node keeps it.
    pub(super) fn is_too_late_for_kept_alive(&self, wall: Micros) -> bool {
        let end = self.survivors.connected_until;
        end > 0 && self.orphaned_at + OLD_LEAD >= end && wall > end
    }

    /// The Sentinels have named another node, and then this one again, while it stayed a primary.
    pub(super) fn succeed_unnoticed(&mut self, now: Now) {
        self.begin_term(now);
        self.lead_until = 0;
        self.has_stale_bindings = true;
        self.succeed(None, now);
    }

    /// Whether keep-alive holds are to be taken from their connections, since another primary may have let them lapse.
    pub fn take_stale_bindings(&mut self) -> bool {
        std::mem::take(&mut self.has_stale_bindings) && self.waits_out_failovers()
    }

    pub(super) fn awaits_naming(&self) -> bool {
        self.succession.as_ref().is_some_and(|succession| succession.old_lead_end.is_none())
    }

    /// Starts the clock, unless it runs already. After a promotion by hand the old primary is taken for dead.
    pub(super) fn start_grace(&mut self, now: Now) {
        let (is_watched, grace, longest) = (self.is_watched(), self.grace(), self.longest.get(now.wall));
        let is_due = self.waits_out_failovers() && self.awaits_naming();
        let Some(succession) = self.succession.as_mut().filter(|_| is_due) else { return };
        let old_lead = if is_watched { OLD_LEAD } else { 0 };
        let (end, wall_end) = (now.steady + old_lead, now.wall + old_lead);
        succession.old_lead_end = Some(end);

        let in_step_at = self.following.in_step_at;
        let unheard = succession.promoted.wall.saturating_sub(in_step_at).min(WRITE_OFF) + SECOND;
        let survivors = &mut self.survivors;
        (survivors.plain, survivors.kept_alive) =
            (wall_end, wall_end + if is_watched { unheard + OLD_LEAD } else { 0 });
        let is_out_of_step = in_step_at + WRITE_OFF <= wall_end;
        if is_out_of_step && is_watched {
            // It may have missed a tightening too, so no hold that it has is renewed.
            (survivors.plain, survivors.kept_alive) = (wall_end + grace, survivors.kept_alive + grace);
            if longest > grace {
                self.add_damage(Damage::OutOfStep, end + longest);
            }
        } else if is_out_of_step && longest > grace {
            self.warning = Some(format!(
                "this node was promoted by hand, and has heard from no primary for 60 s: it may lack holds of up to {} ms",
                longest / 1000
            ));
        }
        self.roster.expect_strangers(end);
        self.slot_graces.promoted(end + grace.max(longest));
    }

    pub(super) fn succession_left(&self, steady: Micros) -> Micros {
        match self.succession.as_ref().filter(|_| self.waits_out_failovers()).map(|it| it.old_lead_end) {
            None => 0,
            Some(None) => OLD_LEAD + self.grace(),
            Some(Some(end)) => (end + self.grace()).saturating_sub(steady),
        }
    }

    /// How many nodes must follow this one, the old primary among them, to show that no other has led in between. A replica
    /// that has come back at a new address counts twice for a while, so the failover system's own word is taken where it can be.
    pub(super) fn followers_needed(&self, predecessor: &Status) -> u64 {
        match predecessor.shard_size {
            _ if self.sentinels.epoch == Some(predecessor.epoch + 1) && predecessor.sentinel_count > 0 => 1,
            0 => predecessor.replica_count.max(1),
            size => predecessor.replica_count.min(size - 1).max(1),
        }
    }

    /// The old primary follows this node, which has everything that it had, and no other node has led in between.
    pub(super) fn end_planned_failover(&mut self, predecessor: &Status) {
        (self.succession, self.survivors.plain, self.survivors.kept_alive) = (None, 0, 0);
        self.damage.take_if(|(cause, _)| *cause == Damage::OutOfStep);
        self.slot_graces.trust_all();
        self.awaited_followers = Some(*predecessor).filter(|it| !it.may_have_strangers);
    }

    pub(super) fn end_finished_succession(&mut self, steady: Micros) {
        let is_over =
            if self.rule.is_some() { self.doubt_left(steady) == 0 } else { self.succession_left(steady) == 0 };
        if is_over {
            self.succession = None;
        }
    }
}
