//! Each command, as docs/commands.md words it.

use lock_engine::{Answer, Error, Grant, HoldState, HolderInfo, Info, Limit, Reply, WaiterInfo};

use super::state::{Hold, Model, Until, Waiter, Watcher};
use crate::ops::{Ask, Command};
use crate::sim::caller;

impl Model {
    pub fn execute(&mut self, client: u64, may_block: bool, command: &Command) -> Answer {
        match command {
            Command::Acquire(ask) => {
                self.acquire(client, &Ask { wait: ask.wait * u64::from(may_block), ..ask.clone() })
            }
            Command::Renew { keys, owner, fence, .. } if self.has_other_fence(keys, owner, *fence) => {
                Ok(Reply::Number(0))
            }
            Command::Check { key, owner, fence } if self.has_other_fence(&[key], owner, *fence) => Ok(Reply::Number(0)),
            Command::Exec { key, owner, fence, .. } if self.has_other_fence(&[key], owner, *fence) => {
                Err(Error::NotHeld)
            }
            Command::Renew { keys, owner, ttl, keepalive, exact, upto, .. } => {
                self.renew(keys, owner, *ttl, keepalive.then_some(client), *exact, *upto)
            }
            Command::Release { keys, owner, entry, now } => self.release(keys, owner, *entry, *now),
            Command::Check { key, owner, .. } => {
                Ok(Reply::Number(self.hold(key, owner).map_or(0, |hold| hold.sure_until(self.now) - self.now)))
            }
            Command::Exec { key, owner, release, .. } => {
                self.no_string(key)?;
                self.hold(key, owner).ok_or(Error::NotHeld)?;
                if *release { self.release(&[key], owner, None, false) } else { Ok(Reply::Number(1)) }
            }
            Command::Convert { key, owner, limit, wait } => {
                self.convert(client, key, owner, *limit, wait * u64::from(may_block))
            }
            Command::Await { key, wait, fence, after } => {
                let until = match fence {
                    None => Until::AllEnd(self.holds(key).map(|hold| hold.first_fence).collect()),
                    Some(fence) if *after => Until::After(*fence),
                    Some(fence) => Until::Ended(*fence),
                };
                self.watch(Watcher { key, client, give_up: self.now + wait * u64::from(may_block), until })
            }
            Command::Info { key } => self.info(key),
            Command::Break { key, fence, drain } => self.break_holds(key, *fence, *drain),
        }
    }

    fn no_string(&self, key: &str) -> Result<(), Error> {
        if self.strings.contains_key(key) { Err(Error::WrongType) } else { Ok(()) }
    }

