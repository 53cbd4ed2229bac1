//! Running code while Redis takes a script to be running.
//!
//! A module's command that blocks when another module calls it aborts the server, and Redis 8's vector sets do. Only in
//! a script or a transaction does Redis refuse the block instead. So a one-line script calls us back, and no reply has
//! to pass through Lua, which would alter it.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::call::{CallReply, NOTHING_TO_RUN};
use super::context::Context;

const SCRIPT: &CStr = c"return redis.call('lock._run')";

/// Points at a `&mut dyn FnMut()` on the stack of `in_script`, for as long as that waits for its script.
static WORK: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

impl Context {
    /// The error is the reply of a script that did not get as far as `work`.
    pub fn in_script<R>(&self, work: impl FnOnce() -> R) -> Result<R, CallReply<'_>> {
        let (mut work, mut result) = (Some(work), None);
        let mut run: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
        WORK.store(ptr::from_mut(&mut run).cast(), Relaxed);
        // SAFETY: the two C strings match the format. `!` lets what `work` does replicate.
        let raw = unsafe {
            api!(RedisModule_Call(self.raw, c"EVAL".as_ptr(), c"cc!E".as_ptr(), SCRIPT.as_ptr(), c"0".as_ptr()))
        };
        WORK.store(ptr::null_mut(), Relaxed);
        result.ok_or(CallReply { raw, ctx: self })
    }
}

/// The handler of `lock._run`.
pub fn run_scripted(ctx: &Context) {
    // SAFETY: the pointer is null unless `in_script` is further up this stack, and it is taken only once.
    match unsafe { WORK.swap(ptr::null_mut(), Relaxed).cast::<&mut dyn FnMut()>().as_mut() } {
        Some(run) => {
            run();
            ctx.reply_number(1);
        }
        None => ctx.reply_error(NOTHING_TO_RUN),
    }
}
