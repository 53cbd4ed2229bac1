//! One server: the engine, told of events in the order in which the module tells it.

use std::collections::BTreeMap;
use std::mem;

use lock_engine::journal::{Facts, Found};
use lock_engine::parse::{self, Args};
use lock_engine::safety::JournalState;
use lock_engine::{Answer, Caller, ClientId, Engine, Key, Lock, Micros, Notice, Now, Settings};

use super::keyspace::Keyspace;

#[derive(Clone)]
pub enum Write {
    Batch(Key, Vec<u8>),
    Beat(Vec<u8>),
}

/// A link, as its primary has it. It lingers there after the replica has left, until the primary notices.
pub struct Wire {
    pub replica: usize,
    pub is_open: bool,
    pub acked: u64,
}

/// What a restart finds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disk {
    Whole,
    PowerLost,
    Empty,
}

type Journal = (BTreeMap<Key, Lock>, Facts);

pub struct Node {
    pub engine: Engine,
    pub keyspace: Keyspace,
    /// Each write with a number that no other has. An offset is a number of writes.
    pub stream: Vec<(u64, Write)>,
    pub wires: Vec<Wire>,
    /// The node that it is told to follow.
    pub primary: usize,
    /// What is on the disk.
    synced: Journal,
    /// The journal of a replica that has restarted, and has followed nobody since.
    unread: Option<(Found, Journal)>,
    pub stalled_until: Micros,
    /// Changes with each restart and each change of role.
    pub life: u64,
}

impl Node {
    pub fn new(settings: Settings, is_primary: bool, now: Now) -> Self {
        let mut node = Self {
            engine: Engine::new(settings),
            keyspace: Keyspace { is_primary, ..Keyspace::default() },
            stream: Vec::new(),
            wires: Vec::new(),
            primary: 0,
            synced: Journal::default(),
            unread: None,
            stalled_until: 0,
            life: 0,
        };
        node.restart(Disk::Empty, now);
        node
    }

    pub fn is_primary(&self) -> bool {
        self.keyspace.is_primary
    }

    pub fn offset(&self) -> u64 {
        self.stream.len() as u64
    }

    pub fn notice(&mut self, notice: Notice, now: Now) {
        self.engine.handle_notice(notice, now);
    }

    pub fn field(&self, name: &str, now: Now) -> u64 {
        self.engine.statistics(now).into_iter().find(|(field, _)| *field == name).expect("a field").1
    }

    fn journal(&self, now: Now) -> Journal {
        (self.keyspace.locks.clone(), self.engine.facts(now.steady))
    }

    pub fn sync(&mut self, now: Now) {
        if self.unread.is_none() {
            self.synced = self.journal(now);
        }
    }

    pub fn sync_if_asked(&mut self, now: Now) {
        if let Some(ticket) = self.engine.poll_sync() {
            self.sync(now);
            self.notice(Notice::Synced(ticket), now);
        }
    }

    /// It comes back in the role that it had, with no RDB.
    pub fn restart(&mut self, disk: Disk, now: Now) {
        let (found, journal) = match (disk, self.unread.take()) {
            (Disk::Empty, _) => (Found::Nothing, Journal::default()),
            (Disk::PowerLost, _) => (Found::WhatWasSynced, self.synced.clone()),
            (Disk::Whole, unread) => unread.unwrap_or_else(|| (Found::Everything, self.journal(now))),
        };
        self.engine = Engine::new(self.engine.settings());
        (self.keyspace.locks, self.stream, self.wires) = Default::default();
        self.life += 1;
        self.notice(Notice::Journal(JournalState::Starting), now);
        self.notice(Notice::Loading, now);
        if self.is_primary() {
            self.notice(Notice::Promoted, now);
            self.recover(found, journal, now);
        } else {
            self.notice(Notice::Remembered(found, Box::new(journal.1)), now);
            self.unread = Some((found, journal));
        }
    }

    fn recover(&mut self, found: Found, (locks, facts): Journal, now: Now) {
        self.notice(Notice::Recovered(found, Box::new(facts)), now);
        self.notice(Notice::Journal(JournalState::Sound), now);
        self.load(locks, now);
    }

    fn load(&mut self, locks: BTreeMap<Key, Lock>, now: Now) {
        locks.iter().for_each(|(key, lock)| self.notice(Notice::arrived(key.clone(), lock), now));
        self.keyspace.locks = locks;
        self.sync(now);
    }

    /// Gives the wall time at which the last long hold ends that it has lost by that.
    pub fn sync_in_full(&mut self, locks: BTreeMap<Key, Lock>, now: Now) -> Micros {
        let old = self.unread.take().map_or_else(|| mem::take(&mut self.keyspace.locks), |(_, (locks, _))| locks);
        let lost_of = |(key, lock): (&Key, &Lock)| {
            let is_kept = |&(fence, until): &(u64, Micros)| {
                locks.get(key).is_some_and(|new| new.promised_until(fence, now.wall) >= until)
            };
            lock.promises(now.wall).filter(|promise| !is_kept(promise)).map(|(_, until)| until).max()
        };
        let lost = old.iter().filter_map(lost_of).filter(|&until| until > now.wall + self.engine.grace()).max();
        self.notice(Notice::Flushed(None), now);
        self.notice(Notice::Loading, now);
        self.notice(Notice::Journal(JournalState::Sound), now);
        self.load(locks, now);
        lost.unwrap_or(0)
    }

    pub fn promote(&mut self, now: Now) {
        self.keyspace.is_primary = true;
        self.life += 1;
        self.notice(Notice::PrimaryLink { is_up: false }, now);
        self.notice(Notice::Promoted, now);
        if let Some((found, (locks, facts))) = self.unread.take() {
            self.recover(found, (locks, Facts { was_replica: true, ..facts }), now);
        }
    }

    pub fn demote(&mut self, now: Now) {
        self.keyspace.is_primary = false;
        self.life += 1;
        self.wires.clear();
        self.notice(Notice::Demoted, now);
    }

    pub fn call(&mut self, client: ClientId, line: &str, now: Now) -> Answer {
        let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        let args = Args::new(&words[1..], 0, self.engine.settings().max_ttl_ms);
        let request = match words[0] {
            b"ACQUIRE" => parse::acquire::<false>(args),
            b"RENEW" => parse::renew::<false>(args),
            b"RELEASE" => parse::release::<false>(args),
            b"CONVERT" => parse::convert(args),
            b"CHECK" => parse::check(args),
            _ => parse::resume(args),
        };
        let caller = Caller { client, slip: None, may_block: true, is_atomic: false, in_script: false };
        self.engine.handle_command(&mut self.keyspace, now, caller, &request.expect("a request"))
    }
}
