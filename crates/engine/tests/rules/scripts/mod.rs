//! Runs tests/scripts: one rule a file, as named clients taking turns.
//!
//! `name: LOCK...` sends a command; the tags `[multi]`, `[script]` and `[replica]` say from where or to where. Fences
//! are called `f1`, `f2` and so on, as they first appear. Any other line is one of the directives below.

mod show;

use std::error::Error;
use std::{fs, mem};

use goldenscript::{Command, Context};
use lock_engine::journal::{Facts, Found};
use lock_engine::safety::{Hello, JournalState};
use lock_engine::{Caller, Notice, Settings};

use crate::sim::{Sim, Value, caller, key};
use show::Names;

struct Runner {
    sim: Sim,
    names: Names,
    /// What ends the sync that is under way.
    sync: Option<Notice>,
}

impl goldenscript::Runner for Runner {
    type Command = Command;

    fn run(&mut self, command: &Command, context: &Context) -> Result<String, Box<dyn Error>> {
        let mut args = command.consume_args();
        let words = [command.name.as_str()].into_iter().chain(std::iter::from_fn(|| args.next_pos()));
        let words: Vec<_> = words.map(|word| self.names.fence(word).unwrap_or(word.into())).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let mut lines = match &context.prefix {
            Some(name) => vec![self.send(name, context, &words)],
            None => self.direct(&words)?.into_iter().collect(),
        };
        for (client, answer, now) in mem::take(&mut self.sim.answers) {
            let cause = if context.prefix.is_some() { "wakes".into() } else { format!("at {}", self.names.time(now)) };
            lines.push(format!("{cause} {}: {}", self.names.client(client), self.names.show(&answer)));
        }
        Ok(lines.join("\n"))
    }
}

impl Runner {
    fn send(&mut self, name: &str, context: &Context, words: &[&str]) -> String {
        let tagged = |tag| context.tags.contains(tag);
        let (in_script, client) = (tagged("script"), caller(self.names.id(name)));
        let is_atomic = in_script || tagged("multi");
        let caller = Caller { may_block: !is_atomic, is_atomic, in_script, ..client };
        let answer = if tagged("replica") { self.sim.ask_replica(words) } else { self.sim.send(caller, words) };
        self.names.show(&answer)
    }

    fn direct(&mut self, words: &[&str]) -> Result<Option<String>, Box<dyn Error>> {
        let Self { sim, names, .. } = self;
        let micros = |ms: &str| ms.parse::<f64>().map(|ms| (ms * 1000.0).round() as i64);
        match *words {
            ["advance", ms] => sim.advance(micros(ms)?.try_into()?),
            // Time passes, and no timer fires.
            ["stall", ms] => sim.jump(micros(ms)?.try_into()?),
            ["step-clock", ms] => sim.now.wall = sim.now.wall.saturating_add_signed(micros(ms)?),
            ["recheck"] => sim.notice(Notice::Tick),
            ["disconnect", name] => sim.disconnect(names.close(name)),
            ["unblock", name] => {
                sim.blocked.remove(&names.id(name));
                sim.notice(Notice::Unblocked(caller(names.id(name)).client));
            }
            ["interrupt", name] => {
                let answer = sim.interrupt(names.id(name));
                return Ok(Some(names.show(&answer)));
            }
            ["user", name, user] => drop(sim.server().users.insert(names.id(name), user.into())),
            // The replica acknowledges all that has been written, or stays where it was, or is gone.
            ["replica", what @ ("acknowledges" | "lags" | "leaves")] => sim.report(what != "leaves", what != "lags"),
            // Each of these Sentinels, by its digit, publishes a hello.
            ["sentinels", ids, "name", whom @ ("us" | "another"), epoch] => {
                for id in ids.chars() {
                    let hello =
                        Hello::parse(format!("s,1,{id:0>40},0,locks,{whom},1,{epoch}").as_bytes()).ok_or("no hello")?;
                    sim.notice(Notice::Hello { hello: Box::new(hello), is_own: whom == "us", at: sim.now.steady });
                }
            }
            ["replica", "connects"] => sim.notice(Notice::Link { is_online: true }),
            ["replica", "is-a-turn-behind"] => sim.report_turns(1, true, true),
            ["config", name, value] => {
                value.parse().map(|value| sim.configure(|settings| configure(settings, name, value)))?
            }
            ["journal", ref rest @ ..] => return self.journal(rest),
            ["pause", value] => sim.server().paused = value == "yes",
            ["move-slot", name] => drop(sim.server().moved.insert(key(name))),
            ["return-slots"] => sim.server().moved.clear(),
            ["restart"] => sim.restart(),
            ["fail-over"] => sim.fail_over(),
            ["stats", ref fields @ ..] => {
                let fields = fields.iter().map(|name| format!("{name}={}", sim.statistics()[name]));
                return Ok(Some(fields.collect::<Vec<_>>().join(" ")));
            }
            ["events"] => {
                let events = mem::take(&mut sim.server().events).into_iter();
                return Ok(Some(
                    events.map(|(key, event)| format!("{event:?} {:?}", key.name)).collect::<Vec<_>>().join(", "),
                ));
            }
            ["replicated"] => return Ok(Some(format!("{} batches", mem::take(&mut sim.replicated).len()))),
            ["timer"] => {
                return Ok(Some(sim.next_tick().map_or("no timer".into(), |time| format!("timer in {time} us"))));
            }
            _ => return self.redis_command(words),
        }
        Ok(None)
    }

