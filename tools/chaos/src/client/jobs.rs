//! The clients whose leases are long enough to outlast a failover.

use std::sync::atomic::Ordering;

use super::{Client, Request, sleep_us};
use crate::history::{Renewal, Seen, now_us};
use crate::keys::{GRACE_MS, JOBS, LONG_LEASE_MS};

const RENEWAL_PAUSE_US: i64 = 250_000;
const TENANT_PAUSE_US: i64 = 40_000;
const FLATS: usize = 64;

impl Client<'_> {
    /// Holds one lock for as long as it can.
    pub(super) fn run_job(&mut self, key: &str, ttl_ms: i64, owner: &str) {
        sleep_us(RENEWAL_PAUSE_US);
        let Some(mut hold) = self.acquire(Request::mutex(key, owner, ttl_ms)) else { return };
        let mut last = Renewal { key: key.into(), at_us: now_us(), deadline_us: hold.deadline_us };
        while !self.world.stopping.load(Ordering::Relaxed) {
            if now_us() > hold.deadline_us {
                self.world.recorder.lock().lost_jobs.push(last);
                return self.abandon(hold);
            }
            let connection = hold.connection;
            self.renew_up_to(&mut hold);
            if hold.deadline_us > last.deadline_us {
                last = Renewal { key: key.into(), at_us: now_us(), deadline_us: hold.deadline_us };
                let mut history = self.world.recorder.lock();
                history.renewals.push(last.clone());
                let is_grace =
                    |(at_us, why): &(i64, String)| *at_us > last.at_us - 500_000 && why.contains("LOCKBUSY grace");
                if connection != hold.connection && history.refusals.last().is_some_and(is_grace) {
                    history.saw(Seen::JobWentOnInGrace);
                }
            }
            sleep_us(RENEWAL_PAUSE_US);
        }
        self.release(hold, false);
    }

    /// Takes a lease of up to the grace, or a long one, and never asks about it again. It tries the jobs' locks too.
    pub(super) fn rent(&mut self, tag: &str, owner: &str) {
        let number = self.rng.usize(..FLATS + JOBS.len());
        let (name, ttl_ms) = match JOBS.get(number) {
            Some((name, _)) => (name.to_string(), 100),
            None if number.is_multiple_of(4) => (format!("flat-{number}"), self.rng.i64(GRACE_MS + 1..=LONG_LEASE_MS)),
            None => (format!("flat-{number}"), self.rng.i64(GRACE_MS / 2..=GRACE_MS)),
        };
        let request = Request::mutex(&format!("{tag}{name}"), owner, ttl_ms);
        for (_, answer) in self.link.pipeline(tag, &[request.acquire_line()]) {
            if let Some(hold) = self.accept(&request, answer.span.from_us, &answer) {
                self.abandon(hold);
                if ttl_ms > GRACE_MS {
                    self.saw(Seen::LongGrant);
                }
            }
        }
        sleep_us(TENANT_PAUSE_US);
    }
}
