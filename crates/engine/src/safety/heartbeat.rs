//! What a primary hears from its replicas, and the beats that it streams to them.
//!
//! A write's offset is known only once its command has ended. So between commands the server reports the offset and what
//! its replicas have acknowledged, and streams a beat that makes them acknowledge at once.

use std::mem;

use super::beat::{Answer, Beat, Status};
use super::quorum::Report;
use super::state::Safety;
use crate::longest::Longest;
use crate::time::{Micros, Now, SECOND, from_ms};

/// While replicas confirm, a new link is vetted by quick beats, for a while.
const QUICK_BEAT: Micros = from_ms(2);
const QUICK_FOR: Micros = from_ms(500);
const BEAT: Micros = from_ms(100);
/// Beats go on for this long after they were needed, so that a replica whose clock is a little ahead hears one that is
/// later than its restart. A primary that has no use for beats sends none, since each counts as a change towards a save.
const LINGER: Micros = from_ms(2000);
const LINGERING_STATUS: Micros = from_ms(250);
/// While there are locks. It stays below Redis's stock `save 300 100`.
const IDLE_STATUS: Micros = 4 * SECOND;

/// Why beats are needed although nothing is promised just now.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// A keep-alive hold is vouched for only from the last beat, and a promise that has failed may yet be confirmed.
    pub frequent_beats: bool,
    pub has_locks: bool,
}

/// Up to which offset the stream is on enough replicas for a confirmed grant, and on all of them.
pub struct Confirmed {
    pub majority: u64,
    pub all: u64,
}

impl Safety {
    /// Whether replicas are of any concern. With `lock.prefer-availability` they are not, unless they confirm.
    pub(super) fn minds_replicas(&self) -> bool {
        self.is_primary && (self.is_journalled() || self.rule.is_some())
    }

    pub(super) fn owe_status(&mut self) {
        self.heartbeat.owes_status = true;
    }

    pub(super) fn merge_longest(&mut self, longest: Longest) {
        self.longest.merge(longest);
        self.heartbeat.owes_status |= self.longest != self.heartbeat.told.longest;
    }

    /// The server has forked for a new replica. The first thing in that one's stream is to be a status.
    pub fn forked(&mut self, now: Now) {
        if self.minds_replicas() {
            if self.following.term == 0 {
                self.begin_term(now);
            }
            (self.heartbeat.has_forked, self.heartbeat.owes_status, self.heartbeat.is_owed) = (true, true, true);
        }
    }

    /// A keep-alive hold has lost its connection. Beats will show that the replicas know.
    pub fn orphaned(&mut self, now: Now) {
        self.orphaned_at = now.wall;
        self.heartbeat.beats_until = self.heartbeat.beats_until.max(now.steady + SECOND);
    }

    /// When the next beat for confirming is due, if one is.
    fn next_beat(&self, needs: Needs, steady: Micros) -> Option<Micros> {
        let (rule, newcomer, online) = (self.rule?, self.quorum.newcomer(), self.quorum.online_count());
        let is_proving = self.is_unproven() && online >= rule.replicas;
        let is_fresh = newcomer.map_or(is_proving, |since| steady < since + QUICK_FOR);
        if is_fresh && self.grace_left(steady) == 0 && (is_proving || self.quorum.trusted() < online) {
            return Some(self.heartbeat.last_beat + QUICK_BEAT);
        }
        let is_needed = needs.frequent_beats || newcomer.is_some() || is_proving || steady < self.heartbeat.beats_until;
        (online > 0 && is_needed).then_some(self.heartbeat.last_beat + BEAT)
    }

    fn is_status_due(&self, needs: Needs, now: Now) -> bool {
        let period = match () {
            () if self.heartbeat.owes_status || self.standing(now.steady) != self.heartbeat.told => 0,
            () if now.steady < self.heartbeat.beats_until => LINGERING_STATUS,
            () if needs.frequent_beats || self.heartbeat.is_owed || self.roster.complete_at().is_none() => SECOND,
            () if needs.has_locks || self.longest.get(now.wall) > 0 || self.damage.is_some() => IDLE_STATUS,
            () => return false,
        };
        (self.roster.has_online() || self.heartbeat.has_forked) && self.heartbeat.last_status + period <= now.steady
    }

    /// When the next report is needed, if that is before the server's next tick.
    pub fn next_report(&self, needs: Needs, steady: Micros) -> Option<Micros> {
        if !self.minds_replicas() {
            return None;
        } else if self.heartbeat.has_forked || self.heartbeat.arrivals.is_some_and(|count| count > 0) {
            return Some(steady);
        }
        let roll_call = self.wants_roll_call().then(|| self.roll_call.next_look(steady));
        self.next_beat(needs, steady).into_iter().chain(roll_call).min()
    }

    /// Whether a report is due, apart from the promises that wait for one.
    pub fn wants_report(&self, needs: Needs, steady: Micros) -> bool {
        let is_routine = || !self.roster.is_empty() && self.heartbeat.last_report + BEAT / 2 <= steady;
        (self.is_primary && self.heartbeat.is_owed)
            || self.next_report(needs, steady).is_some_and(|time| time <= steady)
            || (self.minds_replicas() && (self.heartbeat.arrivals.is_some() || is_routine() || self.wants_roll_call()))
    }

