//! Ways to use a lock that nobody contends for. Every reply is known beforehand, so they can be pipelined.

use testkit::{Reply, Server};

use crate::connection::Connection;
use crate::lab::Side;
use crate::lua;
use crate::step::{LEASE_MS, Step, TTL_MS, key, owner};

/// Uses go round this many locks.
const LOCKS: usize = 100;
/// Keys that stand by, so that the server's tables neither start empty nor resize with each use.
const OTHER_KEYS: usize = 600;
const OTHER_HOLDERS: usize = 3;
const WARM_UP_USES: usize = 2 * LOCKS;
/// What the client libraries add to a first try when the caller gives a `META`.
const AS_CLIENTS_SEND: &str = "WHY META worker-17.internal:40213";

#[derive(Clone, Copy, PartialEq)]
pub enum Recipe {
    Ours,
    Lua,
    Delex,
    Delifeq,
    Meta,
    Shared,
    Semaphore,
    ThreeKeys,
    Renewed,
    OursUpdate,
    LuaUpdate,
    LuaGuardedUpdate,
}

use Recipe::*;

/// Acquire, then release.
pub const PAIRS: [Recipe; 4] = [Ours, Lua, Delex, Delifeq];
/// The module's other kinds of hold.
pub const PATHS: [Recipe; 5] = [Meta, Shared, Semaphore, ThreeKeys, Renewed];
/// Acquire, read a counter, write it, release.
pub const UPDATES: [Recipe; 3] = [OursUpdate, LuaUpdate, LuaGuardedUpdate];

impl Recipe {
    pub fn name(self) -> &'static str {
        match self {
            Ours => "redis-lock",
            Lua => "SET NX, Lua",
            Delex => "SET NX, DELEX",
            Delifeq => "SET NX, DELIFEQ",
            Meta => "mutex, with WHY and META",
            Shared => "SHARED, beside 3 holders",
            Semaphore => "LIMIT 8, beside 3 holders",
            ThreeKeys => "MACQUIRE + MRELEASE of 3 keys",
            Renewed => "mutex, with one RENEW",
            OursUpdate => "update, EXEC RELEASE",
            LuaUpdate => "update, Lua",
            LuaGuardedUpdate => "update, Lua that writes and releases",
        }
    }

    pub fn side(self) -> Side {
        match self {
            Ours | Meta | Shared | Semaphore | ThreeKeys | Renewed | OursUpdate => Side::Ours,
            Lua | Delex | Delifeq | LuaUpdate | LuaGuardedUpdate => Side::Rival,
        }
    }

    pub fn runs_on(self, server: &Server) -> bool {
        let command = match self {
            Delex => "DELEX",
            Delifeq => "DELIFEQ",
            _ => return true,
        };
        server.client().call(format!("COMMAND INFO {command}")).items() != [Reply::Nil]
    }

    /// Empties the server and warms it up. Gives the steps of each of the next `count` uses.
    pub async fn prepare(self, connection: &mut Connection, count: usize) -> impl Iterator<Item = Vec<Step>> + use<> {
        connection.pipeline([Step::ok("FLUSHALL"), Step::ok("SET counter 0")]).await;
        connection.pipeline((0..OTHER_KEYS).map(|n| Step::set_nx(&format!("other:{n}"), "value", TTL_MS))).await;
        if let Some(limit) = self.limit() {
            let hold = |n| Step::acquire(&key(n % LOCKS), &owner(), TTL_MS, limit);
            connection.pipeline((0..LOCKS * OTHER_HOLDERS).map(hold)).await;
        }
        connection.pipeline((0..WARM_UP_USES).flat_map(|number| self.steps(number))).await;
        (WARM_UP_USES..).take(count).map(move |number| self.steps(number))
    }

    fn limit(self) -> Option<&'static str> {
        match self {
            Shared => Some("SHARED"),
            Semaphore => Some("LIMIT 8"),
            _ => None,
        }
    }

    fn steps(self, number: usize) -> Vec<Step> {
        let (keys, owner) = ([0, 1, 2].map(|n| key((number + n) % LOCKS)), &owner());
        let (key, next) = (&keys[0], number + 1);
        let acquire = || Step::acquire(key, owner, LEASE_MS, self.limit().unwrap_or_default());
        let set_nx = || Step::set_nx(key, owner, LEASE_MS);
        let read = || Step::text("GET counter", &number.to_string());
        match self {
            Ours | Shared | Semaphore => vec![acquire(), Step::release(key, owner)],
            Lua => vec![set_nx(), lua::compare_and_delete(key, owner)],
            Delex => vec![set_nx(), Step::one(format!("DELEX {key} IFEQ {owner}"))],
            Delifeq => vec![set_nx(), Step::one(format!("DELIFEQ {key} {owner}"))],
            Meta => vec![Step::acquire(key, owner, LEASE_MS, AS_CLIENTS_SEND), Step::release(key, owner)],
            ThreeKeys => vec![
                Step::grant(format!("LOCK.MACQUIRE 3 {} {LEASE_MS} OWNER {owner}", keys.join(" ")), owner),
                Step::exactly(format!("LOCK.MRELEASE 3 {} {owner}", keys.join(" ")), Reply::Int(3)),
            ],
            Renewed => {
                let renew = Step::one(format!("LOCK.RENEW {key} {owner} {LEASE_MS}"));
                vec![Step::acquire(key, owner, LEASE_MS / 2, ""), renew, Step::release(key, owner)]
            }
            OursUpdate => {
                vec![acquire(), read(), Step::ok(format!("LOCK.EXEC {key} {owner} RELEASE SET counter {next}"))]
            }
            LuaUpdate => {
                vec![set_nx(), read(), Step::ok(format!("SET counter {next}")), lua::compare_and_delete(key, owner)]
            }
            LuaGuardedUpdate => vec![set_nx(), read(), lua::write_and_delete(key, owner, "counter", next)],
        }
    }
}
