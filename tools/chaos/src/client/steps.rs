//! What a holder can do. A step gives `None` when the holder has to stop and clean up.

use testkit::Reply;

use super::hold::grant_in;
use super::link::{Answer, error_code};
use super::request::limit_words;
use super::{Client, Hold, Request, sleep_us};
use crate::config::Cure;
use crate::history::{Seen, Span, now_us};
use crate::keys;

const DAY_MS: i64 = 86_400_000;

/// What a reply to `LOCK.CHECK` vouches for. 1 also stands for any part of a millisecond.
fn promised_us(left_ms: i64) -> i64 {
    if left_ms > 1 { left_ms * 1000 } else { 0 }
}

impl Client<'_> {
    pub fn renew(&mut self, hold: &mut Hold) -> Option<()> {
        let answer = self.ask_about(hold, &hold.request.renew_line(), 0)?;
        if answer.reply != 1 {
            return self.refused(hold, &answer);
        }
        self.found_alive(hold, &answer);
        self.extend(hold, answer.span.from_us + hold.request.ttl_ms * 1000);
        self.saw(Seen::Renewal);
        Some(())
    }

    pub(super) fn renew_up_to(&mut self, hold: &mut Hold) -> Option<()> {
        let answer = self.ask_about(hold, &format!("{} UPTO", hold.request.renew_line()), 0)?;
        let Reply::Int(left_ms @ 1..) = answer.reply else { return self.refused(hold, &answer) };
        self.extend(hold, answer.span.from_us + promised_us(left_ms));
        self.saw(Seen::UptoRenewal);
        Some(())
    }

    /// The time is given up as soon as this is sent. A sending that was not answered may give up more, later.
    pub(super) fn shorten(&mut self, hold: &mut Hold) -> Option<()> {
        let brief = Request { ttl_ms: self.rng.i64(1..=hold.request.ttl_ms), ..hold.request.clone() };
        (hold.deadline_us, hold.shortened) = (hold.deadline_us.min(now_us() + brief.ttl_ms * 1000), true);
        let answer = self.ask_about(hold, &format!("{} EXACT", brief.renew_line()), 0).filter(|it| !it.resent)?;
        if answer.reply != 1 {
            return self.refused(hold, &answer);
        }
        self.extend(hold, answer.span.from_us + brief.ttl_ms * 1000);
        self.saw(Seen::ExactRenewal);
        Some(())
    }

    pub(super) fn check(&mut self, hold: &mut Hold) -> Option<()> {
        let answer = self.ask_about(hold, &format!("LOCK.CHECK {} {}", hold.request.key(), hold.request.owner), 0)?;
        match answer.reply {
            // The hold may be there and not confirmed. The release that follows tells.
            Reply::Int(0) if self.world.cure == Cure::Confirm => {}
            Reply::Int(0) => self.record_lapse(hold, &answer),
            Reply::Int(left_ms @ 1..) => {
                self.found_alive(hold, &answer);
                // A check speaks for one key. And a primary that has been replaced has not heard of an `EXACT` since.
                if !hold.request.is_multi_key() && !hold.shortened {
                    self.extend(hold, answer.span.from_us + promised_us(left_ms));
                }
                return Some(());
            }
            _ => self.surprise(&hold.request, &answer),
        }
        None
    }

    /// Enters again and leaves again, which must leave the hold as it was.
    pub(super) fn reenter(&mut self, hold: &mut Hold) -> Option<()> {
        let inner = Request { entry: Some("inner"), wait_ms: 0, nx: false, ..hold.request.clone() };
        let answer = self.ask_about(hold, &inner.acquire_line(), 0)?;
        let Some((fence, deadline_us, seats)) = grant_in(&answer, &inner) else {
            // The other sending may have begun a new hold, which a check would take for this one.
            return if answer.resent { None } else { self.refused(hold, &answer) };
        };
        self.same_hold(hold, fence, &answer)?;
        if seats != hold.seats {
            self.surprise(&hold.request, &answer);
        }
        self.extend(hold, deadline_us);
        self.ask_about(hold, &inner.release_line(inner.entry), 0)?;
        self.saw(Seen::Reentry);
        self.check(hold)
    }

    /// With `NX`, the holder is granted its lock only if its hold has ended.
    pub(super) fn contend_with_itself(&mut self, hold: &mut Hold) -> Option<()> {
        let again = Request { wait_ms: 0, nx: true, ..hold.request.clone() };
        let answer = self.ask_about(hold, &again.acquire_line(), 0).filter(|answer| !answer.resent)?;
        match grant_in(&answer, &again) {
            Some((fence, ..)) if fence == hold.fence => self.surprise(&again, &answer),
            Some(_) => self.record_lapse(hold, &answer),
            None => {
                self.saw(Seen::NxRefusedHolder);
                return self.refused(hold, &answer);
            }
        }
        None
    }

    /// Waits for a second lock of the same tag, which may be the same lock. A deadlock must not cost the outer hold.
    pub(super) fn nest(&mut self, hold: &mut Hold, names: &[&str]) -> Option<()> {
        let (tag, outer) = (keys::tag(hold.request.key()), &hold.request.owner);
        let key = format!("{tag}{}", names[self.rng.usize(..names.len())]);
        let inner = Request::mutex(&key, &format!("{outer}+{}", self.rng.u32(..)), self.rng.i64(5..=100));
        let inner = Request { wait_ms: self.rng.i64(100..=400), holding: Some(outer.clone()), ..inner };
        if let Some(inner) = self.acquire(inner) {
            self.release(inner, false);
        }
        self.check(hold)
    }

    pub fn tighten(&mut self, hold: &mut Hold, wait_ms: i64) -> Option<()> {
        let asked_us = now_us();
        let answer = self.convert(hold, 1, wait_ms)?;
        if wait_ms > 0 && error_code(&answer.reply) == "LOCKDEADLOCK" {
            self.saw(Seen::Deadlock);
            return self.check(hold).filter(|()| !answer.resent);
        }
        let Reply::Int(fence) = answer.reply else {
            // The sending that was not answered may still run.
            return self.refused(hold, &answer).filter(|()| !answer.resent);
        };
        self.split_claim(hold, answer.span.until_us);
        (hold.fence, hold.request.limit, hold.tightened) = (fence, 1, true);
        self.record_grant(hold, Span { from_us: asked_us, ..answer.span });
        self.saw(if wait_ms > 0 { Seen::PatientTightening } else { Seen::Tightening });
        Some(())
    }

    /// Others may enter as soon as this is sent, so the tighter claim ends first.
    pub(super) fn loosen(&mut self, hold: &mut Hold, limit: usize) -> Option<()> {
        self.split_claim(hold, now_us());
        hold.request.limit = limit;
        let answer = self.convert(hold, limit, 0)?;
        let Reply::Int(fence) = answer.reply else { return self.refused(hold, &answer).and(None) };
        self.same_hold(hold, fence, &answer)?;
        self.saw(Seen::Loosening);
        Some(())
    }

    pub(super) fn await_own_end(&mut self, hold: &mut Hold) -> Option<()> {
        let wait_ms = self.rng.i64(1..=5);
        let line = format!("LOCK.AWAIT {} {wait_ms} ENDED {}", hold.request.key(), hold.fence);
        let answer = self.ask_about(hold, &line, wait_ms)?;
        if answer.reply == 1 {
            self.record_lapse(hold, &answer);
            return None;
        }
        self.expect_refusal(&hold.request, &answer, false);
        self.saw(Seen::Await);
        Some(())
    }

    /// A draining hold keeps the time that it was promised.
    pub(super) fn drain(&mut self, hold: &mut Hold) -> Option<()> {
        let line = format!("LOCK.BREAK {} FENCE {} DRAIN", hold.request.key(), hold.fence);
        let answer = self.ask_about(hold, &line, 0)?;
        if answer.reply != 1 {
            return self.refused(hold, &answer);
        }
        self.saw(Seen::Drain);
        self.check(hold)
    }

    pub fn break_own(&mut self, mut hold: Hold) {
        self.end_claim(&mut hold, now_us());
        let key = hold.request.key();
        match self.link.call(key, &format!("LOCK.BREAK {key} FENCE {}", hold.fence)) {
            Some(answer) if answer.reply == 1 => self.saw(Seen::Break),
            Some(answer) if answer.reply == 0 && !answer.resent => self.record_lapse(&hold, &answer),
            Some(answer) => self.expect_refusal(&hold.request, &answer, false),
            None => {}
        }
    }

    /// Tries to leave the key without its TTL. The auditor looks for the result.
    pub(super) fn meddle_with_expiry(&mut self, hold: &mut Hold) -> Option<()> {
        let key = hold.request.key();
        let line = if self.rng.bool() { format!("PERSIST {key}") } else { format!("PEXPIRE {key} {DAY_MS}") };
        if self.ask_about(hold, &line, 0)?.reply == 1 {
            self.saw(Seen::ExpiryMeddled);
        }
        Some(())
    }

    /// Stands still, with its connections open, until the lease is over.
    pub(super) fn freeze(&mut self, hold: &Hold) {
        sleep_us(hold.deadline_us - now_us() + self.rng.i64(0..30_000));
        self.saw(Seen::ClientFrozePastLease);
    }

    pub(super) fn ask_about(&mut self, hold: &mut Hold, line: &str, blocks_ms: i64) -> Option<Answer> {
        let answer = self.link.call_blocking(hold.request.key(), line, blocks_ms);
        // A copy on another connection may have bound the hold to that one.
        hold.tied &= answer.as_ref().is_some_and(|answer| answer.connection == hold.connection && !answer.resent);
        let answer = answer?;
        hold.connection = answer.connection;
        Some(answer)
    }

    /// A refusal has many causes, such as `MAXHOLD` or draining. Only a check tells whether the hold has ended.
    pub(super) fn refused(&mut self, hold: &mut Hold, answer: &Answer) -> Option<()> {
        self.expect_refusal(&hold.request, answer, hold.tightened);
        self.check(hold)
    }

    fn found_alive(&self, hold: &Hold, answer: &Answer) {
        if hold.tied && answer.span.from_us > hold.deadline_us + 2000 {
            self.saw(Seen::KeptAlivePastTtl);
        }
    }

    fn convert(&mut self, hold: &mut Hold, limit: usize, wait_ms: i64) -> Option<Answer> {
        let line = format!("LOCK.CONVERT {} {} {}", hold.request.key(), hold.request.owner, limit_words(limit));
        self.ask_about(hold, &if wait_ms > 0 { format!("{line} WAIT {wait_ms}") } else { line }, wait_ms)
    }

    /// Another fence means another hold: the first has ended.
    fn same_hold(&mut self, hold: &Hold, fence: i64, answer: &Answer) -> Option<()> {
        if fence != hold.fence {
            self.record_lapse(hold, answer);
            return None;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_check_of_one_millisecond_promises_no_time() {
        assert_eq!([1, 2].map(super::promised_us), [0, 2000]);
    }
}
