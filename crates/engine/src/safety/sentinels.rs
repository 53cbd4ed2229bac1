//! Sentinels as witnesses.
//!
//! Every 2 s each Sentinel publishes a *hello* on every node, with the address of the node that it takes for the primary.
//! A node cannot ask them anything, so it learns from the hellos both who the Sentinels are and whom they name.

use super::times::LEAD;
use crate::journal::group::{GroupFacts, REMEMBERED, names};
use crate::numbers::digest;
use crate::time::{Micros, SECOND};

/// Hellos that come closer together than this have been waiting in a socket, and may be of any age.
const LEAST_GAP: Micros = SECOND;
/// A hello was sent 2 s after the one before it, however late it is read.
const MOST_CREDIT: Micros = 3 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    /// The Sentinel's id, 40 characters.
    pub sentinel: String,
    /// The name under which it monitors the primary.
    pub group: String,
    /// The primary that it names.
    pub host: String,
    pub port: u16,
    /// It rises with each failover.
    pub epoch: u64,
}

impl Hello {
    /// From `ip,port,id,current_epoch,name,primary_host,primary_port,config_epoch`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let fields: Vec<_> = str::from_utf8(text).ok()?.splitn(9, ',').collect();
        let [_, _, sentinel, _, group, host, port, epoch] = fields[..] else { return None };
        (sentinel.len() == 40 && sentinel.is_ascii()).then_some(())?;
        let (port, epoch) = (port.parse().ok()?, epoch.parse::<u32>().ok()?.into());
        Some(Self { sentinel: sentinel.into(), group: group.into(), host: host.into(), port, epoch })
    }

    pub(super) fn address_digest(&self) -> u64 {
        digest(self.host.as_bytes(), self.port.into())
    }
}

/// Times are on the steady clock.
#[derive(Default)]
struct Sentinel {
    id: u64,
    first_heard: Micros,
    last_heard: Option<Micros>,
    /// The hello that the next one is timed from.
    previous: Option<Micros>,
    /// Its latest hello that came in time counts as sent then, and so does any that follows it at once.
    fresh_at: Option<Micros>,
    /// When it last named us for sure, and in which epoch.
    named: Option<(Micros, u64)>,
    /// It was there when this node last led, so its epochs are the ones that this node knows.
    is_familiar: bool,
}

/// A majority has named this node.
pub(super) struct Naming {
    pub at: Micros,
    /// Another node may have been named since this one last was.
    pub is_new_epoch: bool,
}

#[derive(Default)]
pub(super) struct Sentinels {
    known: Vec<Sentinel>,
    /// The most that have run at one time. Any others among the known ones have been replaced.
    count: usize,
    /// The name that is listened to, and when it was last heard. Hellos for other names are somebody else's.
    group: Option<(u64, Micros)>,
    /// The epoch in which this node last led. `None` if it will take any.
    pub epoch: Option<u64>,
    /// One has named another node in a later epoch. It may forget that, and the epoch, when it is set up anew.
    pub was_passed_over: bool,
    /// The address by which the first Sentinel knew this primary, if that is none that the node knows as its own; or 0.
    pub alias: u64,
    /// The other node that a Sentinel has named last, for the error's text.
    pub rival: Option<String>,
}

impl Sentinels {
    pub fn count(&self) -> usize {
        self.count
    }

    /// A full set counts too, so that Sentinels which were all replaced at once can name a primary.
    pub fn needed(&self) -> usize {
        (self.known.len().max(self.count) / 2 + 1).min(self.count)
    }

    /// False if the hello is ignored.
    pub fn hear(&mut self, hello: &Hello, names_us: bool, is_primary: bool, at: Micros) -> bool {
        let (id, group) = (digest(hello.sentinel.as_bytes(), 0), digest(hello.group.as_bytes(), 0));
        let position = self.known.iter().position(|sentinel| sentinel.id == id);
        let is_other_group = self.group.is_some_and(|(ours, heard)| ours != group && at < heard + LEAD);
        if is_other_group || (is_primary && !names_us && position.is_none() && self.count > 0) {
            return false;
        }
        self.group = Some((group, at));
        let position = position.unwrap_or_else(|| self.add(id, at));
        let sentinel = &mut self.known[position];
        sentinel.last_heard = Some(at);
        match sentinel.previous {
            Some(previous) if at < previous + LEAST_GAP => {}
            Some(previous) if at <= previous + LEAD => {
                (sentinel.previous, sentinel.fresh_at) = (Some(at), Some(at.min(previous + MOST_CREDIT)));
            }
            _ => sentinel.previous = Some(at),
        }
        sentinel.named = sentinel.fresh_at.filter(|_| names_us).map(|fresh_at| (fresh_at, hello.epoch));
        self.was_passed_over |= is_primary && !names_us && self.epoch.is_some_and(|own| own < hello.epoch);
        self.rival = (!names_us).then(|| format!("{}:{}", hello.host.escape_debug(), hello.port));
        let newest = self.known.iter().map(|sentinel| sentinel.first_heard).max();
        self.count = self.count.max(self.known.iter().filter(|sentinel| sentinel.last_heard >= newest).count());
        true
    }

