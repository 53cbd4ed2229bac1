//! Calls that need no context.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;
use std::{mem, ptr};

use redis_module::raw;

use super::string::one_line;

/// Logs a warning as one line, whatever bytes it holds.
pub fn log(message: &str) {
    let line = one_line(message);
    // SAFETY: the context may be null, and the format takes exactly one C string.
    unsafe { api!(RedisModule_Log(ptr::null_mut(), c"warning".as_ptr(), c"%s".as_ptr(), line.as_ptr())) }
}

/// The clock that the server expires keys and fires timers by. Redis 7.0 does not share it, but it is the system's.
#[inline]
pub fn wall_micros() -> u64 {
    // SAFETY: the table is written only while loading, and the function has no preconditions.
    let of_server = unsafe { raw::RedisModule_Microseconds.map(|read| read() as u64) };
    of_server.unwrap_or_else(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64)
}

#[inline]
pub fn monotonic_micros() -> u64 {
    // SAFETY: no preconditions.
    unsafe { api!(RedisModule_MonotonicMicroseconds()) }
}

/// During `CLIENT PAUSE` or a failover, when a write of ours would crash the server.
pub fn writes_are_paused() -> bool {
    // SAFETY: no preconditions.
    unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
}

/// The file that this module was loaded from.
pub fn module_path() -> Option<PathBuf> {
    // SAFETY: all zeros are a valid value of this plain struct. On success its name is null, or a C string that lives
    // as long as the module.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_known = libc::dladdr(module_path as *const c_void, &mut info) != 0 && !info.dli_fname.is_null();
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
