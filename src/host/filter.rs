//! Seeing each command before it runs. That costs every command of every client some 500 instructions.

use std::ffi::c_int;
use std::ptr::NonNull;

use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};

use super::context::Context;
use super::server::log;
use super::status::{OK, guarded};
use super::string::Str;
use super::timer::with_own_context;

pub trait Watcher {
    /// `word` gives the command's name and its arguments. `sender` gives the id of its client, which may not have
    /// authenticated yet; Redis 7.0 does not tell.
    fn before_command<'a>(ctx: &Context, word: impl Fn(usize) -> Option<&'a [u8]>, sender: impl Fn() -> Option<u64>);
}

/// The watching ends when this is dropped, which must not be from inside the watcher.
pub struct Filter(NonNull<RedisModuleCommandFilter>);

// SAFETY: Redis's global lock is held whenever the handle is used.
unsafe impl Send for Filter {}

impl Filter {
    /// It does not see the module's own calls.
    pub fn start<W: Watcher>(ctx: &Context) -> Option<Self> {
        unsafe extern "C" fn on_command<W: Watcher>(command: *mut RedisModuleCommandFilterCtx) {
            // SAFETY: the command lasts for this call, and a position beyond its end gives null.
            let word = |at: usize| unsafe {
                let word = api!(RedisModule_CommandFilterArgGet(command, at as c_int));
                (!word.is_null()).then(|| Str::new(word).bytes())
            };
            // SAFETY: the command lasts for this call, and the function is null on a server that lacks it.
            let sender = || unsafe { { raw::RedisModule_CommandFilterGetClientId }.map(|id_of| id_of(command)) };
            guarded(|| with_own_context(|ctx| W::before_command(ctx, word, sender)));
        }
        let flags = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
        // SAFETY: the context is live.
        NonNull::new(unsafe { api!(RedisModule_RegisterCommandFilter(ctx.raw, Some(on_command::<W>), flags)) })
            .map(Self)
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        with_own_context(|ctx| {
            // SAFETY: the filter is ours, is registered, and is not running.
            if unsafe { api!(RedisModule_UnregisterCommandFilter(ctx.raw, self.0.as_ptr())) } != OK {
                log("this server would not remove a command filter");
            }
        });
    }
}
