//! One caller's wait: its turns in a queue, and its resends through transient errors.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use redis::{Cmd, Value};

use super::inbox::{Listener, Ticket};
use super::manner::{Manner, StandIn};
use super::pool::Sending;
use super::router::{Router, Via};
use super::runtime::{Mailbox, Runtime};
use crate::cancel::Cancel;
use crate::clock::Moment;
use crate::error::{Error, Obstacle, Result};
use crate::protocol::failure::{self, Failure};
use crate::protocol::reply::is_pending;
use crate::protocol::resend::{Lane, RETRY_PAUSE, Resends};

/// The longest that one request waits on the server, which bounds the harm of a reply that went astray.
const TURN: Duration = Duration::from_secs(30);

/// Without an inbox a dead server is as silent as a queue, so the request is sent again this often.
const BLOCKING_TURN: Duration = Duration::from_secs(3);

const STAND_IN_POLL: Duration = Duration::from_millis(5);

/// Hears of each reason to wait on.
pub type WaitHook = Arc<dyn Fn(&Error) + Send + Sync>;

/// What a request may do if it cannot be answered at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Approach {
    /// It tries first, if that saves opening the inbox.
    Try,
    Queue,
    /// It names the inbox even if it does not wait, so as to bind a keep-alive hold.
    Bind,
}

pub struct Wait<'a> {
    /// Set by the client's closing, and by the caller.
    pub closing: Option<&'a Cancel>,
    pub cancel: Option<&'a Cancel>,
    pub hook: Option<&'a WaitHook>,
    /// Its replies count only once the configured number of replicas have them.
    pub is_confirmed: bool,
    /// It has waited on the server.
    pub was_queued: bool,
    router: &'a Arc<Router>,
    manner: &'a Manner,
    key: &'a [u8],
    resends: Resends,
}

pub struct Answer {
    pub reply: Value,
    pub sent: Moment,
    pub ticket: Option<Ticket>,
}

impl<'a> Wait<'a> {
    pub fn new(router: &'a Arc<Router>, manner: &'a Manner, key: &'a [u8], lane: Lane, wait: Duration) -> Self {
        let outage = if lane == Lane::Releases { Duration::ZERO } else { manner.outage };
        let resends = Resends::new(lane, Moment::now() + wait, outage);
        let (closing, cancel, hook) = (None, None, None);
        Self { closing, cancel, hook, is_confirmed: false, was_queued: false, router, manner, key, resends }
    }

    pub fn is_over(&self) -> bool {
        self.resends.end.has_come()
    }

    /// Whether some send may have run although its reply never came.
    pub fn is_unsure(&self) -> bool {
        self.resends.is_unsure
    }

