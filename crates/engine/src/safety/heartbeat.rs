//! What a confirming primary hears from its replicas, and what it tells them and the rest of the cluster.
//!
//! A write's offset is known only once its command has ended. So before the server sleeps it reports the offset and what
//! its replicas have acknowledged, and streams a beat that makes them acknowledge at once.

use std::mem;

use super::beat::Beat;
use super::quorum::{Heard, Report};
use super::state::Safety;
use crate::slot::Slots;
use crate::time::{Micros, Now, from_ms};

/// A new link is vetted by quick beats, for a while.
const QUICK_BEAT: Micros = from_ms(2);
const QUICK_FOR: Micros = from_ms(500);
const BEAT: Micros = from_ms(100);
/// Beats go on for this long after they were needed, so that a replica whose clock is a little ahead hears one that is
/// later than its restart. Otherwise an idle primary sends none, since each counts as a change towards a save.
const LINGER: Micros = from_ms(2000);
const SLOTS_EVERY: Micros = from_ms(1000);

impl Safety {
    /// When the next beat is due, if it is. `is_needed` says that some hold depends on beats although nothing is written.
    pub fn next_beat(&self, is_needed: bool, steady: Micros) -> Option<Micros> {
        let (rule, newcomer, online) = (self.rule?, self.quorum.newcomer(), self.quorum.online_count());
        let is_proving = self.is_unproven() && online >= rule.replicas;
        let is_fresh = newcomer.map_or(is_proving, |since| steady < since + QUICK_FOR);
        if is_fresh && self.grace_left(steady) == 0 && (is_proving || self.quorum.trusted() < online) {
            return Some(self.heartbeat.last_beat + QUICK_BEAT);
        }
        let is_needed = is_needed || newcomer.is_some() || is_proving || steady < self.heartbeat.beats_until;
        (online > 0 && is_needed).then_some(self.heartbeat.last_beat + BEAT)
    }

    /// Whether a link or a setting has changed since the last report.
    pub fn has_news_for_replicas(&self) -> bool {
        self.heartbeat.is_owed || self.heartbeat.arrivals.is_some()
    }

    /// Takes in what the replicas have acknowledged. Gives the offset up to which the stream is confirmed, or `None` if
    /// no replica has to confirm. `has_new_promises` asks for a beat, which the replicas answer at once.
    pub fn acknowledged(&mut self, mut report: Report, has_new_promises: bool, now: Now) -> Option<u64> {
        report.arrivals = self.heartbeat.arrivals.take().unwrap_or(0);
        let rule = self.rule?;
        self.quorum.observe(rule, &report, now);
        self.heartbeat.is_owed |= report.arrivals > 0 || has_new_promises;
        if self.quorum.newcomer().is_some() || self.is_unproven() {
            self.heartbeat.beats_until = now.steady + LINGER;
        }
        Some(self.quorum.confirmed(rule))
    }

    /// The beat to stream at `offset`, if one is due.
    pub fn take_beat(&mut self, is_needed: bool, offset: u64, steady: Micros) -> Option<Beat> {
        let is_owed = mem::take(&mut self.heartbeat.is_owed);
        let Some(rule) = self.rule else { return is_owed.then(|| Beat { is_last: true, ..Beat::default() }) };
        let mut slots = None;
        if self.next_beat(is_needed, steady).is_some_and(|time| time <= steady) {
            self.heartbeat.last_beat = steady;
            slots = self.heartbeat.slots.as_ref().map(|(slots, _)| slots.clone());
        } else if !is_owed {
            return None;
        }
        Some(Beat { slots, ..self.quorum.beat(rule, offset, steady) })
    }

    /// On a replica. `None` if the beat cannot be read.
    pub fn hear_beat(&mut self, bytes: &[u8], now: Now) -> Option<Heard> {
        let beat = Beat::decode(bytes)?;
        let heard = self.quorum.hear(&beat, now);
        self.slot_graces.listed = beat.slots.or(self.slot_graces.listed.take());
        Some(heard)
    }

    pub fn wants_slots(&self, steady: Micros) -> bool {
        let is_old = self.heartbeat.slots.as_ref().is_none_or(|(_, read)| steady >= read + SLOTS_EVERY);
        self.is_primary()
            && (self.doubt_left(steady) > 0 || self.slot_graces.has_news() || (self.rule.is_some() && is_old))
    }

    /// Given this node's slots, gives the message for the cluster's other nodes.
    pub fn take_slots(&mut self, owned: &Slots, leaving: &Slots, steady: Micros) -> Option<Vec<u8>> {
        // Some locks of a slot that is leaving are on another shard, and a replica is not told that it is.
        let sure = self.slot_graces.sure_of(&Slots::of(|slot| owned.has(slot) && !leaving.has(slot)));
        if self.rule.is_some() && self.heartbeat.slots.as_ref().is_none_or(|(old, _)| *old != sure) {
            self.heartbeat.beats_until = steady + LINGER;
        }
        self.heartbeat.slots = Some((sure, steady));
        self.slot_graces.tell(owned, self.doubt_left(steady), steady)
    }
}
