//! What a replica learns from its primary's beats, for the day on which it is promoted.

use super::beat::{Answer, Beat, Status};
use super::quorum::Heard;
use super::state::{Damage, Following, Safety};
use crate::time::{Micros, Now, from_ms};

/// A primary of our version begins a new replica's stream with its status, so that is overdue after this long.
const STATUS_DUE: Micros = from_ms(1500);

impl Following {
    /// `remembers` says that it had not lost its memory before.
    pub fn lose_data(&mut self, remembers: bool, wall: Micros) {
        self.mendable_from = self.mendable_from.or(remembers.then(|| self.link_lost_at.unwrap_or(wall)));
        (self.part, self.last_part, self.status, self.in_step_at, self.has_diverged) = (None, None, None, 0, false);
    }

    /// It has become a primary.
    pub fn stop(&mut self) {
        (self.link, self.link_lost_at, self.mendable_from, self.has_old_primary) = (None, None, None, false);
    }

    fn answer(&self, term: u64) -> Answer {
        self.last_part.filter(|&(last, _)| last == term).map_or(Answer::Present, |(_, part)| part)
    }
}

impl Safety {
    /// This replica's link to its primary has come up, or gone down.
    pub fn primary_link_changed(&mut self, is_up: bool, now: Now) {
        if is_up {
            (self.has_been_replica, self.has_peers) = (true, true);
            (self.following.link, self.following.link_lost_at) = (Some(now), None);
            self.following.offset_when_due = None;
        } else if self.following.link.take().is_some() {
            self.following.link_lost_at = Some(now.wall);
        }
    }

    /// Whether this replica has yet to find out if its primary is of an older version.
    pub fn wants_offset(&self, steady: Micros) -> bool {
        let following = &self.following;
        let is_overdue = following.link.is_some_and(|since| since.steady + STATUS_DUE <= steady);
        is_overdue && following.term == 0 && !following.has_old_primary && self.is_journalled()
    }

    /// Silence shows nothing, since the primary may be dead. An idle one still pings every 10 s.
    pub fn reached_offset(&mut self, offset: u64) {
        if *self.following.offset_when_due.get_or_insert(offset) < offset {
            self.following.has_old_primary = true;
            let text = "its primary has an older version of the module, or none, or lock.prefer-availability; this replica \
                        would take over from it with no grace, so make only planned failovers";
            self.warning = Some(text.into());
        }
    }

    /// `None` if the beat cannot be read.
    pub fn hear_beat(&mut self, bytes: &[u8], now: Now) -> Option<Heard> {
        let beat = Beat::decode(bytes)?;
        self.is_blank = false;
        if let Some(status) = beat.status {
            self.hear_status(status, now);
        }
        let mut heard = self.quorum.hear(&beat, now);
        let following = &mut self.following;
        if beat.is_last || following.has_diverged {
            following.mendable_from = None;
            if following.has_diverged {
                self.quorum.forget(now);
            }
        } else if self.quorum.remembers() {
            (following.mendable_from, following.abstains_until) = (None, 0);
        }
        if let Some((answer, term)) = beat.question
            && (following.has_diverged || now.wall < following.abstains_until || following.answer(term) != answer)
        {
            heard = Heard::KeepSilent;
        }
        self.slot_graces.listed = beat.slots.or(self.slot_graces.listed.take());
        self.note_group(now.steady);
        Some(heard)
    }

    fn hear_status(&mut self, status: Status, now: Now) {
        let following = &mut self.following;
        if status.term != following.term {
            following.last_part = following.part.map(|part| (following.term, part));
            (following.term, following.mendable_from) = (status.term, None);
        }
        (following.part, following.status, following.has_old_primary) = (Some(Answer::WasReplica), Some(status), false);
        // Beats also come out of the backlog, from a time when this node was away and may have been written off.
        if following.mendable_from.take_if(|lost_at| status.at > *lost_at).is_some() {
            self.quorum.remember();
        }
        if status.is_leading && !following.has_diverged && following.link.is_some_and(|since| status.at >= since.wall) {
            following.in_step_at = status.at.min(now.wall);
        }
        if status.is_leading {
            self.sentinels.follow(status.sentinel_count as usize, now.steady);
            self.voters.are_bound = status.has_voters;
        }
        self.damage = (status.damage_left > 0).then_some((Damage::Inherited, now.steady + status.damage_left));
        self.longest.merge(status.longest);
    }

    /// This replica could not apply a change. Gives whether that is news.
    pub fn diverged(&mut self, now: Now) -> bool {
        self.quorum.forget(now);
        (self.following.mendable_from, self.following.in_step_at) = (None, 0);
        let is_news = !std::mem::replace(&mut self.following.has_diverged, true);
        self.note_group(now.steady);
        is_news
    }

    /// A restart or a full sync has taken long promises from this replica, of which the last ends at that wall time.
    pub fn lost_promises(&mut self, until: Micros) {
        self.following.abstains_until = self.following.abstains_until.max(until);
    }
}
