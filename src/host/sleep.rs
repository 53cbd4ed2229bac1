//! The moment before the server sleeps, when all of a turn's writes are in the replication stream.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent};

use super::context::Context;
use super::server::log;
use super::status::{OK, guarded};

static IS_LISTENING: AtomicBool = AtomicBool::new(false);
/// The event has been fired in this turn.
static IS_LATE: AtomicBool = AtomicBool::new(false);

pub trait Sleeper {
    fn before_sleep(ctx: &Context);
}

impl Context {
    /// It costs 1,100 instructions a turn, so it is begun only when needed. It is never ended, which can crash Redis.
    pub fn listen_to_sleep<S: Sleeper>(&self) {
        unsafe extern "C" fn on_event<S: Sleeper>(
            ctx: *mut RedisModuleCtx,
            _: RedisModuleEvent,
            subevent: u64,
            _: *mut c_void,
        ) {
            let is_before = subevent == raw::REDISMODULE_SUBEVENT_EVENTLOOP_BEFORE_SLEEP;
            if is_before {
                // SAFETY: the context lasts for this call.
                guarded(|| S::before_sleep(&unsafe { Context::new(ctx) }));
            }
            IS_LATE.store(is_before, Relaxed);
        }
        if !IS_LISTENING.swap(true, Relaxed) {
            let event = RedisModuleEvent { id: raw::REDISMODULE_EVENT_EVENTLOOP, dataver: 1 };
            // SAFETY: the context is live, and the event has no data.
            let status = unsafe { api!(RedisModule_SubscribeToServerEvent(self.raw, event, Some(on_event::<S>))) };
            if status != OK {
                log("this server refuses the event loop's event, so no grant can be confirmed");
            }
        }
    }
}

/// Makes sure that the event comes before the server has slept for long. Redis 7.0 runs a command that was pipelined
/// behind a blocked one after the event, and has by then fixed how long it will sleep.
pub fn stay_awake() {
    unsafe extern "C" fn nothing(_: *mut c_void) {}
    if IS_LATE.load(Relaxed) {
        // SAFETY: the callback takes no data.
        let status = unsafe { api!(RedisModule_EventLoopAddOneShot(Some(nothing), ptr::null_mut())) };
        IS_LATE.store(status != OK, Relaxed);
    }
}
