//! Guards, and the record of which holds a thread is inside.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, MutexGuard};

use crate::driver::runtime::finish;
use crate::{Hold, Result};

thread_local! {
    /// One for each `Guard` of this thread, oldest first.
    static INSIDE: RefCell<Vec<Hold>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a lock, and releases it when dropped.
///
/// It cannot leave its thread. So while that thread waits for another lock, the server can be told that this one will
/// not be released, and can detect a deadlock. [`detach`](Self::detach) gives a guard that can.
///
/// ```compile_fail
/// fn send(guard: leaselock::Guard) {
///     std::thread::spawn(move || drop(guard));
/// }
/// ```
#[derive(Debug)]
#[must_use = "the lock is released at once if the guard is dropped"]
pub struct Guard {
    _nesting: Nesting,
    guard: SendGuard,
}

/// A [`Guard`] that can go to another thread or task, and so counts for neither re-entry nor deadlock detection.
#[derive(Debug)]
#[must_use = "the lock is released at once if the guard is dropped"]
pub struct SendGuard {
    hold: Hold,
    has_left: bool,
}

/// An entry in `INSIDE`. Like a mutex's guard it is `Sync`, and not `Send`.
#[derive(Debug)]
struct Nesting(Hold, PhantomData<MutexGuard<'static, ()>>);

/// This thread's holds, outermost first.
pub(crate) fn holding() -> Vec<Hold> {
    INSIDE.try_with(|inside| inside.borrow().clone()).unwrap_or_default()
}

pub(crate) fn innermost(test: impl Fn(&Hold) -> bool) -> Option<Hold> {
    INSIDE.try_with(|inside| inside.borrow().iter().rfind(|hold| test(hold)).cloned()).ok().flatten()
}

impl Guard {
    pub(crate) fn new(hold: Hold) -> Self {
        // It fails only while the thread exits.
        let _ = INSIDE.try_with(|inside| inside.borrow_mut().push(hold.clone()));
        Self { _nesting: Nesting(hold.clone(), PhantomData), guard: SendGuard::new(hold) }
    }

    /// Fails if the hold may not have covered the work, or if the server did not answer.
    pub fn release(self) -> Result<()> {
        self.detach().release()
    }

    /// Like `release`, and ends `min_hold` too, so that a failed job can be tried again.
    pub fn release_now(self) -> Result<()> {
        self.detach().release_now()
    }

    /// Unties the hold from this thread.
    pub fn detach(self) -> SendGuard {
        self.guard
    }
}

impl SendGuard {
    pub(crate) fn new(hold: Hold) -> Self {
        Self { hold, has_left: false }
    }

    /// See [`Guard::release`].
    pub fn release(mut self) -> Result<()> {
        self.leave(false)
    }

    /// See [`Guard::release_now`].
    pub fn release_now(mut self) -> Result<()> {
        self.leave(true)
    }

    /// Stops renewing, and does not release. The hold lasts until its deadline, or until an [`Owner`](crate::Owner) acts.
    pub fn leave_to_lapse(mut self) {
        self.has_left = true;
        self.hold.abandon();
    }

    fn leave(&mut self, now: bool) -> Result<()> {
        if std::mem::replace(&mut self.has_left, true) { Ok(()) } else { finish(self.hold.leave(now)) }
    }
}

impl Drop for SendGuard {
    fn drop(&mut self) {
        if let Err(error) = self.leave(false) {
            (self.hold.client.manner.report)(&self.hold.grant.claim.name(), &error);
        }
    }
}

impl Drop for Nesting {
    fn drop(&mut self) {
        let _ = INSIDE.try_with(|inside| {
            let mut inside = inside.borrow_mut();
            inside.iter().rposition(|hold| Arc::ptr_eq(&hold.grant, &self.0.grant)).map(|index| inside.remove(index))
        });
    }
}

impl Deref for Guard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.guard
    }
}

impl Deref for SendGuard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.hold
    }
}
