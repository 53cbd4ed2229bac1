//! What a holder can do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{Arg, Cmd, FromRedisValue, Value};

use crate::driver::client::{Client, Ending};
use crate::driver::grant::Grant;
use crate::driver::observation::{Observation, Operation};
use crate::driver::passing::hand_over;
use crate::driver::runtime::finish;
use crate::driver::wait::{Approach, Wait};
use crate::guard::holding;
use crate::protocol::claim::waiting;
use crate::protocol::reply::decode;
use crate::protocol::resend::{Lane, SHORT_WAIT};
use crate::{Cancel, Error, Loss, Moment, Obstacle, Result};

const LONGEST_WRITE_WAIT: Duration = Duration::from_secs(30);

/// A hold, as its guard derefs to it. A clone can go to another thread, and does not keep the lock.
#[derive(Clone)]
pub struct Hold {
    pub(crate) client: Arc<Client>,
    pub(crate) grant: Arc<Grant>,
}

/// What to [convert](Hold::convert) a hold to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// No other holder.
    Exclusive,
    /// Any number of other shared holders.
    Shared,
    /// Holders whose weights sum to at most this.
    Limit(u32),
}

impl Hold {
    /// The name of this hold on the server.
    pub fn owner(&self) -> &str {
        &self.grant.claim.owner
    }

    /// Rises with every grant, so that another store can reject the writes of an earlier holder.
    pub fn fence(&self) -> i64 {
        self.grant.state().tenure.fence
    }

    /// The hold is sure to last until then, as far as the last renewal shows.
    pub fn deadline(&self) -> Moment {
        self.grant.state().lease.deadline
    }

    /// Empty unless [`Request::seats`](crate::Request::seats) asked for them.
    pub fn seats(&self) -> &[u32] {
        &self.grant.seats
    }

    /// Fails unless the hold is sure to last a fifth of its `ttl` more, as far as the last renewal shows.
    ///
    /// It reads the clock, and sends nothing. Only for a keep-alive hold, after a pause, does it wait for a renewal.
    pub fn check(&self) -> Result<()> {
        self.grant.check().map_or(Ok(()), |loss| Err(Error::Lost(loss)))
    }

    /// Blocks until the hold is lost or released.
    pub fn wait_lost(&self) -> Loss {
        self.grant.wait_while(|_| true).expect("only a loss ends the wait")
    }

