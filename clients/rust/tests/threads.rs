//! Alone in its process, so that it can count threads.
#![cfg(target_os = "linux")]

use std::time::Duration;
use std::{fs, thread};

use leaselock::{FOREVER, Locks};
use testkit::{Server, wait_until};

fn own_threads() -> usize {
    let names =
        fs::read_dir("/proc/self/task").unwrap().filter_map(|task| fs::read(task.ok()?.path().join("comm")).ok());
    names.filter(|name| name.starts_with(b"leaselock")).count()
}

#[test]
fn holds_and_waits_share_a_few_threads_that_end_with_the_client() {
    let server = Server::start();
    let locks = Locks::open(&server.url()).unwrap();
    let take = |i| locks.lock(format!("k{i}")).ttl(Duration::from_secs(600)).acquire().unwrap();
    let guards: Vec<_> = (0..1000).map(take).collect();
    assert_eq!(own_threads(), 1);
    thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| locks.lock("k0").wait(FOREVER).acquire().unwrap().release().unwrap());
        }
        wait_until("they all wait", || server.call("LOCK.INFO k0").field("waiters").int() == 100);
        assert_eq!(own_threads(), 2);
        drop(guards);
    });
    drop(locks);
    wait_until("its threads have ended", || own_threads() == 0);
}