    /// With no such directive there is no journal, as with `lock.prefer-availability`.
    fn journal(&mut self, words: &[&str]) -> Result<Option<String>, Box<dyn Error>> {
        let sim = &mut self.sim;
        match *words {
            ["works"] => {
                sim.server().journal_trouble = None;
                sim.notice(Notice::Journal(JournalState::Sound));
            }
            ["fails"] => sim.notice(Notice::Journal(JournalState::Failed("no room".into()))),
            ["fails-on-the-next-record"] => sim.server().journal_trouble = Some("no room".into()),
            ["is-unread"] => sim.notice(Notice::Journal(JournalState::Unread("no access".into()))),
            ["begins-a-sync"] => self.sync = sim.begin_sync(),
            ["syncs"] => match self.sync.take().or_else(|| sim.begin_sync()) {
                Some(end) => sim.notice(end),
                None => return Ok(Some("no sync is wanted".into())),
            },
            ["hurried"] => {
                let lengths = Vec::from_iter(sim.server().hurried_syncs.drain(..).map(|it| it.longest_unsynced / 1000));
                return Ok(Some(format!("syncs on the spot, with the longest unsynced promise: {lengths:?}")));
            }
            // The server restarts with all its locks, and the journal says this of them.
            ["restarts-with", ref found @ ..] => {
                let now = sim.now;
                let facts = sim.engine().facts(now.steady);
                let (found, was_replica) = match *found {
                    ["nothing"] => (Found::Nothing, false),
                    ["everything"] => (Found::Everything, false),
                    ["everything-of-a-replica"] => (Found::Everything, true),
                    ["what-was-synced"] => (Found::WhatWasSynced, false),
                    ["damage"] => (Found::Damage { horizon: None }, false),
                    ["damage", ms] => (Found::Damage { horizon: Some(now.wall + 1000 * ms.parse::<u64>()?) }, false),
                    _ => return Err(format!("unknown finding {found:?}").into()),
                };
                sim.restart();
                sim.notice(Notice::Journal(JournalState::Starting));
                sim.notice(Notice::Recovered(found, Box::new(Facts { was_replica, ..facts })));
                sim.notice(Notice::Journal(JournalState::Sound));
            }
            _ => return Err(format!("unknown directive journal {words:?}").into()),
        }
        Ok(None)
    }

    fn redis_command(&mut self, words: &[&str]) -> Result<Option<String>, Box<dyn Error>> {
        let (now_ms, sim) = (self.sim.now.wall / 1000, &mut self.sim);
        match *words {
            ["SET", name] => sim.set(&key(name), Some(Value::String { expiry_ms: None })),
            ["SET", name, "PX", ms] => {
                sim.set(&key(name), Some(Value::String { expiry_ms: Some(now_ms + ms.parse::<u64>()?) }));
            }
            ["RPUSH", name] => sim.set(&key(name), Some(Value::List)),
            ["DEL", name] => sim.set(&key(name), None),
            ["evict", name] => {
                sim.set(&key(name), None);
                sim.notice(Notice::Evicted(key(name)));
            }
            ["RENAME", from, to] => {
                let lock = sim.lock(&key(from));
                sim.set(&key(from), None);
                sim.set(&key(to), lock.map(Value::Lock));
            }
            ["SELECT", db] => sim.db = db.parse()?,
            ["FLUSHALL"] => sim.flush(None),
            ["FLUSHDB", db] => sim.flush(Some(db.parse()?)),
            ["SWAPDB", a, b] => sim.swap(a.parse()?, b.parse()?),
            ["PTTL", name] => {
                let server = sim.server();
                let value = server.values.get(&key(name)).filter(|_| !server.has_expired(&key(name)));
                let left =
                    value.map(|value| value.expiry_ms().map_or("no ttl".into(), |ms| format!("ttl {}", ms - now_ms)));
                return Ok(Some(left.unwrap_or("no key".into())));
            }
            _ => return Err(format!("unknown directive {words:?}").into()),
        }
        Ok(None)
    }
}

fn configure(settings: &mut Settings, name: &str, value: u64) {
    match name {
        "max-ttl" => settings.max_ttl_ms = value,
        "max-holds" => settings.max_holds = value as usize,
        "max-waiters" => settings.max_waiters = value as usize,
        "max-queued" => settings.max_queued = value as usize,
        "slice" => settings.slice = value as usize,
        "failover-grace" => settings.failover_grace_ms = value,
        "confirm-replicas" => settings.confirm_replicas = value as usize,
        "log-length" => settings.log_length = value as usize,
        _ => panic!("unknown setting {name}"),
    }
}

#[test]
fn every_script_gives_its_expected_output() {
    let paths: Vec<_> = fs::read_dir("tests/scripts").unwrap().map(|entry| entry.unwrap().path()).collect();
    let fails = |path: &&_| {
        let mut runner = Runner { sim: Sim::new(Settings::DEFAULT), names: Names::default(), sync: None };
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| goldenscript::run(&mut runner, path).unwrap()))
            .is_err()
    };
    assert!(!paths.is_empty());
    assert_eq!(paths.iter().filter(fails).collect::<Vec<_>>(), Vec::<&std::path::PathBuf>::new());
}
