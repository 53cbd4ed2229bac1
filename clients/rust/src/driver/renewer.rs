//! Renewals and background releases. One timer thread finds those that are due, and never waits for a server. Each node
//! that has some gets a thread for as long as it takes to send them, so that a node that hangs costs only its own holds.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use redis::{Cmd, Value};

use super::grant::Grant;
use super::inbox::{Listener, Ticket, hurry};
use super::manner::{Manner, StandIn};
use super::pool::{NodePool, Sending};
use super::router::{Router, Via};
use crate::clock::Moment;
use crate::error::{Error, Loss};
use crate::lock;
use crate::protocol::claim::Claim;
use crate::protocol::failure::Result;
use crate::protocol::reply::{decode, is_pending};
use crate::protocol::resend::{Lane, RETRY_PAUSE, patience};
use crate::topology::target::Address;

/// The most commands in one write.
const BATCH: usize = 1024;

/// Times that are seconds away are rounded up to this, so that many renewals go out together.
const COARSE_NS: u64 = 100_000_000;

/// The time for an acquire that got no reply to arrive after all.
const STRAY_TIME: Duration = Duration::from_secs(1);

pub struct Renewer {
    router: Arc<Router>,
    stand_in: Option<StandIn>,
    uses_inbox: bool,
    replicas: u32,
    agenda: Mutex<Agenda>,
    alarm: Condvar,
    /// A node is here while it has a thread. `None` stands for the time before any node is known.
    backlogs: Mutex<HashMap<Option<Address>, Vec<Chore>>>,
}

/// A release that is sent until it is answered, or until the lease would have ended.
pub struct LateRelease {
    pub claim: Arc<Claim>,
    pub skips_min_hold: bool,
    pub until: Moment,
    /// An acquire of this owner got no reply, and may yet arrive.
    pub has_stray: bool,
    /// It keeps a keep-alive hold's binding, which must end if the release fails.
    pub ticket: Mutex<Option<Ticket>>,
    /// Set once it has ended: whether the server answered.
    pub outcome: Mutex<Option<bool>>,
}

#[derive(Clone)]
enum Chore {
    Renew(Arc<Grant>),
    Release(Arc<LateRelease>),
}

#[derive(Default)]
struct Agenda {
    by_time: BTreeMap<(Moment, usize), Chore>,
    by_id: HashMap<usize, Moment>,
    /// When the timer next looks. It stays when a hold leaves, so that a run of short holds wakes nobody.
    wake: Option<Moment>,
    /// The timer ends once nothing is left to do.
    is_stopping: bool,
}

/// One command on its way.
struct Sent {
    chore: Chore,
    command: Cmd,
    fence: Option<i64>,
    listener: Option<Listener>,
}

impl Chore {
    fn id(&self) -> usize {
        match self {
            Self::Renew(grant) => Arc::as_ptr(grant).addr(),
            Self::Release(release) => Arc::as_ptr(release).addr(),
        }
    }

    fn claim(&self) -> &Claim {
        match self {
            Self::Renew(grant) => &grant.claim,
            Self::Release(release) => &release.claim,
        }
    }

    /// With the fence that it names.
    fn command(&self) -> (Cmd, Option<i64>) {
        match self {
            Self::Renew(grant) => {
                let fence = grant.state().tenure.known_fence();
                (grant.claim.renew_up_to(fence), fence)
            }
            Self::Release(release) => (release.claim.release(release.skips_min_hold), None),
        }
    }

    fn due_at(&self) -> Moment {
        match self {
            Self::Renew(grant) => grant.state().lease.due_at(),
            Self::Release(release) => release.until,
        }
    }
}

impl LateRelease {
    fn end(&self, was_answered: bool) {
        let ticket = lock(&self.ticket).take();
        if let Some(ticket) = ticket.filter(|_| !was_answered) {
            ticket.close_inbox();
        }
        *lock(&self.outcome) = Some(was_answered);
    }
}

impl Agenda {
    fn remove(&mut self, id: usize) -> Option<Chore> {
        self.by_time.remove(&(self.by_id.remove(&id)?, id))
    }

