//! Crowds: nothing recurses, nothing is forgotten, and no batch grows with the lock.

use lock_engine::{Error, Notice, Reply, Settings};

use crate::sim::{Sim, key};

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
fn a_hand_over_ripples_through_any_number_of_keys_on_a_small_stack() {
    let ripple = || {
        let mut sim = large();
        sim.call(1, "LOCK.ACQUIRE k1 900 OWNER a").unwrap();
        for id in 2..3000 {
            sim.call(id, &format!("LOCK.MACQUIRE 2 k{} k{id} 900 SHARED WAIT 900", id - 1)).unwrap();
        }
        sim.compare_replica = true;
        sim.call(1, "LOCK.RELEASE k1 a").unwrap();
        assert_eq!(grants(&sim), Vec::from_iter(2..3000));
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(ripple).unwrap().join().unwrap();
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
        assert_eq!(grants(&sim), Vec::from_iter(2..2 + readers));
        assert!(sim.lock(&key("k")).unwrap().memory_usage() > 80 * readers as usize);
        sim.replicated.clear();
        for line in ["ACQUIRE k 9 SHARED OWNER a", "RENEW k a 20", "RELEASE k a", "BREAK k ALL DRAIN"] {
            sim.call(1, &format!("LOCK.{line}")).unwrap();
        }
        sim.advance(100_000);
        sim.call(1, "LOCK.RELEASE k w").unwrap();
        sim.replicated.iter().map(Vec::len).collect::<Vec<_>>()
    };
    assert_eq!(sizes(2000), sizes(2));
}

#[test]
fn a_tie_in_a_crowd_is_undone_by_a_failover() {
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
    assert_eq!(sim.next_tick(), None, "no tie is left to undo");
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

#[test]
fn one_tick_serves_a_bounded_number_of_keys() {
    let mut sim = held_and_waited_for(2500);
    sim.jump(100_000);
    sim.tick();
    assert_eq!((grants(&sim).len(), sim.next_tick()), (2000, Some(0)));
    sim.tick();
    assert_eq!(grants(&sim).len(), 2500);
}

#[test]
fn patrols_go_round_all_the_waiters() {
    let mut sim = held_and_waited_for(1200);
    let patrol = |sim: &mut Sim| {
        sim.notice(Notice::Patrol);
        sim.advance(0);
        sim.answers.len()
    };
    assert_eq!(patrol(&mut sim), 0);
    sim.server().moved = (1..=1200).map(|id| key(&format!("k{id}"))).collect();
    assert_eq!([(); 3].map(|()| patrol(&mut sim)), [500, 700, 1200]);
}

#[test]
fn patrols_go_round_all_the_lost_ties_and_forget_those_that_are_over() {
    let mut sim = large();
    for id in 1..=1200 {
        sim.call(1, &format!("LOCK.ACQUIRE k{id} 10 MAXHOLD 900 KEEPALIVE")).unwrap();
    }
    sim.server().moved = (1..=1200).map(|id| key(&format!("k{id}"))).collect();
    sim.disconnect(1);
    let patrol = |sim: &mut Sim| {
        sim.notice(Notice::Patrol);
        let due = sim.next_tick().is_some();
        sim.advance(10_000);
        (due, sim.server().values.len())
    };
    assert_eq!(patrol(&mut sim), (true, 1200));
    sim.server().moved = [key("k1")].into();
    assert_eq!([(); 3].map(|()| patrol(&mut sim).1), [700, 500, 1]);
    assert_eq!([(); 2].map(|()| patrol(&mut sim).0), [false, true]);
    sim.advance(900_000);
    assert_eq!(patrol(&mut sim), (false, 1));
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
