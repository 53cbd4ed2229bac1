//! Renewal. One timer thread finds the holds that are due, and never waits for a server. Each node that has some gets a
//! thread for as long as it takes to renew them, so that a node that hangs costs only its own holds.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use redis::{Cmd, Value};

use crate::clock::Moment;
use crate::lease::Lease;
use crate::link::{Lane, Listener, Router, Station, Ticket, is_pending};
use crate::server::{Address, RETRY_PAUSE, Result, decode, redirection};
use crate::{Loss, lock};

/// The most renewals in one write.
const BATCH: usize = 256;

pub struct Renewer {
    router: Arc<Router>,
    agenda: Mutex<Agenda>,
    alarm: Condvar,
    /// A node is here while it has a thread.
    backlogs: Mutex<HashMap<Address, Vec<Arc<Lease>>>>,
}

struct Agenda {
    by_time: BTreeMap<(Moment, usize), Arc<Lease>>,
    by_lease: HashMap<usize, Moment>,
    /// When the timer next looks. It stays when a hold leaves, so that a run of short holds wakes nobody.
    wake: Moment,
    stopped: bool,
}

fn id(lease: &Arc<Lease>) -> usize {
    Arc::as_ptr(lease).addr()
}

impl Agenda {
    fn remove(&mut self, id: usize) -> Option<Arc<Lease>> {
        self.by_time.remove(&(self.by_lease.remove(&id)?, id))
    }

    fn take_due(&mut self) -> Vec<Arc<Lease>> {
        let later = self.by_time.split_off(&(Moment::now(), usize::MAX));
        let due: Vec<_> = std::mem::replace(&mut self.by_time, later).into_values().collect();
        for lease in &due {
            self.by_lease.remove(&id(lease));
        }
        self.wake = self.by_time.keys().next().map_or(Moment::NEVER, |(time, _)| *time);
        due
    }
}

impl Renewer {
    pub fn start(router: Arc<Router>) -> Result<Arc<Self>> {
        let agenda = Agenda { by_time: BTreeMap::new(), by_lease: HashMap::new(), wake: Moment::NEVER, stopped: false };
        let renewer =
            Arc::new(Self { router, agenda: Mutex::new(agenda), alarm: Condvar::new(), backlogs: Mutex::default() });
        let timer = renewer.clone();
        thread::Builder::new().name("leaselock-timer".into()).spawn(move || timer.keep_time())?;
        Ok(renewer)
    }

    pub fn stop(&self) {
        lock(&self.agenda).stopped = true;
        self.alarm.notify_one();
    }

    /// `ticket` is that of the request that bound a keep-alive hold.
    pub fn add(self: &Arc<Self>, lease: &Arc<Lease>, ticket: Option<Ticket>) {
        let ttl = lease.claim.ttl();
        let due = lease.state().end - (ttl - ttl / 3);
        self.plan(lease, due);
        if ticket.as_ref().is_some_and(|ticket| !ticket.hand_to(self.listener(lease, None))) {
            self.plan(lease, Moment::now());
        }
        lease.keep(ticket);
    }

    pub fn remove(&self, lease: &Arc<Lease>) {
        lock(&self.agenda).remove(id(lease));
    }

    /// In place of the time that it had.
    fn plan(&self, lease: &Arc<Lease>, time: Moment) {
        let mut agenda = lock(&self.agenda);
        agenda.remove(id(lease));
        agenda.by_lease.insert(id(lease), time);
        agenda.by_time.insert((time, id(lease)), lease.clone());
        if time < agenda.wake {
            agenda.wake = time;
            self.alarm.notify_one();
        }
    }

