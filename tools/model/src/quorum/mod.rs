//! Checks `lock_engine::safety::Quorum` against every short sequence of faults, and then that each of its rules is needed.

mod flaw;
mod node;
mod owners;
mod search;
mod world;

use stateright::{Checker, CheckerBuilder, HasDiscoveries, Model, UniformChooser};

use flaw::Flaw;
use search::{Action, ONE_OWNER, Scope, Search};

/// Every sequence in these scopes is tried.
const SMALL: &[Scope] = &[scope(6, 0, 0), scope(5, 1, 1)];
const LARGE: &[Scope] = &[scope(8, 0, 0), scope(7, 1, 0), scope(7, 0, 1), scope(6, 1, 1), scope(5, 3, 3)];
/// Random sequences in these, for so many actions each.
const WALKS: [Scope; 3] = [scope(25, 0, 3), scope(30, 2, 6), scope(60, 4, 60)];
const SMALL_WALK: usize = 200_000;
const LARGE_WALK: usize = 7_000_000;

const fn scope(actions: u8, restarts: u8, delays: u8) -> Scope {
    Scope { actions, restarts, delays }
}

pub fn check(is_large: bool) {
    let (scopes, walk) = if is_large { (LARGE, LARGE_WALK) } else { (SMALL, SMALL_WALK) };
    for &scope in scopes {
        let checker = checker(scope, None).spawn_dfs().join();
        checker.assert_properties();
        println!("{scope:?}, every sequence: one owner in {} states", checker.unique_state_count());
    }
    for scope in WALKS {
        let checker = checker(scope, None).target_state_count(walk).spawn_simulation(1, UniformChooser).join();
        checker.assert_properties();
        println!("{scope:?}, at random: one owner in {} steps", checker.state_count());
    }
    for flaw in Flaw::ALL {
        let actions = shortest_failure(flaw).unwrap_or_else(|| panic!("the checker misses {flaw:?}"));
        println!("{flaw:?} gives two owners in {} actions: {actions:?}", actions.len());
    }
}

fn checker(scope: Scope, flaw: Option<Flaw>) -> CheckerBuilder<Search> {
    Search { scope, flaw }.checker().finish_when(HasDiscoveries::AnyFailures)
}

/// Within the small scopes, which shows that those are large enough to matter.
fn shortest_failure(flaw: Flaw) -> Option<Vec<Action>> {
    let mut scopes: Vec<_> =
        SMALL.iter().flat_map(|&scope| (1..=scope.actions).map(move |actions| Scope { actions, ..scope })).collect();
    scopes.sort_by_key(|scope| scope.actions);
    let failure = |scope| checker(scope, Some(flaw)).spawn_dfs().join().discovery(ONE_OWNER);
    scopes.into_iter().find_map(failure).map(|path| path.into_actions())
}
