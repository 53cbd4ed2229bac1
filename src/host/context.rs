//! The context that Redis gives to a command or callback.

use std::ffi::{CStr, c_int};
use std::ptr;

use redis_module::raw::{self, RedisModuleCtx};

use super::server::log;
use super::status::OK;
use super::string::Str;

/// Valkey refuses atomic slot migration while any module lacks this option. Redis ignores it.
const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

const OPTIONS: u32 = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
    | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
    | HANDLE_ATOMIC_SLOT_MIGRATION;

/// Callbacks only ever lend one out, so it cannot outlive their call.
pub struct Context {
    pub(super) raw: *mut RedisModuleCtx,
}

#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    /// The flags that describe the server, rather than a client.
    pub fn of_server() -> Self {
        // SAFETY: this function accepts a null context.
        Self(unsafe { api!(RedisModule_GetContextFlags(ptr::null_mut())) } as u32)
    }

    fn any(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    pub fn is_primary(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_MASTER)
    }

    pub fn is_cluster(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    pub fn is_loading(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING)
    }

    pub fn may_evict(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    /// A save or another job is running in a forked child.
    pub fn has_child(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_ACTIVE_CHILD)
    }

    pub fn is_out_of_memory(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_OOM)
    }

    pub fn in_script(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    /// Redis then refuses to block the client, whatever a command asks.
    pub fn is_atomic(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LUA | raw::REDISMODULE_CTX_FLAGS_MULTI)
    }

    pub fn may_block(self) -> bool {
        !self.is_atomic() && !self.any(raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING)
    }

    /// The command comes from our primary, or from the node that is handing us a slot.
    pub fn is_replicated(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_REPLICATED)
    }
}

impl Context {
    /// # Safety
    /// The context outlives the result.
    pub(super) unsafe fn new(raw: *mut RedisModuleCtx) -> Self {
        Self { raw }
    }

    #[inline]
    pub fn flags(&self) -> Flags {
        // SAFETY: the context is live.
        Flags(unsafe { api!(RedisModule_GetContextFlags(self.raw)) } as u32)
    }

    /// `u64::MAX` while the AOF is loaded, and 0 with no client.
    #[inline]
    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId(self.raw)) }
    }

    #[inline]
    pub fn db(&self) -> u32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb(self.raw)) as u32 }
    }

    /// False if the server has no such database, and then the selection stays as it was.
    #[must_use]
    pub fn select(&self, db: u32) -> bool {
        // SAFETY: the context is live, and Redis checks the number.
        unsafe { api!(RedisModule_SelectDb(self.raw, db as c_int)) == OK }
    }

    /// Sends `command key argument` to the replicas and the AOF.
    #[inline]
    pub fn replicate(&self, command: &CStr, key: Str<'_>, argument: &[u8]) {
        self.replicate_as(c"sb", command, key, argument);
    }

    /// The same, but not to the AOF.
    pub fn replicate_to_replicas(&self, command: &CStr, key: Str<'_>, argument: &[u8]) {
        self.replicate_as(c"Asb", command, key, argument);
    }

    #[inline]
    fn replicate_as(&self, format: &CStr, command: &CStr, key: Str<'_>, argument: &[u8]) {
        // SAFETY: the arguments match the format: a string, then a buffer and its length.
        let status = unsafe {
            api!(RedisModule_Replicate(
                self.raw,
                command.as_ptr(),
                format.as_ptr(),
                key.raw,
                argument.as_ptr(),
                argument.len()
            ))
        };
        if status != OK {
            log(&format!("cannot replicate {command:?}; is that command renamed?"));
        }
    }

    /// Sends the running command itself.
    #[inline]
    pub fn replicate_request(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.raw)) };
    }

    /// Whether closing a key that was open to write counts as modifying it.
    #[inline]
    pub(super) fn set_options(&self, signal_on_close: bool) {
        let options = OPTIONS | if signal_on_close { 0 } else { raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED };
        // SAFETY: the context is live. Each call replaces all the options.
        unsafe { api!(RedisModule_SetModuleOptions(self.raw, options as c_int)) };
    }

    /// Fires a keyspace event of class `d`.
    #[inline]
    pub fn notify(&self, event: &CStr, key: Str<'_>) {
        // SAFETY: the context and both strings are live.
        unsafe {
            api!(RedisModule_NotifyKeyspaceEvent(self.raw, raw::REDISMODULE_NOTIFY_MODULE, event.as_ptr(), key.raw))
        };
    }
}
