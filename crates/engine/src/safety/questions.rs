//! What the rules ask before they promise anything.

use super::state::{JournalState, Safety};
use crate::bytes::Key;
use crate::error::Error;
use crate::time::{Micros, to_ms};

impl Safety {
    pub fn is_primary(&self) -> bool {
        self.is_primary
    }

    /// Whether a free lock can be granted with nothing to refuse and nothing to wait for. `steady` reads that clock,
    /// which only a grace needs.
    #[inline(always)]
    pub fn may_grant_at_once(&self, ttl: Micros, steady: impl FnOnce() -> Micros) -> bool {
        let needs_no_sync = match self.journal {
            JournalState::Sound => ttl <= self.grace() && !self.has_unsynced_cut(),
            JournalState::Off => true,
            _ => false,
        };
        needs_no_sync
            && self.rule.is_none()
            && self.slot_graces.is_empty()
            && self.loss_until.is_none()
            && self.damage_until.is_none()
            && (self.failover_grace == 0 || self.plain_grace_left(steady()) == 0)
    }

    /// Whether the holds in the keyspace can be relied on at all.
    fn check_memory(&self, steady: Micros) -> Result<(), Error> {
        match self.damage_left(steady) {
            0 => self.may_answer(),
            left => Err(Error::Damaged(left.div_ceil(1000))),
        }
    }

    fn check_replicas(&self) -> Result<(), Error> {
        match self.rule {
            Some(rule) if self.quorum.online_count() < rule.replicas => {
                Err(Error::TooFewReplicas(rule.replicas, self.quorum.online_count()))
            }
            _ => Ok(()),
        }
    }

    /// Whether anybody may be granted a lock, or wait for one. A grace is no error: it is an obstacle like a holder.
    pub fn may_grant(&self, steady: Micros) -> Result<(), Error> {
        self.check_memory(steady)?;
        self.check_journal()?;
        self.check_replicas()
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

    /// Whether the owners of holds on these keys may act on them. A confirming primary in a grace may have lost their
    /// release, and a grant to somebody else after it.
    pub fn may_use(&self, keys: &[Key], steady: Micros) -> Result<(), Error> {
        self.check_memory(steady)?;
        self.check_replicas()?;
        match self.rule.and_then(|_| keys.iter().map(|key| self.key_grace_left(key, steady)).max()) {
            Some(left @ 1..) => Err(Error::InGrace(left.div_ceil(1000))),
            _ => Ok(()),
        }
    }

    pub fn may_renew(&self, keys: &[Key], steady: Micros) -> Result<(), Error> {
        self.may_use(keys, steady)?;
        self.check_journal()
    }

    /// Whether a hold's terms may be told to its owner again, as by a resend or a conversion. After a loss the owner may
    /// have released or loosened the hold that this server knows, and somebody else been granted the room.
    pub fn may_restate(&self, keys: &[Key], steady: Micros) -> Result<(), Error> {
        self.may_renew(keys, steady)?;
        match self.loss_left(steady) {
            0 => Ok(()),
            left => Err(Error::InGrace(left.div_ceil(1000))),
        }
    }

    /// A promise that outlasted the grace could still be running when a primary that has lost it grants again.
    pub fn may_promise_for(&self, ttl: Micros) -> Result<(), Error> {
        match self.rule {
            Some(rule) if rule.grace > 0 && ttl > rule.grace => {
                Err(Error::TtlAboveGrace(to_ms(ttl), to_ms(rule.grace)))
            }
            _ => Ok(()),
        }
    }

    /// Whether `LOCK.CHECK` may tell the owner of a live hold how long it will last. If not, the owner is told 0.
    pub fn may_vouch(&self, key: &Key, steady: Micros) -> Result<bool, Error> {
        self.check_memory(steady)?;
        if !self.is_unproven() {
            Ok(self.rule.is_none() || self.slot_graces.left(&key.name, steady) == 0)
        } else if self.key_grace_left(key, steady) == 0 {
            // The proof may come within a moment, and 0 would tell the holder that it has lost.
            Err(Error::Unproven)
        } else {
            Ok(false)
        }
    }

    /// The latest wall time up to `wall` at which any successor would take a keep-alive connection for open.
    pub fn surely_connected_at(&self, wall: Micros) -> Micros {
        if self.rule.is_some() { wall.min(self.quorum.complete_at()) } else { wall }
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
            _ => self.plain_grace_left(steady),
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
        self.damage_until.map_or(0, |until| until.saturating_sub(steady))
    }

    /// The grace of the server, or of the key's slot if that is longer.
    pub fn key_grace_left(&self, key: &Key, steady: Micros) -> Micros {
        self.grace_left(steady).max(self.slot_graces.left(&key.name, steady))
    }

    /// Whether it confirms, and no majority has followed it since it became a primary.
    pub fn is_unproven(&self) -> bool {
        self.rule.is_some() && self.quorum.complete_at() == 0
    }

    /// For how long holds that this server does not know may be running.
    pub fn doubt_left(&self, steady: Micros) -> Micros {
        match self.grace_left(steady) {
            0 if self.is_unproven() => self.failover_grace,
            left => left,
        }
    }

    /// Whether holds on the key may be running that this server does not know.
    pub fn is_in_doubt(&self, key: &Key, steady: Micros) -> bool {
        self.key_grace_left(key, steady) > 0 || self.doubt_left(steady) > 0
    }

    /// What stops this server's locks and needs an operator, if anything does.
    pub fn trouble(&self, steady: Micros) -> Option<Error> {
        self.check_memory(steady).and_then(|()| self.check_journal()).err().filter(|error| *error != Error::Restoring)
    }

    pub fn confirming_replicas(&self) -> usize {
        self.quorum.trusted()
    }
}
