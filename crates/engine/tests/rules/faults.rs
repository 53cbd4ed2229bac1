//! When timers are late, writes pause, slots move and servers change roles, the model no longer fixes each answer.
//! What clients were promised must hold all the same.

use std::collections::BTreeMap;

use lock_engine::{Answer, Caller, Key, Micros, Notice, Now, Reply, Settings};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::ops::{self, Command, Connections, Op};
use crate::sim::{NO_SLICES, Sim, Value, caller, key};

#[derive(Clone, Debug)]
enum Event {
    Ops(Vec<Op>),
    /// Time passes, to the microsecond, and no timer fires.
    Stall(Micros),
    Tick,
    Recheck,
    Pause(Micros),
    MoveSlot(&'static str),
    Flush,
    SwapAndBack,
    Restart,
    FailOver,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        80 => ops::burst().prop_map(Event::Ops),
        12 => (0..40_000u64).prop_map(Event::Stall),
        4 => Just(Event::Tick),
        3 => Just(Event::Recheck),
        2 => (0..60_000u64).prop_map(Event::Pause),
        1 => ops::key().prop_map(Event::MoveSlot),
        1 => Just(Event::Flush),
        1 => Just(Event::SwapAndBack),
        1 => Just(Event::Restart),
        1 => Just(Event::FailOver),
    ]
}

struct Promise {
    fence: u64,
    limit: u32,
    weight: u32,
    until: Micros,
}

struct Trial {
    sim: Sim,
    connections: Connections,
    last: Command,
    /// What each blocked client asked, and when.
    pending: BTreeMap<u64, (Command, Now)>,
    promises: BTreeMap<(&'static str, String), Promise>,
    fences: Vec<u64>,
}

impl Trial {
    fn happen(&mut self, event: Event) {
        match event {
            Event::Ops(ops) => ops.into_iter().for_each(|op| self.run(op)),
            Event::Stall(time) => self.sim.jump(time),
            Event::Tick => self.sim.tick(),
            Event::Recheck => self.sim.notice(Notice::Tick),
            Event::Pause(time) => {
                self.sim.server().paused = true;
                self.run(Op::Disconnect(0));
                self.sim.advance(time);
                self.sim.server().paused = false;
            }
            Event::MoveSlot(name) => {
                self.sim.server().moved.insert(key(name));
                // The first may only finish a round that a pause has held up.
                for _ in 0..2 {
                    self.sim.notice(Notice::Tick);
                    self.sim.advance(10_000);
                }
                self.sim.server().moved.clear();
                let (watched, asked) =
                    (|key: &&str| *key == name, self.sim.blocked.iter().map(|id| &self.pending[id].0));
                for command in asked {
                    let stuck = matches!(command, Command::Acquire(ask) if ask.keys.iter().any(watched))
                        || matches!(command, Command::Await { key, .. } | Command::Convert { key, .. } if watched(key));
                    assert!(!stuck, "{command:?} still waits for a slot that has moved");
                }
            }
            Event::Flush => {
                self.sim.flush(Some(0));
                self.promises.clear();
            }
            Event::SwapAndBack => (0..2).for_each(|_| self.sim.swap(0, 1)),
            Event::Restart => self.sim.restart(),
            Event::FailOver => {
                self.sim.fail_over();
                assert!(self.sim.blocked.is_empty(), "a replica still has waiters");
            }
        }
        self.check();
    }

    fn run(&mut self, op: Op) {
        match op {
            Op::Send { connection, command, may_block } => {
                let client = self.connections.pick(connection, |id| self.sim.blocked.contains(id));
                self.last = command.with_fences(&self.fences);
                self.send(Caller { may_block, ..caller(client) });
            }
            Op::Resend => {
                let client = self.connections.open();
                self.send(caller(client));
            }
            Op::Advance(ms) => self.sim.advance(ms * 1000),
            Op::Disconnect(connection) => self.sim.disconnect(self.connections.close(connection)),
            Op::Delete(name) => self.overwrite(name, None),
            Op::SetString(name, ttl) => {
                let expiry_ms = ttl.map(|ttl| self.sim.now.wall / 1000 + ttl);
                self.overwrite(name, Some(Value::String { expiry_ms }));
            }
        }
        self.check();
    }

    fn overwrite(&mut self, name: &str, value: Option<Value>) {
        self.sim.set(&key(name), value);
        self.promises.retain(|(key, _), _| *key != name);
    }

    fn send(&mut self, caller: Caller) {
        let (command, now) = (self.last.clone(), self.sim.now);
        let answer = self.sim.send(caller, &command.line().split(' ').collect::<Vec<_>>());
        // A late timer's grants come before the command, and the command may end them.
        self.take_answers(Some((&command, &answer)));
        if answer == Ok(Reply::Blocked) {
            self.pending.insert(caller.client.get(), (command, now));
        }
    }

