//! Safe wrappers for the module API, and the only `unsafe` in the project.
//!
//! `redis-module` supplies the bindings and the allocator. Its own wrappers are not used: they lack blocking
//! callbacks, absolute expiry and several events, they allocate for every argument, and they let panics through.
//!
//! Redis calls us with its global lock held, which is what every call below relies on. The one exception is a
//! value's `free`, which touches nothing but the value.
#![allow(unsafe_code)]

/// Calls a function of the module API. All that are used this way exist in Redis 7.0, which loading requires.
macro_rules! api {
    ($name:ident($($arg:expr),* $(,)?)) => {
        ({ redis_module::raw::$name }.expect("the server has the module API of Redis 7.0"))($($arg),*)
    };
}

mod blocking;
mod call;
mod command;
mod config;
mod context;
mod data_type;
mod entry;
mod events;
mod key;
mod reply;
mod server;
mod string;
mod timer;

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

pub use blocking::{Blocked, Blocking};
pub(crate) use command::handler;
pub use command::{Arg, ArgKind, Argv, Command, Handler, KeySpec, Run};
pub use context::{Context, Flags};
pub use data_type::{DataType, Loader, Saver};
pub(crate) use entry::export_module;
pub use entry::on_load;
pub use events::{Listener, ServerEvent};
pub use key::{Key, KeyKind};
pub use server::{client_exists, expires_keys_early, log, monotonic_micros, wall_micros, writes_are_paused};
pub use string::{Name, Str};
pub use timer::{Alarm, Timer};

const OK: c_int = 0;
const ERR: c_int = 1;

fn check(status: c_int, what: &'static str) -> Result<(), &'static str> {
    if status == OK { Ok(()) } else { Err(what) }
}

/// Wraps every entry point: a panic that reached Redis would abort it. The panic hook has logged the cause.
#[inline]
fn guarded<R>(body: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(body)).ok()
}
