//! What the rules ask before they promise anything.

use super::cuts::Cut;
use super::state::{Damage, JournalState, Safety};
use crate::bytes::Key;
use crate::error::Error;
use crate::numbers::Ticket;
use crate::time::{Micros, Now, to_ms};
use crate::value::{Binding, Hold};

/// What a promise would need from the replicas.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    /// The time that it promises.
    pub length: Micros,
    /// The keys on which it takes room, or tells an owner its terms. A renewal has none.
    pub keys: &'a [Key],
    /// It is for a hold that is there already.
    pub restates: bool,
    pub tightens: bool,
    /// False inside a transaction or a script.
    pub can_wait: bool,
}

/// What keeps a primary from granting free locks.
#[derive(Default)]
pub struct Outage {
    /// Of the whole server, or of some of its slots.
    pub grace_left: Micros,
    /// Any other obstacle, in words.
    pub refusal: Option<String>,
}

impl Safety {
    pub fn is_primary(&self) -> bool {
        self.is_primary
    }

    /// Whether a free lock can be granted with nothing to refuse and nothing to wait for. `steady` reads that clock,
    /// which only a grace or a lead needs.
    #[inline(always)]
    pub fn may_grant_at_once(&self, ttl: Micros, steady: impl Fn() -> Micros) -> bool {
        let needs_no_sync = match self.journal {
            JournalState::Sound => ttl <= self.grace() && !self.has_unsynced_cut(),
            JournalState::Off => true,
            _ => false,
        };
        needs_no_sync
            && self.rule.is_none()
            && self.loss_until.is_none()
            && self.damage.is_none()
            && self.slot_graces.is_empty()
            && (!self.has_peers || self.is_settled_in_group(&steady))
            && (self.failover_grace == 0 || self.plain_grace_left(steady()) == 0)
    }

    #[inline(never)]
    fn is_settled_in_group(&self, steady: impl Fn() -> Micros) -> bool {
        self.succession.is_none()
            && self.bus.listens_until.is_none()
            && self.cuts.is_empty()
            && (self.lead_until == Micros::MAX || steady() < self.lead_until)
    }

    /// Whether the holds in the keyspace can be relied on at all.
    pub(super) fn check_memory(&self, steady: Micros) -> Result<(), Error> {
        match (self.damage, self.damage_left(steady).div_ceil(1000)) {
            (Some((Damage::Journal, _)), left @ 1..) => Err(Error::Damaged(left)),
            (_, left @ 1..) => Err(Error::OutOfStep(left)),
            _ => self.may_answer(),
        }
    }

    /// Whether this node can tell that no other primary is at work.
    fn check_standing(&self, steady: Micros) -> Result<(), Error> {
        match self.rule.map(|rule| (rule.replicas, self.quorum.able_count(steady))) {
            Some((needed, able)) if able < needed => Err(Error::TooFewReplicas(needed, able)),
            _ => self.check_lead(steady),
        }
    }

    /// Whether anybody may be granted a lock, or wait for one. A grace is no error: it is an obstacle like a holder.
    pub fn may_grant(&self, steady: Micros) -> Result<(), Error> {
        self.check_memory(steady)?;
        self.check_journal()?;
        self.check_standing(steady)
    }

    /// Whether a command may rely on the keyspace. Until the journal is read, even "you do not hold it" may be false.
    #[inline(always)]
    pub fn may_answer(&self) -> Result<(), Error> {
        if matches!(self.journal, JournalState::Starting | JournalState::Unread(_)) {
            self.check_journal()
        } else {
            Ok(())
        }
    }

    /// Whether the owner of this hold may act on it. A confirming primary in a grace may have lost its release, and a grant
    /// to somebody else after it.
    pub fn may_use(&self, key: &Key, hold: &Hold, now: Now) -> Result<(), Error> {
        self.check_memory(now.steady)?;
        self.check_standing(now.steady)?;
        match self.rule.map(|_| self.stale_left(key, now.steady)) {
            Some(left @ 1..) => Err(Error::InGrace(left.div_ceil(1000))),
            Some(0) => Ok(()),
            None => self.check_survivor(key, hold, now),
        }
    }

    /// Whether an earlier primary cannot have let the hold lapse.
    fn check_survivor(&self, key: &Key, hold: &Hold, now: Now) -> Result<(), Error> {
        let is_kept_alive = hold.terms().binding != Binding::None;
        let is_inherited = hold.granted <= self.survivors.plain;
        let own = if is_kept_alive && is_inherited { self.survivors.kept_alive } else { self.survivors.plain };
        // A slot that comes from a node in its grace may come before that node's old lead has ended.
        let inherited = now.wall + self.slot_graces.inherited_left(&key.name, now.steady).saturating_sub(self.grace());
        let deadline = hold.end_if_gone(now.wall);
        if deadline > own.max(inherited) || deadline <= now.wall { Ok(()) } else { Err(Error::MayHaveLapsed) }
    }

