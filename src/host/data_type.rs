//! The module's one data type, whose values are boxes.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr, slice};

use redis_module::raw::{
    self, RedisModuleDefragCtx, RedisModuleDigest, RedisModuleIO, RedisModuleKeyOptCtx, RedisModuleString,
    RedisModuleType, RedisModuleTypeMethods,
};

use super::context::Context;
use super::status::{ERR, OK, guarded};
use super::string::Str;

static TYPE: AtomicPtr<RedisModuleType> = AtomicPtr::new(ptr::null_mut());

pub(super) fn registered() -> *mut RedisModuleType {
    TYPE.load(Relaxed)
}

/// What the module's keys hold. Only one type may implement this. `UNLINK` and `FLUSHALL ASYNC` drop it on another thread.
pub trait Value: Send {}

pub trait DataType {
    type Value: Value;
    const NAME: &CStr;
    const VERSION: u8;
    /// Rebuilds a value when called as `command key part` for each of its parts.
    const REBUILD_COMMAND: &CStr;

    /// The value as byte strings, the same on every server that has it.
    fn parts(value: &Self::Value, emit: impl FnMut(&[u8]));
    fn save(value: &Self::Value, saver: &Saver);
    fn load(loader: &Loader, version: u64) -> Option<Self::Value>;
    /// Data that belongs to no key.
    fn save_extra(saver: &Saver);
    fn load_extra(loader: &Loader, version: u64) -> Option<()>;
    fn memory_usage(value: &Self::Value) -> usize;
    fn free_effort(value: &Self::Value) -> usize;
    /// The value is leaving its key, for any reason but a flush. `key` gives the database and the name.
    fn unlinked<'a>(value: &Self::Value, key: impl FnOnce() -> (u32, &'a [u8]));
}

pub struct Saver(*mut RedisModuleIO);

impl Saver {
    pub fn number(&self, number: u64) {
        // SAFETY: a saver is only lent out while its stream is open.
        unsafe { api!(RedisModule_SaveUnsigned(self.0, number)) }
    }

    pub fn bytes(&self, bytes: &[u8]) {
        // SAFETY: as above.
        unsafe { api!(RedisModule_SaveStringBuffer(self.0, bytes.as_ptr().cast(), bytes.len())) }
    }
}

/// Each read gives `None` once the input has ended or gone wrong.
pub struct Loader(*mut RedisModuleIO);

impl Loader {
    pub fn number(&self) -> Option<u64> {
        // SAFETY: a loader is only lent out while its stream is open.
        unsafe { Some(api!(RedisModule_LoadUnsigned(self.0))).filter(|_| api!(RedisModule_IsIOError(self.0)) == 0) }
    }

    pub fn bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let mut length = 0;
        // SAFETY: as above. Unless it is null, the buffer has that length and is ours to free.
        unsafe {
            let buffer = api!(RedisModule_LoadStringBuffer(self.0, &mut length));
            (!buffer.is_null()).then(|| {
                let result = read(slice::from_raw_parts(buffer.cast(), length));
                api!(RedisModule_Free(buffer.cast()));
                result
            })
        }
    }

    /// The database and name of the key that is being loaded.
    pub fn key(&self) -> Option<(u32, &[u8])> {
        // SAFETY: as above. The name, unless null, lasts as long as the stream.
        unsafe {
            let name = api!(RedisModule_GetKeyNameFromIO(self.0));
            let db = api!(RedisModule_GetDbIdFromIO(self.0)).try_into().ok()?;
            (!name.is_null()).then(|| (db, Str::new(name).bytes()))
        }
    }
}

impl Context {
    /// With `save_extra`, every RDB file needs the module. There is no `copy`, so `COPY` is refused.
    pub fn add_data_type<T: DataType>(&self, save_extra: bool) -> Result<(), &'static str> {
        let mut methods = RedisModuleTypeMethods {
            version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
            rdb_load: Some(on_load::<T>),
            rdb_save: Some(on_save::<T>),
            aof_rewrite: Some(on_rewrite::<T>),
            mem_usage: Some(on_memory_usage::<T>),
            digest: Some(on_digest::<T>),
            free: Some(on_free::<T>),
            aux_load: Some(on_load_extra::<T>),
            aux_save: save_extra.then_some(on_save_extra::<T> as _),
            aux_save_triggers: if save_extra { raw::REDISMODULE_AUX_BEFORE_RDB as c_int } else { 0 },
            free_effort: Some(on_free_effort::<T>),
            defrag: Some(on_defrag::<T>),
            unlink2: Some(on_unlink::<T>),
            // SAFETY: the remaining fields are optional function pointers, for which zero is `None`.
            ..unsafe { mem::zeroed() }
        };
        // SAFETY: the context is the one for loading, and Redis copies the methods.
        let created =
            unsafe { api!(RedisModule_CreateDataType(self.raw, T::NAME.as_ptr(), T::VERSION.into(), &mut methods)) };
        TYPE.store(created, Relaxed);
        if created.is_null() { Err("another module has the name of its data type") } else { Ok(()) }
    }
}

