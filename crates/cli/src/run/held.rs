//! The hold, from asking for it to giving it back, and the events that reach the main thread meanwhile.

use std::mem::ManuallyDrop;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Deref;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use leaselock::{Cancel, Error, Hold, Moment, SendGuard};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

use super::acquire::{Outcome, acquire};
use super::order::Order;
use super::report;
use crate::failure::Result;
use crate::inherited::was_ignored;
use crate::output::tell;

/// All that the main thread waits for.
pub enum Event {
    Signal(i32),
    Acquired(Result<Outcome>),
    /// Until when the hold is now sure to last, or why a renewal failed.
    Renewal(leaselock::Result<Moment>),
}

/// A hold that the client library renews until this process exits, or until it is released.
pub struct Held {
    pub order: Order,
    pub events: Receiver<Event>,
    pub signals: Handle,
    /// Dropping it would release the lock, which not even a panic may do while the command can still be running.
    guard: ManuallyDrop<SendGuard>,
}

impl Deref for Held {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.guard
    }
}

impl Held {
    /// Breaks with the exit status if the lock is busy, or if a signal ends the wait.
    pub fn take(mut order: Order, busy_exit: u8) -> Result<ControlFlow<u8, Self>> {
        let (sender, events) = mpsc::channel();
        let mut catcher = Signals::new([SIGINT, SIGTERM].into_iter().filter(|it| !was_ignored(*it)).chain([SIGCHLD]))?;
        let (signals, signal_sender) = (catcher.handle(), sender.clone());
        thread::spawn(move || catcher.forever().try_for_each(|signal| signal_sender.send(Event::Signal(signal))));

        let (cancel, renewal_sender) = (Cancel::new(), sender.clone());
        // Nothing listens once the main thread is on its way out, so no failure to send an event matters.
        let report = move |news| drop(renewal_sender.send(Event::Renewal(news)));
        order.request = order.request.cancel_on(&cancel).on_renewal(report);
        let asked = order.clone();
        thread::spawn(move || drop(sender.send(Event::Acquired(acquire(&asked)))));

        let ending = loop {
            match events.recv().expect("the signal thread never ends") {
                Event::Acquired(Ok(Outcome::Granted(guard))) => {
                    return Ok(Continue(Self { order, events, signals, guard: ManuallyDrop::new(guard) }));
                }
                Event::Acquired(Ok(Outcome::Busy(why))) => break Ok(report_busy(&order, &why, busy_exit)),
                Event::Acquired(Err(failure)) => {
                    report::skipped(&order, &failure.message);
                    break Err(failure);
                }
                Event::Signal(signal @ (SIGINT | SIGTERM)) => {
                    cancel.cancel();
                    await_withdrawal(&events, Moment::now() + order.patience);
                    break Ok(signal_status(signal));
                }
                _ => {}
            }
        };
        // A grant whose reply never came is being released in the background. The lease bounds the harm if that fails.
        let _ = order.locks.close_within(order.pace.last_try);
        ending.map(Break)
    }

    /// With `now` it gives up `--min-hold` too. No signal cuts this short, or a second Ctrl-C would leave the lock taken.
    pub fn release(self, now: bool) -> leaselock::Result<()> {
        let (end, guard) = (Moment::now() + self.order.patience, ManuallyDrop::into_inner(self.guard));
        // A release that has to be resent cannot tell a lost hold from one that it has itself ended. So a question that is
        // safe to resend goes first, and replaces the connection if that has died while the command ran.
        let _ = self.order.locks.owner(&self.order.keys[..1], guard.owner()).and_then(|owner| owner.is_held());
        match if now { guard.release_now() } else { guard.release() } {
            Err(error @ Error::Release(_)) => self.order.locks.close_within(end.time_left()).map_err(|_| error),
            outcome => outcome,
        }
    }

    /// Such as `0,1,4`. It is `None` without `--seats`.
    pub fn seat_list(&self) -> Option<String> {
        let seats: Vec<_> = self.seats().iter().map(u32::to_string).collect();
        (!seats.is_empty()).then(|| seats.join(","))
    }
}

/// The grant may have come just before the cancellation did.
fn await_withdrawal(events: &Receiver<Event>, end: Moment) {
    while let Ok(event) = events.recv_timeout(end.time_left()) {
        match event {
            Event::Acquired(Ok(Outcome::Granted(guard))) => return drop(guard.release_now()),
            Event::Acquired(_) => return,
            _ => {}
        }
    }
}

/// With `--busy-exit 0` a busy lock is routine, and cron would mail every line.
fn report_busy(order: &Order, why: &str, status: u8) -> u8 {
    if status != 0 || std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        tell(&format!("busy: {why}"));
    }
    // A single try expects to find the lock busy at times. A job that waits was meant to run.
    if status != 0 && !order.wait.is_zero() {
        report::skipped(order, &format!("its wait ran out: {why}"));
    }
    status
}

pub fn signal_status(signal: i32) -> u8 {
    (128 + signal) as u8
}
