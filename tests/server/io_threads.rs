//! With `io-threads`, newer servers look for a command's keys off the main thread.

use testkit::{Cluster, Reply, Server, wait_until};

use crate::support::{Fuse, Locks, assert_mirrors};

/// The leases are long, so each waits for the replica, however slow its disk is.
const THREADS: &str = "io-threads 2\nio-threads-do-reads yes\nappendonly yes\nlock.confirm-timeout 600000";
const CLIENTS: i64 = 32;
const ROUNDS: i64 = 150;

/// Every command that has more keys than its first argument, from many connections at once.
fn load(server: &Server) {
    server.hold("{t}k", "me");
    std::thread::scope(|scope| {
        for id in 0..CLIENTS {
            scope.spawn(move || {
                let (mut client, keys) = (server.client(), format!("2 {{t}}a{id} {{t}}b{id}"));
                for _ in 0..ROUNDS {
                    client.call("LOCK.EXEC {t}k me INCR {t}n").int();
                    client.call("LOCK.MRELEASE 9 {t}a o").error();
                    client.call(format!("LOCK.MACQUIRE {keys} 600000 OWNER o")).grant();
                    assert_eq!(client.call(format!("LOCK.MRENEW {keys} o 600000")), 1);
                    assert_eq!(client.call(format!("LOCK.MRELEASE {keys} o")), 2);
                }
            });
        }
    });
}

fn count(server: &Server) -> Reply {
    server.call("INCRBY {t}n 0")
}

#[test]
fn commands_with_many_keys_reach_the_replica_and_the_aof_once() {
    let mut primary = Server::with(THREADS);
    let replica = primary.replica(THREADS);
    load(&primary);
    assert_mirrors(&replica, &primary);
    primary.shut_down();
    primary.restart_without_journal();
    assert_eq!(count(&primary), CLIENTS * ROUNDS);
}

#[test]
fn commands_with_many_keys_run_in_a_cluster() {
    let cluster = Cluster::start(1, true, THREADS);
    load(&cluster.nodes[0]);
    assert_mirrors(&cluster.nodes[1], &cluster.nodes[0]);
    assert_eq!(count(&cluster.nodes[0]), CLIENTS * ROUNDS);
}

#[test]
fn hand_overs_and_disconnects_work() {
    let server = Server::with(THREADS);
    std::thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| {
                for _ in 0..5 {
                    let mut client = server.client();
                    client.call("LOCK.ACQUIRE k 1 WAIT 600000 MAXHOLD 600000 KEEPALIVE").grant();
                    assert_eq!([client.call("INCR inside"), client.call("DECR inside")], [1, 0]);
                }
            });
        }
    });
    let fuse = Fuse::lay(&server, "other");
    let mut waiter = server.wait("other", "b");
    fuse.light(&server, &[]);
    waiter.read().grant();
    wait_until("every keep-alive has ended", || server.stat("disconnects") == 60);
}
