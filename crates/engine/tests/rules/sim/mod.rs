//! A primary and its replica on a virtual clock. Every step checks that the replica has rebuilt the primary's locks.

mod keyspace;

use std::cell::RefMut;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use lock_engine::parse::{Args, Exec, PARSERS, PlainAcquire};
use lock_engine::safety::{Link, Report};
use lock_engine::{Answer, Caller, ClientId, Engine, Key, Lock, Micros, Notice, Now, Reply, Settings, encoding};

use keyspace::{Effect, Keyspace, State};
pub use keyspace::{Value, snapshot};

/// Where the two clocks start: far apart, so that mixing them up shows.
pub const START: Micros = 1_000_000_000;
pub const STEADY_START: Micros = 7000;

/// A budget that no test exhausts.
pub const NO_SLICES: usize = 1 << 40;

/// `name` is in database 0, `3/name` in database 3.
pub fn key(name: &str) -> Key {
    let (db, name) = name.split_once('/').unwrap_or(("0", name));
    Key::new(db.parse().unwrap(), name.as_bytes())
}

pub fn caller(client: u64) -> Caller {
    Caller { client: ClientId::new(client).unwrap(), slip: None, may_block: true, is_atomic: false, in_script: false }
}

/// Of a primary with one replica, which has acknowledged so much, or with none.
pub fn report(offset: u64, acked: Option<u64>) -> Report {
    let link = |acked| Link { address: (Default::default(), 6380), acked, has_answered: false };
    Report { offset, links: acked.map(link).into_iter().collect(), ..Report::default() }
}

fn bytes<'a>(words: &[&'a str]) -> Vec<&'a [u8]> {
    words.iter().map(|word| word.as_bytes()).collect()
}

struct Node {
    engine: Engine,
    keyspace: Keyspace,
}

impl Node {
    fn new(settings: Settings) -> Self {
        Self { engine: Engine::new(settings), keyspace: Keyspace::default() }
    }

    fn take_notices(&mut self, now: Now) {
        let notices = mem::take(&mut self.keyspace.0.borrow_mut().notices);
        notices.into_iter().for_each(|notice| self.engine.handle_notice(notice, now));
    }

    /// Loads another node's keys, as from an RDB.
    fn load(&mut self, other: &Self, now: Now) {
        self.engine.handle_notice(Notice::Flushed(None), now);
        let mut values = other.keyspace.0.borrow().values.clone();
        for (key, value) in &mut values {
            if let Value::Lock(lock) = value {
                snapshot(&mem::take(lock)).iter().for_each(|batch| encoding::load_hold(lock, batch).unwrap());
                self.engine.handle_notice(Notice::arrived(key.clone(), lock), now);
            }
        }
        self.keyspace.0.borrow_mut().values = values;
    }

    fn contents(&self) -> Vec<(Key, Option<u64>, Vec<Vec<u8>>)> {
        let stored = |value: &Value| if let Value::Lock(lock) = value { snapshot(lock) } else { Vec::new() };
        let state = self.keyspace.0.borrow();
        state.values.iter().map(|(key, value)| (key.clone(), value.expiry_ms(), stored(value))).collect()
    }
}

pub struct Sim {
    primary: Node,
    replica: Node,
    pub now: Now,
    /// The database that commands are sent to.
    pub db: u32,
    pub blocked: BTreeSet<u64>,
    /// What blocked clients were told, in order, and when.
    pub answers: Vec<(u64, Answer, Now)>,
    /// Every batch that was replicated.
    pub replicated: Vec<Vec<u8>>,
    /// Comparing costs time in proportion to the keyspace, so large tests switch it off while they fill it.
    pub compare_replica: bool,
    /// The primary's offset, and how much of it the replica has acknowledged.
    offsets: (u64, u64),
}