/// Runs a callback on one of the type's values.
///
/// # Safety
/// `value` is what Redis passed to a callback of `T`.
unsafe fn visit<T: DataType, R: Default>(value: *const c_void, visit: impl FnOnce(&T::Value) -> R) -> R {
    // SAFETY: every value of the type is a boxed `T::Value`, and nothing alters it during a callback.
    guarded(|| visit(unsafe { &*value.cast() })).unwrap_or_default()
}

unsafe extern "C" fn on_load<T: DataType>(io: *mut RedisModuleIO, version: c_int) -> *mut c_void {
    let value = guarded(|| T::load(&Loader(io), version as u64).map(Box::new)).flatten();
    value.map_or(ptr::null_mut(), |value| Box::into_raw(value).cast())
}

unsafe extern "C" fn on_save<T: DataType>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: Redis passes one of our values.
    unsafe { visit::<T, _>(value, |value| T::save(value, &Saver(io))) }
}

unsafe extern "C" fn on_load_extra<T: DataType>(io: *mut RedisModuleIO, version: c_int, _when: c_int) -> c_int {
    guarded(|| T::load_extra(&Loader(io), version as u64)).flatten().map_or(ERR, |()| OK)
}

unsafe extern "C" fn on_save_extra<T: DataType>(io: *mut RedisModuleIO, _when: c_int) {
    guarded(|| T::save_extra(&Saver(io)));
}

unsafe extern "C" fn on_rewrite<T: DataType>(io: *mut RedisModuleIO, key: *mut RedisModuleString, value: *mut c_void) {
    let command = T::REBUILD_COMMAND.as_ptr();
    // SAFETY: Redis passes one of our values, and the arguments match the format.
    unsafe {
        let emit = |part: &[u8]| api!(RedisModule_EmitAOF(io, command, c"sb".as_ptr(), key, part.as_ptr(), part.len()));
        visit::<T, _>(value, |value| T::parts(value, emit));
    }
}

unsafe extern "C" fn on_digest<T: DataType>(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: Redis passes one of our values, and the digest lasts for this call.
    unsafe {
        let add = |part: &[u8]| api!(RedisModule_DigestAddStringBuffer(digest, part.as_ptr().cast(), part.len()));
        visit::<T, _>(value, |value| T::parts(value, add));
        api!(RedisModule_DigestEndSequence(digest));
    }
}

unsafe extern "C" fn on_memory_usage<T: DataType>(value: *const c_void) -> usize {
    // SAFETY: Redis passes one of our values.
    unsafe { visit::<T, _>(value, T::memory_usage) }
}

unsafe extern "C" fn on_free_effort<T: DataType>(_key: *mut RedisModuleString, value: *const c_void) -> usize {
    // SAFETY: Redis passes one of our values. To Redis, 0 would mean "always on another thread".
    unsafe { visit::<T, _>(value, T::free_effort) }.max(1)
}

unsafe extern "C" fn on_unlink<T: DataType>(key: *mut RedisModuleKeyOptCtx, value: *const c_void) {
    // SAFETY: Redis passes one of our values, and the key's description lasts for this call.
    unsafe {
        let name = || Str::new(api!(RedisModule_GetKeyNameFromOptCtx(key))).bytes();
        visit::<T, _>(value, |value| T::unlinked(value, || (api!(RedisModule_GetDbIdFromOptCtx(key)) as u32, name())));
    }
}

unsafe extern "C" fn on_free<T: DataType>(value: *mut c_void) {
    // SAFETY: Redis gives back the box that it was given, once.
    guarded(|| drop(unsafe { Box::from_raw(value.cast::<T::Value>()) }));
}

/// Moves the box itself, which is the whole of a plain lock.
unsafe extern "C" fn on_defrag<T: DataType>(
    ctx: *mut RedisModuleDefragCtx,
    _key: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    const { assert!(align_of::<T::Value>() <= super::allocator::ALIGNMENT, "the box would not be a block of Redis's") };
    // SAFETY: the box came from Redis's allocator, and any Rust value may be moved by copying its bytes.
    guarded(|| unsafe {
        let moved = api!(RedisModule_DefragAlloc(ctx, *value));
        if !moved.is_null() {
            *value = moved;
        }
    });
    0
}
