//! Each command, as docs/commands.md words it.

use lock_engine::{Answer, Error, Grant, HoldState, HolderInfo, Info, Limit, Reply, WaiterInfo};

use super::state::{Model, Place, Until, Waiter, Watcher};
use crate::ops::{Ask, Command};
use crate::sim::caller;

impl Model {
    pub fn execute(&mut self, client: u64, may_block: bool, command: &Command) -> Answer {
        match command {
            Command::Acquire(ask) => {
                self.acquire(client, &Ask { wait: ask.wait * u64::from(may_block), ..ask.clone() })
            }
            Command::Renew { keys, owner, ttl, keepalive } => {
                self.renew(keys, owner, *ttl, keepalive.then_some(client))
            }
            Command::Release { keys, owner, entry } => self.release(keys, owner, *entry),
            Command::Check { key, owner } => {
                Ok(Reply::Number(self.hold(key, owner).map_or(0, |hold| hold.sure_until(self.now) - self.now)))
            }
            Command::Exec { key, owner, release } => {
                self.no_string(key)?;
                self.hold(key, owner).ok_or(Error::NotHeld)?;
                if *release { self.release(&[key], owner, None) } else { Ok(Reply::Number(1)) }
            }
            Command::Convert { key, owner, limit } => self.convert(client, key, owner, *limit),
            Command::Await { key, wait, fence, after } => {
                let until = match fence {
                    None => Until::AllEnd(self.places(key).map(|place| place.first_fence).collect()),
                    Some(fence) if *after => Until::After(*fence),
                    Some(fence) => Until::Ended(*fence),
                };
                self.watch(Watcher { key, client, give_up: self.now + wait * u64::from(may_block), until })
            }
            Command::Info { key } => self.info(key),
            Command::Break { key, fence, drain } => self.break_places(key, *fence, *drain),
        }
    }

    fn no_string(&self, key: &str) -> Result<(), Error> {
        if self.strings.contains_key(key) { Err(Error::WrongType) } else { Ok(()) }
    }

    fn hold(&self, key: &str, owner: &str) -> Option<&Place> {
        self.places.iter().find(|place| place.key == key && place.held && place.owner == owner)
    }

    fn holds(&mut self, keys: &[&str], owner: &str) -> Vec<&mut Place> {
        let meant = |place: &&mut Place| keys.contains(&place.key) && place.held && place.owner == owner;
        self.places.iter_mut().filter(meant).collect()
    }

    /// What `lock.max-waiters` bounds, but for the place of `ask`'s own owner.
    fn no_room_to_wait(&self, key: &str, owner: &Option<String>) -> bool {
        let waiters: Vec<_> = self.line.iter().filter(|waiter| waiter.ask.keys.contains(&key)).collect();
        let watchers = self.watchers.iter().filter(|watcher| watcher.key == key).count();
        waiters.len() + watchers >= self.settings.max_waiters
            && !waiters.iter().any(|waiter| owner.is_some() && waiter.ask.owner == *owner)
    }

    fn acquire(&mut self, client: u64, ask: &Ask) -> Answer {
        ask.keys.iter().filter(|_| !ask.legacy).try_for_each(|key| self.no_string(key))?;
        let owner = ask.owner.clone().unwrap_or_default();
        let holds = self.holds(&ask.keys, &owner);
        if !holds.is_empty() && holds.len() < ask.keys.len() {
            return Err(Error::SomeKeysHeld);
        } else if !holds.is_empty() && holds.iter().all(|hold| !hold.draining) {
            return self.resend(client, ask, &owner);
        }
        let overlaps = |other: &Ask| {
            ask.owner.is_some() && other.owner == ask.owner && other.keys.iter().any(|key| ask.keys.contains(key))
        };
        if self.line.iter().any(|old| overlaps(&old.ask) && old.ask.keys != ask.keys && old.kept_until.is_none()) {
            return Err(Error::OtherKeysAwaited);
        }
        let position = self.line.iter().position(|old| overlaps(&old.ask) && old.ask.keys == ask.keys);
        let old = position.map(|position| self.line[position].clone());
        if self.admits(ask, position.unwrap_or(self.line.len())) {
            if !self.is_full(ask) {
                self.dismiss(overlaps);
                return self.grant(ask, client, 0);
            } else if old.as_ref().is_none_or(|old| old.kept_until.is_some()) {
                return Err(Error::TooManyHolds);
            }
        }
        if ask.wait > 0 && ask.keys.iter().any(|key| self.no_room_to_wait(key, &ask.owner)) {
            return Err(Error::TooManyWaiters);
        }
        ask.keys.iter().for_each(|key| self.heal(key, ask));
        if ask.wait > 0 || old.is_some() {
            self.dismiss(overlaps);
            let (queued, kept_until) = (old.map_or(self.now, |old| old.queued), Some(self.now + 5000));
            let kept_until = kept_until.filter(|_| ask.wait == 0);
            let waiter = Waiter { ask: ask.clone(), client, arrived: self.now, queued, kept_until };
            self.line.insert(position.unwrap_or(self.line.len()), waiter);
        }
        Ok(if ask.wait > 0 { Reply::Blocked } else { Reply::Nil })
    }