    fn add(&mut self, id: u64, at: Micros) -> usize {
        if self.known.len() == REMEMBERED {
            self.drop_most_silent(Micros::MAX);
        }
        self.known.push(Sentinel { id, first_heard: at, ..Sentinel::default() });
        self.known.len() - 1
    }

    /// The times at which those that name us have done so, latest first, and their epoch.
    pub fn namings(&self, steady: Micros) -> (Vec<Micros>, u64) {
        let fresh = || self.known.iter().filter_map(|sentinel| sentinel.named).filter(|(at, _)| steady < at + LEAD);
        let epoch = fresh().map(|(_, epoch)| epoch).max().unwrap_or(0);
        let mut times: Vec<_> = fresh().filter(|&(_, other)| other == epoch).map(|(at, _)| at).collect();
        times.sort_unstable_by(|a, b| b.cmp(a));
        (times, epoch)
    }

    /// `has_lapsed` says that this node has been without a lead.
    pub fn take_naming(&mut self, has_lapsed: bool, steady: Micros) -> Option<Naming> {
        let (times, epoch) = self.namings(steady);
        let at = *times.get(self.needed().checked_sub(1)?)?;
        let names_us = |sentinel: &Sentinel| sentinel.named.is_some_and(|(at, _)| steady < at + LEAD);
        // Sentinels that were set up anew start from epoch 0 again, whatever happened before.
        let are_strangers = has_lapsed
            && self.known.iter().any(|sentinel| sentinel.is_familiar)
            && !self.known.iter().any(|sentinel| sentinel.is_familiar && names_us(sentinel));
        self.known.iter_mut().for_each(|sentinel| sentinel.is_familiar |= names_us(sentinel));
        let was_replaced = has_lapsed && std::mem::take(&mut self.was_passed_over);
        let is_new_epoch = self.epoch.replace(epoch).is_some_and(|last| last != epoch || are_strangers || was_replaced);
        self.was_passed_over &= !is_new_epoch;
        Some(Naming { at, is_new_epoch })
    }

    /// Forgets silent Sentinels that others have replaced. Only a node that leads, or follows one that does, may.
    pub fn tidy(&mut self, steady: Micros) {
        // A new Sentinel that starts before the old one stops leaves an even count. A majority of one less still leaves
        // the others no majority.
        let odd = if self.count > 2 { (self.count - 1) | 1 } else { self.count };
        while self.known.len() > odd && self.drop_most_silent(steady) {
            self.count = self.count.min(self.known.len());
        }
    }

    /// On a replica: its primary, which leads, counts so many.
    pub fn follow(&mut self, count: usize, steady: Micros) {
        while self.known.len() > count && self.drop_most_silent(steady) {}
        self.count = count.max(self.count.min(self.known.len()));
    }

    pub fn forget_silent(&mut self, steady: Micros) {
        while self.drop_most_silent(steady) {}
        self.count = self.known.len();
    }

    fn drop_most_silent(&mut self, steady: Micros) -> bool {
        let heard = |sentinel: &Sentinel| sentinel.last_heard.unwrap_or(sentinel.first_heard);
        let silent = self.known.iter().enumerate().filter(|(_, sentinel)| heard(sentinel) + LEAD < steady);
        let position = silent.min_by_key(|(_, sentinel)| heard(sentinel)).map(|(position, _)| position);
        position.map(|position| self.known.remove(position)).is_some()
    }

    pub fn forget_namings(&mut self) {
        self.known.iter_mut().for_each(|sentinel| sentinel.named = None);
    }

    pub fn save(&self, facts: &mut GroupFacts) {
        (facts.epoch, facts.alias, facts.sentinel_count) = (self.epoch, self.alias, self.count as u64);
        facts.was_passed_over = self.was_passed_over;
        facts.sentinels = names(self.known.iter().map(|sentinel| sentinel.id));
    }

    pub fn restore(&mut self, facts: &GroupFacts, steady: Micros) {
        let restored = |id| Sentinel { id, first_heard: steady, is_familiar: true, ..Sentinel::default() };
        let known = facts.sentinels.into_iter().filter(|&id| id != 0).map(restored).collect();
        *self = Self {
            known,
            count: facts.sentinel_count as usize,
            epoch: facts.epoch,
            alias: facts.alias,
            was_passed_over: facts.was_passed_over,
            ..Self::default()
        };
    }
}
