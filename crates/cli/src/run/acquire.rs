//! Getting the lock: queueing, and resending through outages.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use leaselock::claim::{Grant, add_wait, busy_reason};
use redis::Value;

use super::lease::Moment;
use super::order::Order;
use crate::failure::{Failure, Kind, Result};
use crate::output::{duration, tell};
use crate::records::Lock;
use crate::server::{Deployment, Info, RETRY_PAUSE};

/// The longest sleep in a grace, which an operator may cut short.
const GRACE_POLL: Duration = Duration::from_secs(1);

pub enum Outcome {
    Granted(Grant),
    /// Who is in the way.
    Busy(String),
}

struct Attempts<'a> {
    deployment: &'a mut Deployment,
    order: &'a Order,
    wait_end: Moment,
    /// What the terminal was last told, without the times, which always change.
    shown: Option<Vec<u8>>,
    /// The latest attempt was granted, whether or not the grant could be relied on.
    granted: bool,
    /// The server said that it was in no grace before the latest attempt.
    past_grace: bool,
    /// The module is of version 0.1, which knows neither `WHY` nor `HOLDING`.
    is_old_module: bool,
}

enum Answer {
    Granted(Grant),
    /// With the server's word for why, if it has one.
    Refused(Option<String>),
    /// The request is still queued, or the server is dead.
    Silence,
}

/// `None` once `cancelled` says so.
pub fn acquire(deployment: &mut Deployment, order: &Order, cancelled: impl Fn() -> bool) -> Option<Result<Outcome>> {
    let wait_end = Moment::now() + order.wait;
    let mut attempts =
        Attempts { deployment, order, wait_end, shown: None, granted: false, past_grace: false, is_old_module: false };
    let has_min_hold = order.terms.min_hold.is_some();
    let mut give_up = None;
    // On a terminal, a first try that does not queue tells whether there is anybody to wait for.
    let mut may_queue = !io::stderr().is_terminal();
    while !cancelled() {
        match attempts.attempt(may_queue) {
            Ok(Answer::Granted(grant)) => return Some(Ok(Outcome::Granted(grant))),
            Ok(Answer::Refused(reason)) if attempts.wait_end.has_come() => {
                give_up = None;
                if let Some(why) = attempts.busy(reason.as_deref()) {
                    return Some(Ok(Outcome::Busy(why)));
                }
            }
            Ok(Answer::Refused(_) | Answer::Silence) => {
                give_up = None;
                attempts.show_obstacle();
            }
            // A mistake of ours gets the same error again.
            Err(failure) if failure.detail_of("ERR").is_some() && !failure.passing && !attempts.is_old_module => {
                attempts.is_old_module = true;
                continue;
            }
            Err(mut failure) => {
                attempts.past_grace = false;
                let retry_end = *give_up.get_or_insert(Moment::now() + attempts.deployment.timeout());
                if !failure.passing || !attempts.deployment.was_reached() || retry_end.max(attempts.wait_end).has_come()
                {
                    if attempts.granted && has_min_hold && attempts.is_old_module {
                        failure.message += "; the place stays taken for --min-hold, unless `redis-lock break` frees it";
                    }
                    return Some(Err(advise(failure)));
                }
                // Each resend renews the hold, which would keep everybody else out for as long as we wait.
                if attempts.granted && !has_min_hold && retry_end.has_come() {
                    give_up = attempts.deployment.call::<()>(&order.release(false)).err().and(give_up);
                }
                attempts.show(failure.message.clone().into(), &failure.message);
                thread::sleep(RETRY_PAUSE);
            }
        }
        may_queue = true;
    }
    None
}

fn advise(mut failure: Failure) -> Failure {
    if let Some(circle) = failure.detail_of("LOCKDEADLOCK") {
        failure.message = format!("deadlock: {circle}; take nested locks in one order, or all in one `run`");
    }
    failure
}

