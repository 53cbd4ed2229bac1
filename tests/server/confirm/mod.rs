//! `lock.confirm-replicas`.

mod cluster;
mod counting;
mod failover;
mod replies;

use testkit::{Client, Reply, Server, wait_until};

use crate::support::Locks;

/// Ten minutes, as everywhere: a test that ends at all has had no grace and no timeout.
const SAFE: &str = "lock.confirm-replicas 1 lock.failover-grace 600000 lock.confirm-timeout 600000";

/// Switches confirming on for servers that were granting without it, which takes no grace. Returns once every replica
/// has heard a beat that vouches for it.
pub fn switch_on(primary: &Server, replicas: &[&Server]) {
    for server in replicas.iter().chain([&primary]) {
        server.ok("CONFIG SET lock.confirm-replicas 1");
        server.ok(format!("CONFIG SET {SAFE}"));
    }
    let beats = |server: &Server| server.client().info("cmdstat_lock._ack").unwrap_or_default();
    for replica in replicas {
        for _ in 0..2 {
            let before = beats(replica);
            wait_until("a beat comes", || beats(replica) != before || primary.call("LOCK.ACQUIRE {a}beat 1") == 0);
        }
    }
    wait_until("that lock has left no trace", || primary.call("EXISTS {a}beat") != 1);
}

fn trio() -> [Server; 3] {
    let primary = Server::start();
    let [first, second] = [(); 2].map(|()| primary.replica(""));
    switch_on(&primary, &[&first, &second]);
    [primary, first, second]
}

/// Sends a command, and returns once its reply waits for the replicas.
#[track_caller]
fn unconfirmed(server: &Server, line: &str) -> Client {
    let before = server.stat("unconfirmed");
    let client = server.blocked(line);
    assert_eq!(server.stat("unconfirmed"), before + 1, "{line}");
    client
}

/// The first reply that is not a passing refusal.
fn settled(server: &Server, line: &str) -> Reply {
    let mut reply = Reply::Nil;
    wait_until("the server has its replicas", || {
        reply = server.call(line);
        !matches!(&reply, Reply::Error(text) if text.starts_with("NOREPLICAS") || text.starts_with("CLUSTERDOWN"))
    });
    reply
}
