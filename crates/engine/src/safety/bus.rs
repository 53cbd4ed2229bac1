//! A primary's round on the cluster bus: it answers and asks the other primaries, and tells of graces and imports.
//!
//! Messages are only noted as they come. They are acted on a few times a second, with a fresh view of the cluster.

use std::mem;

use super::state::{Bus, Safety};
use super::times::{LEAD, OLD_LEAD, WRITE_OFF};
use super::voters::{ClusterView, Message, NodeId};
use crate::time::{Micros, Now, SECOND};

/// How often the others are asked while all is well.
const ROUND: Micros = SECOND;

/// For one node, or with `None` for all.
pub type Letter = (Option<NodeId>, Vec<u8>);

impl Bus {
    pub fn resumed(&mut self) {
        (self.inherited_size, self.listens_until, self.has_news) = (None, None, true);
    }

    pub fn promoted(&mut self, inherited_size: usize, steady: Micros) {
        *self = Self { shard_size: inherited_size, ..Self::default() };
        if inherited_size > 0 {
            (self.inherited_size, self.listens_until) =
                (Some((inherited_size, steady + WRITE_OFF)), Some(steady + ROUND));
        }
    }
}

impl Safety {
    /// Another node of the cluster has sent a message.
    pub fn told(&mut self, sender: NodeId, message: &[u8], steady: Micros) {
        match Message::decode(message) {
            None => return self.slot_graces.hear(sender, message, steady),
            Some(Message::Question { asked, longest, slots }) => {
                self.merge_longest(longest);
                self.bus.questions.insert(sender, (asked, slots));
            }
            Some(Message::Reply { asked, longest, is_yes }) => {
                self.merge_longest(longest);
                self.voters.hear(sender, asked, is_yes, steady);
            }
            Some(Message::Importing { left, slots }) => self.imports.hear(sender, slots, steady + left),
        }
        self.bus.has_news = true;
    }

    pub fn wants_view(&self, steady: Micros) -> bool {
        self.is_primary
            && (self.bus.has_news
                || self.bus.last_round.is_none_or(|last| last + ROUND <= steady)
                || !self.leads(steady)
                || self.doubt_left(steady) > 0
                || self.slot_graces.has_news()
                || self.imports.is_busy(steady))
    }

    /// `has_keys` tells whether this node has any key in a slot.
    pub fn take_view(&mut self, view: &ClusterView, has_keys: impl Fn(u16) -> bool, now: Now) -> Vec<Letter> {
        let (steady, longest) = (now.steady, self.longest);
        (self.bus.has_news, self.bus.last_round) = (false, Some(steady));
        let is_unproven = self.is_unproven();
        self.bus.inherited_size.take_if(|(_, until)| *until <= steady && !is_unproven);
        self.bus.shard_size = view.shard_size.max(self.bus.inherited_size.map_or(0, |(size, _)| size));
        self.update_rule();
        let is_guarding = self.is_journalled() || self.rule.is_some();
        self.slot_graces.stranded = if is_guarding { self.imports.stranded(view) } else { Vec::new() };

        // An import is told of before the reply, so a successor that has all the replies knows of every import.
        let longest_promise = OLD_LEAD + self.grace().max(longest.get(now.wall));
        let importing = self.imports.tell(view, has_keys, longest_promise, steady);
        let mut letters: Vec<Letter> = importing.iter().map(|message| (None, message.encode())).collect();
        for (asker, (asked, slots)) in mem::take(&mut self.bus.questions) {
            let is_yes = view.confirms(asker, &slots);
            letters.push((Some(asker), Message::Reply { asked, longest, is_yes }.encode()));
        }
        if self.has_peers && is_guarding {
            self.count_votes(view, now);
            if !self.leads(steady) || self.voters.last_asked.is_none_or(|last| last + ROUND <= steady) {
                self.voters.last_asked = Some(steady);
                let question = Message::Question { asked: steady, longest, slots: view.owned.clone() }.encode();
                letters.extend(view.others.iter().map(|voter| (Some(voter.id), question.clone())));
            }
        }

        self.slot_graces.keep_to(&view.owned);
        let sure = self.slot_graces.sure_of(&view.owned);
        if self.bus.sure_slots.as_ref() != Some(&sure) {
            self.bus.sure_slots = Some(sure);
            self.owe_status();
        }
        letters.extend(self.slot_graces.tell(&view.owned, self.doubt_left(steady), steady).map(|bytes| (None, bytes)));
        self.note_group(steady);
        letters
    }

    fn count_votes(&mut self, view: &ClusterView, now: Now) {
        if self.voters.count_replies(view) {
            self.bus.listens_until = None;
            if !self.voters.are_bound && view.has_slots() && self.is_journalled() {
                (self.voters.are_bound, self.lead_until) = (true, now.steady + LEAD);
                self.owe_status();
            }
        }
        if self.voters.are_bound
            && let Some(at) = self.voters.named_at(self.awaits_naming() && self.waits_out_failovers(), now.steady)
        {
            self.named(at, now);
        }
    }
}
