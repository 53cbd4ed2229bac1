//! Blocked clients. They are blocked with no timeout, because Redis's own can race a grant and lose the reply.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::command::answering;
use super::context::Context;
use super::release;
use super::status::guarded;

pub trait Blocking {
    type Answer;

    fn reply(ctx: &Context, answer: &Self::Answer);

    /// `CLIENT UNBLOCK` has cut a wait short: reply as for a timeout, and release the handle.
    fn interrupted(ctx: &Context);

    /// The client has gone, or Redis has answered it. Release the handle, if it is still held.
    fn gone(client: u64);
}

/// Redis needs exactly one unblock for each block, even once the client is gone. Dropping this makes it.
pub struct Blocked<B: Blocking> {
    raw: *mut RedisModuleBlockedClient,
    answer: *mut B::Answer,
    kind: PhantomData<B>,
}

// SAFETY: any thread may unblock a client, and `answer` is null or an owned box.
unsafe impl<B: Blocking<Answer: Send>> Send for Blocked<B> {}

impl Context {
    /// `None` if the server will not block this connection, as Valkey will not one that is subscribed. The client is
    /// then still owed a reply. `interruptible` is for a wait that a reply as for a timeout suits.
    pub fn block<B: Blocking>(&self, interruptible: bool) -> Option<Blocked<B>> {
        // Without this callback, `CLIENT UNBLOCK` leaves the client alone.
        let on_timeout = (interruptible && release::can_interrupt_waits()).then_some(on_timeout::<B> as _);
        // SAFETY: the context is a command's, and all the callbacks agree on the type of the answer.
        let raw =
            unsafe { api!(RedisModule_BlockClient(self.raw, Some(on_reply::<B>), on_timeout, Some(on_free::<B>), 0)) };
        if raw.is_null() {
            return None;
        }
        // SAFETY: the handle is not null, and has not been unblocked.
        unsafe { api!(RedisModule_SetDisconnectCallback(raw, Some(on_disconnect::<B>))) };
        Some(Blocked { raw, answer: ptr::null_mut(), kind: PhantomData })
    }
}

impl<B: Blocking> Blocked<B> {
    /// The reply is written later in this turn of the event loop.
    pub fn answer(mut self, answer: B::Answer) {
        self.answer = Box::into_raw(Box::new(answer));
    }
}

impl<B: Blocking> Drop for Blocked<B> {
    fn drop(&mut self) {
        // SAFETY: the handle is valid until this call. Redis gives the answer back to `on_free`.
        unsafe { api!(RedisModule_UnblockClient(self.raw, self.answer.cast())) };
    }
}

/// # Safety
/// The context is that of a callback for a client blocked as `B`.
unsafe fn answer_of<B: Blocking>(ctx: &Context) -> Option<&B::Answer> {
    // SAFETY: the private data is null, or the box that `Blocked::answer` made.
    unsafe { api!(RedisModule_GetBlockedClientPrivateData(ctx.raw)).cast::<B::Answer>().as_ref() }
}

unsafe extern "C" fn on_reply<B: Blocking>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: Redis passes a live context and argv, for a client that `block` blocked.
    unsafe {
        answering(ctx, argv, argc, |ctx, _| B::reply(ctx, answer_of::<B>(ctx).expect("a present client has an answer")))
    }
}

unsafe extern "C" fn on_timeout<B: Blocking>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: as for `on_reply`.
    unsafe {
        answering(ctx, argv, argc, |ctx, _| match answer_of::<B>(ctx) {
            // A grant has been made in this very turn, and its holder must hear of it.
            Some(answer) => B::reply(ctx, answer),
            None => B::interrupted(ctx),
        })
    }
}

unsafe extern "C" fn on_disconnect<B: Blocking>(ctx: *mut RedisModuleCtx, _: *mut RedisModuleBlockedClient) {
    // SAFETY: the context lasts for this call.
    guarded(|| B::gone(unsafe { Context::new(ctx) }.client_id()));
}

unsafe extern "C" fn on_free<B: Blocking>(_: *mut RedisModuleCtx, answer: *mut c_void) {
    if !answer.is_null() {
        // SAFETY: this is the box that `Blocked::answer` made, and Redis is done with it.
        guarded(|| drop(unsafe { Box::from_raw(answer.cast::<B::Answer>()) }));
    }
}