    /// A guarded write: runs `command` only if the server finds the hold (of its first key) intact at that instant.
    ///
    /// It is never sent again once it may have run. In a cluster its keys must share the lock's slot.
    pub fn execute<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        Ok(decode(finish(self.write(command))?)?)
    }

    /// Stops renewing, and gives a token with which one other process can [take the hold over](crate::Locks::take_over),
    /// in any language. The hold lasts its `ttl` more, and its guard releases nothing.
    pub fn hand_over(&self) -> Result<String> {
        self.check()?;
        finish(hand_over(self))
    }

    pub(crate) async fn write(&self, command: &Cmd) -> Result<Value> {
        let observation = Observation::begin(Operation::Execute, &self.grant.claim);
        let reply = self.write_unobserved(command).await;
        observation.end_with(&reply);
        reply
    }

    async fn write_unobserved(&self, command: &Cmd) -> Result<Value> {
        let (claim, words) = (&self.grant.claim, words_of(command)?);
        let wait = self.grant.state().lease.notice_at.time_left().clamp(SHORT_WAIT, LONGEST_WRITE_WAIT);
        let mut wait = self.client.wait(claim.key(), Lane::Once, wait);
        loop {
            let fence = {
                let state = self.grant.state();
                if let Some(loss) = state.lease.ended.and(state.lease.told) {
                    return Err(Error::Lost(loss));
                }
                state.tenure.known_fence()
            };
            match wait.send(&claim.guard(fence, &words)).await {
                Err(failure) if failure.code() == Some("LOCKLOST") => {
                    if !self.grant.state().tenure.is_outdated(fence) {
                        self.end(Loss::Gone);
                    }
                }
                reply => return Ok(reply?),
            }
        }
    }

    /// Changes the hold's limit with no gap, waiting up to `wait` for other holds to leave. Gives the fence, which a
    /// stricter limit raises. The hold must have one key. After an error, the looser of the two limits counts.
    pub fn convert(&self, mode: Mode, wait: Duration) -> Result<i64> {
        self.check()?;
        finish(self.convert_inside(&holding(), mode, wait, None))
    }

    /// `outer` are the holds that the caller is inside.
    pub(crate) async fn convert_inside(
        &self,
        outer: &[Self],
        mode: Mode,
        wait: Duration,
        cancel: Option<&Cancel>,
    ) -> Result<i64> {
        let [key] = self.grant.claim.keys.as_slice() else {
            return Err(Error::Other("only a hold of one key can be converted".into()));
        };
        let limit = match mode {
            Mode::Exclusive => 1,
            Mode::Shared => u32::MAX,
            Mode::Limit(0) => return Err(Error::Other("a limit must be at least 1".into())),
            Mode::Limit(limit) => limit,
        };
        self.grant.state().tenure.begin_conversion(limit).map_err(|why| Error::Other(why.into()))?;
        let mut wait = self.client.wait(key, Lane::Ordinary, wait);
        wait.closing = Some(&self.client.closing);
        wait.cancel = cancel;
        let outcome = self.convert_to(limit, &mut wait, outer).await;
        let may_have_left_traces = wait.was_queued || wait.is_unsure() || matches!(outcome, Err(Error::Unavailable(_)));
        if matches!(outcome, Err(Error::Lost(_))) {
            self.end(Loss::Gone);
        } else if outcome.is_err() && may_have_left_traces {
            // Asking for the looser limit withdraws a conversion that waits, and tells the fence.
            let looser = self.grant.state().tenure.limit;
            if let Err(error) =
                self.convert_to(looser, &mut self.client.wait(key, Lane::Ordinary, SHORT_WAIT), &[]).await
                && !matches!(error, Error::Lost(_))
            {
                (self.client.manner.report)(&self.grant.claim.name(), &error);
            }
        }
        self.grant.state().tenure.end_conversion(outcome.is_err() && !may_have_left_traces);
        outcome
    }

    async fn convert_to(&self, limit: u32, wait: &mut Wait<'_>, outer: &[Self]) -> Result<i64> {
        let others: Vec<_> = outer.iter().map(|hold| hold.owner().to_owned()).filter(|it| it != self.owner()).collect();
        let mut approach = Approach::Try;
        loop {
            let answer = wait.ask(approach, |turn| waiting(self.grant.claim.convert(limit), turn, &others)).await;
            let tenure = &mut self.grant.state().tenure;
            if wait.is_unsure() {
                tenure.went_unanswered(limit);
            }
            match decode(answer?.reply)? {
                Some(fence) => {
                    tenure.converted(limit, fence);
                    return Ok(fence);
                }
                None if wait.is_over() => return Err(Error::Busy(Obstacle::Held)),
                None => approach = Approach::Queue,
            }
        }
    }

    pub(crate) fn end(&self, loss: Loss) {
        self.grant.change(|state| state.lease.end(loss));
        self.client.renewer.follow(&self.grant);
    }

    /// Stops renewing, and sends nothing.
    pub(crate) fn abandon(&self) {
        self.end(Loss::Closed);
        self.client.forget(&self.grant);
    }

    /// Gives up one guard's share of the hold.
    pub(crate) async fn leave(&self, skips_min_hold: bool) -> Result<()> {
        let (grant, ended_at) = (&self.grant, Moment::now());
        let Some(ending) = self.begin_leaving(skips_min_hold) else {
            // The server is not asked, so the clock must vouch for this guard's work.
            let lease = &mut grant.state().lease;
            lease.review(ended_at);
            let loss = lease.told.filter(|_| lease.ended.is_some_and(|ended| ended != Loss::HandedOver));
            return loss.map_or(Ok(()), |loss| Err(Error::Lost(loss)));
        };
        let released = self.client.release(ending).await;
        self.client.forget(grant);
        let loss = grant.state().lease.loss_at_release(ended_at, released.clone().ok().flatten());
        let outcome = loss.map_or(released.map(drop), |loss| Err(Error::Lost(loss)));
        let observation = grant.state().observation.take();
        if let Some(observation) = observation {
            observation.end_with(&outcome);
        }
        outcome
    }

    /// Gives the release to send, unless other guards remain, or the hold has been abandoned or handed over.
    pub(crate) fn begin_leaving(&self, skips_min_hold: bool) -> Option<Ending> {
        let grant = &self.grant;
        let is_last = grant.change(|state| {
            state.tenure.guards -= 1;
            state.tenure.guards == 0
        });
        if !is_last {
            return None;
        }
        self.end(Loss::Released);
        let mut state = grant.state();
        if matches!(state.lease.ended, Some(Loss::Closed | Loss::HandedOver)) {
            drop(state);
            self.client.forget(grant);
            return None;
        }
        let (claim, until, ticket) = (grant.claim.clone(), state.lease.deadline, state.ticket.take());
        Some(Ending { claim, skips_min_hold, until, has_stray: grant.has_stray, ticket })
    }
}

fn words_of(command: &Cmd) -> Result<Vec<&[u8]>> {
    let word = |arg| match arg {
        Arg::Simple(bytes) => Ok(bytes),
        _ => Err(Error::Other("a cursor cannot be guarded".into())),
    };
    let words: Vec<&[u8]> = command.args_iter().map(word).collect::<Result<_>>()?;
    // The server would take these two names for options of LOCK.EXEC itself.
    if words.first().is_none_or(|name| name.eq_ignore_ascii_case(b"RELEASE") || name.eq_ignore_ascii_case(b"FENCE")) {
        return Err(Error::Other("a guarded write begins with the name of a Redis command".into()));
    }
    Ok(words)
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hold({}, fence {})", self.grant.claim.name(), self.fence())
    }
}