    fn take_answers(&mut self, direct: Option<(&Command, &Answer)>) {
        let floor = self.fences.iter().copied().max().unwrap_or(0);
        for (client, answer, _) in std::mem::take(&mut self.sim.answers) {
            let (command, sent) = self.pending.remove(&client).unwrap_or_else(|| (self.last.clone(), self.sim.now));
            if let Ok(Reply::Grant(grant)) = &answer {
                assert!(grant.fence > floor && !self.fences.contains(&grant.fence), "fence {} is stale", grant.fence);
            }
            self.record(&command, &answer, sent);
        }
        if let Some((command, answer)) = direct {
            self.record(command, answer, self.sim.now);
        }
    }

    fn record(&mut self, command: &Command, answer: &Answer, sent: Now) {
        let promises = &mut self.promises;
        let mut extend = |key, owner: &String, ms: u64| {
            let promise = promises.get_mut(&(key, owner.clone()));
            promise.into_iter().for_each(|promise| promise.until = promise.until.max(sent.wall + ms * 1000));
        };
        match (command, answer) {
            (Command::Acquire(ask), Ok(Reply::Grant(grant))) => {
                let (fence, until) = (grant.fence, sent.wall + grant.valid_ms * 1000);
                let resent = self.fences.contains(&fence);
                assert!(resent || self.fences.iter().all(|&old| old < fence || old >= sent.wall), "{fence} is stale");
                self.fences.push(fence);
                for key in &ask.keys {
                    let name = (*key, grant.owner.escape_ascii().to_string());
                    match promises.get_mut(&name).filter(|_| resent) {
                        Some(promise) => promise.until = promise.until.max(until),
                        None => {
                            promises.insert(name, Promise { fence, limit: ask.limit, weight: ask.weight, until });
                        }
                    }
                }
            }
            (Command::Renew { keys, owner, ttl, exact, upto, .. }, Ok(Reply::Number(ms @ 1..))) => {
                for key in keys {
                    extend(
                        key,
                        owner,
                        if !upto {
                            *ttl
                        } else if *ms > 1 {
                            *ms
                        } else {
                            0
                        },
                    );
                }
                let shortened =
                    promises.iter_mut().filter(|((key, holder), _)| *exact && keys.contains(key) && holder == owner);
                shortened.for_each(|(_, promise)| promise.until = promise.until.min(sent.wall + ttl * 1000));
            }
            // The last millisecond is rounded up.
            (Command::Check { key, owner, .. }, Ok(Reply::Number(ms @ 2..))) => extend(key, owner, *ms),
            (Command::Convert { key, owner, limit, .. }, Ok(Reply::Number(fence))) => {
                self.fences.push(*fence);
                let promise = promises.get_mut(&(key, owner.clone()));
                promise.into_iter().for_each(|promise| (promise.limit, promise.fence) = (*limit, *fence));
            }
            (Command::Release { keys, owner, .. }, Ok(_)) => {
                promises.retain(|(key, holder), _| !(keys.contains(key) && holder == owner));
            }
            (Command::Exec { key, owner, release: true, .. }, Ok(_)) => drop(promises.remove(&(key, owner.clone()))),
            (Command::Break { key, fence, drain: false }, Ok(_)) => {
                promises.retain(|(held, _), promise| held != key || fence.is_some_and(|fence| fence != promise.fence));
            }
            _ => {}
        }
    }

    fn check(&mut self) {
        self.take_answers(None);
        let now = self.sim.now.wall;
        let live: Vec<_> = self.promises.iter().filter(|(_, promise)| promise.until > now).collect();
        for ((name, owner), promise) in &live {
            let holds: u32 = live.iter().filter(|((other, _), _)| other == name).map(|(_, it)| it.weight).sum();
            assert!(holds <= promise.limit, "{holds} hold {name}, and {owner} has limit {}", promise.limit);
            let left = self.sim.send(caller(u64::MAX), &["LOCK.CHECK", name, owner]);
            let promised = ((promise.until - now) / 1000).max(1);
            assert!(matches!(left, Ok(Reply::Number(ms)) if ms >= promised), "{owner} has {left:?} of {promised} ms");
        }
        let keys: Vec<Key> = self.sim.server().values.keys().cloned().collect();
        for key in keys {
            let (Some(lock), now) = (self.sim.lock(&key), self.sim.now) else { continue };
            assert_eq!(self.sim.engine().vet(&lock, now), Ok(()), "a stored lock breaks the one rule");
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn promises_hold_under_faults_and_then_every_queue_drains(events in vec(event(), 1..150)) {
        let (sim, last) = (Sim::new(Settings { slice: NO_SLICES, ..Settings::DEFAULT }), Command::Info { key: "a" });
        let (pending, promises, fences) = Default::default();
        let mut trial = Trial { sim, connections: Connections::new(), last, pending, promises, fences };
        events.into_iter().for_each(|event| trial.happen(event));
        trial.sim.notice(Notice::Tick);
        trial.sim.assert_drains(20_000_000);
    }
}