    pub fn may_renew(&self, key: &Key, hold: &Hold, now: Now) -> Result<(), Error> {
        self.may_use(key, hold, now)?;
        self.check_journal()
    }

    /// Whether a hold's terms may be told to its owner again, as by a resend or a conversion. After a loss the owner may
    /// have released or loosened the hold that this server knows, and somebody else been granted the room.
    pub fn may_restate(&self, key: &Key, hold: &Hold, now: Now) -> Result<(), Error> {
        self.may_renew(key, hold, now)?;
        let inherited = if self.is_journalled() { self.slot_graces.inherited_left(&key.name, now.steady) } else { 0 };
        match self.loss_left(now.steady).max(self.succession_left(now.steady)).max(inherited) {
            0 => Ok(()),
            left => Err(Error::InGrace(left.div_ceil(1000))),
        }
    }

    /// Whether there are replicas that long promises wait for, or one has just come.
    pub fn has_roster(&self) -> bool {
        !self.roster.is_empty() || (self.minds_replicas() && self.heartbeat.arrivals.is_some_and(|count| count > 0))
    }

    /// Whether a promise of this length must be on every replica first. `keys` are as in [`Ask`], each with `restates`.
    pub fn needs_every_replica<'a>(
        &self,
        length: Micros,
        mut keys: impl Iterator<Item = (&'a Key, bool)>,
        wall: Micros,
    ) -> bool {
        self.has_roster()
            && (length > self.grace() || keys.any(|(key, restates)| self.cuts.hold_up(key, restates, wall)))
    }

    /// Refuses a promise that would wait for the replicas in vain.
    pub fn may_promise(&self, ask: Ask<'_>, now: Now) -> Result<(), Error> {
        let tightens = ask.tightens && self.waits_out_failovers() && self.has_roster();
        if !tightens && !self.needs_every_replica(ask.length, ask.keys.iter().map(|key| (key, ask.restates)), now.wall)
        {
            return Ok(());
        }
        let (is_long, grace_ms) = (ask.length > self.grace(), to_ms(self.grace()));
        match self.roster.wait_left(now.steady).map(|left| left.div_ceil(1000)) {
            _ if !ask.can_wait && (is_long || tightens) => Err(Error::CannotReplicate(grace_ms)),
            Some(left) if is_long => Err(Error::LongLeaseMustWait { grace_ms, left }),
            Some(left) => Err(Error::CutMustWait(left)),
            None if !ask.can_wait => Err(Error::CutMustWait(1)),
            None => Ok(()),
        }
    }

    /// A promise of this length is being made.
    pub fn note_promise(&mut self, length: Micros, now: Now) {
        if length > self.grace() {
            let mut longest = self.longest;
            longest.note(length, now.wall);
            if longest != self.longest {
                self.merge_longest(longest);
                self.note_group(now.steady);
            }
        }
    }

    /// A hold's terms on this key have been cut.
    pub fn cut_on_key(&mut self, key: &Key, ticket: Ticket, cut: Cut) {
        if self.waits_out_failovers() && (self.has_roster() || self.has_siblings()) {
            self.cuts.add(key, ticket, cut);
            let all = self.cuts.of_all_keys();
            self.group.cut_until = [all.grants, all.restatements];
            self.heartbeat.is_owed |= self.is_primary;
        }
    }

    /// Whether this is a replica whose primary may have others.
    pub fn has_siblings(&self) -> bool {
        !self.is_primary && self.following.status.is_some_and(|it| it.replica_count > 1 || it.may_have_strangers)
    }

    /// Every replica has what was written up to this ticket.
    pub fn replicated(&mut self, ticket: Ticket, count: usize) {
        if self.is_primary {
            self.cuts.forget(if self.has_roster() { ticket } else { Ticket::MAX }, 0, count);
        }
    }

    /// Whether `LOCK.CHECK` may tell the owner of a live hold how long it will last. If not, the owner is told 0.
    pub fn may_vouch(&self, key: &Key, hold: &Hold, now: Now) -> Result<bool, Error> {
        self.check_memory(now.steady)?;
        if self.rule.is_none() {
            // A primary that has been replaced does not know that the owner has since shortened its hold.
            self.check_lead(now.steady)?;
            self.check_survivor(key, hold, now).map(|()| true)
        } else if !self.is_unproven() {
            Ok(self.slot_graces.stale_left(&key.name, now.steady) == 0)
        } else if self.stale_left(key, now.steady) == 0 {
            // The proof may come within a moment, and 0 would tell the holder that it has lost.
            Err(Error::Unproven)
        } else {
            Ok(false)
        }
    }