impl Attempts<'_> {
    /// A server that has died is as silent as a queue, so a long wait is resent every `turn` on a new connection. The
    /// older request is still queued then, and hands its place to the newer: nobody can slip in between.
    fn attempt(&mut self, may_queue: bool) -> Result<Answer> {
        let Self { deployment, order, .. } = self;
        let turn = (order.ttl() / 2).clamp(Duration::from_secs(1), Duration::from_secs(5));
        let left = if may_queue { self.wait_end.time_left() } else { Duration::ZERO };
        let is_last = left <= turn;
        let timeout = if is_last { left + deployment.timeout() } else { turn };
        deployment.follow_sentinel();
        self.granted = false;
        let mut command = order.acquire();
        let holding = if self.is_old_module { &[][..] } else { &order.holding };
        add_wait(command.arg((!self.is_old_module).then_some("WHY")), left.min(turn * 2), holding);
        let sent = Moment::now();
        let grant = match deployment.call_within(&command, timeout) {
            Ok(Value::Nil) => return Ok(Answer::Refused(None)),
            Ok(reply) => Grant::read(reply, sent)?,
            Err(Failure { unanswered: true, .. }) if !is_last => return Ok(Answer::Silence),
            Err(failure) => match busy_reason(&failure) {
                // No rival is in the way, so this must not pass for a job that another host has run.
                Some("owner") => return Err(Kind::Refused.because("our own grant was drained, or lapsed unseen")),
                Some(reason) => return Ok(Answer::Refused(Some(reason.into()))),
                None => return Err(failure),
            },
        };
        self.granted = true;
        order.confirm(deployment)?;
        if deployment.follow_sentinel() {
            return Err(Kind::Unreachable.because("the primary was replaced while we waited"));
        }
        // A resend renews the hold.
        if grant.lease_end.time_left() < order.ttl() / 2 {
            return Err(Kind::Unreachable.because("the grant took more than half of its lease to arrive; raise --ttl"));
        }
        Ok(Answer::Granted(grant))
    }

    /// Who is in the way of the last attempt. `None` if it may have been a grace, and another attempt is due.
    ///
    /// A grace refuses every host alike, so taking it for a rival would have them all skip the job.
    fn busy(&mut self, reason: Option<&str>) -> Option<String> {
        let lock = self.obstacle();
        let is_held = self.order.is_exclusive() && matches!(&lock, Ok(Some(lock)) if !lock.holders.is_empty());
        if is_held || reason.is_some_and(|reason| reason != "grace") {
            return Some(self.describe(lock, reason));
        }
        // Without WHY, a user without the right to INFO cannot tell.
        let info: Info = self.deployment.call(redis::cmd("INFO").arg("lock")).unwrap_or_default();
        let grace_ms = info.number("lock_grace_ms_left").unwrap_or(0);
        if grace_ms > 0 {
            self.past_grace = false;
            let description = format!("after a restart or failover, nothing is granted for {}", duration(grace_ms));
            self.show("grace".into(), &description);
            thread::sleep(Duration::from_millis(grace_ms as u64).min(GRACE_POLL));
            return None;
        }
        // Nobody is in the way. INFO does not show the grace of a slot that has moved here.
        if reason.is_some() || matches!(lock, Ok(None)) {
            self.show(Vec::new(), &self.describe(lock, reason));
            thread::sleep(RETRY_PAUSE);
            return None;
        }
        // A grace may have ended between the refusal and the question.
        std::mem::replace(&mut self.past_grace, true).then(|| self.describe(lock, None))
    }

    /// It takes a connection of its own, as ours may be queued.
    fn obstacle(&self) -> Result<Option<Lock>> {
        let mut observer = self.deployment.twin();
        let locks: Result<Vec<_>> = self.order.keys.iter().map(|key| Lock::fetch(&mut observer, key, 1)).collect();
        Ok(locks?.into_iter().flatten().min_by_key(|lock| lock.holders.is_empty()))
    }

    /// The name is a courtesy, which a user without the right to `LOCK.INFO` goes without.
    fn describe(&self, obstacle: Result<Option<Lock>>, reason: Option<&str>) -> String {
        let state = match reason {
            Some("held") => "is held",
            Some("minhold") => "is kept by --min-hold",
            Some("queue") => "has earlier waiters",
            Some("grace") => "is not granted so soon after a restart or failover",
            _ => "cannot be granted now",
        };
        obstacle.ok().flatten().map_or_else(|| format!("{} {state}", self.order.name()), |lock| lock.summary())
    }

    fn show_obstacle(&mut self) {
        if io::stderr().is_terminal() {
            let lock = self.obstacle();
            let owner = lock.iter().flatten().flat_map(|lock| &lock.holders).next().map(|it| it.party.owner.clone());
            self.show(owner.unwrap_or_default(), &self.describe(lock, None));
        }
    }

    fn show(&mut self, subject: Vec<u8>, description: &str) {
        if io::stderr().is_terminal() && self.shown.as_ref() != Some(&subject) {
            tell(&format!("waiting: {description}"));
            self.shown = Some(subject);
        }
    }
}
