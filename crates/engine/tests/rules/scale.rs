//! Crowds: nothing recurses, nothing is forgotten, and no batch grows with the lock.

use lock_engine::{Caller, Error, Notice, Reply, Settings};

use crate::sim::{Sim, Value, caller, key};

fn large() -> Sim {
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.compare_replica = false;
    sim
}

fn held_and_waited_for(keys: u64) -> Sim {
    let mut sim = large();
    for id in 1..=keys {
        sim.call(id, &format!("LOCK.ACQUIRE k{id} 100")).unwrap();
        sim.call(id, &format!("LOCK.ACQUIRE k{id} 100 WAIT 900")).unwrap();
    }
    sim
}

fn grants(sim: &Sim) -> Vec<u64> {
    sim.answers.iter().filter(|(_, answer, _)| matches!(answer, Ok(Reply::Grant(_)))).map(|(id, ..)| *id).collect()
}

/// Each waiter bars the next through a key that they share, so one release serves them all.
#[test]
fn a_hand_over_spreads_through_any_number_of_keys_on_a_small_stack() {
    let spread = || {
        let mut sim = large();
        sim.call(1, "LOCK.ACQUIRE k1 900 OWNER a").unwrap();
        for id in 2..3000 {
            sim.call(id, &format!("LOCK.MACQUIRE 2 k{} k{id} 900 SHARED WAIT 900", id - 1)).unwrap();
        }
        sim.compare_replica = true;
        sim.send(Caller { may_block: false, is_atomic: true, ..caller(1) }, &["LOCK.RELEASE", "k1", "a"]).unwrap();
        assert_eq!(grants(&sim), Vec::from_iter(2..3000));
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(spread).unwrap().join().unwrap();
}

#[test]
fn batches_do_not_grow_with_the_holders() {
    let sizes = |readers: u64| {
        let mut sim = large();
        sim.call(1, "LOCK.ACQUIRE k 900 OWNER w").unwrap();
        for id in 2..2 + readers {
            sim.call(id, "LOCK.ACQUIRE k 100 SHARED WAIT 900").unwrap();
        }
        sim.compare_replica = true;
        sim.call(1, "LOCK.CONVERT k w SHARED").unwrap();
        sim.advance(0);
        assert_eq!(grants(&sim), Vec::from_iter(2..2 + readers));
        assert!(sim.lock(&key("k")).unwrap().memory_usage() > 80 * readers as usize);
        sim.replicated.clear();
        for line in ["ACQUIRE k 9 SHARED OWNER a", "RENEW k a 20", "RELEASE k a", "BREAK k ALL DRAIN"] {
            sim.call(1, &format!("LOCK.{line}")).unwrap();
        }
        sim.call(1, "LOCK.RELEASE k w").unwrap();
        sim.replicated.iter().map(Vec::len).collect::<Vec<_>>()
    };
    assert_eq!(sizes(2000), sizes(2));
}

#[test]
fn a_keep_alive_in_a_crowd_is_orphaned_by_a_failover() {
    let mut sim = Sim::new(Settings::DEFAULT);
    for id in 1..=30 {
        sim.call(id, &format!("LOCK.ACQUIRE k 100 SHARED OWNER o{id} MAXHOLD 9000 KEEPALIVE")).unwrap();
        sim.call(id, "LOCK.ACQUIRE k 100 SHARED").unwrap();
    }
    (2..=30).for_each(|id| assert_eq!(sim.call(id, &format!("LOCK.RELEASE k o{id}")), Ok(Reply::Number(1))));
    sim.fail_over();
    sim.advance(0);
    assert_eq!(sim.lock(&key("k")).unwrap().expiry_ms(), Some(sim.now.wall / 1000 + 100));
    sim.restart();
    assert_eq!(sim.next_tick(), None, "no binding is left");
}

#[test]
fn a_crowd_that_lapses_all_at_once_is_logged_in_order() {
    let mut sim = Sim::new(Settings::DEFAULT);
    for id in 1..=30 {
        sim.call(id, &format!("LOCK.ACQUIRE k {} SHARED OWNER o{id} MINHOLD 50", 100 - id)).unwrap();
    }
    sim.call(1, "LOCK.RELEASE k o2").unwrap();
    sim.jump(99_000);
    assert!(matches!(sim.call(1, "LOCK.ACQUIRE k 9"), Ok(Reply::Grant(_))));
    let Ok(Reply::Log(log)) = sim.call(1, "LOCK.LOG COUNT 99") else { panic!() };
    let expected: Vec<_> = (70..100).rev().filter(|&ms| ms != 98).collect();
    assert_eq!(log.iter().map(|entry| entry.held_ms).collect::<Vec<_>>(), expected);
}

#[test]
fn however_much_of_a_crowd_lapses_the_rest_hold_on() {
    for lapsed in [1, 9, 10, 35, 36, 39] {
        let mut sim = Sim::new(Settings::DEFAULT);
        for id in 1..=40 {
            sim.call(id, &format!("LOCK.ACQUIRE k {} LIMIT 40 OWNER o{id}", 41 - id)).unwrap();
        }
        sim.jump(lapsed * 1000);
        let granted = |_: &u64| matches!(sim.call(1, "LOCK.ACQUIRE k 9 SHARED"), Ok(Reply::Grant(_)));
        assert_eq!((0..41).filter(granted).count() as u64, lapsed);
        let released = |id: &u64| sim.call(1, &format!("LOCK.RELEASE k o{id}")) == Ok(Reply::Number(1));
        assert_eq!(Vec::from_iter((1..=40).filter(released)), Vec::from_iter(1..=40 - lapsed));
    }
}

/// Fires the timer until nothing is due, and checks that no firing did more than a slice. Gives how often it fired.
fn work_off(sim: &mut Sim) -> usize {
    let mut ticks = 0;
    while sim.next_tick() == Some(0) {
        let done = |sim: &Sim| [sim.answers.len(), sim.statistics()["holds_ended"] as usize, sim.server().opened];
        let before = done(sim);
        sim.tick();
        let [answers, ended, opened] = std::array::from_fn(|index| done(sim)[index] - before[index]);
        assert!(answers <= 110 && ended <= 840 && opened <= 1100, "{answers} answers, {ended} holds, {opened} keys");
        ticks += 1;
    }
    ticks
}

fn crowd_behind_a_writer(readers: u64) -> Sim {
    let mut sim = large();
    sim.call(1, "LOCK.ACQUIRE k 900 OWNER w").unwrap();
    (2..2 + readers).for_each(|id| drop(sim.call(id, &format!("LOCK.ACQUIRE k 100 OWNER r{id} SHARED WAIT 900"))));
    sim
}

#[test]
fn many_locks_are_handed_over_in_slices() {
    let mut sim = held_and_waited_for(2500);
    sim.jump(100_000);
    work_off(&mut sim);
    assert_eq!(grants(&sim).len(), 2500);
}

#[test]
fn a_crowd_wakes_in_slices_and_its_own_commands_add_none() {
    let mut sim = crowd_behind_a_writer(1000);
    sim.call(1, "LOCK.RELEASE k w").unwrap();
    assert_eq!(grants(&sim).len(), 105);
    assert_eq!(
        [sim.call(2, "LOCK.RENEW k r2 200"), sim.call(2, "LOCK.RELEASE k r2")],
        [Ok(Reply::Number(1)), Ok(Reply::Number(1))]
    );
    assert_eq!(grants(&sim).len(), 105);
    // Another lock is handed over at once all the same.
    sim.call(5000, "LOCK.ACQUIRE j 100 OWNER a").unwrap();
    sim.call(5001, "LOCK.ACQUIRE j 100 WAIT 900").unwrap();
    sim.call(5000, "LOCK.RELEASE j a").unwrap();
    assert_eq!(grants(&sim).last(), Some(&5001));
    // A try comes after the crowd, and so does a look.
    assert_eq!(
        [sim.call(1, "LOCK.ACQUIRE k 100 SHARED"), sim.call(2, "LOCK.INFO k")],
        [Ok(Reply::Blocked), Ok(Reply::Blocked)]
    );
    work_off(&mut sim);
    assert_eq!((grants(&sim).len(), grants(&sim).last()), (1002, Some(&1)));
    assert!(
        matches!(sim.answers.last(), Some((2, Ok(Reply::Info(info)), _)) if (info.holds, info.waiters) == (1000, 0))
    );
}

#[test]
fn a_command_that_cannot_block_serves_the_crowd_itself() {
    let mut sim = crowd_behind_a_writer(1000);
    sim.call(1, "LOCK.RELEASE k w").unwrap();
    let answer = sim.send(Caller { may_block: false, ..caller(1) }, &["LOCK.ACQUIRE", "k", "9", "SHARED"]);
    assert!(matches!(answer, Ok(Reply::Grant(_))) && grants(&sim).len() == 1000);
}

#[test]
fn a_postponed_command_is_cancelled_like_a_waiter_but_a_break_takes_effect() {
    let mut sim = crowd_behind_a_writer(300);
    sim.call(1, "LOCK.RELEASE k w").unwrap();
    for (client, line) in (1000..).zip(["ACQUIRE k 9 SHARED OWNER x", "ACQUIRE k 9 SHARED OWNER y", "BREAK k ALL"]) {
        assert_eq!(sim.call(client, &format!("LOCK.{line}")), Ok(Reply::Blocked));
    }
    assert_eq!(sim.call(1, "LOCK.RELEASE k x"), Ok(Reply::Number(0)));
    assert!(matches!(sim.answers.last(), Some((1000, Ok(Reply::Nil), _))));
    [1001, 1002].into_iter().for_each(|client| sim.disconnect(client));
    work_off(&mut sim);
    assert_eq!((sim.statistics()["grants"], sim.statistics()["breaks"]), (301, 300));
}

#[test]
fn a_postponed_write_waits_out_a_pause_and_is_refused_if_its_slot_moves() {
    let mut sim = crowd_behind_a_writer(300);
    sim.call(1, "LOCK.RELEASE k w").unwrap();
    sim.call(1, "LOCK.ACQUIRE k 9 SHARED").unwrap();
    sim.server().paused = true;
    sim.advance(20_000);
    assert!(sim.blocked.contains(&1));
    sim.server().paused = false;
    sim.server().moved.insert(key("k"));
    sim.advance(5000);
    assert!(
        sim.blocked.is_empty()
            && sim.answers[105..].iter().all(|(_, answer, _)| matches!(answer, Err(Error::Unserved(_))))
    );
}

#[test]
fn a_crowd_times_out_and_its_reservations_end_in_slices() {
    let mut sim = crowd_behind_a_writer(3000);
    sim.call(1, "LOCK.RENEW k w 60000").unwrap();
    sim.jump(900_000);
    work_off(&mut sim);
    assert_eq!(sim.statistics()["kept_places"], 3000);
    sim.jump(5_000_000);
    assert!(work_off(&mut sim) > 1);
    assert_eq!(sim.statistics()["queued"], 0);
}

#[test]
fn a_crowd_lapses_in_slices_and_the_replica_logs_the_same() {
    let mut sim = large();
    sim.call(1, "LOCK.ACQUIRE k 900 SHARED OWNER last").unwrap();
    (0..5000).for_each(|_| drop(sim.call(1, "LOCK.ACQUIRE k 100 SHARED")));
    sim.jump(100_000);
    assert_eq!(sim.call(1, "LOCK.CONVERT k last EXCLUSIVE"), Ok(Reply::Blocked));
    assert_eq!(sim.call(2, "LOCK.RENEW k uuid5000 100"), Ok(Reply::Number(0)));
    assert_eq!(sim.call(2, "LOCK.RENEW k last 900"), Ok(Reply::Number(1)));
    sim.compare_replica = true;
    work_off(&mut sim);
    assert!(matches!(sim.answers[..], [(1, Ok(Reply::Number(_)), _)]));
    assert_eq!(sim.statistics()["expiries"], 5000);
    assert_eq!(sim.ask_replica(&["LOCK.LOG", "COUNT", "2000"]), sim.call(1, "LOCK.LOG COUNT 2000"));
}

#[test]
fn a_look_at_a_lapsed_crowd_waits_for_its_sweep() {
    let mut sim = large();
    sim.call(1, "LOCK.ACQUIRE k 900 SHARED").unwrap();
    (0..3000).for_each(|_| drop(sim.call(1, "LOCK.ACQUIRE k 100 SHARED")));
    sim.jump(100_000);
    assert_eq!(sim.call(1, "LOCK.INFO k"), Ok(Reply::Blocked));
    work_off(&mut sim);
    assert!(matches!(&sim.answers[..], [(1, Ok(Reply::Info(info)), _)] if info.holds == 1));
}

#[test]
fn a_large_lock_that_redis_removes_is_logged_in_slices() {
    for (evicted, counter) in [(false, "deletions"), (true, "evictions")] {
        let mut sim = large();
        (0..3000).for_each(|_| drop(sim.call(1, "LOCK.ACQUIRE k 100 SHARED MAXHOLD 900 KEEPALIVE")));
        sim.set(&key("k"), None);
        evicted.then(|| sim.notice(Notice::Evicted(key("k"))));
        assert_eq!(sim.statistics()["holds_ended"], 0);
        work_off(&mut sim);
        assert_eq!((sim.statistics()[counter], sim.statistics()["keepalives"], sim.next_tick()), (3000, 0, None));
    }
}

#[test]
fn a_connection_with_many_keep_alives_is_undone_in_slices() {
    for distinct_keys in [1, 3000] {
        let mut sim = large();
        for id in 0..3000 {
            sim.call(1, &format!("LOCK.ACQUIRE k{} 100 SHARED OWNER o{id} MAXHOLD 9000 KEEPALIVE", id % distinct_keys))
                .unwrap();
        }
        sim.disconnect(1);
        sim.jump(60_000);
        let last = format!("k{}", 2999 % distinct_keys);
        assert_eq!(sim.call(2, &format!("LOCK.RENEW {last} o2999 10")), Ok(Reply::Number(1)));
        assert_eq!(sim.call(2, &format!("LOCK.CHECK {last} o2999")), Ok(Reply::Number(40)));
        assert!(work_off(&mut sim) > 2);
        sim.assert_drains(41_000);
    }
}

#[test]
fn foreign_keep_alives_are_undone_in_slices() {
    let mut sim = large();
    (0..3000).for_each(|_| drop(sim.call(1, "LOCK.ACQUIRE k 100 SHARED MAXHOLD 9000 KEEPALIVE")));
    sim.fail_over();
    assert!(work_off(&mut sim) > 2);
    sim.assert_drains(101_000);
}

#[test]
fn wide_waiters_wake_and_leave_one_to_a_slice() {
    let keys = format!("300 {}", Vec::from_iter((0..300).map(|id| format!("k{id}"))).join(" "));
    let mut sim = large();
    sim.call(1, "LOCK.ACQUIRE k299 900 OWNER w").unwrap();
    (2..42).for_each(|id| drop(sim.call(id, &format!("LOCK.MACQUIRE {keys} 100 OWNER o{id} SHARED WAIT 900"))));
    (22..42).for_each(|id| sim.disconnect(id));
    assert!(work_off(&mut sim) > 1);
    sim.call(1, "LOCK.RELEASE k299 w").unwrap();
    assert!(work_off(&mut sim) >= 20);
    assert_eq!((grants(&sim), sim.statistics()["queued"]), (Vec::from_iter(2..22), 20 * 300));
}

#[test]
fn a_crowd_of_watchers_all_learn_of_a_hold_that_ends_while_they_are_woken() {
    let mut sim = large();
    (2..1002).for_each(|id| drop(sim.call(id, "LOCK.AWAIT k 900 AFTER 0")));
    sim.call(1, "LOCK.ACQUIRE k 100 OWNER a").unwrap();
    sim.call(1, "LOCK.RELEASE k a").unwrap();
    work_off(&mut sim);
    assert!(sim.answers.len() == 1000 && sim.answers.iter().all(|(_, answer, _)| *answer == Ok(Reply::Number(1))));
}

#[test]
fn all_queues_together_have_a_bound() {
    let mut sim = Sim::new(Settings { max_queued: 3, ..Settings::DEFAULT });
    sim.call(1, "LOCK.MACQUIRE 2 a b 900").unwrap();
    assert_eq!(sim.call(2, "LOCK.MACQUIRE 2 a b 9 OWNER w WAIT 900"), Ok(Reply::Blocked));
    assert_eq!(sim.call(3, "LOCK.MACQUIRE 2 a c 9 WAIT 900"), Err(Error::TooManyQueued));
    assert_eq!(
        [sim.call(3, "LOCK.AWAIT a 900"), sim.call(4, "LOCK.AWAIT b 900")],
        [Ok(Reply::Blocked), Err(Error::TooManyQueued)]
    );
    sim.configure(|settings| settings.max_queued = 0);
    assert_eq!(sim.call(4, "LOCK.MACQUIRE 2 a b 9 OWNER w WAIT 900"), Ok(Reply::Blocked));
}

#[test]
fn a_log_that_is_made_shorter_is_trimmed_in_slices() {
    let mut sim = Sim::new(Settings { log_length: 9000, ..Settings::DEFAULT });
    (0..6000).for_each(|_| drop([sim.call(1, "LOCK.ACQUIRE k 9"), sim.call(1, "LOCK.BREAK k ALL")]));
    sim.configure(|settings| settings.log_length = 1);
    sim.notice(Notice::Tick);
    assert_eq!(work_off(&mut sim), 3);
    sim.configure(|settings| settings.log_length = 9000);
    assert!(matches!(sim.call(1, "LOCK.LOG"), Ok(Reply::Log(log)) if log.len() == 1));
}

#[test]
fn rechecks_go_round_all_the_waiters() {
    let mut sim = held_and_waited_for(1200);
    let recheck = |sim: &mut Sim| {
        sim.notice(Notice::Tick);
        sim.advance(0);
        sim.answers.len()
    };
    assert_eq!(recheck(&mut sim), 0);
    sim.server().moved = (1..=1200).map(|id| key(&format!("k{id}"))).collect();
    assert_eq!([(); 3].map(|()| recheck(&mut sim)), [500, 700, 1200]);
}

#[test]
fn rechecks_go_round_all_the_orphans_and_forget_those_that_are_over() {
    let mut sim = large();
    for id in 1..=1200 {
        sim.call(1, &format!("LOCK.ACQUIRE k{id} 10 MAXHOLD 900 KEEPALIVE")).unwrap();
    }
    sim.server().moved = (1..=1200).map(|id| key(&format!("k{id}"))).collect();
    sim.disconnect(1);
    let recheck = |sim: &mut Sim| {
        sim.notice(Notice::Tick);
        let due = sim.next_tick().is_some();
        sim.advance(10_000);
        (due, sim.server().values.len())
    };
    assert_eq!(recheck(&mut sim), (true, 1200));
    sim.server().moved = [key("k1")].into();
    assert_eq!([(); 3].map(|()| recheck(&mut sim).1), [701, 201, 1]);
    assert!(recheck(&mut sim).0);
    sim.advance(900_000);
    assert_eq!([(); 2].map(|()| recheck(&mut sim)), [(true, 1), (false, 1)]);
}

#[test]
fn a_hold_has_at_most_1024_entries() {
    let mut sim = large();
    let enter = |sim: &mut Sim, entry| sim.call(1, &format!("LOCK.ACQUIRE k 100 OWNER a ENTRY e{entry}")).err();
    assert_eq!((0..1024).find_map(|entry| enter(&mut sim, entry)), None);
    sim.compare_replica = true;
    assert_eq!((enter(&mut sim, 1024), enter(&mut sim, 1023)), (Some(Error::TooManyEntries), None));
    sim.restart();
    assert_eq!(sim.call(1, "LOCK.RELEASE k a ENTRY e1023"), Ok(Reply::Number(1)));
}

#[test]
fn no_fence_is_given_at_two_to_the_53() {
    let mut sim = large();
    sim.notice(Notice::FenceLoaded((1 << 53) - 2));
    assert!(matches!(sim.call(1, "LOCK.ACQUIRE k 9 OWNER a SHARED"), Ok(Reply::Grant(g)) if g.fence == (1 << 53) - 1));
    assert_eq!(sim.call(1, "LOCK.ACQUIRE j 9"), Err(Error::FencesExhausted));
    assert_eq!(sim.call(1, "LOCK.CONVERT k a EXCLUSIVE"), Err(Error::FencesExhausted));
}

#[test]
fn watchers_of_a_replaced_lock_are_looked_through_in_slices() {
    let mut sim = large();
    for id in 2..20_002 {
        let Ok(Reply::Grant(grant)) = sim.call(1, &format!("LOCK.ACQUIRE k 900 SHARED OWNER o{id}")) else { panic!() };
        sim.call(id, &format!("LOCK.AWAIT k 900 ENDED {}", grant.fence)).unwrap();
    }
    let older = sim.lock(&key("k")).map(Value::Lock);
    let Ok(Reply::Grant(last)) = sim.call(1, "LOCK.ACQUIRE k 900 SHARED") else { panic!() };
    sim.call(30_000, &format!("LOCK.AWAIT k 900 ENDED {}", last.fence)).unwrap();
    sim.set(&key("k"), older);
    sim.tick();
    sim.tick();
    assert!(sim.answers.is_empty(), "two slices cannot reach the last of so many");
    work_off(&mut sim);
    assert_eq!(Vec::from_iter(sim.answers.iter().map(|(id, ..)| *id)), [30_000]);
}

#[test]
fn replies_that_wait_go_out_in_slices_once_confirming_is_off() {
    let mut sim = large();
    sim.configure(|settings| settings.confirm_replicas = 1);
    sim.report(true, true);
    (1..=1000).for_each(|id| assert_eq!(sim.call(id, &format!("LOCK.ACQUIRE k{id} 900")), Ok(Reply::Blocked)));
    sim.configure(|settings| settings.confirm_replicas = 0);
    assert!(sim.answers.len() <= 110, "{}", sim.answers.len());
    sim.advance(20_000);
    assert_eq!(grants(&sim), Vec::from_iter(1..=1000));
}
