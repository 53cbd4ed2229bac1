//! Only the primary that the failover system names may promise.
//!
//! A primary *leads* for 5 s after a majority of its *witnesses* has named it: the Sentinels, or a cluster's other
//! primaries. So once a majority has named a successor, the old primary stops by itself, even if it is stalled or cut off.
//! With no witnesses a primary always leads.

use super::sentinels::Hello;
use super::state::Safety;
use super::times::LEAD;
use crate::error::Error;
use crate::time::{Micros, Now};

impl Safety {
    pub(super) fn is_watched(&self) -> bool {
        self.sentinels.count() > 0 || self.voters.are_bound
    }

    /// For a node that has just started, or been promoted.
    pub(super) fn await_naming(&mut self) {
        self.lead_until = if self.is_watched() { 0 } else { Micros::MAX };
        self.sentinels.forget_namings();
    }

    /// When its lead ends. Confirmed grants need none, since a primary that has been replaced can confirm nothing.
    pub(super) fn lead_end(&self) -> Micros {
        if self.waits_out_failovers() { self.lead_until } else { Micros::MAX }
    }

    pub fn leads(&self, steady: Micros) -> bool {
        steady < self.lead_end()
    }

    pub fn check_lead(&self, steady: Micros) -> Result<(), Error> {
        if self.leads(steady) {
            return Ok(());
        }
        let (naming, needed) = (self.sentinels.namings(steady).0.len(), self.sentinels.needed());
        Err(Error::NoLead(match &self.sentinels.rival {
            _ if self.voters.are_bound => {
                "too few of the cluster's other primaries have named it in the last 5 s; use the \
                                           slot's present primary, or bring the others back"
                    .into()
            }
            Some(rival) => format!(
                "Sentinel names {rival} as the primary; use that node, or if it is this one, set replica-announce-ip and \
                 replica-announce-port to that address"
            ),
            None => format!(
                "{naming} Sentinels have named it in the last 5 s, and it needs {needed}; wait for them, or if they are \
                 gone for good, send LOCK.RESUME"
            ),
        }))
    }

    pub fn has_sentinels(&self) -> bool {
        self.sentinels.count() > 0
    }

    /// Whether hellos are to be listened for. Without a second node there can be no failover.
    pub fn wants_hellos(&self) -> bool {
        self.is_journalled() && (self.has_peers || !self.is_primary)
    }

    /// A hello was read at the steady time `at`. `is_own` says that the node knows the address in it as its own.
    pub fn hello(&mut self, hello: &Hello, is_own: bool, at: Micros, now: Now) {
        let is_first = self.sentinels.count() == 0;
        // Behind address translation a node need not know its address. But a Sentinel that finds a primary which has
        // always been one, with a replica following it, and has seen no failover, was told to monitor that primary.
        if is_first
            && !is_own
            && hello.epoch == 0
            && self.is_primary
            && !self.has_been_replica
            && self.roster.has_online()
        {
            self.sentinels.alias = hello.address_digest();
        }
        let names_us = is_own || self.sentinels.alias == hello.address_digest();
        if !self.sentinels.hear(hello, names_us, self.is_primary, at) || !self.is_primary {
            return;
        }
        if is_first {
            self.lead_until = self.lead_until.min(at + LEAD);
        }
        match self.sentinels.take_naming(at >= self.lead_until, now.steady) {
            Some(naming) => {
                if naming.is_new_epoch && !self.awaits_naming() {
                    self.succeed_unnoticed(now);
                }
                self.named(naming.at, now);
            }
            None if !names_us => self.lead_until = self.lead_until.min(at),
            None => {}
        }
    }

    /// A majority has named this node at that steady time.
    pub(super) fn named(&mut self, at: Micros, now: Now) {
        self.lead_until = self.lead_until.max(at + LEAD);
        if now.steady < self.lead_until {
            self.start_grace(now);
        }
    }

    pub fn witness_count(&self) -> usize {
        if self.voters.are_bound { self.voters.count() + 1 } else { self.sentinels.count() }
    }
}
