//! A slot moves to another node, with its holders, keep-alives and waiters. A lock never has an owner on both.

use testkit::{Client, Cluster, Reply, Server, Version, wait_until};

use crate::support::{EveryKind, Inbox, Locks, assert_mirrors, contents, needs_redis};

/// The slot of the keys `{e}...`, and the nodes that it moves between.
pub struct Move {
    pub cluster: Cluster,
    pub slot: i64,
    pub from: usize,
    pub to: usize,
}

impl Move {
    pub fn new(with_replicas: bool, config: &str) -> Self {
        let cluster = Cluster::start(2, with_replicas, config);
        let slot = cluster.slot("{e}");
        let from = cluster.owner(slot, 0);
        Self { cluster, slot, from, to: 1 - from }
    }

    pub fn nodes(&self) -> (&Server, &Server) {
        (&self.cluster.nodes[self.from], &self.cluster.nodes[self.to])
    }

    pub fn begin_atomic(&self) {
        let ((source, target), slot) = (self.nodes(), self.slot);
        if Version::current().valkey {
            source.ok(format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {}", self.cluster.id(self.to)));
        } else {
            target.call(format!("CLUSTER MIGRATION IMPORT {slot} {slot}")).text();
        }
    }

    pub fn wait_until_moved(&self) {
        wait_until("the slot has moved", || (0..2).all(|node| self.cluster.owner(self.slot, node) == self.to));
    }
}

pub fn has_atomic_migration() -> bool {
    let version = Version::current();
    (version.valkey && version.major >= 9) || needs_redis(8, 4)
}

fn keep_alive(server: &Server, key: &str) -> Client {
    let mut holder = server.client();
    holder.call(format!("LOCK.ACQUIRE {key} 1 OWNER a MAXHOLD 600000 KEEPALIVE")).grant();
    holder
}

fn queue_up(source: &Server) -> [Client; 3] {
    [
        source.wait("{e}mutex", "b"),
        source.blocked("LOCK.MACQUIRE 2 {e}left {e}free 600000 WAIT 600000"),
        source.blocked("LOCK.AWAIT {e}mutex 600000"),
    ]
}

#[track_caller]
fn assert_sent_on(reply: &Reply) {
    assert!(["TRYAGAIN", "MOVED"].contains(&reply.code()), "{reply:?}");
}

#[test]
fn migrate_carries_every_kind_of_lock_and_turns_its_waiters_away() {
    let it = Move::new(false, "");
    let (source, target) = it.nodes();
    let locks = EveryKind::take(source);
    let before = contents(source);
    let waiters = queue_up(source);
    it.cluster.begin_migration(it.slot, it.from, it.to);
    for (key, _) in &before.1 {
        assert_eq!(it.cluster.migrate_key(key, it.from, it.to), "OK");
    }
    waiters.into_iter().for_each(|mut waiter| assert_sent_on(&waiter.read()));
    assert_eq!(source.call("LOCK.ACQUIRE {e}mutex 1000").code(), "ASK");
    assert_eq!(target.client().pipeline(["ASKING".into(), "LOCK.ACQUIRE {e}mutex 1000".into()])[1], Reply::Nil);
    assert_eq!([source.call("DBSIZE").int(), source.stat("deletions")], [0, 0]);
    assert!(source.stat("moves") > 40 && source.endings()[0].starts_with("moved "));
    it.cluster.finish_migration(it.slot, it.from, it.to);
    assert_eq!(contents(target), before);
    locks.assert_works_on(target);
}

#[test]
fn a_release_in_a_migrating_slot_grants_no_key_that_the_other_node_may_have() {
    let it = Move::new(false, "");
    let (source, target) = it.nodes();
    source.hold("{e}here", "a");
    source.hold("{e}single", "a");
    let mut wide = source.blocked("LOCK.MACQUIRE 2 {e}here {e}there 600000 WAIT 600000");
    let mut single = source.wait("{e}single", "b");
    source.ok("DEBUG PAUSE-CRON 1");
    it.cluster.begin_migration(it.slot, it.from, it.to);
    target.client().pipeline(["ASKING".into(), "LOCK.ACQUIRE {e}there 600000".into()])[1].grant();
    assert_eq!(source.call("LOCK.RELEASE {e}here a"), 1);
    assert_sent_on(&wide.read());
    assert_eq!(source.call("LOCK.RELEASE {e}single a"), 1);
    single.read().grant();
    assert_eq!(source.call("KEYS *").items(), ["{e}single"]);
}

#[test]
fn a_migrated_keepalive_ends_although_its_connection_stays_open() {
    let it = Move::new(false, "");
    let (source, target) = it.nodes();
    let _holder = keep_alive(source, "{e}bound");
    it.cluster.begin_migration(it.slot, it.from, it.to);
    assert_eq!(it.cluster.migrate_key("{e}bound", it.from, it.to), "OK");
    it.cluster.finish_migration(it.slot, it.from, it.to);
    wait_until("the hold has ended", || target.call("DBSIZE") == 0);
    assert_eq!((source.stat("keepalives"), target.endings()), (0, vec!["disconnected {e}bound a".into()]));
}

#[test]
fn atomic_migration_carries_every_kind_of_lock_to_the_target_and_its_replica() {
    if !has_atomic_migration() {
        return;
    }
    let it = Move::new(true, "");
    let (source, target) = it.nodes();
    let locks = EveryKind::take(source);
    let before = contents(source);
    let _holder = keep_alive(source, "{e}bound");
    let waiters = queue_up(source);
    it.begin_atomic();
    it.wait_until_moved();
    waiters.into_iter().for_each(|mut waiter| assert_sent_on(&waiter.read()));
    wait_until("the keep-alive has ended", || target.call("EXISTS {e}bound") == 0);
    assert_eq!(contents(target), before);
    locks.assert_works_on(target);
    assert_mirrors(&it.cluster.nodes[2 + it.to], target);
    wait_until("the source has dropped the keys", || source.call("DBSIZE") == 0);
}

#[test]
fn atomic_migration_carries_what_commands_and_timers_change_while_it_runs() {
    if !has_atomic_migration() {
        return;
    }
    // Each key delays the snapshot by a tenth of a second, and a frozen target cannot finish.
    let it = Move::new(false, "rdb-key-save-delay 100000\ncluster-node-timeout 600000");
    let (source, target) = it.nodes();
    let mut holder = keep_alive(source, "{e}timer");
    // In another slot, which the same tick serves and which must stay behind.
    holder.call("LOCK.ACQUIRE {a}stays 1 MAXHOLD 600000 KEEPALIVE").grant();
    let waiters = [source.wait("{e}timer", "b"), source.wait("{a}stays", "b")];
    let _alive = keep_alive(source, "{e}bound");
    source.client().pipeline((0..20).map(|i| format!("SET {{e}}filler{i} x")));
    it.begin_atomic();
    wait_until("the snapshot has begun", || source.client().info_number("total_forks") > 0);
    target.freeze();
    drop(holder);
    let [fence, _] = waiters.map(|mut waiter| waiter.read().grant().fence);
    let locks = EveryKind::take(source);
    target.thaw();
    it.wait_until_moved();
    assert_eq!(target.holder("{e}timer", "fence"), fence);
    locks.assert_works_on(target);
    wait_until("the keep-alive has ended", || target.call("EXISTS {e}bound") == 0);
    assert_eq!(source.holders("{a}stays"), ["b"]);
    assert_eq!(target.call(format!("CLUSTER COUNTKEYSINSLOT {}", it.cluster.slot("{a}"))), 0);
}

#[test]
fn seats_move_with_their_slot_and_an_inbox_hears_that_its_waits_have_ended() {
    let it = Move::new(false, "");
    let (source, target) = it.nodes();
    let mut inbox = Inbox::open(source);
    source.call("LOCK.ACQUIRE {e}k 600000 OWNER a LIMIT 3 WEIGHT 2 SEATS").grant();
    inbox.request("ACQUIRE {e}k 600000 WAIT 600000", "t");
    source.hold("{e}deleted", "a");
    assert_eq!([source.call("DEL {e}deleted").int(), source.stat("deletions")], [1, 1]);
    it.cluster.begin_migration(it.slot, it.from, it.to);
    assert_eq!(it.cluster.migrate_key("{e}k", it.from, it.to), "OK");
    it.cluster.finish_migration(it.slot, it.from, it.to);
    assert_eq!(inbox.reply("t").code(), "TRYAGAIN");
    assert_eq!(target.call("LOCK.ACQUIRE {e}k 600000 LIMIT 3 SEATS").items()[3].items(), [2]);
    assert_eq!(target.call(format!("LOCK.ACQUIRE {{e}}k 1 REPLYTO {} t", inbox.id)).code(), "LOCKNOINBOX");
}

#[test]
fn an_await_that_runs_out_just_after_its_slot_has_left_says_nothing_of_the_lock() {
    // Or the cluster could go down for the lack of that slot before the inbox is read.
    let it = Move::new(false, "cluster-require-full-coverage no");
    let (source, _) = it.nodes();
    source.hold("{e}k", "a");
    let mut inbox = Inbox::open(source);
    // One write, so that no timer comes between the two.
    let lines = [format!("LOCK.AWAIT {{e}}k 1 REPLYTO {} t", inbox.id), format!("CLUSTER DELSLOTS {}", it.slot)];
    assert_eq!(source.client().pipeline(lines), ["PENDING", "OK"]);
    assert_eq!(inbox.reply("t").code(), "TRYAGAIN");
}
