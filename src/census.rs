//! Counts a primary's holds, a few keys at each tick, since Redis keeps no list of the keys of a type.
//!
//! The walk also finds lapses that nobody else would: Redis collects only whole keys, and among many keys it can take long.

use std::sync::{Mutex, MutexGuard, PoisonError};

use lock_engine::{CENSUS_PAUSE, Census, Key, Lock, Micros, Notice};

use crate::host::{self, Context, Flags};
use crate::walk::Walk;
use crate::{aside, expiry, notices, state};

/// This takes about 0.6 ms.
const KEYS_PER_TICK: usize = 1000;

enum Place {
    Keyspace(Walk),
    /// Among the locks that are aside, after this key.
    Aside(Option<Key>),
}

struct Counting {
    /// What the latest whole census found.
    latest: Option<Census>,
    under_way: Option<(Place, Census)>,
    /// On the steady clock.
    next_start: Micros,
}

const NOTHING: Counting = Counting { latest: None, under_way: None, next_start: 0 };

static COUNTING: Mutex<Counting> = Mutex::new(NOTHING);

fn get() -> MutexGuard<'static, Counting> {
    COUNTING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It changes the context's database.
pub fn tick(ctx: &Context) {
    let (flags, steady, wall) = (Flags::of_server(), host::monotonic_micros(), host::wall_micros());
    if !flags.is_primary() || flags.is_loading() || expiry::latest_ms() == 0 {
        *get() = NOTHING;
        return;
    } else if steady < get().next_start {
        return;
    }
    let under_way = get().under_way.take();
    let (place, mut census) = under_way.unwrap_or_else(|| (Place::Keyspace(Walk::new(None)), Census::default()));
    let next = go_on(ctx, place, |db, name, lock| {
        if census.add(lock, wall) {
            notices::leave(Notice::Overdue(Key::new(db, name)));
        }
    });
    match next {
        Some(place) => get().under_way = Some((place, census)),
        None => *get() = Counting { latest: Some(census), under_way: None, next_start: steady + CENSUS_PAUSE },
    }
    state::follow_up();
}

/// Gives where to go on at the next tick, unless it has reached the end.
fn go_on(ctx: &Context, place: Place, mut count: impl FnMut(u32, &[u8], &Lock)) -> Option<Place> {
    let after = match place {
        Place::Keyspace(mut walk) => {
            if !walk.go_on(ctx, KEYS_PER_TICK, &mut count) {
                return Some(Place::Keyspace(walk));
            }
            None
        }
        Place::Aside(after) => after,
    };
    let last = aside::visit_next(after.as_ref(), KEYS_PER_TICK, |key, entry| count(key.db, &key.name, &entry.lock))?;
    Some(Place::Aside(Some(last)))
}

/// The fields of `INFO lock`.
pub fn statistics() -> [(&'static str, u64); 2] {
    let Census { holds, oldest_grant } = get().latest.unwrap_or_default();
    let age = oldest_grant.map_or(0, |granted| host::wall_micros().saturating_sub(granted));
    [("holds", holds), ("oldest_hold_ms", age / 1000)]
}