    /// Takes in what the replicas have acknowledged. `has_new_promises` asks for a beat, which they answer at once.
    pub fn acknowledged(&mut self, mut report: Report, has_new_promises: bool, now: Now) -> Confirmed {
        report.arrivals = self.heartbeat.arrivals.take().unwrap_or(0);
        self.heartbeat.last_report = now.steady;
        if !self.minds_replicas() {
            return Confirmed { majority: u64::MAX, all: u64::MAX };
        }
        self.roster.observe(&report, self.leads(now.steady), now);
        if self.roster.complete_at().is_some() {
            self.cuts.on_any_key = Default::default();
        }
        self.roll_call.observe(&report.links);
        if self.roster.has_online() {
            (self.has_peers, self.is_blank) = (true, false);
            if self.following.term == 0 {
                self.begin_term(now);
            }
        }
        let responsive = report.links.iter().filter(|link| link.acked > 0).count();
        if mem::replace(&mut self.heartbeat.responsive, responsive) < responsive || report.arrivals > 0 {
            self.heartbeat.beats_until = now.steady + LINGER;
            self.roll_call.hurry();
            self.owe_status();
        }
        self.heartbeat.is_owed |= has_new_promises && !report.links.is_empty();
        if let Some(predecessor) = self.predecessor()
            && self.roll_call.has_everybody(self.followers_needed(&predecessor))
            && !self.is_too_late_for_kept_alive(now.wall)
        {
            self.end_planned_failover(&predecessor);
        }
        let are_all_there = |it: &mut Status| self.roll_call.has_everybody(it.replica_count);
        if self.awaited_followers.take_if(are_all_there).is_some() {
            self.roster.expect_no_strangers();
        } else if !self.roster.may_have_strangers() {
            self.awaited_followers = None;
        }
        if let Some(rule) = self.rule {
            report.links.iter_mut().for_each(|link| link.has_answered = self.roll_call.answer_at(link.acked).is_some());
            self.quorum.observe(rule, &report, now);
            self.heartbeat.is_owed |= report.arrivals > 0;
            if self.quorum.newcomer().is_some() || self.is_unproven() {
                self.heartbeat.beats_until = now.steady + LINGER;
            }
        }
        Confirmed {
            majority: self.rule.map_or(u64::MAX, |rule| self.quorum.confirmed(rule)),
            all: self.roster.confirmed(),
        }
    }

    /// The beat to stream at `offset`, if one is due.
    pub fn take_beat(&mut self, needs: Needs, offset: u64, now: Now) -> Option<Beat> {
        if !self.minds_replicas() {
            return mem::take(&mut self.heartbeat.is_owed).then(|| Beat { is_last: true, ..Beat::default() });
        } else if self.wants_roll_call() && now.steady < self.roll_call.hush_end() {
            return None;
        }
        let has_status = self.is_status_due(needs, now);
        let is_timed = self.next_beat(needs, now.steady).is_some_and(|time| time <= now.steady);
        if !(mem::take(&mut self.heartbeat.is_owed) || has_status || is_timed) {
            return None;
        }
        let mut beat = match self.rule {
            Some(rule) => self.quorum.beat(rule, offset, now.steady),
            None => Beat { is_last: true, ..Beat::default() },
        };
        if is_timed {
            self.heartbeat.last_beat = now.steady;
        }
        if is_timed || has_status {
            beat.slots = self.bus.sure_slots.clone();
        }
        if has_status {
            self.heartbeat.told = self.standing(now.steady);
            (self.heartbeat.owes_status, self.heartbeat.has_forked) = (false, false);
            self.heartbeat.last_status = now.steady;
            beat.status =
                Some(Status { at: now.wall, damage_left: self.damage_left(now.steady), ..self.heartbeat.told });
            if self.heartbeat.told.is_leading {
                self.following.in_step_at = now.wall;
            }
        }
        self.roster.note_beat(offset, now);
        Some(beat)
    }

    /// The status, without its times.
    fn standing(&self, steady: Micros) -> Status {
        Status {
            term: self.following.term,
            is_leading: self.leads(steady) && !self.is_unproven(),
            epoch: self.sentinels.epoch.unwrap_or(0),
            may_have_strangers: self.roster.may_have_strangers(),
            has_voters: self.voters.are_bound,
            sentinel_count: self.sentinels.count() as u64,
            replica_count: self.roster.count() as u64,
            shard_size: self.bus.shard_size as u64,
            longest: self.longest,
            ..Status::default()
        }
    }

    /// The primary that this one took over from, while it matters whether that was planned.
    fn predecessor(&self) -> Option<Status> {
        // Sentinels may name another node before this one. A cluster would first make this one a replica again.
        let is_next = !self.awaits_naming() || self.voters.are_bound;
        self.succession.as_ref().filter(|_| self.waits_out_failovers() && is_next)?.predecessor
    }

    fn wants_roll_call(&self) -> bool {
        self.awaited_followers.is_some_and(|it| self.heartbeat.responsive as u64 >= it.replica_count)
            || self.predecessor().is_some_and(|it| self.heartbeat.responsive as u64 >= self.followers_needed(&it))
            || (self.rule.is_some() && self.quorum.has_unanswered())
    }

    /// If a roll call is due, how many times [`Self::take_question`] is to be called.
    pub fn begin_roll_call(&mut self, steady: Micros) -> usize {
        // A replica must have heard of our term before it can tell of its part in the last one.
        let is_due = self.is_primary && !self.heartbeat.owes_status && self.roll_call.next() <= steady;
        if is_due && self.wants_roll_call() {
            self.roll_call.begin(self.predecessor().or(self.awaited_followers).is_some(), steady)
        } else {
            0
        }
    }

    /// The roll call's next beat, which is streamed by itself at `offset`.
    pub fn take_question(&mut self, offset: u64) -> Option<Beat> {
        // The first beat only makes sure that no answer's offset is where a write to the socket ends.
        let question = match self.roll_call.take_next(offset)? {
            Some(answer) => (answer, self.predecessor().or(self.awaited_followers).map_or(0, |it| it.term)),
            None => (Answer::WasPrimary, 0),
        };
        Some(Beat { is_last: self.rule.is_none(), question: Some(question), ..Beat::default() })
    }
}
