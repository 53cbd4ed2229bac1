//! A cluster's slots, and its redirections.

use redis::Value;

use super::target::Address;

pub const SLOT_COUNT: usize = 16384;

pub const MAX_REDIRECTS: usize = 5;

pub struct Redirection {
    pub address: Address,
    /// It holds for one request, which must say `ASKING`. Otherwise the slot has moved.
    pub is_ask: bool,
}

/// Only what is between the first `{` and the next `}` counts, if there is anything.
pub fn slot(key: &[u8]) -> usize {
    let rest = key.iter().position(|byte| *byte == b'{').map(|open| &key[open + 1..]);
    let tag = rest.and_then(|rest| Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]));
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key))) % SLOT_COUNT
}

pub fn redirection(node: &Address, reply: &Value) -> Option<Redirection> {
    let Value::ServerError(error) = reply else { return None };
    let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
    let redirection = Redirection { address: node.peer(host, port.parse().ok()?), is_ask: error.code() == "ASK" };
    matches!(error.code(), "ASK" | "MOVED").then_some(redirection)
}
