//! Safe wrappers for the module API, and the only `unsafe` in the module.
//!
//! `redis-module` supplies the bindings and the allocator. Its own wrappers are not used: they lack blocking
//! callbacks, absolute expiry and several events, they allocate for every argument, and they let panics through.
//!
//! Every call below relies on Redis's global lock. These are all our callbacks, and where Redis 7.0 to 8.8 and Valkey
//! run them, with or without `io-threads`:
//!
//! | callback | runs on |
//! |---|---|
//! | loading; a setting's `get`, `set` and `apply` | the main thread |
//! | commands; keyspace events; the type's `unlink`, `free_effort`, `mem_usage` and `rdb_load` | the main thread, or another module's thread that holds the global lock |
//! | the command filter | the same |
//! | timers; a wake from another thread; server events, those of the event loop too; cluster messages; a blocked client's reply, timeout, disconnect and free | the main thread |
//! | the type's `digest`, `defrag` and `aux_load` | the main thread |
//! | the event that a save begins | the main thread, or a forked child |
//! | the type's `rdb_save`, `aux_save` and `aof_rewrite` | the main thread, or a forked child: they only read |
//! | `INFO` | the main thread; after a crash any thread, where it returns at once |
//! | the type's `free` | any thread (`UNLINK`, `FLUSHALL ASYNC`): it touches nothing but the value |
//! | the handler of `SIGBUS` | any thread: it touches nothing but atomics |
//!
//! The journal's own threads call only the allocator, the log and [`wake`], which Redis allows on any thread.
//!
//! No command may have the flag `getkeys-api`. Redis 8.8 and Valkey 9.1 run that callback on an I/O thread, and
//! freeing its context there flushes the main thread's pending writes, whatever the callback does.
#![allow(unsafe_code)]

#[macro_use]
mod api;
mod allocator;
mod blocking;
mod call;
mod client;
mod command;
mod config;
mod context;
mod data_type;
mod entry;
mod events;
mod filter;
mod key;
mod mapping;
mod release;
mod reply;
mod scan;
mod script;
mod server;
mod sleep;
mod status;
mod string;
mod timer;

pub use blocking::{Blocked, Blocking};
pub use call::{CallReply, Part, RUN_COMMAND};
pub(crate) use command::handler;
pub use command::{Arg, ArgKind, Argv, Command, Handler, KeySpec, Run};
pub use config::Configured;
pub use context::{Context, Flags};
pub use data_type::{DataType, Loader, Saver, Value};
pub(crate) use entry::export_module;
pub use entry::on_load;
pub use events::{InfoValue, Listener, ServerEvent};
pub use filter::{Filter, Watcher};
pub use key::{Key, KeyKind};
pub use mapping::{Mapping, guard_mappings, take_fault};
pub use release::expires_keys_early;
pub use scan::Cursor;
pub use script::run_scripted;
pub use server::{log, module_path, monotonic_micros, wall_micros, writes_are_paused};
pub use sleep::{Sleeper, stay_awake};
pub use string::{Name, Str};
pub use timer::{Alarm, Timer, Waker, wake};
