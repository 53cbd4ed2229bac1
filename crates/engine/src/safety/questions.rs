//! What the rules ask before they promise anything.

use super::state::Safety;
use crate::bytes::Key;
use crate::error::Error;
use crate::time::{Micros, to_ms};

impl Safety {
    pub fn is_primary(&self) -> bool {
        self.primary_since.is_some()
    }

    /// Whether a free lock can be granted with nothing to refuse and nothing to wait for. `steady` reads that clock,
    /// which only a grace needs.
    #[inline(always)]
    pub fn may_grant_at_once(&self, steady: impl FnOnce() -> Micros) -> bool {
        self.rule.is_none()
            && self.slot_graces.is_empty()
            && (self.failover_grace == 0 || self.grace_left(steady()) == 0)
    }

    /// Whether anybody may be granted a lock, or wait for one. A grace is no error: it is an obstacle like a holder.
    pub fn may_grant(&self) -> Result<(), Error> {
        match self.rule {
            Some(rule) if self.quorum.online_count() < rule.replicas => {
                Err(Error::TooFewReplicas(rule.replicas, self.quorum.online_count()))
            }
            _ => Ok(()),
        }
    }

    /// Whether anything more may be promised of the holds on these keys. A confirming primary in a grace may have lost
    /// their release, and a grant to somebody else after it.
    pub fn may_renew(&self, keys: &[Key], steady: Micros) -> Result<(), Error> {
        self.may_grant()?;
        match self.rule.and_then(|_| keys.iter().map(|key| self.key_grace_left(key, steady)).max()) {
            Some(left @ 1..) => Err(Error::InGrace(left.div_ceil(1000))),
            _ => Ok(()),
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
        match self.rule {
            Some(rule) if self.is_primary() => self.quorum.grace_left(rule, steady),
            _ => self.plain_grace_left(steady),
        }
    }

    /// The grace that a primary has after its start or its promotion, when no replica confirms.
    pub(super) fn plain_grace_left(&self, steady: Micros) -> Micros {
        self.primary_since.map_or(0, |since| (since + self.failover_grace).saturating_sub(steady))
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

    pub fn confirming_replicas(&self) -> usize {
        self.quorum.trusted()
    }
}