    fn take_due(&mut self) -> Vec<Chore> {
        let later = self.by_time.split_off(&(Moment::now(), usize::MAX));
        let due: Vec<_> = std::mem::replace(&mut self.by_time, later).into_values().collect();
        for chore in &due {
            self.by_id.remove(&chore.id());
        }
        self.wake = self.by_time.keys().next().map(|(time, _)| *time);
        due
    }
}

impl Renewer {
    pub fn start(router: Arc<Router>, manner: &Manner) -> Result<Arc<Self>> {
        let (agenda, alarm, backlogs) = Default::default();
        let (uses_inbox, replicas, stand_in) = (manner.uses_inbox, manner.replicas, manner.stand_in.clone());
        let renewer = Arc::new(Self { router, stand_in, uses_inbox, replicas, agenda, alarm, backlogs });
        let timer = renewer.clone();
        thread::Builder::new().name("leaselock-timer".into()).spawn(move || timer.keep_time())?;
        Ok(renewer)
    }

    /// The timer disconnects and ends, once it has no hold and no release left.
    pub fn stop_when_idle(&self) {
        lock(&self.agenda).is_stopping = true;
        self.alarm.notify_one();
    }

    /// `ticket` is that of the request that is known to have bound a keep-alive hold.
    pub fn add(self: &Arc<Self>, grant: &Arc<Grant>, ticket: Option<Ticket>) {
        if grant.claim.terms.keepalive {
            let ticket = ticket.filter(|ticket| ticket.hand_to(self.listener(grant, None)));
            let mut state = grant.state();
            if ticket.is_none() {
                state.lease.retry(Moment::now());
            }
            state.ticket = ticket;
        }
        self.follow(grant);
    }

    pub fn add_release(&self, release: Arc<LateRelease>) {
        self.plan(Chore::Release(release), Moment::now());
    }

    /// Releases once more, since the release that was just answered may have overtaken an acquire.
    pub fn release_stray(&self, claim: &Arc<Claim>, skips_min_hold: bool) {
        let (at, (ticket, outcome)) = (Moment::now() + STRAY_TIME, Default::default());
        let (claim, until) = (claim.clone(), at + claim.ttl());
        let release = LateRelease { claim, skips_min_hold, until, has_stray: false, ticket, outcome };
        self.plan(Chore::Release(Arc::new(release)), at);
    }

    /// Sets the timer by the hold's lease, which has changed.
    pub fn follow(&self, grant: &Arc<Grant>) {
        let mut state = grant.state();
        match state.lease.ended {
            None => {
                state.lease.plan();
                self.plan(Chore::Renew(grant.clone()), state.lease.review_at);
            }
            Some(loss) => {
                lock(&self.agenda).remove(Arc::as_ptr(grant).addr());
                let ticket = state.ticket.take_if(|_| loss == Loss::Closed && grant.claim.terms.keepalive);
                drop(state);
                // Or the connection would keep the hold until its `max_hold`.
                if let Some(ticket) = ticket {
                    ticket.close_inbox();
                }
            }
        }
    }

    /// In place of the time that it had.
    fn plan(&self, chore: Chore, mut time: Moment) {
        if time.time_left() > Duration::from_secs(3) {
            time.ns = time.ns.saturating_add(COARSE_NS - time.ns % COARSE_NS);
        }
        let (mut agenda, id) = (lock(&self.agenda), chore.id());
        agenda.remove(id);
        agenda.by_id.insert(id, time);
        agenda.by_time.insert((time, id), chore);
        if agenda.wake.is_none_or(|wake| time < wake) {
            agenda.wake = Some(time);
            self.alarm.notify_one();
        }
    }

