//! Running Redis commands.

use std::ffi::{CStr, CString, c_int};
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleCallReply};

use super::{Context, Str};

pub struct CallReply<'a> {
    raw: *mut RedisModuleCallReply,
    ctx: &'a Context,
}

impl Context {
    /// Runs `command key` under the checks that a script's write would meet: role, replicas, disk and cluster slot.
    pub fn call_checked(&self, command: &CStr, key: Str<'_>) -> CallReply<'_> {
        // SAFETY: the one argument matches the format.
        let raw = unsafe { api!(RedisModule_Call(self.raw, command.as_ptr(), c"sES".as_ptr(), key.raw)) };
        CallReply { raw, ctx: self }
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
        Some(CallReply { raw, ctx: self })
    }

    /// While Redis asks for key positions: declares the keys of the command `argv`, which starts at `offset`.
    pub fn declare_keys_of(&self, argv: &[Str<'_>], offset: usize) {
        let (mut count, mut flags) = (0, ptr::null_mut());
        // SAFETY: Redis only reads argv. Unless it returns null, it returns two arrays of `count` for us to free.
        unsafe {
            let (strings, length) = (argv.as_ptr().cast_mut().cast(), argv.len() as c_int);
            let positions =
                api!(RedisModule_GetCommandKeysWithFlags(self.raw, strings, length, &mut count, &mut flags));
            if positions.is_null() {
                return;
            }
            for i in 0..count as usize {
                api!(RedisModule_KeyAtPosWithFlags(self.raw, *positions.add(i) + offset as c_int, *flags.add(i)));
            }
            api!(RedisModule_Free(positions.cast()));
            api!(RedisModule_Free(flags.cast()));
        }
    }
}

impl CallReply<'_> {
    /// The error's text, code first.
    pub fn error(&self) -> Option<&[u8]> {
        if self.raw.is_null() {
            return Some(b"ERR the server could not run the command");
        }
        // SAFETY: the reply is live, and owns the text that it returns.
        unsafe {
            (api!(RedisModule_CallReplyType(self.raw)) as isize == raw::REDISMODULE_REPLY_ERROR).then(|| {
                let mut length = 0;
                let start = api!(RedisModule_CallReplyStringPtr(self.raw, &mut length));
                slice::from_raw_parts(start.cast(), length)
            })
        }
    }

    /// Passes the reply on to the client.
    pub fn forward(&self) {
        // SAFETY: the context and the reply are live.
        if self.raw.is_null() || unsafe { api!(RedisModule_ReplyWithCallReply(self.ctx.raw, self.raw)) } != super::OK {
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
