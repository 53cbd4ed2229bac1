//! Which long holds a replica loses by a restart or a full sync.
//!
//! With confirmed grants, a replica that has lost its memory counts again after one grace. That is too soon if it had a
//! hold that lasts longer and its new primary lacks it. So such holds are noted before the data goes, and looked for after.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lock_engine::{Fence, Key, Lock, Micros, Notice};

use crate::host::{self, Context};
use crate::walk::Walk;
use crate::{aside, expiry, state};

/// Each hold's key, its first fence, and the wall time until which it was promised.
static NOTED: Mutex<Vec<(Key, Fence, Micros)>> = Mutex::new(Vec::new());

fn noted() -> MutexGuard<'static, Vec<(Key, Fence, Micros)>> {
    NOTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The wall time beyond which a hold is long, if replicas confirm.
fn horizon() -> Option<Micros> {
    state::ask(|engine| engine.confirms_writes().then(|| host::wall_micros() + engine.grace()))
}

/// `locks` gives each lock that is about to go to its argument.
pub fn note(locks: impl FnOnce(&mut dyn FnMut(u32, &[u8], &Lock))) {
    let (Some(horizon), wall) = (horizon(), host::wall_micros()) else { return };
    let mut long = Vec::new();
    locks(&mut |db, name, lock| {
        let promises = lock.promises(wall).filter(|&(_, until)| until > horizon);
        long.extend(promises.map(|(fence, until)| (Key::new(db, name), fence, until)));
    });
    let mut noted = noted();
    noted.append(&mut long);
    noted.sort_unstable();
    noted.dedup();
}

/// A replica's data may be about to be replaced. It changes the context's database.
pub fn note_keyspace(ctx: &Context) {
    if horizon().is_some_and(|horizon| expiry::latest_ms() > horizon / 1000) {
        note(|note| {
            aside::for_each(|key, entry| note(key.db, &key.name, &entry.lock));
            Walk::new(None).go_on(ctx, usize::MAX, note);
        });
    }
}

/// The stream goes on, so the flush was the primary's own, and no full sync.
pub fn forget() {
    noted().clear();
}

/// The replica has its new data. It changes the context's database.
pub fn look_for_them(ctx: &Context) {
    let (mut missing, wall) = (mem::take(&mut *noted()), host::wall_micros());
    if missing.is_empty() {
        return;
    }
    Walk::new(None).go_on(ctx, usize::MAX, |db, name, lock| {
        let key = Key::new(db, name);
        let first = missing.partition_point(|(other, ..)| *other < key);
        for (_, fence, until) in missing[first..].iter_mut().take_while(|(other, ..)| *other == key) {
            if lock.promised_until(*fence, wall) >= *until {
                *until = 0;
            }
        }
    });
    if let Some(until) = missing.iter().map(|(.., until)| *until).max().filter(|&until| until > wall) {
        host::log(&format!(
            "this replica has lost holds that last for {} ms more; unless its primary turns out to lack nothing, it confirms \
             no grant until then",
            (until - wall) / 1000
        ));
        state::notice(Notice::LostPromises(until));
    }
}
