//! Running Redis commands.

use std::ffi::{CStr, CString, c_int};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use redis_module::raw::{self, RedisModuleCallReply};
use smallvec::SmallVec;

use super::context::Context;
use super::string::{Name, Str};

/// It has no key and no effect unless a script of ours calls it, and no `rename-command` can take it away.
pub const RUN_COMMAND: &CStr = c"lock._run";
pub(super) const NOTHING_TO_RUN: &str = "ERR LOCK._RUN is for LOCK.EXEC only";

const NO_REPLY: &str = "ERR the command gave no reply, so it counts as failed";

pub struct CallReply<'a> {
    pub(super) raw: *mut RedisModuleCallReply,
    pub(super) ctx: &'a Context,
}

/// A reply, or an element of one.
#[derive(Clone, Copy)]
pub struct Part<'a>(NonNull<RedisModuleCallReply>, PhantomData<&'a ()>);

impl Context {
    /// Runs `command key` under the checks that a script's write would meet: role, replicas, disk and cluster slot.
    pub fn call_checked(&self, command: &CStr, key: Str<'_>) -> CallReply<'_> {
        // SAFETY: the one argument matches the format.
        let raw = unsafe { api!(RedisModule_Call(self.raw, command.as_ptr(), c"sES".as_ptr(), key.raw)) };
        CallReply { raw, ctx: self }
    }

    /// Runs a command for the module's own ends: as no user, and not replicated.
    pub fn call(&self, command: &CStr, args: &[Str<'_>]) -> CallReply<'_> {
        // No caller writes. But in the middle of an eviction, Redis 7.0 ends a call by replicating whatever is pending, and
        // without the `!` it would drop all that instead.
        // SAFETY: `v` takes an array of strings and its length, and a `Str` is laid out as such a string.
        let raw =
            unsafe { api!(RedisModule_Call(self.raw, command.as_ptr(), c"v!E".as_ptr(), args.as_ptr(), args.len())) };
        CallReply { raw, ctx: self }
    }

    pub fn call_words(&self, command: &CStr, words: &[&str]) -> CallReply<'_> {
        let names: SmallVec<[_; 3]> = words.iter().map(|word| Name::copy(word.as_bytes())).collect();
        self.call(command, &names.iter().map(Name::as_str).collect::<SmallVec<[_; 3]>>())
    }

    /// Runs a command as if the client had sent it from a script. `None` if it has no possible name.
    pub fn call_for_client(&self, argv: &[Str<'_>]) -> Option<CallReply<'_>> {
        // Replicated (!), errors as replies (E), in the client's protocol (0), under its ACLs (C), `maxmemory` (M)
        // and the rules for scripts (S).
        const FORMAT: &CStr = c"v!E0CMS";
        let (name, args) = argv.split_first()?;
        let name = CString::new(name.bytes()).ok()?;
        // SAFETY: `v` takes an array of strings and its length, and a `Str` is laid out as such a string.
        let raw =
            unsafe { api!(RedisModule_Call(self.raw, name.as_ptr(), FORMAT.as_ptr(), args.as_ptr(), args.len())) };
        let reply = CallReply { raw, ctx: self };
        if reply.bytes().is_empty() { Some(self.recover_lost_error().unwrap_or(reply)) } else { Some(reply) }
    }

    /// Valkey 9.1 leaves the error of a `GETDEL` or `GETSET` of the wrong type in the pooled client that ran it, where it
    /// would come out in front of the next reply, whoever's that is. The pool hands out its newest client first, so a
    /// call made at once collects the error.
    fn recover_lost_error(&self) -> Option<CallReply<'_>> {
        let reply = self.call(RUN_COMMAND, &[]);
        reply.error().is_some_and(|error| error != NOTHING_TO_RUN.as_bytes()).then_some(reply)
    }

    /// The keys of the command `argv`; none if Redis would refuse it.
    pub fn keys_of<'a>(&self, argv: &[Str<'a>]) -> Vec<Str<'a>> {
        let mut count = 0;
        // SAFETY: Redis only reads argv. Unless it returns null, it returns `count` positions for us to free.
        unsafe {
            let (strings, length) = (argv.as_ptr().cast_mut().cast(), argv.len() as c_int);
            let positions = api!(RedisModule_GetCommandKeys(self.raw, strings, length, &mut count));
            if positions.is_null() {
                return Vec::new();
            }
            let keys = slice::from_raw_parts(positions, count as usize).iter().filter_map(|&at| argv.get(at as usize));
            let keys = keys.copied().collect();
            api!(RedisModule_Free(positions.cast()));
            keys
        }
    }
}

impl CallReply<'_> {
    /// The reply as it is on the wire. Empty if the command said nothing.
    pub fn bytes(&self) -> &[u8] {
        if self.raw.is_null() {
            return &[];
        }
        let mut length = 0;
        // SAFETY: the reply is live, and owns the bytes that it returns.
        unsafe {
            let start = api!(RedisModule_CallReplyProto(self.raw, &mut length));
            if start.is_null() { &[] } else { slice::from_raw_parts(start.cast(), length) }
        }
    }

    /// `None` if the command said nothing.
    pub fn whole(&self) -> Option<Part<'_>> {
        NonNull::new(self.raw).filter(|_| !self.bytes().is_empty()).map(|raw| Part(raw, PhantomData))
    }

    /// The error's text, code first.
    pub fn error(&self) -> Option<&[u8]> {
        self.whole().map_or(Some(NO_REPLY.as_bytes()), |reply| reply.text_of(raw::REDISMODULE_REPLY_ERROR))
    }

    /// Passes exactly one reply on to the client.
    pub fn forward(&self) {
        // Asking for the error parses the reply, which also cuts off any second one.
        if self.error() == Some(NO_REPLY.as_bytes()) {
            self.ctx.reply_error(NO_REPLY);
        // SAFETY: the context and the reply are live.
        } else if unsafe { api!(RedisModule_ReplyWithCallReply(self.ctx.raw, self.raw)) } != super::status::OK {
            self.ctx.reply_error("ERR the command gave no reply that this connection can take");
        }
    }
}

impl Drop for CallReply<'_> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the reply is ours, and is freed once.
            unsafe { api!(RedisModule_FreeCallReply(self.raw)) }
        }
    }
}

impl<'a> Part<'a> {
    /// `None` past the end, or if this is no array.
    pub fn at(self, index: usize) -> Option<Self> {
        // SAFETY: the reply is live, and owns its elements.
        NonNull::new(unsafe { api!(RedisModule_CallReplyArrayElement(self.0.as_ptr(), index)) })
            .map(|raw| Self(raw, PhantomData))
    }

    /// `None` unless this is an integer of 0 or more.
    pub fn number(self) -> Option<u64> {
        // SAFETY: the reply is live. Any other type gives the lowest integer.
        unsafe { api!(RedisModule_CallReplyInteger(self.0.as_ptr())) }.try_into().ok()
    }

    pub fn text(self) -> Option<&'a [u8]> {
        self.text_of(raw::REDISMODULE_REPLY_STRING)
    }

    fn text_of(self, kind: isize) -> Option<&'a [u8]> {
        // SAFETY: the reply is live, and owns the text that it returns, which has that length unless it is null.
        unsafe {
            if api!(RedisModule_CallReplyType(self.0.as_ptr())) as isize != kind {
                return None;
            }
            let mut length = 0;
            let start = api!(RedisModule_CallReplyStringPtr(self.0.as_ptr(), &mut length));
            (!start.is_null()).then(|| slice::from_raw_parts(start.cast(), length))
        }
    }
}
