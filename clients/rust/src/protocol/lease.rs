//! A hold's life on this process's clock: when to renew it, and when to tell its holder that it is lost.

use std::time::Duration;

use super::claim::Claim;
use super::resend::RETRY_PAUSE;
use crate::clock::Moment;
use crate::error::Loss;

/// While a replica is away, the server renews a longer lease by only about this much.
const SHORT_LEASE: Duration = Duration::from_secs(30);

pub struct Lease {
    /// The hold is sure to last until then.
    pub deadline: Moment,
    pub notice_at: Moment,
    pub renew_at: Moment,
    /// When the clock next calls for something.
    pub review_at: Moment,
    /// When the client's closing gives up on the holder.
    pub abandon_at: Moment,
    /// Why the holder must stop. Its work may go on all the same, so this does not end the renewals.
    pub told: Option<Loss>,
    /// Why the renewals have ended.
    pub ended: Option<Loss>,
    /// Until when a keep-alive hold may prove that it has outlasted a pause.
    pub reprieve: Option<Moment>,
    ttl: Duration,
    /// The longest time from one renewal to the next.
    interval: Duration,
    keepalive: bool,
    is_renewing: bool,
}

impl Lease {
    pub fn new(claim: &Claim, deadline: Moment) -> Self {
        let ttl = claim.ttl();
        let interval = claim.terms.renew_every.map_or(ttl / 3, |every| every.min(ttl / 3));
        let renew_at = deadline - (ttl - interval);
        Self {
            deadline,
            notice_at: deadline - ttl / 5,
            renew_at,
            review_at: renew_at,
            abandon_at: Moment::NEVER,
            told: None,
            ended: None,
            reprieve: None,
            ttl,
            interval,
            keepalive: claim.terms.keepalive,
            is_renewing: false,
        }
    }

    /// Tells the holder, or ends the lease, if the clock calls for it.
    pub fn review(&mut self, now: Moment) {
        if self.ended.is_some() {
            return;
        }
        // A review that is this late shows that the process was paused.
        let was_paused = now > self.review_at + self.ttl / 10;
        if now < self.notice_at {
            self.reprieve = None;
        } else if self.keepalive && self.told.is_none() && was_paused {
            self.reprieve.get_or_insert(now + self.ttl);
        }
        if now >= self.reprieve.unwrap_or(self.notice_at) {
            self.told.get_or_insert(Loss::Expired);
        }
        if now >= self.reprieve.unwrap_or(self.deadline) {
            self.end(Loss::Expired);
        } else if now >= self.abandon_at {
            self.end(Loss::Closed);
        }
    }

    /// Reviews the lease, and sets `review_at`. True if a renewal is to be sent.
    pub fn begin_renewal(&mut self, now: Moment) -> bool {
        self.review(now);
        let renew = self.ended.is_none() && !self.is_renewing && now >= self.renew_at;
        self.is_renewing |= renew;
        self.plan();
        renew
    }

    /// Sets `review_at`.
    pub fn plan(&mut self) {
        let renew_at = if self.is_renewing { Moment::NEVER } else { self.renew_at };
        self.review_at = self.due_at().min(self.abandon_at).min(renew_at);
    }

    /// By when a renewal must have succeeded.
    pub fn due_at(&self) -> Moment {
        self.reprieve.unwrap_or(if self.told.is_some() { self.deadline } else { self.notice_at })
    }

    pub fn renewed(&mut self, sent: Moment, valid: Duration) {
        self.is_renewing = false;
        if valid.is_zero() {
            return self.end(Loss::Gone);
        }
        self.deadline = sent + valid;
        self.notice_at = self.deadline - self.ttl.min(valid.max(SHORT_LEASE)) / 5;
        self.renew_at = sent + self.interval.min(RETRY_PAUSE.max(valid / 3));
    }

    pub fn retry(&mut self, now: Moment) {
        self.is_renewing = false;
        self.renew_at = now + RETRY_PAUSE.min(self.interval);
    }

    pub fn end(&mut self, loss: Loss) {
        self.ended.get_or_insert(loss);
        self.told.get_or_insert(loss);
        self.reprieve = None;
    }

    /// Why the hold may not have covered work that ended then. `is_whole` is `None` if the release cannot tell.
    pub fn loss_at_release(&self, ended_at: Moment, is_whole: Option<bool>) -> Option<Loss> {
        let is_in_time = ended_at < self.deadline;
        if self.ended != Some(Loss::Released) {
            self.told
        } else if is_whole.unwrap_or(is_in_time) {
            None
        } else {
            Some(if is_in_time { Loss::Gone } else { Loss::Expired })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::claim::Terms;

    fn at(ms: u64) -> Moment {
        Moment { ns: 0 } + Duration::from_millis(ms)
    }

    fn lease(ttl_ms: u64, keepalive: bool) -> Lease {
        let terms = Terms { ttl: Some(Duration::from_millis(ttl_ms)), keepalive, ..Terms::default() };
        Lease::new(&Claim::new(vec![b"job".into()], terms), at(ttl_ms))
    }

    #[test]
    fn a_holder_that_was_told_is_still_renewed_and_its_work_covered() {
        let mut lease = lease(30_000, false);
        assert!(!lease.begin_renewal(at(9999)) && lease.begin_renewal(at(10_000)));
        lease.retry(at(24_000));
        assert!(lease.begin_renewal(at(24_100)));
        lease.renewed(at(24_100), Duration::from_secs(30));
        lease.end(Loss::Released);
        assert_eq!((lease.told, lease.loss_at_release(at(50_000), None)), (Some(Loss::Expired), None));
        assert_eq!(lease.loss_at_release(at(50_000), Some(false)), Some(Loss::Gone));
    }

    #[test]
    fn a_long_lease_goes_on_a_grace_at_a_time() {
        let mut lease = lease(100_000, false);
        while lease.review_at < at(1_000_000) {
            let now = lease.review_at;
            assert!(lease.begin_renewal(now) && lease.told.is_none(), "{now:?}");
            lease.renewed(now, lease.deadline.since(now).max(SHORT_LEASE));
            lease.plan();
        }
    }

    #[test]
    fn only_keep_alive_outlasts_a_pause() {
        let [mut plain, mut kept] = [false, true].map(|keepalive| lease(3000, keepalive));
        assert!(!plain.begin_renewal(at(9000)) && kept.begin_renewal(at(9000)));
        kept.renewed(at(9000), Duration::from_secs(3));
        kept.review(at(9100));
        assert_eq!((plain.ended, kept.told, kept.reprieve), (Some(Loss::Expired), None, None));
    }
}