    fn keep_time(self: Arc<Self>) {
        let mut agenda = lock(&self.agenda);
        while !(agenda.is_stopping && agenda.by_id.is_empty() && lock(&self.backlogs).is_empty()) {
            if agenda.wake.is_some_and(Moment::has_come) {
                let due = agenda.take_due();
                drop(agenda);
                for chore in due {
                    self.review(chore);
                }
                agenda = lock(&self.agenda);
            } else {
                let idle = if agenda.is_stopping { RETRY_PAUSE } else { Duration::from_secs(3600) };
                let nap = agenda.wake.map_or(idle, Moment::nap);
                agenda = self.alarm.wait_timeout(agenda, nap).unwrap_or_else(PoisonError::into_inner).0;
            }
        }
        drop(agenda);
        self.router.disconnect();
    }

    fn review(self: &Arc<Self>, chore: Chore) {
        match &chore {
            Chore::Release(release) if release.until.has_come() => return release.end(false),
            Chore::Release(_) => {}
            Chore::Renew(grant) => {
                let is_due = grant.change(|state| state.lease.begin_renewal(Moment::now()));
                self.follow(grant);
                if !is_due {
                    return;
                }
            }
        }
        self.dispatch(chore);
    }

    fn dispatch(self: &Arc<Self>, chore: Chore) {
        if let Some(stand_in) = &self.stand_in {
            let (at, (command, fence)) = (Moment::now(), chore.command());
            return self.answered(&chore, Some((at, fence)), stand_in(&command));
        }
        let address = self.router.known(chore.claim().key()).map(|pool| pool.address.clone());
        let mut backlogs = lock(&self.backlogs);
        if let Some(backlog) = backlogs.get_mut(&address) {
            return backlog.push(chore);
        }
        let (renewer, own) = (self.clone(), address.clone());
        match thread::Builder::new().name("leaselock-renew".into()).spawn(move || renewer.work(&own)) {
            Ok(_) => drop(backlogs.insert(address, vec![chore])),
            Err(error) => {
                drop(backlogs);
                self.answered(&chore, None, Err(error.into()));
            }
        }
    }

    fn work(self: Arc<Self>, address: &Option<Address>) {
        while let Some(batch) = self.next_batch(address) {
            let left = batch.iter().map(Chore::due_at).min().map_or(Duration::ZERO, Moment::time_left);
            let patience = patience(left, self.router.timeout);
            let sending = Sending { lane: Lane::Renewals, patience, replicas: self.replicas, holds: true };
            // This may find a new primary, whose thread then has the chores.
            if let Err(failure) = self.router.find(batch[0].claim().key(), patience) {
                batch.iter().for_each(|chore| self.answered(chore, None, Err(failure.clone())));
                continue;
            }
            let (mut pool, mut here) = (None, Vec::new());
            for chore in batch {
                match self.router.known(chore.claim().key()).filter(|it| Some(&it.address) == address.as_ref()) {
                    Some(known) => {
                        pool = Some(known);
                        here.push(chore);
                    }
                    None => self.dispatch(chore),
                }
            }
            if let Some(pool) = pool {
                self.send_all(&pool, here, sending);
            }
        }
    }

    fn next_batch(&self, address: &Option<Address>) -> Option<Vec<Chore>> {
        let mut backlogs = lock(&self.backlogs);
        let backlog = backlogs.get_mut(address)?;
        let batch: Vec<_> = backlog.drain(..backlog.len().min(BATCH)).collect();
        if batch.is_empty() {
            backlogs.remove(address);
            return None;
        }
        Some(batch)
    }

