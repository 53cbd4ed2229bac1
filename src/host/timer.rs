//! One-shot timers.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::RedisModuleCtx;

use super::context::Context;
use super::status::guarded;

/// Some callbacks that need a timer, such as a type's `unlink`, are given no context. This one is never freed.
static CONTEXT: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(ptr::null_mut());

pub trait Alarm {
    /// Must forget the timer without stopping it: Redis frees a firing timer itself.
    fn ring(ctx: &Context);
}

pub struct Timer(u64);

pub(super) fn prepare(ctx: &Context) {
    // SAFETY: the context is live. The call allocates, which aborts the server rather than give null.
    CONTEXT.store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext(ctx.raw)) }, Relaxed);
}

/// For a callback whose own context has no client, and so cannot call a command.
pub(super) fn with_own_context(work: impl FnOnce(&Context)) {
    let raw = CONTEXT.load(Relaxed);
    if !raw.is_null() {
        // SAFETY: the context is never freed, and callbacks hold Redis's global lock.
        work(&unsafe { Context::new(raw) });
    }
}

impl Timer {
    pub fn start<A: Alarm>(delay_ms: u64) -> Self {
        unsafe extern "C" fn on_ring<A: Alarm>(ctx: *mut RedisModuleCtx, _: *mut c_void) {
            // SAFETY: the context lasts for this call.
            guarded(|| A::ring(&unsafe { Context::new(ctx) }));
        }
        // SAFETY: loading prepared the context, and the timer carries no data.
        Self(unsafe {
            api!(RedisModule_CreateTimer(CONTEXT.load(Relaxed), delay_ms as i64, Some(on_ring::<A>), ptr::null_mut()))
        })
    }

    pub fn stop(self) {
        // SAFETY: the timer has not begun to fire, by the rule of `Alarm::ring`.
        unsafe { api!(RedisModule_StopTimer(CONTEXT.load(Relaxed), self.0, ptr::null_mut())) };
    }
}

pub trait Waker {
    /// Runs on the main thread, possibly while the server is loading or busy with a script, so it must touch no key.
    fn woken();
}

/// May be called on any thread.
pub fn wake<W: Waker>() {
    unsafe extern "C" fn on_wake<W: Waker>(_: *mut c_void) {
        guarded(W::woken);
    }
    // SAFETY: the call is thread-safe, and the callback takes no data. It fails only without a callback.
    unsafe { api!(RedisModule_EventLoopAddOneShot(Some(on_wake::<W>), ptr::null_mut())) };
}
