#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod cancel;
mod clock;
mod config;
mod driver;
mod error;
mod guard;
mod hold;
mod locks;
mod owner;
mod protocol;
mod request;
pub mod servers;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "tokio")]
pub mod tokio;
mod topology;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use cancel::Cancel;
pub use clock::Moment;
pub use config::Config;
pub use error::{Error, Loss, Obstacle, Result};
pub use guard::{Guard, SendGuard};
pub use hold::{Hold, Mode};
pub use locks::Locks;
pub use owner::Owner;
pub use protocol::info::{Holder, Info, Leader, Waiter};
pub use request::Request;

/// A wait with no end.
pub const FOREVER: Duration = Duration::MAX;

/// No caller's code runs under our mutexes, and a guard must still release while a panic unwinds.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
