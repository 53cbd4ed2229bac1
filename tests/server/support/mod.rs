//! What many tests need.

pub mod crowd;
mod every_kind;
mod fuse;
mod inbox;

use std::ops::RangeBounds;

use testkit::{Client, Reply, Server, Version, wait_until};

pub use every_kind::EveryKind;
pub use fuse::Fuse;
pub use inbox::Inbox;

/// Questions and requests about locks, each on a connection of its own.
pub trait Locks {
    /// Acquires for ten minutes, and gives the fence.
    fn hold(&self, key: &str, owner: &str) -> i64;
    /// Queues for ten minutes.
    fn wait(&self, key: &str, owner: &str) -> Client;
    fn holders(&self, key: &str) -> Vec<String>;
    fn queue(&self, key: &str) -> Vec<String>;
    /// A field of the oldest holder.
    fn holder(&self, key: &str, field: &str) -> Reply;
    /// The key's expiry, as a time.
    fn expiry(&self, key: &str) -> i64;
    /// A field of `INFO lock`, without its prefix.
    fn stat(&self, name: &str) -> i64;
    /// `event key owner` of each entry in the log, newest first.
    fn endings(&self) -> Vec<String>;
    fn ok(&self, line: impl AsRef<str>);
}

impl Locks for Server {
    #[track_caller]
    fn hold(&self, key: &str, owner: &str) -> i64 {
        self.call(format!("LOCK.ACQUIRE {key} 600000 OWNER {owner}")).grant().fence
    }

    #[track_caller]
    fn wait(&self, key: &str, owner: &str) -> Client {
        self.blocked(format!("LOCK.ACQUIRE {key} 600000 OWNER {owner} WAIT 600000"))
    }

    #[track_caller]
    fn holders(&self, key: &str) -> Vec<String> {
        owners(&look(self, &format!("LOCK.INFO {key}")), "holders")
    }

    #[track_caller]
    fn queue(&self, key: &str) -> Vec<String> {
        owners(&look(self, &format!("LOCK.INFO {key}")), "queue")
    }

    #[track_caller]
    fn holder(&self, key: &str, field: &str) -> Reply {
        look(self, &format!("LOCK.INFO {key}")).field("holders").items()[0].field(field).clone()
    }

    #[track_caller]
    fn expiry(&self, key: &str) -> i64 {
        look(self, &format!("PEXPIRETIME {key}")).int()
    }

    #[track_caller]
    fn stat(&self, name: &str) -> i64 {
        self.client().info_number(&format!("lock_{name}"))
    }

    #[track_caller]
    fn endings(&self) -> Vec<String> {
        let line = |entry: &Reply| ["event", "key", "owner"].map(|name| entry.field(name).text()).join(" ");
        self.call("LOCK.LOG COUNT 1000").items().iter().map(line).collect()
    }

    #[track_caller]
    fn ok(&self, line: impl AsRef<str>) {
        self.client().ok(line);
    }
}

/// Reads from any node: a cluster's replica answers only after `READONLY`, which other servers refuse harmlessly.
fn look(server: &Server, line: &str) -> Reply {
    server.client().pipeline(["READONLY".into(), line.into()]).remove(1)
}

#[track_caller]
fn owners(info: &Reply, list: &str) -> Vec<String> {
    let entries = if *info == Reply::Nil { &[] } else { info.field(list).items() };
    entries.iter().map(|entry| entry.field("owner").text()).collect()
}

pub const NOBODY: [&str; 0] = [];

/// A server with no periodic work: neither active expiry nor our recheck can make up for a missed event.
pub fn without_cron() -> Server {
    let server = Server::start();
    server.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    server.ok("DEBUG PAUSE-CRON 1");
    server
}

/// Whether the server is at least this Redis, saying so if it is not.
pub fn needs_redis(major: u32, minor: u32) -> bool {
    let has = Version::current().has_redis(major, minor);
    if !has {
        eprintln!("this needs Redis {major}.{minor}");
    }
    has
}

#[track_caller]
pub fn assert_in(value: i64, range: impl RangeBounds<i64> + std::fmt::Debug) {
    assert!(range.contains(&value), "{value} is not in {range:?}");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Every value, and the exact expiry of each key in database 0.
pub fn contents(server: &Server) -> (Reply, Vec<(String, i64)>) {
    let mut keys: Vec<_> = server.call("KEYS *").items().iter().map(Reply::text).collect();
    keys.sort();
    (server.call("DEBUG DIGEST"), keys.into_iter().map(|key| (key.clone(), server.expiry(&key))).collect())
}

#[track_caller]
pub fn assert_mirrors(replica: &Server, primary: &Server) {
    replica.wait_for_sync(primary);
    assert_eq!(contents(replica), contents(primary));
}

/// Runs `check` while a pause holds the primary still and the replica has all that it wrote.
#[track_caller]
pub fn while_in_step(replica: &Server, primary: &Server, check: impl FnOnce()) {
    let (mut ours, mut theirs) = (primary.client(), replica.client());
    replica.wait_for_sync(primary);
    ours.ok("CLIENT PAUSE 600000 WRITE");
    theirs.catch_up_with(&mut ours);
    check();
    ours.ok("CLIENT UNPAUSE");
}

#[track_caller]
pub fn wait_for_info(server: &Server, field: &str, value: &str) {
    let mut client = server.client();
    wait_until(&format!("{field} is {value}"), || client.info(field).as_deref() == Some(value));
}

/// Closes a connection, and returns once the server has seen that.
#[track_caller]
pub fn hang_up(server: &Server, client: Client) {
    let (list, mut observer) = (format!("CLIENT LIST ID {}", client.id()), server.client());
    drop(client);
    wait_until("the connection is gone", || observer.call(&list) == "");
}

#[track_caller]
pub fn rewrite_aof(server: &Server) {
    server.call("BGREWRITEAOF").text();
    wait_for_info(server, "aof_rewrite_scheduled", "0");
    wait_for_info(server, "aof_rewrite_in_progress", "0");
    assert_eq!(server.client().info("aof_last_bgrewrite_status").as_deref(), Some("ok"));
}

/// Whether `CLIENT UNBLOCK` can end a wait on this server, saying so if it cannot.
pub fn can_unblock(server: &Server) -> bool {
    let version = server.client().info("redis_version").unwrap();
    let numbers: Vec<u32> = version.split('.').map(|part| part.parse().unwrap()).collect();
    let can = if Version::current().valkey { Version::current().major >= 9 } else { numbers >= vec![7, 2, 8] };
    if !can {
        eprintln!("CLIENT UNBLOCK does nothing on {version}");
    }
    can
}

/// Promotes a replica by hand, and says that nobody is at work whom it does not know.
#[track_caller]
pub fn promote(replica: &Server) {
    replica.ok("REPLICAOF NO ONE");
    replica.ok("LOCK.RESUME");
}

/// Tells a primary that a replica which has gone is not to be waited for.
#[track_caller]
pub fn write_off(primary: &Server) {
    wait_until("the replica is missed", || primary.stat("long_wait_ms_left") > 0);
    primary.ok("LOCK.RESUME");
}

/// Waits until a primary is named, and has no grace.
#[track_caller]
pub fn wait_until_it_grants(primary: &Server) {
    wait_until("it grants", || primary.stat("leads") == 1 && primary.stat("grace_ms_left") == 0);
}
