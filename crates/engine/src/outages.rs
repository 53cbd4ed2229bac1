//! Logs the spells in which a primary grants nothing, whether or not anybody is asking for a lock.

use crate::bytes::Key;
use crate::history::History;
use crate::safety::Outage;
use crate::time::{Micros, Now, SECOND};
use crate::value::{Cause, Order};

/// A planned failover, or the forming of a group, stops grants for up to 5 s. That is no incident.
const ORDINARY: Micros = 6 * SECOND;

#[derive(Default)]
pub struct Outages {
    grace: Option<Spell>,
    refusal: Option<Spell>,
}

struct Spell {
    began: Now,
    /// When it was last due to end, on the steady clock.
    ends: Micros,
    reason: String,
    is_logged: bool,
}

impl Outages {
    /// To be called a few times a second, and after whatever may begin an outage.
    pub fn watch(&mut self, outage: Outage, now: Now, history: &mut History, log_length: usize) {
        let grace = (outage.grace_left > 0).then(|| {
            let reason = format!("no new grants for {} ms", outage.grace_left.div_ceil(1000));
            (now.steady + outage.grace_left, reason)
        });
        let refusal = outage.refusal.map(|reason| (Micros::MAX, reason));
        let spells = [(&mut self.grace, grace, Cause::Grace), (&mut self.refusal, refusal, Cause::Stopped)];
        for (spell, present, cause) in spells {
            if let Some((began, reason)) = follow(spell, present, now) {
                history.note(&Key::default(), began, cause, Order::because(reason.as_bytes().into()), log_length);
            }
        }
    }
}

/// Gives the spell's beginning and its reason, once: when it has lasted too long, or has run its whole course.
fn follow(slot: &mut Option<Spell>, present: Option<(Micros, String)>, now: Now) -> Option<(Micros, String)> {
    let Some((ends, reason)) = present else {
        let spell = slot.take().filter(|spell| !spell.is_logged && spell.ends <= now.steady)?;
        return Some((spell.began.wall, spell.reason));
    };
    let spell = slot.get_or_insert(Spell { began: now, ends, reason, is_logged: false });
    spell.ends = ends;
    if spell.is_logged || now.steady < spell.began.steady + ORDINARY {
        return None;
    }
    spell.is_logged = true;
    Some((spell.began.wall, spell.reason.clone()))
}
