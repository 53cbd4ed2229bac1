//! The rivals' scripts. Each is loaded once and called by its hash.

use std::sync::LazyLock;

use testkit::Server;

use crate::step::Step;

const COMPARE_AND_DELETE: &str = "
if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end
return 0";

const WRITE_AND_DELETE: &str = "
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[2])
return redis.call('DEL', KEYS[1])";

pub fn load(server: &Server) {
    let mut client = server.client();
    for script in [COMPARE_AND_DELETE, WRITE_AND_DELETE] {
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