    fn keep_time(self: Arc<Self>) {
        let mut agenda = lock(&self.agenda);
        while !agenda.stopped {
            if agenda.wake.has_come() {
                let due = agenda.take_due();
                drop(agenda);
                due.into_iter().for_each(|lease| self.dispatch(lease));
                agenda = lock(&self.agenda);
            } else {
                let nap = if agenda.wake == Moment::NEVER { Duration::from_secs(3600) } else { agenda.wake.nap() };
                agenda = self.alarm.wait_timeout(agenda, nap).unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }

    fn dispatch(self: &Arc<Self>, lease: Arc<Lease>) {
        let Some(station) = self.router.known(lease.key()).filter(|_| lease.begin_renewal()) else { return };
        let mut backlogs = lock(&self.backlogs);
        if let Some(backlog) = backlogs.get_mut(&station.address) {
            return backlog.push(lease);
        }
        let (renewer, address) = (self.clone(), station.address.clone());
        match thread::Builder::new().name("leaselock-renew".into()).spawn(move || renewer.work(&station.address)) {
            Ok(_) => _ = backlogs.insert(address, vec![lease]),
            Err(_) => self.plan(&lease, Moment::now() + RETRY_PAUSE),
        }
    }

    fn work(self: Arc<Self>, address: &Address) {
        while let Some(batch) = self.next_batch(address) {
            // This may find a new primary, whose thread then has the holds.
            let station = self.router.find(batch[0].key()).ok().filter(|station| station.address == *address);
            let is_here = |lease: &Arc<Lease>| self.router.known(lease.key()).is_some_and(|it| it.address == *address);
            let (here, moved): (Vec<_>, Vec<_>) = batch.into_iter().partition(|it| station.is_some() && is_here(it));
            moved.iter().for_each(|lease| self.plan(lease, Moment::now()));
            if let Some(station) = station
                && self.renew_all(&station, &here).is_err()
            {
                here.iter().for_each(|lease| self.plan(lease, Moment::now() + RETRY_PAUSE));
            }
        }
    }

    fn next_batch(&self, address: &Address) -> Option<Vec<Arc<Lease>>> {
        let mut backlogs = lock(&self.backlogs);
        let backlog = backlogs.get_mut(address)?;
        let batch: Vec<_> = backlog.drain(..backlog.len().min(BATCH)).collect();
        if batch.is_empty() {
            backlogs.remove(address);
            return None;
        }
        Some(batch)
    }

    fn renew_all(self: &Arc<Self>, station: &Arc<Station>, leases: &[Arc<Lease>]) -> Result<()> {
        let sent = Moment::now();
        let (mut commands, mut listeners) = (Vec::new(), Vec::new());
        for lease in leases {
            // Where replicas confirm, a pipeline without an inbox would wait for them once for each renewal.
            let listener = (leases.len() > 1 || lease.claim.terms.keepalive).then(|| self.listener(lease, Some(sent)));
            let ticket = listener.as_ref().map(|listener| Ticket::new(station, listener)).transpose()?;
            let mut command = renewal(lease);
            ticket.iter().for_each(|ticket| ticket.address(&mut command));
            lease.keep(ticket);
            // In case the reply never reaches the inbox.
            self.plan(lease, sent + lease.claim.ttl() / 3);
            commands.push(command);
            listeners.push(listener);
        }
        for ((lease, listener), reply) in leases.iter().zip(listeners).zip(station.exchange(commands, Lane::Urgent)?) {
            let reply = if redirection(&station.address, &reply).is_some() {
                let answer = self.router.send(lease.key(), &renewal(lease), Lane::Urgent, listener.as_ref());
                answer.map(|(reply, ticket)| {
                    lease.keep(ticket);
                    reply
                })
            } else {
                station.accept(reply)
            };
            if !reply.as_ref().is_ok_and(is_pending) {
                self.settle(lease, Some(sent), reply);
            }
        }
        Ok(())
    }

    /// Without `sent` it only watches for the inbox to close.
    fn listener(self: &Arc<Self>, lease: &Arc<Lease>, sent: Option<Moment>) -> Listener {
        let (renewer, lease) = (Arc::downgrade(self), Arc::downgrade(lease));
        Arc::new(move |reply| {
            if let Some((renewer, lease)) = renewer.upgrade().zip(lease.upgrade()) {
                renewer.settle(&lease, sent, reply);
            }
        })
    }

    fn settle(&self, lease: &Arc<Lease>, sent: Option<Moment>, reply: Result<Value>) {
        match sent.zip(reply.and_then(decode::<u64>).ok()) {
            Some((_, 0)) => _ = lease.lose(Loss::Gone),
            Some((sent, ms)) => {
                let sure_for = Duration::from_millis(ms);
                lease.renewed(sent, sure_for);
                if sure_for < lease.claim.ttl() {
                    self.plan(lease, sent + sure_for / 3);
                }
                if !lease.claim.terms.keepalive {
                    lease.keep(None);
                }
            }
            None => self.plan(lease, Moment::now() + RETRY_PAUSE),
        }
    }
}

fn renewal(lease: &Lease) -> Cmd {
    lease.claim.renew().arg("UPTO").arg(lease.claim.terms.keepalive.then_some("KEEPALIVE")).clone()
}
