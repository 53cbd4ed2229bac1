//! Making a promise whose writes have just been committed: at once, later, or not at all.

use super::visit::Step;
use crate::reply::Answer;
use crate::request::Address;
use crate::server::Server;
use crate::wait::outbox::{Lane, Patience, Promise};
use crate::wait::unconfirmed::{Kind, Promised};

impl<S: Server> Step<'_, S> {
    /// Gives the answer back if it is to be sent now. Otherwise the outbox has it.
    pub(super) fn promise(
        &mut self,
        address: Address,
        answer: Answer,
        holds: Promised,
        patience: Patience,
    ) -> Option<Answer> {
        let Some(length) = holds.iter().map(|term| term.length).max() else { return Some(answer) };
        let ticket = self.state.outbox.new_ticket();
        let keys =
            holds.iter().filter(|term| term.kind == Kind::Room).map(|term| (&term.hold.0, term.before.is_some()));
        let needs_all = self.state.safety.needs_every_replica(length, keys, self.now.wall);
        self.state.safety.note_promise(length, self.now);
        self.hear_of_journal();
        let mut sync = self.state.safety.sync_before(ticket, length);
        if sync.is_some() && self.state.safety.check_journal().is_ok() && !self.can_wait(address, patience) {
            sync = None;
            if self.state.safety.must_sync_now(length, self.now.steady) {
                self.server.sync_journal(self.state.safety.facts(self.now.steady), self.state.fences.last());
                self.hear_of_journal();
                if self.state.safety.check_journal().is_ok() {
                    self.state.safety.synced(ticket);
                    self.state.plan_confirming(self.now.steady);
                }
            }
        }
        if self.state.safety.check_journal().is_err() {
            holds.iter().for_each(|term| self.state.unconfirmed.promise(ticket, term));
            Some(Err(self.state.fail_promise(ticket, &holds, Lane::Usual)))
        } else if sync.is_some() || needs_all || self.state.safety.waits_for_replicas() {
            let (sync, since) = (sync.unwrap_or(0), self.now.steady);
            let lane = if needs_all { Lane::EveryReplica } else { Lane::Usual };
            self.state.keep_back(ticket, Promise { address, answer, holds, sync, lane, since });
            None
        } else {
            holds.iter().for_each(|term| self.state.unconfirmed.confirm_at_once(ticket, term));
            Some(answer)
        }
    }

    fn can_wait(&self, address: Address, patience: Patience) -> bool {
        match (patience, address) {
            (Patience::None, _) => false,
            (Patience::MayBlock, Address::Blocked(client)) => self.server.can_block(client),
            _ => true,
        }
    }

    /// The journal can fail in the middle of a step, on the very write that is to be promised.
    fn hear_of_journal(&mut self) {
        if let Some(journal) = self.server.journal_failure() {
            self.state.safety.journal_changed(journal);
            self.state.plan_confirming(self.now.steady);
        }
    }
}
