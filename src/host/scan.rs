//! Walking through the keys of a database, a few at a time.

use std::ffi::c_void;
use std::ptr;

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use super::context::Context;
use super::data_type::Value;
use super::key::value_of;
use super::status::guarded;
use super::string::Str;

/// As with `SCAN`, a key that is there throughout the walk is met at least once.
pub struct Cursor(*mut RedisModuleScanCursor);

// SAFETY: a cursor is a position and nothing else, and Redis's global lock is held whenever it is used.
unsafe impl Send for Cursor {}

impl Default for Cursor {
    fn default() -> Self {
        // SAFETY: the call only allocates, which aborts the server rather than give null.
        Self(unsafe { api!(RedisModule_ScanCursorCreate()) })
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours, and is freed once.
        unsafe { api!(RedisModule_ScanCursorDestroy(self.0)) }
    }
}

/// Is given each key's name, and its value if that is one of ours. It must not alter the keyspace.
type Visit<'a, T> = &'a mut dyn FnMut(Str<'_>, Option<&T>);

impl Context {
    /// Visits the next few keys of the selected database, expired ones too. False once the walk has ended.
    pub fn scan<T: Value>(&self, cursor: &mut Cursor, mut visit: Visit<'_, T>) -> bool {
        unsafe extern "C" fn on_key<T: Value>(
            _: *mut RedisModuleCtx,
            name: *mut RedisModuleString,
            key: *mut RedisModuleKey,
            visit: *mut c_void,
        ) {
            // SAFETY: the private data is the visitor below. The name, and the key unless it is null, last for this call.
            guarded(|| unsafe {
                (*visit.cast::<Visit<'_, T>>())(Str::new(name), value_of::<T>(key).1.map(|value| value.as_ref()));
            });
        }
        // SAFETY: the context and the cursor are live, and the visitor outlives the call.
        unsafe { api!(RedisModule_Scan(self.raw, cursor.0, Some(on_key::<T>), ptr::from_mut(&mut visit).cast())) != 0 }
    }
}
