//! Which keep-alive holds depend on which connections, and which have lost theirs.
//!
//! A connection can go at a moment when nothing may be written, so the loss is noted here and stored later.
//! Until then the hold lasts to its cap, which errs on the safe side.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::bytes::Key;
use crate::place::{ClientId, Place, Serial};
use crate::time::Micros;

/// The ties in one lock that have to be undone.
#[derive(Default)]
pub struct Loose {
    /// The lock came from elsewhere (a file, a primary, another key), so none of its ties has a connection here.
    pub foreign: bool,
    /// When each tie's connection went.
    pub gone: BTreeMap<(Serial, ClientId), Micros>,
    /// By then every hold concerned is over, even if the key left without notice.
    moot_at: Micros,
}

#[derive(Default)]
pub struct Ties {
    /// With each hold's cap.
    live: BTreeMap<(ClientId, Key, Serial), Micros>,
    loose: BTreeMap<Key, Loose>,
    /// Loose keys that are worth a try now.
    due: BTreeSet<Key>,
    patrolled: Option<Key>,
}

impl Ties {
    pub fn live_count(&self) -> usize {
        self.live.len()
    }

    pub fn add(&mut self, client: ClientId, key: &Key, serial: Serial, cap: Micros) {
        self.live.insert((client, key.clone(), serial), cap);
    }

    #[inline]
    pub fn remove(&mut self, key: &Key, place: &Place) {
        if let Some((client, serial)) = Self::of(place) {
            self.forget(client, key, serial);
        }
    }

    pub fn of(place: &Place) -> Option<(ClientId, Serial)> {
        Some((place.client.filter(|_| place.is_tied())?, place.serial()))
    }

    pub fn forget(&mut self, client: ClientId, key: &Key, serial: Serial) {
        self.live.remove(&(client, key.clone(), serial));
    }

    pub fn disconnect(&mut self, client: ClientId, time: Micros) {
        while let Some((tie, &cap)) = self.live.range((client, Key::default(), 0)..).next()
            && tie.0 == client
        {
            let tie = tie.clone();
            self.live.remove(&tie);
            self.loosen(tie.1, cap).gone.insert((tie.2, client), time);
        }
    }

    pub fn mark_foreign(&mut self, key: Key, moot_at: Micros) {
        self.loosen(key, moot_at).foreign = true;
    }

    /// Has the key opened by the next tick, which also sweeps it.
    pub fn loosen(&mut self, key: Key, moot_at: Micros) -> &mut Loose {
        self.due.insert(key.clone());
        let loose = self.loose.entry(key).or_default();
        loose.moot_at = loose.moot_at.max(moot_at);
        loose
    }

    /// When a tied hold's connection went, if that is not stored yet.
    pub fn gone(&self, key: &Key, place: &Place) -> Option<Micros> {
        let (client, serial) = Self::of(place)?;
        self.loose.get(key)?.gone.get(&(serial, client)).copied()
    }

    /// The holds of a lock for which [`Self::gone`] has an answer.
    pub fn gone_serials(&self, key: &Key) -> impl Iterator<Item = Serial> {
        self.loose.get(key).into_iter().flat_map(|loose| loose.gone.keys().map(|&(serial, _)| serial))
    }

    #[inline]
    pub fn has_loose(&self) -> bool {
        !self.loose.is_empty()
    }

    pub fn is_loose(&self, key: &Key) -> bool {
        self.loose.contains_key(key)
    }

    #[inline]
    pub fn take_loose(&mut self, key: &Key) -> Option<Loose> {
        if self.loose.is_empty() {
            return None;
        }
        self.due.remove(key);
        self.loose.remove(key)
    }

    #[inline]
    pub fn first_due(&self) -> Option<&Key> {
        if self.due.is_empty() { None } else { self.due.first() }
    }

    /// The key cannot be written; the patrol will come back to it.
    pub fn postpone(&mut self, key: &Key) {
        self.due.remove(key);
    }

    pub fn retry_all(&mut self) {
        self.due = self.loose.keys().cloned().collect();
    }

    /// Visits the next `count` loose keys, going round.
    pub fn patrol(&mut self, count: usize, wall: Micros) {
        let from = self.patrolled.take().map_or(Unbounded, Excluded);
        let visited: Vec<_> =
            self.loose.range((from, Unbounded)).take(count).map(|(key, loose)| (key.clone(), loose.moot_at)).collect();
        self.patrolled = visited.get(count - 1).map(|(key, _)| key.clone());
        for (key, moot_at) in visited {
            if moot_at <= wall {
                self.take_loose(&key);
            } else {
                self.due.insert(key);
            }
        }
    }

    /// For each database, `fate` gives `None` to leave it alone, or else where its keys now are, if anywhere.
    /// Ties do not survive a move.
    pub fn relocate(&mut self, fate: impl Fn(u32) -> Option<Option<u32>>) {
        let mut moved = Vec::new();
        let mut stays = |key: &Key, moot_at| {
            let Some(destination) = fate(key.db) else { return true };
            moved.extend(destination.map(|db| (Key { db, name: key.name.clone() }, moot_at)));
            false
        };
        self.live.retain(|(_, key, _), cap| stays(key, *cap));
        self.loose.retain(|key, loose| stays(key, loose.moot_at));
        self.due.retain(|key| fate(key.db).is_none());
        for (key, moot_at) in moved {
            self.mark_foreign(key, moot_at);
        }
    }
}