    fn hold(&self, key: &str, owner: &str) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.key == key && hold.held && hold.owner == owner)
    }

    fn has_other_fence(&self, keys: &[&str], owner: &str, fence: Option<u64>) -> bool {
        let mut holds = keys.iter().filter_map(|key| self.hold(key, owner));
        fence.is_some_and(|fence| holds.any(|hold| hold.fence != fence))
    }

    fn held(&mut self, keys: &[&str], owner: &str) -> Vec<&mut Hold> {
        let meant = |hold: &&mut Hold| keys.contains(&hold.key) && hold.held && hold.owner == owner;
        self.holds.iter_mut().filter(meant).collect()
    }

    /// What `lock.max-waiters` bounds, but for the turn of `owner`.
    fn no_room_to_wait(&self, key: &str, owner: &Option<String>) -> bool {
        let waiters: Vec<_> = self.line.iter().filter(|waiter| waiter.ask.keys.contains(&key)).collect();
        let watchers = self.watchers.iter().filter(|watcher| watcher.key == key).count();
        waiters.len() + watchers >= self.settings.max_waiters
            && !waiters.iter().any(|waiter| owner.is_some() && waiter.ask.owner == *owner)
    }

    fn acquire(&mut self, client: u64, ask: &Ask) -> Answer {
        ask.keys.iter().filter(|_| !ask.legacy).try_for_each(|key| self.no_string(key))?;
        let owner = ask.owner.clone().unwrap_or_default();
        let holds = self.held(if ask.nx { &[] } else { &ask.keys }, &owner);
        if !holds.is_empty() && holds.len() < ask.keys.len() {
            return Err(Error::SomeKeysHeld);
        } else if !holds.is_empty() && holds.iter().all(|hold| !hold.draining) {
            return self.resend(client, ask, &owner);
        }
        let overlaps = |other: &Ask| {
            ask.owner.is_some() && other.owner == ask.owner && other.keys.iter().any(|key| ask.keys.contains(key))
        };
        if self.line.iter().any(|old| overlaps(&old.ask) && old.converts) {
            return Err(Error::OtherWait);
        } else if self
            .line
            .iter()
            .any(|old| overlaps(&old.ask) && old.ask.keys != ask.keys && old.reserved_until.is_none())
        {
            return Err(Error::OtherKeysAwaited);
        }
        let position = self.line.iter().position(|old| overlaps(&old.ask) && old.ask.keys == ask.keys);
        let old = position.map(|position| self.line[position].clone());
        if self.admits(ask, position.unwrap_or(self.line.len())) {
            if !self.is_full(ask) {
                self.dismiss(|old| overlaps(&old.ask));
                return self.grant(ask, client, 0);
            } else if old.as_ref().is_none_or(|old| old.reserved_until.is_some()) {
                return Err(Error::TooManyHolds);
            }
        }
        if ask.wait > 0 && ask.keys.iter().any(|key| self.no_room_to_wait(key, &ask.owner)) {
            return Err(Error::TooManyWaiters);
        }
        let refusal = self.refusal(ask, position.unwrap_or(self.line.len()), old.is_some());
        ask.keys.iter().for_each(|key| self.heal(key, ask));
        if ask.wait > 0 || old.is_some() {
            self.dismiss(|old| overlaps(&old.ask));
            let (queued, reserved_until) = (old.map_or(self.now, |old| old.queued), Some(self.now + 5000));
            let reserved_until = reserved_until.filter(|_| ask.wait == 0);
            let waiter =
                Waiter { ask: ask.clone(), converts: false, client, arrived: self.now, queued, reserved_until };
            self.line.insert(position.unwrap_or(self.line.len()), waiter);
        }
        if ask.wait > 0 { Ok(Reply::Blocked) } else { refusal }
    }

    fn resend(&mut self, client: u64, ask: &Ask, owner: &str) -> Answer {
        for hold in ask.keys.iter().filter_map(|key| self.hold(key, owner)) {
            if ask.limit < hold.limit {
                return Err(Error::LargerLimitHeld);
            } else if ask.weight > hold.weight || (ask.seats && hold.seats.is_none()) {
                return Err(Error::LighterHeld);
            } else if ask.keepalive && hold.cap.is_none() {
                return Err(Error::NoMaxHold);
            }
        }
        let (now, mut grant) =
            (self.now, Grant { owner: owner.as_bytes().into(), fence: u64::MAX, valid_ms: u64::MAX, seats: None });
        for hold in self.held(&ask.keys, owner) {
            extend(hold, now, ask.ttl, ask.keepalive.then_some(client));
            hold.entries.insert(ask.entry);
            grant.seats = hold.seats.clone().filter(|_| ask.seats);
            (grant.fence, grant.valid_ms) =
                (grant.fence.min(hold.fence), grant.valid_ms.min(hold.sure_until(now) - now));
        }
        Ok(Reply::Grant(grant))
    }

    fn renew(&mut self, keys: &[&str], owner: &str, ttl: u64, binding: Option<u64>, exact: bool, upto: bool) -> Answer {
        let (now, holds) = (self.now, self.held(keys, owner));
        if holds.len() < keys.len() || holds.iter().any(|hold| hold.draining && !upto) {
            return Ok(Reply::Number(0));
        } else if binding.is_some() && holds.iter().any(|hold| hold.cap.is_none()) {
            return Err(Error::NoMaxHold);
        } else if !upto && holds.iter().any(|hold| hold.cap.is_some_and(|cap| now + ttl > cap)) {
            return Ok(Reply::Number(0));
        }
        let renew = |hold: &mut Hold| {
            (!hold.draining).then(|| extend(hold, now, ttl, binding));
            hold.deadline = hold.deadline.min(if exact { now + ttl } else { u64::MAX });
            hold.sure_until(now) - now
        };
        Ok(Reply::Number(holds.into_iter().map(renew).min().filter(|_| upto).unwrap_or(1)))
    }

    fn release(&mut self, keys: &[&str], owner: &str, entry: Option<&str>, now: bool) -> Answer {
        self.dismiss(|Waiter { ask, converts, .. }| {
            ask.owner.as_deref() == Some(owner)
                && ask.keys.iter().any(|key| keys.contains(key))
                && entry.is_none_or(|entry| entry == ask.entry && !converts)
        });
        let mut released = 0;
        for hold in self.held(keys, owner) {
            let before = hold.entries.len();
            hold.entries.retain(|name| entry.is_some_and(|entry| entry != *name));
            hold.held = !hold.entries.is_empty();
            released += u64::from(hold.entries.len() < before);
        }
        self.holds.retain(|hold| hold.held || !(now && hold.owner == owner && keys.contains(&hold.key)));
        Ok(Reply::Number(released))
    }

    fn convert(&mut self, client: u64, key: &'static str, owner: &str, limit: u32, wait: u64) -> Answer {
        self.no_string(key)?;
        let is_own = |old: &Waiter| old.ask.owner.as_deref() == Some(owner) && old.ask.keys.contains(&key);
        let (answer, old) =
            (self.try_to_convert(client, key, owner, limit)?, self.line.iter().find(|old| is_own(old)).cloned());
        if answer.is_some() || wait == 0 {
            self.dismiss(|old| is_own(old) && old.converts);
            return Ok(answer.unwrap_or(Reply::Nil));
        } else if old.as_ref().is_some_and(|old| !old.converts && old.reserved_until.is_none()) {
            return Err(Error::OtherWait);
        } else if self.no_room_to_wait(key, &Some(owner.into())) {
            return Err(Error::TooManyWaiters);
        }
        let position = self.line.iter().position(|old| !old.converts || is_own(old)).unwrap_or(self.line.len());
        self.dismiss(is_own);
        let weight = self.hold(key, owner).unwrap().weight;
        let ask = Ask { keys: vec![key], owner: Some(owner.into()), wait, limit, weight, ..Ask::default() };
        let queued = old.filter(|old| old.converts).map_or(self.now, |old| old.queued);
        self.line
            .insert(position, Waiter { ask, converts: true, client, arrived: self.now, queued, reserved_until: None });
        Ok(Reply::Blocked)
    }

    pub fn try_to_convert(&mut self, client: u64, key: &str, owner: &str, limit: u32) -> Result<Option<Reply>, Error> {
        let Hold { draining, limit: old_limit, mut fence, weight, ref seats, .. } =
            *self.hold(key, owner).ok_or(Error::NotHeld)?;
        if draining {
            return Err(Error::Draining);
        } else if seats.is_some() {
            return Err(Error::Seated);
        } else if limit < weight {
            return Err(Error::TooHeavy(weight));
        } else if limit < old_limit {
            if self.weight(key) > limit || self.in_grace() {
                return Ok(None);
            }
            fence = self.new_fence(client, &[key]);
        }
        self.held(&[key], owner).into_iter().for_each(|hold| (hold.limit, hold.fence) = (limit, fence));
        Ok(Some(Reply::Number(fence)))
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

    fn break_holds(&mut self, key: &str, fence: Option<u64>, drain: bool) -> Answer {
        self.no_string(key)?;
        let meant = |hold: &Hold| hold.key == key && fence.is_none_or(|fence| fence == hold.fence);
        let count = if drain {
            let holds = self.holds.iter_mut().filter(|hold| meant(hold) && hold.held);
            holds.map(|hold| hold.draining = true).count()
        } else {
            self.holds.extract_if(.., |hold| meant(hold)).count()
        };
        Ok(Reply::Number(count as u64))
    }

    fn info(&self, key: &str) -> Answer {
        let holders: Vec<_> = self.holds(key).map(|hold| describe(hold, self.now)).collect();
        let waiters =
            self.line.iter().filter(|waiter| waiter.reserved_until.is_none() && waiter.ask.keys.contains(&key));
        let queue: Vec<_> = waiters
            .map(|waiter| WaiterInfo {
                owner: waiter.ask.owner.as_deref().unwrap_or("uuid").as_bytes().into(),
                limit: Limit(waiter.ask.limit),
                weight: waiter.ask.weight,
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
fn extend(hold: &mut Hold, now: u64, ttl: u64, binding: Option<u64>) {
    hold.deadline = hold.deadline.max(hold.cap.unwrap_or(u64::MAX).min(now + ttl));
    if let Some(client) = binding {
        (hold.deadline, hold.binding, hold.client) = (hold.sure_until(now), Some(ttl), client);
    }
}

fn describe(hold: &Hold, now: u64) -> HolderInfo {
    HolderInfo {
        owner: hold.owner.as_bytes().into(),
        fence: hold.fence,
        limit: Limit(hold.limit),
        weight: hold.weight,
        seats: hold.seats.clone(),
        ttl_ms: if hold.held { hold.sure_until(now) } else { hold.min_end } - now,
        age_ms: now - hold.granted,
        meta: hold.meta.as_bytes().into(),
        entries: if hold.held { hold.entries.len() } else { 0 },
        client: Some(caller(hold.client).client),
        state: match hold {
            Hold { held: false, .. } => HoldState::MinHold,
            Hold { draining: true, .. } => HoldState::Draining,
            Hold { binding: Some(_), .. } => HoldState::KeepAlive,
            _ => HoldState::Held,
        },
    }
}
