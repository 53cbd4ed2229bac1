//! Server events, keyspace events and `INFO`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent, RedisModuleInfoCtx, RedisModuleString};

use super::context::Context;
use super::release;
use super::status::{OK, check, guarded};
use super::string::{Str, one_line};

pub enum ServerEvent {
    Promoted,
    Demoted,
    Loading,
    LoadingEnded,
    LoadingFailed,
    /// This replica follows its primary's stream from now on.
    Following,
    PrimaryLost,
    /// A save or a rewrite of the AOF begins, in this process or in a forked child.
    Saving,
    /// In the parent: a child has been forked, as for a save.
    Forked,
    /// Redis is about to drop the keys of these slots, first and last, without a word to their type.
    SlotsLeaving(Vec<(u16, u16)>),
    /// `CONFIG SET` has changed a setting, of ours or not.
    Configured,
    /// The last save has been made, and no command follows.
    ShuttingDown,
    /// A replica has come online, or gone.
    Link(bool),
    /// One database, or all, still has its keys. A flush that `is_lazy` frees them on another thread.
    Flushing {
        db: Option<u32>,
        is_lazy: bool,
    },
    /// One database, or all.
    Flushed(Option<u32>),
    Swapped(u32, u32),
    Disconnected(u64),
    /// `hz` times a second.
    Cron,
}

pub enum InfoValue {
    Number(u64),
    Text(String),
}

pub trait Listener {
    fn server_event(ctx: &Context, event: ServerEvent);

    /// What another node of the cluster has given to [`Context::send_to_cluster`].
    fn message(sender: [u8; 40], message: &[u8]);

    /// For the classes generic, evicted and loaded. The key of a `loaded` event must be copied before it is opened.
    fn key_event(ctx: &Context, event: &CStr, key: Str<'_>);

    fn info(field: &mut dyn FnMut(&str, InfoValue));
}

const MESSAGE_TYPE: u8 = 1;
const SLOT_TRIM_EVENT: u64 = raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION_TRIM;

const SERVER_EVENTS: [u64; 12] = [
    raw::REDISMODULE_EVENT_FORK_CHILD,
    raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE,
    raw::REDISMODULE_EVENT_PERSISTENCE,
    raw::REDISMODULE_EVENT_CONFIG,
    raw::REDISMODULE_EVENT_SHUTDOWN,
    raw::REDISMODULE_EVENT_REPLICA_CHANGE,
    raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
    raw::REDISMODULE_EVENT_LOADING,
    raw::REDISMODULE_EVENT_FLUSHDB,
    raw::REDISMODULE_EVENT_SWAPDB,
    raw::REDISMODULE_EVENT_CLIENT_CHANGE,
    raw::REDISMODULE_EVENT_CRON_LOOP,
];

impl Context {
    pub fn listen<L: Listener>(&self) -> Result<(), &'static str> {
        let classes =
            raw::REDISMODULE_NOTIFY_GENERIC | raw::REDISMODULE_NOTIFY_EVICTED | raw::REDISMODULE_NOTIFY_LOADED;
        // SAFETY: the context is the one for loading, and `decode` reads version 1 of each event's data.
        unsafe {
            for id in SERVER_EVENTS {
                let event = RedisModuleEvent { id, dataver: 1 };
                check(
                    api!(RedisModule_SubscribeToServerEvent(self.raw, event, Some(on_server_event::<L>))),
                    "a server event was refused",
                )?;
            }
            // A Redis before 8.4 refuses this one, and has no use for it. Valkey gives its number another meaning.
            if !release::is_valkey() {
                let event = RedisModuleEvent { id: SLOT_TRIM_EVENT, dataver: 1 };
                api!(RedisModule_SubscribeToServerEvent(self.raw, event, Some(on_server_event::<L>)));
            }
            check(
                api!(RedisModule_SubscribeToKeyspaceEvents(self.raw, classes, Some(on_key_event::<L>))),
                "keyspace events were refused",
            )?;
            check(api!(RedisModule_RegisterInfoFunc(self.raw, Some(on_info::<L>))), "the INFO section was refused")
        }
    }

    /// A failed load would leave this behind, so it must come last.
    pub fn listen_to_cluster<L: Listener>(&self) {
        // SAFETY: the context is live. Outside a cluster this does nothing.
        unsafe { api!(RedisModule_RegisterClusterMessageReceiver(self.raw, MESSAGE_TYPE, Some(on_message::<L>))) };
    }

    /// Sends a message to this module on another node of the cluster, or with `None` on all. Nothing says whether it has
    /// arrived, so the sender has to repeat it anyway.
    pub fn send_to_cluster(&self, to: Option<&[u8; 40]>, message: &[u8]) {
        let (start, length) = (message.as_ptr().cast(), message.len() as u32);
        // Some servers read the id as a C string.
        let id = to.map(|id| [id.as_slice(), &[0]].concat());
        let target = id.as_ref().map_or(ptr::null(), |id| id.as_ptr().cast());
        // SAFETY: the context is live, Redis copies the message, and the target is a node's id, or null for everybody.
        unsafe { api!(RedisModule_SendClusterMessage(self.raw, target, MESSAGE_TYPE, start, length)) };
    }
}