    /// Fails if the caller or the client has given up.
    pub fn go_on(&self) -> Result<()> {
        if self.closing.is_some_and(Cancel::is_cancelled) {
            return Err(Error::Closed);
        }
        if self.cancel.is_some_and(Cancel::is_cancelled) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn tell(&self, error: &Error) {
        if let Some(hook) = self.hook {
            hook(error);
        }
    }

    /// Sends a command that does not wait, until it gets an answer or an error that is final or outlasts the wait.
    pub async fn send(&mut self, command: &Cmd) -> failure::Result<Value> {
        loop {
            let failure = match self.exchange(command, None).await {
                Ok((reply, _)) => return Ok(reply),
                Err(failure) => failure,
            };
            if self.pause_after(&failure).await.is_err() {
                return Err(failure);
            }
        }
    }

    /// As `send`, for a command that can wait. `command` is given the time that it may wait on the server.
    pub async fn ask(&mut self, approach: Approach, command: impl Fn(Duration) -> Cmd) -> Result<Answer> {
        loop {
            match self.ask_once(approach, &command).await? {
                Ok(answer) => return Ok(answer),
                Err(failure) => self.pause_after(&failure).await?,
            }
        }
    }

    /// A cancellation waits for the first reply, so that the request cannot land after the release that follows.
    pub async fn ask_once(
        &mut self,
        approach: Approach,
        command: impl Fn(Duration) -> Cmd,
    ) -> Result<failure::Result<Answer>> {
        self.go_on()?;
        if let Some(stand_in) = &self.manner.stand_in {
            return self.poll(stand_in, command).await;
        }
        let (sent, left) = (Moment::now(), self.resends.end.time_left());
        let is_quiet = || self.router.known(self.key).is_none_or(|pool| pool.is_quiet());
        let is_plain = match approach {
            Approach::Try => !self.manner.uses_inbox || is_quiet(),
            _ => !self.manner.uses_inbox && left.is_zero(),
        };
        let outcome = if is_plain {
            self.exchange(&command(Duration::ZERO), None).await
        } else if self.manner.uses_inbox {
            self.through_inbox(&command(left.min(TURN)), left.min(TURN)).await?
        } else {
            return self.on_own_connections(command).await;
        };
        if !outcome.as_ref().is_err_and(Failure::is_transient) {
            self.resends.answered();
        }
        Ok(outcome.map(|(reply, ticket)| Answer { reply, sent, ticket }))
    }

    /// One send, with a listener if it is to be answered through the inbox.
    async fn exchange(&self, command: &Cmd, listener: Option<&Listener>) -> failure::Result<(Value, Option<Ticket>)> {
        if let Some(stand_in) = &self.manner.stand_in {
            return Ok((stand_in(command)?, None));
        }
        match &self.manner.runtime {
            Runtime::Threads => {
                self.router.send(self.key, command, self.sending(), listener.map_or(Via::Pool, Via::Inbox))
            }
            #[cfg(feature = "tokio")]
            Runtime::Tokio(couriers) => couriers.send(self.router, self.key, command, self.sending(), listener).await,
        }
    }

    /// One try. Its caller comes back while it is refused and has time left.
    async fn poll(&mut self, stand_in: &StandIn, command: impl Fn(Duration) -> Cmd) -> Result<failure::Result<Answer>> {
        let (sent, left) = (Moment::now(), self.resends.end.time_left());
        let reply = stand_in(&command(left.min(TURN)));
        if !left.is_zero() && !matches!(reply, Ok(Value::Array(_) | Value::Int(1..))) {
            self.was_queued = true;
            self.sleep(sent + STAND_IN_POLL, &Mailbox::default()).await?;
        }
        Ok(reply.map(|reply| Answer { reply, sent, ticket: None }))
    }

    async fn through_inbox(
        &mut self,
        command: &Cmd,
        turn: Duration,
    ) -> Result<failure::Result<(Value, Option<Ticket>)>> {
        let replies = Mailbox::default();
        let listener = replies.listener();
        let ticket = match self.exchange(command, Some(&listener)).await {
            Ok((reply, ticket)) if is_pending(&reply) => ticket,
            outcome => return Ok(outcome),
        };
        self.was_queued = true;
        let reply = self.sleep(Moment::now() + turn + self.router.timeout * 2, &replies).await?;
        Ok(reply
            .unwrap_or_else(|| Err(Failure::silence("the inbox had no reply in time")))
            .map(|reply| (reply, ticket)))
    }

    /// Each request is still queued when the next is sent, and hands its place on, so nobody can slip in between.
    ///
    /// Another thread waits for each reply, so that this one can be cancelled.
    async fn on_own_connections(&mut self, command: impl Fn(Duration) -> Cmd) -> Result<failure::Result<Answer>> {
        self.was_queued = true;
        loop {
            let (sent, left, sending) = (Moment::now(), self.resends.end.time_left(), self.sending());
            let (turn, is_last) = (left.min(BLOCKING_TURN * 2), left <= BLOCKING_TURN);
            let (replies, request) = (Mailbox::default(), command(turn));
            let listener = replies.listener();
            let (router, key) = (self.router.clone(), self.key.to_vec());
            let send = move || listener(router.send(&key, &request, sending, Via::OwnConnection(turn)).map(|it| it.0));
            if let Err(error) = thread::Builder::new().name("leaselock-wait".into()).spawn(send) {
                return Ok(Err(error.into()));
            }
            let reply = self.sleep(if is_last { Moment::NEVER } else { sent + BLOCKING_TURN }, &replies).await;
            // The request may not have arrived yet.
            self.resends.is_unsure |= reply.is_err();
            match reply? {
                Some(reply) => return Ok(reply.map(|reply| Answer { reply, sent, ticket: None })),
                None => {
                    self.router.doubt(self.key);
                    self.tell(&Error::Busy(Obstacle::Held));
                }
            }
        }
    }

    /// Returns when it is time to send again, or else fails with `failure`.
    pub async fn pause_after(&mut self, failure: &Failure) -> Result<()> {
        let error = Error::from(failure.clone());
        let Some(time) = self.resends.after(failure, Moment::now()) else {
            return Err(error);
        };
        if !time.has_come() {
            self.tell(&error);
        }
        self.sleep(time, &Mailbox::default()).await.map(drop)
    }

    pub async fn pause(&self) -> Result<()> {
        self.sleep(self.resends.end.min(Moment::now() + RETRY_PAUSE), &Mailbox::default()).await.map(drop)
    }

    fn sending(&self) -> Sending {
        let patience = self.resends.patience(Moment::now(), self.router.timeout);
        let replicas = if self.is_confirmed { self.manner.replicas } else { 0 };
        Sending { lane: self.resends.lane, patience, replicas, holds: true }
    }

    /// Until there is a reply, or `end`.
    async fn sleep(&self, end: Moment, replies: &Mailbox) -> Result<Option<failure::Result<Value>>> {
        let waker = self.manner.runtime.waker().await;
        let _alarms = [self.closing, self.cancel].map(|cancel| cancel.map(|cancel| cancel.alarm(&waker)));
        loop {
            self.go_on()?;
            match replies.take(&waker) {
                None if !end.has_come() => self.manner.runtime.nap(end.time_left().min(TURN)).await,
                reply => return Ok(reply),
            }
        }
    }
}