    /// Until which wall time any successor would respect a hold that has been promised as it is stored. Its keep-alive
    /// connection, if it has one, was open until the wall time `gone`.
    pub fn sure_until(&self, hold: &Hold, gone: Micros, now: Now) -> Micros {
        let led_at = now.wall.saturating_sub(now.steady.saturating_sub(self.lead_end()));
        // A node that has followed until `at` gives a keep-alive hold its `ttl` from then. It may not have heard of a
        // later closing of the connection, from which the stored deadline counts.
        let known = |at: Micros| match hold.terms().binding {
            Binding::Orphaned => hold.end_if_gone(gone).saturating_sub(self.orphaned_at.saturating_sub(at)),
            _ => hold.end_if_gone(at.min(gone)),
        };
        let on_a_majority = known(if self.rule.is_some() { self.quorum.complete_at() } else { led_at });
        on_a_majority.min(self.roster.complete_at().map_or(0, known).max(led_at + self.grace()))
    }

    /// Whether every promise waits for replicas.
    #[inline]
    pub fn waits_for_replicas(&self) -> bool {
        self.rule.is_some()
    }

    /// The grace of the whole server.
    #[inline]
    pub fn grace_left(&self, steady: Micros) -> Micros {
        let own = match self.rule {
            Some(rule) if self.is_primary => self.quorum.grace_left(rule, steady),
            _ => self.plain_grace_left(steady).max(self.succession_left(steady)),
        };
        own.max(self.loss_left(steady)).max(self.damage_left(steady))
    }

    /// The grace that a primary has after its promotion or a start with no journal, when no replica confirms.
    pub(super) fn plain_grace_left(&self, steady: Micros) -> Micros {
        self.plain_grace_from.map_or(0, |from| (from + self.failover_grace).saturating_sub(steady))
    }

    pub(super) fn loss_left(&self, steady: Micros) -> Micros {
        self.loss_until.map_or(0, |until| until.saturating_sub(steady))
    }

    pub(super) fn damage_left(&self, steady: Micros) -> Micros {
        self.damage.map_or(0, |(_, until)| until.saturating_sub(steady))
    }

    /// The grace of the server, or of the key's slot if that is longer.
    pub fn key_grace_left(&self, key: &Key, steady: Micros) -> Micros {
        let listening = self.bus.listens_until.map_or(0, |until| until.saturating_sub(steady));
        self.grace_left(steady).max(self.slot_graces.left(&key.name, steady)).max(listening)
    }

    fn stale_left(&self, key: &Key, steady: Micros) -> Micros {
        self.grace_left(steady).max(self.slot_graces.stale_left(&key.name, steady))
    }

    /// Whether it confirms, and no majority has followed it since it became a primary.
    pub fn is_unproven(&self) -> bool {
        self.rule.is_some() && self.quorum.complete_at() == 0
    }

    /// For how long holds that this server does not know may be running.
    pub fn doubt_left(&self, steady: Micros) -> Micros {
        match self.grace_left(steady) {
            0 if self.is_unproven() => self.grace(),
            left => left,
        }
    }

    /// Whether holds on the key may be running that this server does not know.
    pub fn is_in_doubt(&self, key: &Key, steady: Micros) -> bool {
        self.key_grace_left(key, steady) > 0 || self.is_in_any_doubt(steady)
    }

    /// The same for every key.
    pub fn is_in_any_doubt(&self, steady: Micros) -> bool {
        self.doubt_left(steady) > 0 || !self.leads(steady) || self.bus.listens_until.is_some_and(|until| steady < until)
    }

    /// What stops this server's locks and needs an operator, if anything does.
    pub fn trouble(&self, steady: Micros) -> Option<Error> {
        let memory = if self.is_primary { self.check_memory(steady) } else { Ok(()) };
        memory.and_then(|()| self.check_journal()).err().filter(|error| *error != Error::Restoring)
    }

    pub fn outage(&self, steady: Micros) -> Outage {
        if !self.is_primary || self.journal == JournalState::Starting {
            return Outage::default();
        }
        let refusal = match self.may_grant(steady) {
            Err(error) => Some(error.to_string()),
            Ok(()) if !self.slot_graces.stranded.is_empty() => Some("a slot is half moved; finish its move".into()),
            Ok(()) => None,
        };
        Outage { grace_left: self.grace_left(steady).max(self.slot_graces.unlisted_left(steady)), refusal }
    }

    /// The fields of `INFO lock` that tell of failovers.
    pub fn statistics(&self, now: Now) -> [(&'static str, u64); 5] {
        [
            ("leads", u64::from(self.is_primary && self.leads(now.steady))),
            ("witnesses", self.witness_count() as u64),
            ("awaited_replicas", self.roster.count() as u64),
            ("long_wait_ms_left", self.roster.wait_left(now.steady).map_or(0, |left| left.div_ceil(1000).max(1))),
            ("longest_ttl_ms", to_ms(self.longest.get(now.wall))),
        ]
    }

    pub fn confirming_replicas(&self) -> usize {
        self.quorum.trusted()
    }
}
