//! The thread that acquires, renews and releases. It may hang: nothing that matters waits for it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread;

use super::Event;
use super::acquire::{Outcome, acquire};
use super::order::{Order, Renewal};
use crate::failure::Result;
use crate::server::{Deployment, RETRY_PAUSE};

pub enum Release {
    Done,
    WasNotHeld,
}

pub struct Keeper {
    /// Makes the thread stop, and tells it whether to give up `--min-hold`.
    running: Sender<bool>,
    spare: Deployment,
    order: Arc<Order>,
    events: Sender<Event>,
}

impl Keeper {
    pub fn start(deployment: Deployment, order: Arc<Order>, events: Sender<Event>) -> Self {
        let (running, stop) = mpsc::channel();
        let keeper = Self { running, spare: deployment.twin(), order: order.clone(), events: events.clone() };
        thread::spawn(move || keep(deployment, &order, &stop, &events));
        keeper
    }

    /// Ends the hold. `Event::Released` follows.
    pub fn release(self, now: bool) {
        let _ = self.running.send(now);
    }

    /// Leaves the hold in place when this process exits.
    pub fn hand_on(self) {
        std::mem::forget(self.running);
    }

    /// Ends the wait, and the hold if it has just been granted. The thread may be blocked, so another does it.
    pub fn cancel(self) {
        let Self { running, mut spare, order, events } = self;
        drop(running);
        thread::spawn(move || events.send(Event::Released(order.give_back(&mut spare, true).map(|_| Release::Done))));
    }
}

/// Nothing listens once the main thread is on its way out, so no failure to send an event matters.
fn keep(mut deployment: Deployment, order: &Order, stop: &Receiver<bool>, events: &Sender<Event>) {
    let cancelled = || stop.try_recv() == Err(TryRecvError::Disconnected);
    let Some(outcome) = acquire(&mut deployment, order, cancelled) else { return };
    let granted = matches!(outcome, Ok(Outcome::Granted(_)));
    deployment.shorten_timeout(order.pace().attempt);
    if outcome.is_err() && deployment.was_reached() {
        // There may be a hold whose reply was lost, or that no replica confirmed.
        let _ = order.give_back(&mut deployment, true);
    }
    let _ = events.send(Event::Acquired(outcome));
    if !granted {
        return;
    }
    let mut pause = order.pace().renewal;
    let now = loop {
        match stop.recv_timeout(pause) {
            Err(RecvTimeoutError::Timeout) => {}
            stopped => break stopped.unwrap_or(true),
        }
        let renewal = order.extend_as_far_as_possible(&mut deployment);
        pause = if renewal.is_ok() { order.pace().renewal } else { RETRY_PAUSE.min(order.pace().renewal) };
        let _ = events.send(match renewal {
            Ok(Renewal::Until(lease_end)) => Event::Renewed(lease_end),
            Ok(Renewal::Gone) => Event::Gone,
            Ok(Renewal::Capped) if order.terms.max_hold.is_none() => Event::NotRenewed("it was drained".into()),
            Ok(Renewal::Capped) => Event::NotRenewed("it reached --max-hold, or was drained".into()),
            Err(failure) => Event::NotRenewed(failure.message),
        });
    };
    let _ = events.send(Event::Released(release(&mut deployment, order, now)));
}

/// Asks first, because a release that has to be resent cannot tell a lost hold from one that it has itself ended.
fn release(deployment: &mut Deployment, order: &Order, now: bool) -> Result<Release> {
    let held = persist(deployment, |deployment| match order.is_held(deployment) {
        // Such a server vouches for nothing but still releases. The lease that it promised before has not run out.
        Err(failure) if failure.detail_of("NOREPLICAS").is_some() => Ok(true),
        held => held,
    });
    let released: usize = persist(deployment, |deployment| order.give_back(deployment, now))?;
    // LOCK.CHECK also gives 0 for time that a new primary's replicas have yet to confirm.
    Ok(if released == order.keys.len() || held? { Release::Done } else { Release::WasNotHeld })
}

/// Resends until the main thread loses patience.
fn persist<T>(deployment: &mut Deployment, request: impl Fn(&mut Deployment) -> Result<T>) -> Result<T> {
    loop {
        deployment.follow_sentinel();
        match request(deployment) {
            Err(failure) if failure.passing => thread::sleep(RETRY_PAUSE),
            result => return result,
        }
    }
}