impl Sim {
    pub fn new(settings: Settings) -> Self {
        let (primary, replica, now) =
            (Node::new(settings), Node::new(settings), Now { wall: START, steady: STEADY_START });
        replica.keyspace.0.borrow_mut().replica = true;
        let (blocked, answers, replicated) = Default::default();
        let mut sim =
            Self { primary, replica, now, db: 0, blocked, answers, replicated, compare_replica: true, offsets: (0, 0) };
        sim.notice(Notice::Promoted);
        sim
    }

    pub fn engine(&mut self) -> &mut Engine {
        &mut self.primary.engine
    }

    /// On both nodes.
    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.engine().settings();
        change(&mut settings);
        self.replica.engine.handle_notice(Notice::Configured(settings), self.now);
        self.notice(Notice::Configured(settings));
    }

    pub fn server(&self) -> RefMut<'_, State> {
        let mut state = self.primary.keyspace.0.borrow_mut();
        state.now = self.now;
        state
    }

    /// `words` is a whole command, such as `LOCK.CHECK k a`. Of `LOCK.EXEC` only the guard and the release run.
    pub fn send(&mut self, caller: Caller, words: &[&str]) -> Answer {
        self.send_bytes(caller, words[0], &bytes(&words[1..]))
    }

    pub fn send_bytes(&mut self, caller: Caller, command: &str, args: &[&[u8]]) -> Answer {
        assert!(!self.blocked.contains(&caller.client.get()), "client {} is blocked", caller.client);
        drop(self.server());
        let answer = self.execute(false, caller, command, args);
        if answer == Ok(Reply::Blocked) {
            self.blocked.insert(caller.client.get());
        }
        self.follow_up();
        answer
    }

    /// Words are split at each space.
    pub fn call(&mut self, client: u64, line: &str) -> Answer {
        self.send(caller(client), &line.split(' ').collect::<Vec<_>>())
    }

    pub fn ask_replica(&mut self, words: &[&str]) -> Answer {
        self.replica.keyspace.0.borrow_mut().now = self.now;
        self.execute(true, caller(1), words[0], &bytes(&words[1..]))
    }

    /// As in the module, the fast path is tried first.
    fn execute(&mut self, on_replica: bool, caller: Caller, command: &str, args: &[&[u8]]) -> Answer {
        let Node { engine, keyspace } = if on_replica { &mut self.replica } else { &mut self.primary };
        let (db, now, max_ttl_ms) = (self.db, self.now, engine.settings().max_ttl_ms);
        let words = Args::new(args, db, max_ttl_ms);
        let in_full =
            |engine: &mut Engine, caller, request| engine.handle_command(&mut keyspace.clone(), now, caller, &request);
        let release_fast =
            |engine: &mut Engine| engine.fast_path(&mut keyspace.clone(), db, now.wall).release(args[0], args[1]);
        match command {
            "LOCK.EXEC" => {
                let (exec, caller) = (Exec::parse(words)?, Caller { may_block: false, ..caller });
                in_full(engine, caller, exec.guard())?;
                let release = exec.release().filter(|_| !release_fast(engine));
                return release.map_or(Ok(Reply::Number(1)), |release| in_full(engine, caller, release));
            }
            "LOCK.RELEASE" if args.len() == 2 && release_fast(engine) => return Ok(Reply::Number(1)),
            "LOCK.ACQUIRE" => {
                if let Some(plain) = PlainAcquire::parse(args, max_ttl_ms)
                    && let Some(grant) =
                        engine
                            .fast_path(&mut keyspace.clone(), db, now.wall)
                            .acquire(caller.client, plain, || now.steady)
                {
                    return Ok(Reply::Grant(grant));
                }
            }
            _ => {}
        }
        let (_, parse) = PARSERS.iter().find(|(name, _)| command == format!("LOCK.{name}")).expect("a lock command");
        in_full(engine, caller, parse(words)?)
    }

    pub fn notice(&mut self, notice: Notice) {
        self.primary.engine.handle_notice(notice, self.now);
        self.follow_up();
    }

    pub fn disconnect(&mut self, client: u64) {
        self.blocked.remove(&client);
        self.notice(Notice::Disconnected(caller(client).client));
    }

    /// Two turns of a confirming primary: the second has the replica's answer to the first.
    pub fn report(&mut self, is_online: bool, acknowledges: bool) {
        self.report_turns(2, is_online, acknowledges);
    }

    pub fn report_turns(&mut self, turns: usize, is_online: bool, acknowledges: bool) {
        for _ in 0..turns {
            self.offsets = (self.offsets.0 + 1, if acknowledges { self.offsets.0 } else { self.offsets.1 });
            self.primary.engine.handle_report(
                report(self.offsets.0, is_online.then_some(self.offsets.1)),
                true,
                self.now,
            );
            if acknowledges && let Some(offset) = self.answer_roll_call(self.offsets.0) {
                self.offsets = (offset + 1, offset);
            }
        }
        self.follow_up();
    }

    /// If a roll call is due, it is streamed after `offset`, and the replica answers. Gives the offset of that answer.
    pub fn answer_roll_call(&mut self, offset: u64) -> Option<u64> {
        let engine = &mut self.primary.engine;
        let count = engine.poll_roll_call(self.now.steady) as u64;
        let last = (offset + 1..=offset + count).filter(|&offset| engine.handle_question(offset).is_some()).max()?;
        engine.handle_report(report(last + 1, Some(last)), false, self.now);
        Some(last)
    }

    /// Begins a sync of the journal, if one is wanted, and gives what ends it.
    pub fn begin_sync(&mut self) -> Option<Notice> {
        self.primary.engine.poll_sync().map(Notice::Synced)
    }

    /// `CLIENT UNBLOCK`.
    pub fn interrupt(&mut self, client: u64) -> Answer {
        assert!(self.blocked.remove(&client));
        drop(self.server());
        let answer = self.primary.engine.handle_interrupt(&mut self.primary.keyspace, self.now, caller(client).client);
        self.follow_up();
        answer
    }

    pub fn set(&mut self, key: &Key, value: Option<Value>) {
        self.server().set(key, value);
        self.follow_up();
    }

    /// The lock under a key, unless the key has expired.
    pub fn lock(&self, key: &Key) -> Option<Lock> {
        let state = self.server();
        let Some(Value::Lock(lock)) = state.values.get(key).filter(|_| !state.has_expired(key)) else { return None };
        Some(lock.clone())
    }

    pub fn flush(&mut self, only: Option<u32>) {
        self.relocate(|db| only.is_some_and(|only| only != db).then_some(db), || Notice::Flushed(only));
    }

    pub fn swap(&mut self, a: u32, b: u32) {
        self.relocate(|db| Some(if db == a || db == b { a + b - db } else { db }), || Notice::Swapped(a, b));
    }

    fn relocate(&mut self, fate: impl Fn(u32) -> Option<u32>, notice: impl Fn() -> Notice) {
        for node in [&mut self.primary, &mut self.replica] {
            let values = &mut node.keyspace.0.borrow_mut().values;
            let moved = |(key, value): (Key, Value)| Some((Key { db: fate(key.db)?, ..key }, value));
            *values = mem::take(values).into_iter().filter_map(moved).collect();
            node.engine.handle_notice(notice(), self.now);
        }
        self.follow_up();
    }

    /// Saves, stops and starts again. Every connection is lost.
    pub fn restart(&mut self) {
        let mut node = Node::new(self.engine().settings());
        node.load(&self.primary, self.now);
        node.engine.handle_notice(Notice::FenceLoaded(self.primary.engine.last_fence()), self.now);
        self.primary = node;
        self.blocked.clear();
        self.notice(Notice::Promoted);
    }

    /// The two nodes change roles, and nothing is lost.
    pub fn fail_over(&mut self) {
        self.notice(Notice::Demoted);
        mem::swap(&mut self.primary, &mut self.replica);
        self.server().replica = false;
        let mut old = self.replica.keyspace.0.borrow_mut();
        (old.replica, old.paused, old.moved) = (true, false, BTreeSet::new());
        drop(old);
        self.notice(Notice::Promoted);
    }

    /// Moves both clocks on, with no timer firing.
    pub fn jump(&mut self, time: Micros) {
        self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
    }

    /// Moves both clocks on, and fires the timer exactly when the engine asks for it.
    pub fn advance(&mut self, time: Micros) {
        let (end, mut ticks_at_once) = (self.now.steady + time, 0);
        while let Some(delay) = self.next_tick().filter(|delay| self.now.steady + delay <= end) {
            ticks_at_once = if delay == 0 { ticks_at_once + 1 } else { 0 };
            assert!(ticks_at_once < 10_000, "the timer spins");
            self.jump(delay);
            self.tick();
        }
        self.jump(end - self.now.steady);
    }

    pub fn next_tick(&self) -> Option<Micros> {
        self.primary.engine.poll_timeout(self.now).filter(|_| !self.primary.engine.is_idle())
    }

    pub fn tick(&mut self) {
        drop(self.server());
        self.primary.engine.handle_timeout(&mut self.primary.keyspace, self.now);
        self.follow_up();
    }

    pub fn statistics(&self) -> BTreeMap<&'static str, u64> {
        self.primary.engine.statistics(self.now).into_iter().collect()
    }

    /// Waits until every wait and lease is over, and checks that nothing is left behind.
    pub fn assert_drains(&mut self, longest: Micros) {
        self.advance(longest);
        assert_eq!(self.blocked, BTreeSet::new(), "clients are still blocked");
        assert_eq!(self.next_tick(), None, "the timer still runs");
        let keys: Vec<_> = self.server().values.keys().cloned().collect();
        for key in keys {
            assert!(self.lock(&key).is_none(), "{key:?} outlives its holds");
            self.set(&key, None);
        }
        self.advance(0);
        assert!(self.primary.engine.is_idle() && !self.primary.engine.has_legacy_waiters());
        let statistics = self.statistics();
        for name in
            ["waiters", "kept_places", "awaits", "queued", "keepalives", "inboxes", "inbox_pending", "inbox_unread"]
        {
            assert_eq!(statistics[name], 0, "{name} are left");
        }
    }

    pub fn follow_up(&mut self) {
        // As the module does, leave out what the engine says it does not need.
        let needed = self.primary.engine.has_legacy_waiters();
        self.server().notices.retain(|notice| needed || !matches!(notice, Notice::Touched(_)));
        self.primary.take_notices(self.now);
        while !self.primary.engine.is_idle()
            && let Some((client, answer)) = self.primary.engine.poll_answer(self.now.steady)
        {
            assert!(self.blocked.remove(&client.get()), "client {client} is not waiting for {answer:?}");
            self.answers.push((client.get(), answer, self.now));
        }
        let stream = mem::take(&mut self.server().stream);
        let compare = self.compare_replica && !stream.is_empty();
        stream.into_iter().for_each(|effect| self.replay(effect));
        if compare {
            assert_eq!(self.replica.contents(), self.primary.contents(), "the replica has diverged");
        }
    }

    fn replay(&mut self, effect: Effect) {
        let Node { engine, keyspace } = &mut self.replica;
        keyspace.0.borrow_mut().now = self.now;
        match effect {
            Effect::Set(key, value) => keyspace.0.borrow_mut().set(&key, value),
            Effect::Apply(key, batch) => {
                self.replicated.push(batch.clone());
                engine.handle_batch(keyspace, &key, &batch, Some(self.now.wall)).unwrap();
            }
            Effect::LastRelease(key, owner) => engine.handle_last_release(keyspace, &key, &owner, Some(self.now.wall)),
        }
        keyspace.0.borrow_mut().stream.clear();
        self.replica.take_notices(self.now);
    }
}
