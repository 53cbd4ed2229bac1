//! The search for deadlocks, beside a brute force that tries every order of release on the real engine.

use std::collections::BTreeSet;

use lock_engine::{Error, Reply, Settings};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;

use crate::sim::{NO_SLICES, Sim, caller};

const KEYS: [&str; 3] = ["a", "b", "c"];
/// The first requests are likely to be granted, so most pins and conversions name those.
const EARLY: usize = 5;

/// The nth is sent by client n + 1, and an acquire has the owner `on`.
#[derive(Clone, Debug)]
struct Ask {
    keys: BTreeSet<&'static str>,
    mode: &'static str,
    /// The owner whose hold on the first key is to be converted.
    converts: Option<usize>,
    holding: BTreeSet<usize>,
}

fn ask() -> impl Strategy<Value = Ask> {
    let keys = prop_oneof![4 => btree_set(select(&KEYS[..]), 1), 1 => btree_set(select(&KEYS[..]), 2)];
    let mode = select(&["LIMIT 1", "SHARED", "SHARED", "LIMIT 2", "LIMIT 3", "LIMIT 3 WEIGHT 2"][..]);
    let holding = btree_set(prop_oneof![4 => 0..EARLY, 1 => 0..2 * EARLY], 0..3);
    (keys, mode, proptest::option::weighted(0.3, 0..EARLY), holding).prop_map(|(keys, mode, converts, holding)| Ask {
        keys,
        mode,
        converts,
        holding,
    })
}

impl Ask {
    fn line(&self, n: usize) -> String {
        let keys = Vec::from_iter(self.keys.iter().copied());
        let command = match self.converts {
            Some(owner) => format!("CONVERT {} o{owner} {}", keys[0], self.mode.trim_end_matches(" WEIGHT 2")),
            None => format!("MACQUIRE {} {} 600000 OWNER o{n} {}", keys.len(), keys.join(" "), self.mode),
        };
        let owners: String = self.holding.iter().map(|owner| format!(" o{owner}")).collect();
        format!("LOCK.{command} WAIT 600000 HOLDING {}{owners}", self.holding.len())
    }

    fn pins(&self, (key, owner): &Hold) -> bool {
        self.holding.contains(owner) || (self.converts == Some(*owner) && self.keys.first() == Some(key))
    }
}

