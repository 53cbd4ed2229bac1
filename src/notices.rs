//! News for the engine from callbacks.
//!
//! Opening a key can expire it, which calls back into the module while the engine is in use. So callbacks never
//! borrow the engine: they leave a notice here, which is taken in as soon as the engine is free.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use lock_engine::Notice;

static NOTICES: Mutex<Vec<Notice>> = Mutex::new(Vec::new());
static ARE_WAITING: AtomicBool = AtomicBool::new(false);

pub fn leave(notice: Notice) {
    NOTICES.lock().unwrap_or_else(PoisonError::into_inner).push(notice);
    ARE_WAITING.store(true, Relaxed);
}

#[inline(always)]
pub fn are_waiting() -> bool {
    ARE_WAITING.load(Relaxed)
}

pub fn take() -> Vec<Notice> {
    ARE_WAITING.store(false, Relaxed);
    mem::take(&mut *NOTICES.lock().unwrap_or_else(PoisonError::into_inner))
}
