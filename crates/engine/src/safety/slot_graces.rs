//! Graces that belong to slots.
//!
//! A grace must follow a slot that moves, and a lost lock has no key to move with. So a primary in a grace keeps telling
//! the whole cluster which slots it has had during it, and every node honours that, whichever gets them.
//!
//! A slot that a primary has just imported is a second case: its replicas may lack the locks that came with it, though
//! the old shard had made them safe. So after a promotion, slots that no beat has listed have a grace of their own.

use std::collections::BTreeMap;

use super::voters::NodeId;
use crate::slot::{SLOTS, Slots, slot_of};
use crate::time::{Micros, from_ms};

const VERSION: u8 = 1;

/// For how long a grace that has ended early is called off.
const CALL_OFF: Micros = from_ms(1000);

/// Times are on the steady clock.
#[derive(Default)]
pub struct SlotGraces {
    /// What other nodes have told us, and until when.
    heard: BTreeMap<NodeId, (Slots, Micros)>,
    /// On a replica: the slots of its primary's last beat.
    pub listed: Option<Slots>,
    /// On a primary: the slots that it was promoted without, and until when.
    unlisted: Option<(Slots, Micros)>,
    /// It has not yet seen which of those it owns.
    awaits_view: bool,
    /// On a primary: its slots of which another node has some locks (`imports.rs`), and until when.
    pub stranded: Vec<(Slots, Micros)>,
    /// The slots that we tell of, whether the whole node was in doubt, and when it last was.
    told: Option<(Slots, bool, Micros)>,
}

impl SlotGraces {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.heard.is_empty() && self.unlisted.is_none() && self.stranded.is_empty()
    }

    /// For how long nothing new is granted in the key's slot.
    #[inline]
    pub fn left(&self, name: &[u8], steady: Micros) -> Micros {
        self.left_of(self.heard.values().chain(&self.unlisted).chain(&self.stranded), name, steady)
    }

    /// For how long the holds that this node has in the key's slot may be out of date.
    pub fn stale_left(&self, name: &[u8], steady: Micros) -> Micros {
        self.left_of(self.heard.values().chain(&self.unlisted), name, steady)
    }

    /// What is left of the grace of the node that the key's slot has come from.
    pub fn inherited_left(&self, name: &[u8], steady: Micros) -> Micros {
        self.left_of(self.heard.values(), name, steady)
    }

    #[inline]
    fn left_of<'a>(&self, graces: impl Iterator<Item = &'a (Slots, Micros)>, name: &[u8], steady: Micros) -> Micros {
        if self.is_empty() {
            return 0;
        }
        let slot = slot_of(name);
        graces.filter(|(slots, _)| slots.has(slot)).map(|(_, until)| until.saturating_sub(steady)).max().unwrap_or(0)
    }

    pub fn promoted(&mut self, grace_end: Micros) {
        if let Some(listed) = self.listed.take() {
            (self.unlisted, self.awaits_view) = (Some((Slots::of(|slot| !listed.has(slot)), grace_end)), true);
        }
    }

    pub fn has_unlisted(&self) -> bool {
        self.unlisted.is_some()
    }

    pub fn unlisted_left(&self, steady: Micros) -> Micros {
        self.unlisted.as_ref().map_or(0, |(_, until)| until.saturating_sub(steady))
    }

    /// Only the slots that the node was promoted with can lack locks. Others bring their grace with them.
    pub fn keep_to(&mut self, owned: &Slots) {
        if std::mem::take(&mut self.awaits_view)
            && let Some((unlisted, until)) = self.unlisted.take()
        {
            let lacks = |slot| unlisted.has(slot) && owned.has(slot);
            self.unlisted = (0..SLOTS).any(lacks).then(|| (Slots::of(lacks), until));
        }
    }

    pub fn trust_all(&mut self) {
        self.unlisted = None;
    }

    /// A node that is still in its grace goes on telling of it, and so starts it again.
    pub fn end_all(&mut self) {
        self.heard.clear();
        self.stranded.clear();
        self.unlisted = None;
    }

    pub fn drop_ended(&mut self, steady: Micros) {
        self.heard.retain(|_, (_, until)| *until > steady);
        self.unlisted.take_if(|(_, until)| *until <= steady);
    }

    /// Those of our slots for which we lack nothing.
    pub fn sure_of(&self, owned: &Slots) -> Slots {
        Slots::of(|slot| owned.has(slot) && !self.unlisted.as_ref().is_some_and(|(slots, _)| slots.has(slot)))
    }

    pub fn has_news(&self) -> bool {
        self.told.is_some() || self.unlisted.is_some()
    }

    /// The message for the other nodes. `doubt` is how much longer all our slots may have lost holds.
    pub fn tell(&mut self, owned: &Slots, doubt: Micros, steady: Micros) -> Option<Vec<u8>> {
        let (sure, is_whole) = (self.sure_of(owned), doubt > 0);
        let left = self.unlisted_left(steady).max(doubt);
        let (before, was_whole, last) = self.told.take().or((left > 0).then(|| (Slots::of(|_| false), true, steady)))?;
        let stays = |slot| before.has(slot) && (is_whole || !was_whole);
        let slots = Slots::of(|slot| stays(slot) || (owned.has(slot) && (is_whole || !sure.has(slot))));
        let message = [&[VERSION][..], &left.to_le_bytes(), &slots.encode()].concat();
        self.told =
            (left > 0 || steady < last + CALL_OFF).then_some((slots, is_whole, if left > 0 { steady } else { last }));
        Some(message)
    }

    /// Each message replaces the sender's last.
    pub fn hear(&mut self, sender: NodeId, message: &[u8], steady: Micros) {
        if let [VERSION, rest @ ..] = message
            && let Some((left, slots)) = rest.split_first_chunk()
            && let Some(slots) = Slots::decode(slots)
        {
            self.heard.insert(sender, (slots, steady.saturating_add(u64::from_le_bytes(*left))));
            self.drop_ended(steady);
        }
    }
}
