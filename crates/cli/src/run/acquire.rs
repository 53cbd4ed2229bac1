//! Getting the lock: queueing, and resending through outages.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use super::claim::Claim;
use super::lease::Moment;
use crate::failure::{Failure, Kind, Result};
use crate::output::tell;
use crate::records::Lock;
use crate::server::Deployment;

pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Grant {
    pub fence: i64,
    pub lease_end: Moment,
}

pub enum Outcome {
    Granted(Grant),
    /// Who is in the way.
    Busy(String),
}

struct Attempts<'a> {
    deployment: &'a mut Deployment,
    claim: &'a Claim,
    wait_end: Moment,
    /// What the terminal was last told, without the times, which always change.
    shown: Option<Vec<u8>>,
    /// The latest attempt was granted, whether or not the grant could be relied on.
    granted: bool,
}

/// `None` once `cancelled` says so.
pub fn acquire(deployment: &mut Deployment, claim: &Claim, cancelled: impl Fn() -> bool) -> Option<Result<Outcome>> {
    let mut attempts =
        Attempts { deployment, claim, wait_end: Moment::now() + claim.wait, shown: None, granted: false };
    let mut give_up = None;
    // On a terminal, a first try that does not queue tells whether there is anybody to wait for.
    let mut may_queue = !io::stderr().is_terminal();
    while !cancelled() {
        match attempts.attempt(may_queue) {
            Ok(Some(grant)) => return Some(Ok(Outcome::Granted(grant))),
            Ok(None) if attempts.wait_end.has_come() => return Some(Ok(Outcome::Busy(attempts.obstacle().1))),
            Ok(None) => {
                give_up = None;
                attempts.show_obstacle();
            }
            Err(mut failure) => {
                let retry_end = *give_up.get_or_insert(Moment::now() + attempts.deployment.timeout());
                if !failure.passing || !attempts.deployment.was_reached() || retry_end.max(attempts.wait_end).has_come()
                {
                    if attempts.granted && claim.has_min_hold {
                        failure.message += "; the place stays taken for --min-hold, unless `redis-lock break` frees it";
                    }
                    return Some(Err(failure));
                }
                // Each resend renews the hold, which would keep everybody else out for as long as we wait.
                if attempts.granted && !claim.has_min_hold && retry_end.has_come() {
                    give_up = attempts.deployment.call::<()>(&claim.release()).err().and(give_up);
                }
                attempts.show(failure.message.clone().into(), &failure.message);
                thread::sleep(RETRY_PAUSE);
            }
        }
        may_queue = true;
    }
    None
}

impl Attempts<'_> {
    /// `None` if the lock is not ours yet.
    ///
    /// A server that has died is as silent as a queue, so a long wait is resent every `turn` on a new connection. The
    /// older request is still queued then, and hands its place to the newer: nobody can slip in between.
    fn attempt(&mut self, may_queue: bool) -> Result<Option<Grant>> {
        let Self { deployment, claim, .. } = self;
        let turn = (claim.ttl / 2).clamp(Duration::from_secs(1), Duration::from_secs(5));
        let left = if may_queue { self.wait_end.time_left() } else { Duration::ZERO };
        let is_last = left <= turn;
        let timeout = if is_last { left + deployment.timeout() } else { turn };
        deployment.follow_sentinel();
        self.granted = false;
        let sent = Moment::now();
        let (fence, valid_ms) = match deployment.call_within(&claim.acquire(left.min(turn * 2)), timeout) {
            Ok(Some::<(Vec<u8>, i64, u64)>((_, fence, valid_ms))) => (fence, valid_ms),
            Ok(None) => return Ok(None),
            Err(Failure { unanswered: true, .. }) if !is_last => return Ok(None),
            Err(failure) => return Err(failure),
        };
        self.granted = true;
        claim.confirm(deployment)?;
        if deployment.follow_sentinel() {
            return Err(Kind::Unreachable.because("the primary was replaced while we waited"));
        }
        let lease_end = sent + Duration::from_millis(valid_ms);
        // A resend renews the hold.
        if lease_end.time_left() < claim.ttl / 2 {
            return Err(Kind::Unreachable.because("the grant took more than half of its lease to arrive; raise --ttl"));
        }
        Ok(Some(Grant { fence, lease_end }))
    }

    /// Who is in the way: their owner, and a description. It takes a connection of its own, as ours may be queued.
    fn obstacle(&mut self) -> (Vec<u8>, String) {
        let mut observer = self.deployment.twin();
        // This is a courtesy, which a user without the right to LOCK.INFO goes without.
        let locks = self.claim.keys.iter().map_while(|key| Lock::fetch(&mut observer, key, 1).ok()).flatten();
        match locks.min_by_key(|lock| lock.holders.is_empty()) {
            Some(lock) => (lock.holders.first().map(|it| it.party.owner.clone()).unwrap_or_default(), lock.summary()),
            None => (Vec::new(), format!("{} cannot be granted now", self.claim.name())),
        }
    }

    fn show_obstacle(&mut self) {
        if io::stderr().is_terminal() {
            let (owner, description) = self.obstacle();
            self.show(owner, &description);
        }
    }

    fn show(&mut self, subject: Vec<u8>, description: &str) {
        if io::stderr().is_terminal() && self.shown.as_ref() != Some(&subject) {
            tell(&format!("waiting: {description}"));
            self.shown = Some(subject);
        }
    }
}
