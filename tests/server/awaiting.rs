//! `LOCK.AWAIT`.

use crate::support::{Fuse, Locks, NOBODY, hang_up, without_cron};

#[test]
fn watchers_wake_together_although_the_lock_passes_straight_on() {
    let server = without_cron();
    server.hold("k", "a");
    let watchers = [(); 5].map(|()| server.blocked("LOCK.AWAIT k 600000"));
    assert_eq!(server.queue("k"), NOBODY);
    let _next = server.wait("k", "b");
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    assert_eq!(watchers.map(|mut watcher| watcher.read()), [1; 5]);
}

#[test]
fn a_holder_learns_of_every_kind_of_loss() {
    let server = without_cron();
    for loss in ["LOCK.BREAK k ALL", "DEL k", "FLUSHALL", "SWAPDB 0 1", "RENAME k j", "SET k x"] {
        let mut watcher = server.blocked(format!("LOCK.AWAIT k 600000 ENDED {}", server.hold("k", "a")));
        server.call(loss);
        assert_eq!(watcher.read(), 1, "{loss}");
    }
}

#[test]
fn a_lapse_wakes_a_watcher_by_timer() {
    let server = without_cron();
    let fence = Fuse::lay(&server, "k").light(&server, &[]);
    assert_eq!(server.call(format!("LOCK.AWAIT k 600000 ENDED {fence}")), 1);
    assert_eq!(server.holders("k"), NOBODY);
}

#[test]
fn a_follower_learns_of_a_new_leader_on_a_key_that_does_not_exist_yet() {
    let server = without_cron();
    let mut follower = server.blocked("LOCK.AWAIT k 600000 AFTER 0");
    assert_eq!(server.call("DBSIZE"), 0);
    server.hold("k", "leader");
    assert_eq!(follower.read(), 1);
}

#[test]
fn a_watcher_that_times_out_or_leaves_is_forgotten() {
    let server = without_cron();
    server.hold("k", "a");
    assert_eq!(server.call("LOCK.AWAIT k 10"), 0);
    hang_up(&server, server.blocked("LOCK.AWAIT k 600000"));
    assert_eq!(server.stat("awaits"), 0);
}