    fn resend(&mut self, client: u64, ask: &Ask, owner: &str) -> Answer {
        for hold in ask.keys.iter().filter_map(|key| self.hold(key, owner)) {
            if ask.limit < hold.limit {
                return Err(Error::LargerLimitHeld);
            } else if ask.keepalive && hold.cap.is_none() {
                return Err(Error::NoMaxHold);
            }
        }
        let (now, mut grant) =
            (self.now, Grant { owner: owner.as_bytes().into(), fence: u64::MAX, valid_ms: u64::MAX });
        for hold in self.holds(&ask.keys, owner) {
            extend(hold, now, ask.ttl, ask.keepalive.then_some(client));
            hold.entries.insert(ask.entry);
            (grant.fence, grant.valid_ms) =
                (grant.fence.min(hold.fence), grant.valid_ms.min(hold.sure_until(now) - now));
        }
        Ok(Reply::Grant(grant))
    }

    fn renew(&mut self, keys: &[&str], owner: &str, ttl: u64, tie: Option<u64>) -> Answer {
        let (now, holds) = (self.now, self.holds(keys, owner));
        if holds.len() < keys.len() || holds.iter().any(|hold| hold.draining) {
            return Ok(Reply::Number(0));
        } else if tie.is_some() && holds.iter().any(|hold| hold.cap.is_none()) {
            return Err(Error::NoMaxHold);
        } else if holds.iter().any(|hold| hold.cap.is_some_and(|cap| now + ttl > cap)) {
            return Ok(Reply::Number(0));
        }
        holds.into_iter().for_each(|hold| extend(hold, now, ttl, tie));
        Ok(Reply::Number(1))
    }

    fn release(&mut self, keys: &[&str], owner: &str, entry: Option<&str>) -> Answer {
        self.dismiss(|ask| {
            ask.owner.as_deref() == Some(owner)
                && ask.keys.iter().any(|key| keys.contains(key))
                && entry.is_none_or(|entry| entry == ask.entry)
        });
        let mut released = 0;
        for hold in self.holds(keys, owner) {
            let before = hold.entries.len();
            hold.entries.retain(|name| entry.is_some_and(|entry| entry != *name));
            hold.held = !hold.entries.is_empty();
            released += u64::from(hold.entries.len() < before);
        }
        Ok(Reply::Number(released))
    }

    fn convert(&mut self, client: u64, key: &str, owner: &str, limit: u32) -> Answer {
        self.no_string(key)?;
        let Place { draining, limit: old_limit, mut fence, .. } = *self.hold(key, owner).ok_or(Error::NotHeld)?;
        if draining {
            return Err(Error::Draining);
        } else if limit < old_limit {
            if self.places(key).count() > limit as usize || self.in_grace() {
                return Ok(Reply::Nil);
            }
            fence = self.new_fence(client, &[key]);
        }
        self.holds(&[key], owner).into_iter().for_each(|hold| (hold.limit, hold.fence) = (limit, fence));
        Ok(Reply::Number(fence))
    }

    fn watch(&mut self, watcher: Watcher) -> Answer {
        self.no_string(watcher.key)?;
        let met = self.is_met(watcher.key, &watcher.until);
        if met || watcher.give_up == self.now {
            return Ok(Reply::Number(met.into()));
        } else if self.no_room_to_wait(watcher.key, &None) {
            return Err(Error::TooManyWaiters);
        }
        self.watchers.push(watcher);
        Ok(Reply::Blocked)
    }

    fn break_places(&mut self, key: &str, fence: Option<u64>, drain: bool) -> Answer {
        self.no_string(key)?;
        let meant = |place: &Place| place.key == key && fence.is_none_or(|fence| fence == place.fence);
        let count = if drain {
            let holds = self.places.iter_mut().filter(|place| meant(place) && place.held);
            holds.map(|hold| hold.draining = true).count()
        } else {
            self.places.extract_if(.., |place| meant(place)).count()
        };
        Ok(Reply::Number(count as u64))
    }

    fn info(&self, key: &str) -> Answer {
        let holders: Vec<_> = self.places(key).map(|place| describe(place, self.now)).collect();
        let waiters = self.line.iter().filter(|waiter| waiter.kept_until.is_none() && waiter.ask.keys.contains(&key));
        let queue: Vec<_> = waiters
            .map(|waiter| WaiterInfo {
                owner: waiter.ask.owner.as_deref().unwrap_or("uuid").as_bytes().into(),
                limit: Limit(waiter.ask.limit),
                waited_ms: self.now - waiter.queued,
                meta: waiter.ask.meta.as_bytes().into(),
                client: caller(waiter.client).client,
            })
            .collect();
        if holders.is_empty() && queue.is_empty() {
            return self.no_string(key).map(|()| Reply::Nil);
        }
        Ok(Reply::Info(Box::new(Info { holds: holders.len(), waiters: queue.len(), holders, queue })))
    }
}

/// Whatever the hold was sure of before, it stays sure of.
fn extend(hold: &mut Place, now: u64, ttl: u64, tie: Option<u64>) {
    hold.deadline = hold.deadline.max(hold.cap.unwrap_or(u64::MAX).min(now + ttl));
    if let Some(client) = tie {
        (hold.deadline, hold.tie, hold.client) = (hold.sure_until(now), Some(ttl), client);
    }
}

fn describe(place: &Place, now: u64) -> HolderInfo {
    HolderInfo {
        owner: place.owner.as_bytes().into(),
        fence: place.fence,
        limit: Limit(place.limit),
        ttl_ms: if place.held { place.sure_until(now) } else { place.min_end } - now,
        age_ms: now - place.granted,
        meta: place.meta.as_bytes().into(),
        entries: if place.held { place.entries.len() } else { 0 },
        client: Some(caller(place.client).client),
        state: match place {
            Place { held: false, .. } => HoldState::MinHold,
            Place { draining: true, .. } => HoldState::Draining,
            Place { tie: Some(_), .. } => HoldState::KeepAlive,
            _ => HoldState::Held,
        },
    }
}
