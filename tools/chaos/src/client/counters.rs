//! Read, dawdle, write: the update that a lock exists to protect. The client never looks at its clock here.

use std::time::Duration;

use testkit::Reply;

use super::{Client, Hold, one_in, sleep_us};
use crate::history::{Seen, Span, Ticket, now_us};
use crate::keys;
use crate::servers::within;

const OVERTAKING_PATIENCE: Duration = Duration::from_secs(1);

impl Client<'_> {
    pub(super) fn increment_in_store(&mut self, hold: &mut Hold) -> Option<()> {
        let (store, key) = (&self.world.store, hold.request.key());
        let written = store.stamp_and_read(key, hold.fence).map(|value| value + 1).filter(|&next| {
            if self.dawdle(hold, 24) {
                // Wakes at the worst moment: just after a later holder has read the row.
                within(OVERTAKING_PATIENCE, || store.fence(key) != hold.fence);
            }
            store.write(key, hold.fence, next)
        });
        let mut history = self.world.recorder.lock();
        match written {
            Some(value) => {
                history.store_counter.increments.push(increment(hold, value));
                history.saw(Seen::StoreIncrement);
            }
            None => {
                history.fenced_off.push(hold.rejection(now_us(), hold.deadline_us));
                history.saw(Seen::StoreRefusedStaleHolder);
            }
        }
        written.map(drop)
    }

    /// With `then_release` the write ends the hold, and the caller must do no more with it.
    pub fn increment_in_redis(&mut self, hold: &mut Hold, then_release: bool) -> Option<()> {
        let exec = format!("LOCK.EXEC {} {}", hold.request.key(), hold.request.owner);
        let counter = keys::counter(hold.request.key());
        let read = self.ask_about(hold, &format!("{exec} GET {counter}"), 0)?;
        let Some(value) = count_in(&read.reply) else { return self.refused(hold, &read).and(None) };
        self.dawdle(hold, 40);
        if then_release {
            self.end_claim(hold, now_us());
        }
        let release = if then_release { " RELEASE" } else { "" };
        let write = self.ask_about(hold, &format!("{exec}{release} SET {counter} {}", value + 1), 0)?;
        if write.reply != "OK" {
            self.expect_refusal(&hold.request, &write, false);
            // A resend may have been beaten by its own first sending.
            if !(then_release && write.resent) {
                self.record_lapse(hold, &write);
            }
            return None;
        }
        let mut history = self.world.recorder.lock();
        history.redis_counter.increments.push(increment(hold, value + 1));
        history.saw(Seen::RedisIncrement);
        Some(())
    }

    /// Once every other client has stopped.
    pub fn record_totals(&mut self) {
        for key in keys::busy() {
            let from_us = now_us();
            let total = |number| Ticket { key: key.clone(), owner: "total".into(), number, span: Span::since(from_us) };
            let answer = self.link.call(&key, &format!("GET {}", keys::counter(&key)));
            let mut history = self.world.recorder.lock();
            history.store_counter.totals.push(total(self.world.store.value(&key)));
            match answer.as_ref().and_then(|answer| count_in(&answer.reply)) {
                Some(value) => history.redis_counter.totals.push(total(value)),
                None => history.surprises.push(format!("the counter of {key} reads as {answer:?}")),
            }
        }
    }

    /// Whether it froze.
    fn dawdle(&mut self, hold: &Hold, freeze_one_in: u32) -> bool {
        let freezes = one_in(&mut self.rng, freeze_one_in);
        if freezes {
            self.freeze(hold);
        } else {
            sleep_us(self.rng.i64(0..500));
        }
        freezes
    }
}

fn increment(hold: &Hold, number: i64) -> Ticket {
    let (key, owner) = (hold.request.key().into(), hold.request.owner.clone());
    Ticket { key, owner, number, span: Span::since(hold.asked_us) }
}

fn count_in(reply: &Reply) -> Option<i64> {
    match reply {
        Reply::Nil => Some(0),
        Reply::Text(_) => reply.text().parse().ok(),
        _ => None,
    }
}
