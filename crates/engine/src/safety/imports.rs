//! The locks of a slot that is half moved.
//!
//! While a slot moves key by key, some of its locks are on the importing node, and the owner sends clients there. A replica
//! that takes the owner's place may not know of the move, and would grant those locks again. So the importing node keeps
//! telling the whole cluster, and an owner that does not know the slot to be leaving grants nothing new in it.

use std::collections::BTreeMap;

use super::voters::{ClusterView, Message, NodeId};
use crate::slot::{SLOTS, Slots};
use crate::time::{Micros, from_ms};

/// For how long the end of an import is told of.
const CALL_OFF: Micros = from_ms(1000);

/// Times are on the steady clock.
#[derive(Default)]
pub(super) struct Imports {
    /// Our own: until when a hold here may last, for each slot.
    own: BTreeMap<u16, Micros>,
    tells_until: Micros,
    /// What other nodes have told us, and until when.
    heard: BTreeMap<NodeId, (Slots, Micros)>,
}

impl Imports {
    pub fn is_busy(&self, steady: Micros) -> bool {
        steady < self.tells_until || !self.heard.is_empty()
    }

    /// `longest` is how long a promise that is made now can last. An import that was given up with keys left here is
    /// told of until then.
    pub fn tell(
        &mut self,
        view: &ClusterView,
        has_keys: impl Fn(u16) -> bool,
        longest: Micros,
        steady: Micros,
    ) -> Option<Message> {
        self.own.extend((0..SLOTS).filter(|&slot| view.arriving.has(slot)).map(|slot| (slot, steady + longest)));
        self.own.retain(|&slot, until| {
            !view.owned.has(slot) && (view.arriving.has(slot) || (steady < *until && has_keys(slot)))
        });
        if !self.own.is_empty() {
            self.tells_until = steady + CALL_OFF;
        }
        let left = self.own.values().max().map_or(0, |until| until - steady);
        let slots = || Slots::of_ranges(self.own.keys().map(|&slot| (slot, slot))).expect("each is a slot");
        (steady < self.tells_until).then(|| Message::Importing { left, slots: slots() })
    }

    /// Each message replaces the sender's last.
    pub fn hear(&mut self, sender: NodeId, slots: Slots, until: Micros) {
        self.heard.insert(sender, (slots, until));
    }

    pub fn drop_ended(&mut self, steady: Micros) {
        self.heard.retain(|_, (_, until)| *until > steady);
    }

    /// Those of this node's slots whose locks may be elsewhere without its knowing, and until when.
    pub fn stranded(&self, view: &ClusterView) -> Vec<(Slots, Micros)> {
        let of_one = |(slots, until): &(Slots, Micros)| {
            let is_stranded = |slot| slots.has(slot) && view.owned.has(slot) && !view.leaving.has(slot);
            (0..SLOTS).any(is_stranded).then(|| (Slots::of(is_stranded), *until))
        };
        self.heard.values().filter_map(of_one).collect()
    }

    /// A node that is still importing goes on telling of it.
    pub fn forget_heard(&mut self) {
        self.heard.clear();
    }
}
