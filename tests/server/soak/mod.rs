//! Random lock commands among ordinary and administrative ones, on a primary with a replica and an AOF.
//!
//! A run is a series of lives of the primary, each ended by `kill -9`. The replica is compared many times in each,
//! because a later `DEL` or full sync would hide a difference. `SOAK_SEED` and `SOAK_LIVES` look further.

mod checks;
mod commands;
mod dice;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use testkit::Server;

use crate::support::Locks;
use checks::{assert_every_lock_has_a_ttl, assert_replica_is_equal, assert_restart_changes_nothing};
use commands::LOCK_COMMANDS;
use dice::Dice;
use traffic::Traffic;

const ROUNDS_IN_A_LIFE: usize = 25;
const STEPS_IN_A_ROUND: usize = 40;
/// How much happens depends on timing, so a run that has shown too little may go on for this many more lives.
const SPARE_LIVES: u64 = 10;

/// The least that a run must count of these fields of `INFO lock`.
const ENOUGH: [(&str, i64); 7] = [
    ("grants", 300),
    ("handovers", 20),
    ("wait_timeouts", 5),
    ("expiries", 20),
    ("disconnects", 1),
    ("breaks", 20),
    ("deletions", 20),
];

#[derive(Debug, Default)]
struct Tally {
    counters: BTreeMap<&'static str, i64>,
    succeeded: BTreeSet<&'static str>,
    keys_restarted: usize,
}

impl Tally {
    /// What has happened too rarely for the run to mean anything.
    fn gaps(&self) -> Vec<&'static str> {
        let counters = ENOUGH.into_iter().filter(|(name, least)| self.counters.get(name) < Some(least));
        let commands = LOCK_COMMANDS.iter().map(|row| row.1).filter(|pattern| !self.succeeded.contains(pattern));
        let restarts = (self.keys_restarted < 3).then_some("keys that outlived a restart");
        counters.map(|(name, _)| name).chain(commands).chain(restarts).collect()
    }
}

fn live(primary: &mut Server, replica: &Server, dice: &mut Dice, tally: &mut Tally) {
    let mut traffic = Traffic::new(primary, dice, &mut tally.succeeded);
    for _ in 0..ROUNDS_IN_A_LIFE {
        traffic.journal.clear();
        for step in 0..STEPS_IN_A_ROUND {
            traffic.step();
            // Not every time: the check collects expired keys, which the commands should meet too.
            if step % 4 == 0 {
                assert_every_lock_has_a_ttl(&mut traffic.operator);
            }
        }
        assert_replica_is_equal(primary, replica);
    }
    drop(traffic);
    for (name, _) in ENOUGH {
        *tally.counters.entry(name).or_default() += primary.stat(name);
    }
    tally.keys_restarted += assert_restart_changes_nothing(primary);
    assert_replica_is_equal(primary, replica);
}

#[test]
fn random_traffic_leaves_primary_replica_aof_and_journal_equal() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect("a whole number"));
    let (seed, lives) = (setting("SOAK_SEED", 1), setting("SOAK_LIVES", 2));
    eprintln!("seed {seed}");
    // Under `everysec`, a slow disk delays writes to the AOF, and `kill -9` would lose them.
    let mut primary = Server::with("appendonly yes\nappendfsync no\nhz 100");
    let replica = primary.replica("hz 100");
    let (mut dice, mut tally) = (Dice::new(seed), Tally::default());
    for life in 0..lives + SPARE_LIVES {
        if life >= lives && tally.gaps().is_empty() {
            break;
        }
        live(&mut primary, &replica, &mut dice, &mut tally);
    }
    eprintln!("{:?}; {} keys compared after restarts", tally.counters, tally.keys_restarted);
    assert!(tally.gaps().is_empty(), "too little happened: {:?}", tally.gaps());
}
