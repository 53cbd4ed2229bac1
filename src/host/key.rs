//! An open key.

use std::ffi::c_int;
use std::ptr::NonNull;

use redis_module::raw::{self, RedisModuleKey};

use super::context::Context;
use super::data_type;
use super::data_type::Value;
use super::status::OK;
use super::string::Str;

/// A miss is normal for a lock, so it is neither counted nor announced. Redis 7.0 ignores these bits.
const QUIET: u32 = raw::REDISMODULE_OPEN_KEY_NONOTIFY | raw::REDISMODULE_OPEN_KEY_NOSTATS;

#[derive(Clone, Copy, PartialEq)]
pub enum KeyKind {
    Empty,
    String,
    Ours,
    Other,
}

/// The value is borrowed from this handle. Any call that alters the keyspace may run another module's listener, which may
/// free the value, so the handle must be closed before the next such call that is not its own.
pub struct Key<'a, T: Value> {
    /// Null for an absent key that was opened to read, which every function used on it accepts.
    raw: *mut RedisModuleKey,
    value: Option<NonNull<T>>,
    kind: KeyKind,
    ctx: &'a Context,
}

impl Context {
    /// Opening may expire the key, which calls back into the module.
    #[inline(always)]
    pub fn open<T: Value>(&self, name: Str<'_>, write: bool) -> Key<'_, T> {
        let mode = raw::REDISMODULE_READ | QUIET | if write { raw::REDISMODULE_WRITE } else { 0 };
        // SAFETY: the context is live, and the handle keeps its own reference to the name.
        let raw = unsafe { api!(RedisModule_OpenKey(self.raw, name.raw, mode as c_int)) };
        // SAFETY: the handle has just been opened.
        let (kind, value) = unsafe { value_of(raw) };
        Key { raw, value, kind, ctx: self }
    }
}

/// # Safety
/// The handle is open, or null for an absent key.
#[inline(always)]
pub(super) unsafe fn value_of<T: Value>(raw: *mut RedisModuleKey) -> (KeyKind, Option<NonNull<T>>) {
    // SAFETY: by the caller's promise. The value is a `T` because the key has the module's one type.
    unsafe {
        match api!(RedisModule_KeyType(raw)) as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => (KeyKind::Empty, None),
            raw::REDISMODULE_KEYTYPE_STRING => (KeyKind::String, None),
            raw::REDISMODULE_KEYTYPE_MODULE if api!(RedisModule_ModuleTypeGetType(raw)) == data_type::registered() => {
                (KeyKind::Ours, NonNull::new(api!(RedisModule_ModuleTypeGetValue(raw)).cast()))
            }
            _ => (KeyKind::Other, None),
        }
    }
}

impl<T: Value> Key<'_, T> {
    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    /// `None` if the key is absent and was opened to read.
    pub fn db(&self) -> Option<u32> {
        // SAFETY: the handle is open or null.
        unsafe { api!(RedisModule_GetDbIdFromModuleKey(self.raw)) }.try_into().ok()
    }

    pub fn value(&self) -> Option<&T> {
        // SAFETY: the value lives until the key is deleted or replaced, which takes `&mut self`.
        self.value.map(|value| unsafe { value.as_ref() })
    }

    pub fn value_mut(&mut self) -> Option<&mut T> {
        // SAFETY: as above, and no other handle is open on this key.
        self.value.map(|mut value| unsafe { value.as_mut() })
    }

    /// Replaces whatever the key holds, and clears its expiry. Listeners run, so the value is out of reach afterwards.
    #[inline(always)]
    pub fn set_value(&mut self, value: Box<T>) {
        assert!(!self.raw.is_null(), "the key is open to write");
        let value = Box::into_raw(value);
        // SAFETY: Redis takes the box over, and gives it back to the type's `free`.
        let status = unsafe { api!(RedisModule_ModuleTypeSetValue(self.raw, data_type::registered(), value.cast())) };
        assert!(status == OK, "the key is open to write");
        (self.kind, self.value) = (KeyKind::Ours, None);
    }

    #[inline(always)]
    pub fn delete(&mut self) {
        if self.kind != KeyKind::Empty {
            (self.kind, self.value) = (KeyKind::Empty, None);
            // SAFETY: the key exists, so the handle is not null, and we keep no pointer to its value.
            let status = unsafe { api!(RedisModule_DeleteKey(self.raw)) };
            assert!(status == OK, "the key is open to write");
        }
    }

    pub fn expiry_ms(&self) -> Option<u64> {
        // SAFETY: the key exists, so the handle is not null.
        (self.kind != KeyKind::Empty).then(|| unsafe { api!(RedisModule_GetAbsExpire(self.raw)) })?.try_into().ok()
    }

    /// Tells `WATCH` and client-side caches. Doing that through the open handle saves looking the key up again.
    #[inline(always)]
    pub fn close_modified(self) {
        let ctx = self.ctx;
        ctx.set_options(true);
        drop(self);
        ctx.set_options(false);
    }

    /// Neither replicates nor fires an event.
    #[inline]
    pub fn set_expiry_ms(&mut self, time: u64) {
        if self.kind != KeyKind::Empty {
            // SAFETY: the key exists, so the handle is not null.
            let status = unsafe { api!(RedisModule_SetAbsExpire(self.raw, time as i64)) };
            assert!(status == OK, "the key is open to write, and the time is not negative");
        }
    }
}

impl<T: Value> Drop for Key<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is closed once, while its context is live.
        unsafe { api!(RedisModule_CloseKey(self.raw)) }
    }
}
