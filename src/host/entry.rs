//! Loading the module.

use std::ffi::{CStr, c_int, c_void};
use std::panic;

use redis_module::raw;

use super::context::Context;
use super::server::log;
use super::status::{ERR, OK, guarded};
use super::{api, release, timer};

/// Defines the symbol that Redis looks for.
macro_rules! export_module {
    ($name:expr, $load:path, $start:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn RedisModule_OnLoad(
            ctx: *mut std::ffi::c_void,
            _argv: *mut std::ffi::c_void,
            argc: std::ffi::c_int,
        ) -> std::ffi::c_int {
            // SAFETY: only Redis calls this, with the context for loading.
            unsafe { $crate::host::on_load(ctx, argc, $name, $load, $start) }
        }
    };
}
pub(crate) use export_module;

/// # Safety
/// `ctx` is the context that Redis gave to `RedisModule_OnLoad`.
pub unsafe fn on_load(
    ctx: *mut c_void,
    argc: c_int,
    name: &CStr,
    load: fn(&Context) -> Result<(), &'static str>,
    start: fn(&Context),
) -> c_int {
    let part = |text: &str| text.parse::<c_int>().unwrap_or(0);
    let version = part(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
        + part(env!("CARGO_PKG_VERSION_MINOR")) * 100
        + part(env!("CARGO_PKG_VERSION_PATCH"));
    // SAFETY: this fills in the API table, and nothing has allocated before it.
    if unsafe { raw::Export_RedisModule_Init(ctx.cast(), name.as_ptr(), version, raw::REDISMODULE_APIVER_1 as c_int) }
        != OK
    {
        return ERR;
    }
    // SAFETY: the context lasts for this call.
    let ctx = unsafe { Context::new(ctx.cast()) };
    let outcome = guarded(|| {
        release::check(&ctx)?;
        if let Some(name) = api::first_missing() {
            log(&format!("this server lacks {name}"));
            return Err("it needs the whole module API of Redis 7.0.12");
        } else if argc > 0 {
            return Err("it takes no arguments; give settings as lock.* lines in redis.conf, or by MODULE LOADEX");
        }
        panic::set_hook(Box::new(|panic| log(&format!("internal error: {panic}"))));
        ctx.set_options(false);
        // Last, since a failed load would leak it. Nothing can need a timer before then.
        load(&ctx).map(|()| timer::prepare(&ctx))
    });
    match outcome {
        // From here on the server must keep the module, since it may have threads and timers.
        Some(Ok(())) => {
            guarded(|| start(&ctx));
            OK
        }
        Some(Err(cause)) => {
            guarded(|| log(&format!("redis-lock cannot load: {cause}")));
            ERR
        }
        None => ERR,
    }
}