type Hold = (&'static str, usize);

/// With no timer, so that no search runs.
fn play(asks: &[Ask], slice: usize, gone: &[u64], releases: &[Hold]) -> Sim {
    let mut sim = Sim::new(Settings { slice: NO_SLICES, ..Settings::DEFAULT });
    sim.compare_replica = false;
    asks.iter().enumerate().for_each(|(n, ask)| drop(sim.call(n as u64 + 1, &ask.line(n))));
    for &client in gone {
        sim.disconnect(client);
        // This settles the keys.
        KEYS.iter().for_each(|key| drop(sim.call(99, &format!("LOCK.BREAK {key} FENCE 1"))));
    }
    releases.iter().for_each(|(key, owner)| drop(sim.call(99, &format!("LOCK.RELEASE {key} o{owner}"))));
    sim.configure(|settings| settings.slice = slice);
    sim
}

/// The clients that wait on in every future in which nobody releases a hold that a waiter has pinned.
fn stuck(asks: &[Ask], gone: &[u64]) -> BTreeSet<u64> {
    let (mut futures, mut seen, mut stuck) =
        (vec![Vec::new()], BTreeSet::new(), play(asks, NO_SLICES, gone, &[]).blocked);
    while let Some(releases) = futures.pop().filter(|_| !stuck.is_empty()) {
        let mut sim = play(asks, NO_SLICES, gone, &releases);
        stuck.retain(|client| sim.blocked.contains(client));
        for hold in KEYS.iter().flat_map(|&key| (0..asks.len()).map(move |owner| (key, owner))) {
            let is_held =
                sim.send(caller(99), &["LOCK.CHECK", hold.0, &format!("o{}", hold.1)]) != Ok(Reply::Number(0));
            if is_held && !sim.blocked.iter().any(|&client| asks[client as usize - 1].pins(&hold)) {
                let next = [&releases[..], &[hold]].concat();
                // Which holds have gone and who still waits is all of the state.
                futures.extend(seen.insert((BTreeSet::from_iter(next.clone()), sim.blocked.clone())).then_some(next));
            }
        }
    }
    stuck
}

#[test]
fn the_search_misses_no_deadlock_and_raises_no_false_alarm() {
    let deadlocks = std::cell::Cell::new(0);
    let cases = (vec(ask(), 2..=2 * EARLY), select(&[NO_SLICES, NO_SLICES, 3, 20][..]));
    let outcome = proptest::test_runner::TestRunner::new(crate::seeded()).run(&cases, |(mut asks, slice)| {
        asks.iter_mut().take(3).for_each(|ask| ask.converts = None);
        let mut sim = play(&asks, slice, &[], &[]);
        sim.advance(1_000_000);
        let victims = sim.answers.iter().filter(|(_, answer, _)| matches!(answer, Err(Error::Deadlock(_))));
        let victims: Vec<_> = victims.map(|(client, ..)| *client).collect();
        for (told, victim) in victims.iter().enumerate() {
            assert!(stuck(&asks, &victims[..told]).contains(victim), "a false alarm for {victim} of {victims:?}");
        }
        assert_eq!(stuck(&asks, &victims), BTreeSet::new(), "a deadlock is left after {victims:?}");
        deadlocks.set(deadlocks.get() + usize::from(!victims.is_empty()));
        Ok(())
    });
    outcome.unwrap();
    let cases = crate::seeded().cases as usize;
    assert!((cases / 5..cases * 4 / 5).contains(&deadlocks.get()), "{deadlocks:?} of {cases} had a deadlock");
}

#[test]
fn without_holding_or_before_a_wait_has_lasted_no_key_is_read() {
    for (holding, time, is_searched) in [(0, 900_000, false), (1, 199_000, false), (1, 201_000, true)] {
        let mut sim = Sim::new(Settings::DEFAULT);
        sim.call(1, "LOCK.ACQUIRE k 9000").unwrap();
        sim.call(2, &format!("LOCK.ACQUIRE k 9 WAIT 9000{}", " HOLDING 1 other".repeat(holding))).unwrap();
        let opened = sim.server().opened;
        sim.advance(time);
        assert_eq!(sim.server().opened - opened, usize::from(is_searched));
        sim.advance(5_000_000);
        assert_eq!(sim.server().opened - opened, holding, "nothing has changed, so one search is enough");
    }
}

#[test]
fn a_crowd_is_searched_in_slices_and_its_bystanders_wait_on() {
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.compare_replica = false;
    ["j", "k"].iter().for_each(|key| drop(sim.call(1, &format!("LOCK.ACQUIRE {key} 9000 OWNER {key}"))));
    for client in 2..10_000 {
        let (key, outer) = match client {
            5000 => ("j", "k"),
            6000 => ("k", "j"),
            _ => ("k", "other"),
        };
        sim.call(client, &format!("LOCK.ACQUIRE {key} 9 WAIT 9000 HOLDING 1 {outer}")).unwrap();
    }
    sim.jump(200_000);
    let ticks = (0..1000)
        .take_while(|_| {
            sim.answers.is_empty() && {
                sim.tick();
                true
            }
        })
        .count();
    assert!((10..100).contains(&ticks), "{ticks}");
    sim.advance(1_000_000);
    assert_eq!(Vec::from_iter(sim.answers.iter().map(|(client, ..)| *client)), [6000]);
}

#[test]
fn grants_and_waits_on_other_keys_start_no_new_search() {
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.call(1, "LOCK.ACQUIRE k 90000").unwrap();
    sim.call(2, "LOCK.ACQUIRE k 9 WAIT 90000 HOLDING 1 other").unwrap();
    sim.advance(1_000_000);
    for line in ["ACQUIRE j 9000 OWNER a", "ACQUIRE j 9000 WAIT 9000", "RELEASE j a"] {
        sim.call(if line.contains("WAIT") { 3 } else { 1 }, &format!("LOCK.{line}")).unwrap();
        let opened = sim.server().opened;
        sim.advance(1_000_000);
        assert_eq!(sim.server().opened, opened, "{line}");
    }
}
