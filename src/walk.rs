//! Finding the locks among a server's keys. Redis keeps no list of the keys of a type, so this looks at them all.

use std::ops::RangeInclusive;

use lock_engine::Lock;

use crate::expiry;
use crate::host::{Context, Cursor, Str};

/// How many keys a walk looks at in a slice of about 2.5 ms.
pub const SLICE: usize = 4000;

pub struct Walk {
    /// The databases that are left, as far as the server has them.
    databases: RangeInclusive<u32>,
    cursor: Cursor,
}

impl Walk {
    /// Through one database, or all.
    pub fn new(only: Option<u32>) -> Self {
        Self { databases: only.map_or(0..=u32::MAX, |db| db..=db), cursor: Cursor::default() }
    }

    /// Looks at about `keys` more keys, and gives each lock with its database and name. True once the walk has ended.
    /// It changes the context's database.
    pub fn go_on(&mut self, ctx: &Context, mut keys: usize, mut visit: impl FnMut(u32, &[u8], &Lock)) -> bool {
        while expiry::latest_ms() > 0 && !self.databases.is_empty() && ctx.select(*self.databases.start()) {
            if keys == 0 {
                return false;
            }
            let (db, mut cost) = (*self.databases.start(), 1);
            let mut look = |name: Str<'_>, lock: Option<&Lock>| {
                cost += 1 + lock.map_or(0, Lock::len);
                if let Some(lock) = lock {
                    visit(db, name.bytes(), lock);
                }
            };
            if !ctx.scan(&mut self.cursor, &mut look) {
                self.databases.next();
                self.cursor = Cursor::default();
            }
            keys = keys.saturating_sub(cost);
        }
        true
    }
}
