//! What Redis knows of a connection, by its id. Each gives `None` once it has closed, and for a script's client.

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, RawFd};
use std::{mem, ptr};

use redis_module::raw::RedisModuleClientInfo;

use super::context::Context;
use super::release;
use super::status::OK;
use super::string::Name;

impl Context {
    /// `ip:port`.
    pub fn client_address(&self, id: u64) -> Option<String> {
        // Valkey 9.1 crashes if it is asked for the address of the running script's client, which has no user here.
        self.client_user(id)?;
        // SAFETY: all zeros are a valid value of this plain struct.
        let mut info = RedisModuleClientInfo { version: 1, ..unsafe { mem::zeroed() } };
        // SAFETY: the struct is of the version that it states.
        (unsafe { api!(RedisModule_GetClientInfoById(ptr::from_mut(&mut info).cast(), id)) } == OK).then_some(())?;
        let bytes = info.addr.map(|byte| byte.to_ne_bytes()[0]);
        let ip = CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy();
        Some(if ip.contains(':') { format!("[{ip}]:{}", info.port) } else { format!("{ip}:{}", info.port) })
    }

    /// Whether a command of this connection can block without harm. Valkey will not block a subscriber, and may stall a
    /// pipeline of which it has read only a part: the rest then lies in the query buffer, or still in the socket.
    pub fn can_block(&self, id: u64) -> bool {
        if !release::is_valkey() {
            return true;
        }
        let reply = self.call_words(c"CLIENT", &["LIST", "ID", &id.to_string()]);
        let line = String::from_utf8_lossy(reply.bytes());
        let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name));
        let has_unread_bytes = |socket: RawFd| {
            // SAFETY: the descriptor is that of the running command's connection, so it is open during this call.
            socket >= 0
                && rustix::io::ioctl_fionread(unsafe { BorrowedFd::borrow_raw(socket) }).is_ok_and(|bytes| bytes > 0)
        };
        let is_in_pipeline = || {
            field("qbuf=").is_some_and(|bytes| bytes != "0")
                || field("fd=").and_then(|socket| socket.parse().ok()).is_some_and(has_unread_bytes)
        };
        !(field("flags=").is_some_and(|flags| flags.contains('P')) || (release::stalls_pipelines() && is_in_pipeline()))
    }

    /// As `CLIENT SETNAME` has set it.
    pub fn client_name(&self, id: u64) -> Option<Name<'_>> {
        // SAFETY: the context is live and has no automatic memory, so the reference is ours.
        unsafe { Name::own(api!(RedisModule_GetClientNameById(self.raw, id))) }
    }

    pub fn client_user(&self, id: u64) -> Option<Name<'_>> {
        // SAFETY: as for the name.
        unsafe { Name::own(api!(RedisModule_GetClientUserNameById(self.raw, id))) }
    }
}
