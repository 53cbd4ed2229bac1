//! The rivals' scripts. Each is loaded once and called by its hash.

use std::sync::LazyLock;

use testkit::Server;

use crate::step::{Step, TTL_MS};

const COMPARE_AND_DELETE: &str = "
if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end
return 0";

const WRITE_AND_DELETE: &str = "
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[2])
return redis.call('DEL', KEYS[1])";

/// Leaves one signal at most, which lapses if nobody comes for it.
const DELETE_AND_SIGNAL: &str = "
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1], KEYS[2])
redis.call('LPUSH', KEYS[2], '1')
redis.call('PEXPIRE', KEYS[2], '1000')
return 1";

/// The lock is a hash from its owner to a count of entries. Gives the fence, or minus the time left if it is taken.
const FENCED_ACQUIRE: &str = "
local fence
if redis.call('EXISTS', KEYS[1]) == 0 then
  fence = redis.call('INCR', KEYS[2])
elseif redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then
  fence = tonumber(redis.call('GET', KEYS[2]))
else
  return -redis.call('PTTL', KEYS[1])
end
redis.call('HINCRBY', KEYS[1], ARGV[1], '1')
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return fence";

const FENCED_RELEASE: &str = "
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
if redis.call('HINCRBY', KEYS[1], ARGV[1], '-1') > 0 then
  return redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
redis.call('DEL', KEYS[1])
redis.call('PUBLISH', KEYS[1], 'free')
return 1";

pub fn load(server: &Server) {
    let mut client = server.client();
    for script in [COMPARE_AND_DELETE, WRITE_AND_DELETE, DELETE_AND_SIGNAL, FENCED_ACQUIRE, FENCED_RELEASE] {
        assert_eq!(client.call_args(&["SCRIPT", "LOAD", script]), hash(script).as_str());
    }
}

fn hash(script: &str) -> String {
    sha1_smol::Sha1::from(script).hexdigest()
}

/// The start of a call. The hash is worked out once, so that it slows no rival's client.
macro_rules! evalsha {
    ($script:ident) => {{
        static CALL: LazyLock<String> = LazyLock::new(|| format!("EVALSHA {}", hash($script)));
        CALL.as_str()
    }};
}

pub fn compare_and_delete(key: &str, owner: &str) -> Step {
    Step::one(format!("{} 1 {key} {owner}", evalsha!(COMPARE_AND_DELETE)))
}

pub fn write_and_delete(key: &str, owner: &str, data_key: &str, value: usize) -> Step {
    Step::one(format!("{} 2 {key} {data_key} {owner} {value}", evalsha!(WRITE_AND_DELETE)))
}

pub fn delete_and_signal(key: &str, owner: &str, signal_key: &str) -> Step {
    Step::one(format!("{} 2 {key} {signal_key} {owner}", evalsha!(DELETE_AND_SIGNAL)))
}

pub fn fenced_acquire(key: &str, owner: &str, ttl_ms: u64) -> Step {
    Step::fenced(format!("{} 2 {key} {key}:fence {owner} {ttl_ms}", evalsha!(FENCED_ACQUIRE)))
}

/// Announces on the channel named like the key.
pub fn fenced_release(key: &str, owner: &str) -> Step {
    Step::one(format!("{} 1 {key} {owner} {TTL_MS}", evalsha!(FENCED_RELEASE)))
}