/// # Safety
/// `data` is what Redis passed with this event.
unsafe fn decode(event: u64, subevent: u64, data: *mut c_void) -> Option<ServerEvent> {
    // SAFETY: each cast is to the structure that Redis documents for that event.
    Some(unsafe {
        match (event, subevent) {
            (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER) => {
                ServerEvent::Promoted
            }
            (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => ServerEvent::Demoted,
            (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_ENDED) => ServerEvent::LoadingEnded,
            (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_FAILED) => ServerEvent::LoadingFailed,
            (raw::REDISMODULE_EVENT_LOADING, _) => ServerEvent::Loading,
            (raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE, raw::REDISMODULE_SUBEVENT_MASTER_LINK_UP) => {
                ServerEvent::Following
            }
            (raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE, _) => ServerEvent::PrimaryLost,
            (
                raw::REDISMODULE_EVENT_PERSISTENCE,
                raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED | raw::REDISMODULE_SUBEVENT_PERSISTENCE_FAILED,
            ) => return None,
            (raw::REDISMODULE_EVENT_PERSISTENCE, _) => ServerEvent::Saving,
            (SLOT_TRIM_EVENT, raw::REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_TRIM_BACKGROUND) => {
                let slots = data.cast::<raw::RedisModuleClusterSlotMigrationTrimInfo>().as_ref()?.slots.as_ref()?;
                let ranges = slots.ranges.as_slice(slots.num_ranges.try_into().ok()?);
                ServerEvent::SlotsLeaving(ranges.iter().map(|range| (range.start, range.end)).collect())
            }
            (raw::REDISMODULE_EVENT_FORK_CHILD, raw::REDISMODULE_SUBEVENT_FORK_CHILD_BORN) => ServerEvent::Forked,
            (raw::REDISMODULE_EVENT_CONFIG, _) => ServerEvent::Configured,
            (raw::REDISMODULE_EVENT_SHUTDOWN, _) => ServerEvent::ShuttingDown,
            (raw::REDISMODULE_EVENT_REPLICA_CHANGE, _) => {
                ServerEvent::Link(subevent == raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE)
            }
            (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
                let flush = &*data.cast::<raw::RedisModuleFlushInfo>();
                ServerEvent::Flushing { db: flush.dbnum.try_into().ok(), is_lazy: flush.sync == 0 }
            }
            (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => {
                ServerEvent::Flushed((*data.cast::<raw::RedisModuleFlushInfo>()).dbnum.try_into().ok())
            }
            (raw::REDISMODULE_EVENT_SWAPDB, _) => {
                let swap = &*data.cast::<raw::RedisModuleSwapDbInfo>();
                ServerEvent::Swapped(swap.dbnum_first as u32, swap.dbnum_second as u32)
            }
            (raw::REDISMODULE_EVENT_CLIENT_CHANGE, raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED) => {
                ServerEvent::Disconnected((*data.cast::<raw::RedisModuleClientInfo>()).id)
            }
            (raw::REDISMODULE_EVENT_CRON_LOOP, _) => ServerEvent::Cron,
            _ => return None,
        }
    })
}

unsafe extern "C" fn on_server_event<L: Listener>(
    ctx: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    // SAFETY: the data belongs to the event, and the context lasts for this call.
    guarded(|| unsafe { decode(event.id, subevent, data).map(|event| L::server_event(&Context::new(ctx), event)) });
}

unsafe extern "C" fn on_message<L: Listener>(
    _: *mut RedisModuleCtx,
    sender: *const c_char,
    _: u8,
    start: *const u8,
    length: u32,
) {
    if sender.is_null() || start.is_null() {
        return;
    }
    // SAFETY: a node's id is 40 bytes, and the message lasts for this call.
    guarded(|| unsafe { L::message(*sender.cast(), slice::from_raw_parts(start, length as usize)) });
}

unsafe extern "C" fn on_key_event<L: Listener>(
    ctx: *mut RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    // SAFETY: all three last for this call.
    guarded(|| unsafe { L::key_event(&Context::new(ctx), CStr::from_ptr(event), Str::new(key)) });
    OK
}

unsafe extern "C" fn on_info<L: Listener>(ctx: *mut RedisModuleInfoCtx, crash_report: c_int) {
    // After a crash, even the allocator cannot be trusted.
    if crash_report != 0 {
        return;
    }
    // SAFETY: the context lasts for this call, and Redis copies each name and text. A field fails only outside a section.
    guarded(|| unsafe {
        if api!(RedisModule_InfoAddSection(ctx, c"".as_ptr())) == OK {
            L::info(&mut |name, value| {
                let name = one_line(name);
                match value {
                    InfoValue::Number(number) => api!(RedisModule_InfoAddFieldULongLong(ctx, name.as_ptr(), number)),
                    InfoValue::Text(text) => {
                        api!(RedisModule_InfoAddFieldCString(ctx, name.as_ptr(), one_line(&text).as_ptr()))
                    }
                };
            });
        }
    });
}