    fn send_all(self: &Arc<Self>, pool: &Arc<NodePool>, chores: Vec<Chore>, sending: Sending) {
        let at = Moment::now();
        // Where replicas confirm, a pipeline without an inbox would wait for them once for each renewal.
        let (is_pipeline, mut may_open_inbox) = (chores.len() > 1, self.uses_inbox);
        let (mut all, mut commands) = (Vec::new(), Vec::new());
        for chore in chores {
            let (command, fence) = chore.command();
            let listener = match &chore {
                Chore::Renew(grant) if may_open_inbox && (is_pipeline || grant.claim.terms.keepalive) => {
                    Some(self.listener(grant, Some((at, fence))))
                }
                _ => None,
            };
            let mut sent = Sent { chore, command, fence, listener };
            let mut command = sent.command.clone();
            if let (Chore::Renew(grant), Some(listener)) = (&sent.chore, &sent.listener) {
                match Ticket::new(pool, listener, sending.patience) {
                    Ok(ticket) => {
                        sent.command.arg(grant.claim.terms.keepalive.then_some("KEEPALIVE"));
                        command.arg(grant.claim.terms.keepalive.then_some("KEEPALIVE"));
                        ticket.address(&mut command);
                        grant.state().ticket = Some(ticket);
                    }
                    // A server that has no room for the inbox's connection can still renew.
                    Err(_) => {
                        may_open_inbox = false;
                        sent.listener = None;
                    }
                }
            }
            commands.push(command);
            all.push(sent);
        }
        match pool.exchange(&commands, sending) {
            Ok(replies) => {
                for (sent, reply) in all.iter().zip(replies) {
                    let reply = if self.router.is_redirection(pool, &reply) {
                        self.send_alone(sent, sending)
                    } else {
                        pool.accept(reply, at)
                    };
                    if reply.as_ref().is_ok_and(is_pending) {
                        hurry(pool, sending.patience);
                    } else {
                        self.answered(&sent.chore, Some((at, sent.fence)), reply);
                    }
                }
            }
            Err(failure) => all.iter().for_each(|sent| self.answered(&sent.chore, None, Err(failure.clone()))),
        }
    }

    /// Follows a redirection.
    fn send_alone(&self, sent: &Sent, sending: Sending) -> Result<Value> {
        let via = sent.listener.as_ref().map_or(Via::Pool, Via::Inbox);
        let (reply, ticket) = self.router.send(sent.chore.claim().key(), &sent.command, sending, via)?;
        if let Chore::Renew(grant) = &sent.chore {
            grant.state().ticket = ticket;
        }
        Ok(reply)
    }

    /// Without `sent` it only watches for the inbox to close.
    fn listener(self: &Arc<Self>, grant: &Arc<Grant>, sent: Option<(Moment, Option<i64>)>) -> Listener {
        let (renewer, grant) = (Arc::downgrade(self), Arc::downgrade(grant));
        Arc::new(move |reply| {
            if let Some((renewer, grant)) = renewer.upgrade().zip(grant.upgrade()) {
                renewer.answered(&Chore::Renew(grant), sent, reply);
            }
        })
    }

    /// `sent` has the time of sending, and the fence that a renewal named.
    fn answered(&self, chore: &Chore, sent: Option<(Moment, Option<i64>)>, reply: Result<Value>) {
        let grant = match chore {
            Chore::Renew(grant) => grant,
            Chore::Release(release) => {
                return match reply {
                    Err(failure) if failure.is_transient() => self.plan(chore.clone(), Moment::now() + RETRY_PAUSE),
                    reply => {
                        if reply.is_ok() && release.has_stray {
                            self.release_stray(&release.claim, release.skips_min_hold);
                        }
                        release.end(reply.is_ok());
                    }
                };
            }
        };
        let news = grant.change(|state| {
            if state.lease.ended.is_some() {
                return None;
            }
            let keepalive = grant.claim.terms.keepalive;
            let news = match (reply.and_then(decode::<u64>), sent) {
                (Ok(ms), Some((at, fence))) if ms > 0 || !state.tenure.is_outdated(fence) => {
                    state.lease.renewed(at, Duration::from_millis(ms));
                    if keepalive && state.ticket.is_none() {
                        state.lease.retry(Moment::now());
                    }
                    Some(if ms == 0 { Err(Error::Lost(Loss::Gone)) } else { Ok(state.lease.deadline) })
                }
                (reply, _) => {
                    state.lease.retry(Moment::now());
                    reply.err().map(|failure| Err(failure.into()))
                }
            };
            state.ticket.take_if(|_| !keepalive);
            state.lease.review(Moment::now());
            news
        });
        self.follow(grant);
        if let Some((hook, news)) = grant.on_renewal.as_ref().zip(news) {
            hook(news);
        }
    }
}
