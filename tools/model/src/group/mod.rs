//! Random runs of a whole group: the engine itself on every node, on a virtual clock, with Redis's replication, the failover
//! system and the disks in outline. The state is too large to try every sequence.

mod clients;
mod faults;
mod flaw;
mod keyspace;
mod node;
mod replication;
mod witnesses;
mod world;

use flaw::Flaw;
use world::{Deployment, System, Tally, World};

const DEPLOYMENTS: [Deployment; 5] = [
    Deployment { name: "sentinel-2", system: System::Sentinel, nodes: 2, confirms: false },
    Deployment { name: "sentinel-3", system: System::Sentinel, nodes: 3, confirms: false },
    Deployment { name: "cluster-2", system: System::Cluster, nodes: 2, confirms: false },
    Deployment { name: "cluster-3", system: System::Cluster, nodes: 3, confirms: false },
    Deployment { name: "confirmed-3", system: System::Sentinel, nodes: 3, confirms: true },
];

/// Runs of each deployment. A cluster's take several times as long, so it gets a fifth as many.
const SMALL: u64 = 300;
const LARGE: u64 = 6000;
/// Within so many runs, each flaw must show.
const FLAW_RUNS: u64 = 5000;

pub fn check(is_large: bool) {
    for deployment in DEPLOYMENTS {
        let runs = if is_large { LARGE } else { SMALL } / if deployment.system == System::Cluster { 5 } else { 1 };
        let mut tally = Tally::default();
        for seed in 0..runs {
            if let Err(violation) = World::new(deployment, None, seed, &mut tally).run() {
                panic!("{violation}; see make model ARGS='--replay {} {seed}'", deployment.name);
            }
        }
        println!("{}, {runs} runs: one owner, {tally:?}", deployment.name);
        // Rules that refused everything would pass too.
        assert!(tally.long_promises > 0 && tally.tightenings > 0 && tally.holds_through_failovers > 0);
        assert!(tally.failovers_without_grace > 0);
    }
    for flaw in Flaw::ALL {
        let deployment = DEPLOYMENTS.into_iter().find(|it| it.name == flaw.deployment()).expect("a deployment");
        let failure =
            |seed| Some((seed + 1, World::new(deployment, Some(flaw), seed, &mut Tally::default()).run().err()?));
        let (runs, violation) =
            (0..FLAW_RUNS).find_map(failure).unwrap_or_else(|| panic!("the search misses {flaw:?}"));
        println!("{flaw:?} fails in run {runs} of {}: {violation}", deployment.name);
    }
}

pub fn replay(name: &str, seed: &str) -> Option<()> {
    let (deployment, mut tally) = (DEPLOYMENTS.into_iter().find(|it| it.name == name)?, Tally::default());
    let mut world = World::new(deployment, None, seed.parse().ok()?, &mut tally);
    world.is_traced = true;
    println!("{:?}", world.run());
    Some(())
}
