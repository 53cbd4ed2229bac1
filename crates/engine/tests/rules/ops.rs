//! Random commands: every option in every combination, on few enough keys and owners that they meet.

use proptest::collection::{btree_set, vec};
use proptest::option::weighted as maybe;
use proptest::prelude::*;
use proptest::sample::{Index, select};

pub const KEYS: [&str; 3] = ["a", "b", "c"];
pub const SHARED: u32 = u32::MAX;

/// More holds than a lock keeps without indexes.
const CROWD: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Ask {
    pub keys: Vec<&'static str>,
    pub ttl: u64,
    pub owner: Option<String>,
    pub wait: u64,
    pub limit: u32,
    pub weight: u32,
    pub seats: bool,
    pub why: bool,
    pub nx: bool,
    pub meta: &'static str,
    pub entry: &'static str,
    pub min_hold: u64,
    pub max_hold: Option<u64>,
    pub keepalive: bool,
    pub legacy: bool,
    pub heal: Option<u64>,
}

/// `F` is a fence, or at first only a choice among those that will have been seen.
#[derive(Clone, Debug)]
pub enum Command<F = u64> {
    Acquire(Ask),
    Renew {
        keys: Vec<&'static str>,
        owner: String,
        ttl: u64,
        keepalive: bool,
        exact: bool,
        upto: bool,
        fence: Option<F>,
    },
    Release {
        keys: Vec<&'static str>,
        owner: String,
        entry: Option<&'static str>,
        now: bool,
    },
    Check {
        key: &'static str,
        owner: String,
        fence: Option<F>,
    },
    Exec {
        key: &'static str,
        owner: String,
        release: bool,
        fence: Option<F>,
    },
    Convert {
        key: &'static str,
        owner: String,
        limit: u32,
        wait: u64,
    },
    Await {
        key: &'static str,
        wait: u64,
        fence: Option<F>,
        after: bool,
    },
    Info {
        key: &'static str,
    },
    Break {
        key: &'static str,
        fence: Option<F>,
        drain: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Op {
    Send {
        connection: usize,
        command: Command<Index>,
        may_block: bool,
    },
    /// The last command again, on a new connection.
    Resend,
    Disconnect(usize),
    Advance(u64),
    Delete(&'static str),
    SetString(&'static str, Option<u64>),
}

pub const CONNECTIONS: usize = 6;

impl Command<Index> {
    /// Picks among the latest fences, which are the likeliest to be live.
    pub fn with_fences(self, seen: &[u64]) -> Command {
        let pick = |index: Index| seen.iter().rev().nth(index.index(6)).copied().unwrap_or(1);
        match self {
            Self::Acquire(ask) => Command::Acquire(ask),
            Self::Renew { keys, owner, ttl, keepalive, exact, upto, fence } => {
                Command::Renew { keys, owner, ttl, keepalive, exact, upto, fence: fence.map(pick) }
            }
            Self::Release { keys, owner, entry, now } => Command::Release { keys, owner, entry, now },
            Self::Check { key, owner, fence } => Command::Check { key, owner, fence: fence.map(pick) },
            Self::Exec { key, owner, release, fence } => Command::Exec { key, owner, release, fence: fence.map(pick) },
            Self::Convert { key, owner, limit, wait } => Command::Convert { key, owner, limit, wait },
            Self::Await { key, wait, fence, after } => Command::Await { key, wait, fence: fence.map(pick), after },
            Self::Info { key } => Command::Info { key },
            Self::Break { key, fence, drain } => Command::Break { key, fence: fence.map(pick), drain },
        }
    }
}

impl Command {
    /// Words with one space between them, so that an empty word is two spaces.
    pub fn line(&self) -> String {
        let on = |name: &str, keys: &[&str]| match keys {
            [key] => format!("LOCK.{name} {key}"),
            _ => format!("LOCK.M{name} {} {}", keys.len(), keys.join(" ")),
        };
        let flag = |name: &str, set: bool| if set { format!(" {name}") } else { String::new() };
        let limit = |limit: u32| if limit == SHARED { "SHARED".into() } else { format!("LIMIT {limit}") };
        match self {
            Self::Acquire(ask) => [
                format!("{} {} WAIT {} {}", on("ACQUIRE", &ask.keys), ask.ttl, ask.wait, limit(ask.limit)),
                format!(" META {} ENTRY {} MINHOLD {}", ask.meta, ask.entry, ask.min_hold),
                option("OWNER", &ask.owner) + &option("MAXHOLD", &ask.max_hold) + &option("HEAL", &ask.heal),
                flag("KEEPALIVE", ask.keepalive) + &flag("LEGACY", ask.legacy),
                format!(" WEIGHT {}", ask.weight)
                    + &flag("SEATS", ask.seats)
                    + &flag("WHY", ask.why)
                    + &flag("NX", ask.nx),
            ]
            .concat(),
            Self::Renew { keys, owner, ttl, keepalive, exact, upto, fence } => {
                let flags = flag("KEEPALIVE", *keepalive) + &flag("EXACT", *exact) + &flag("UPTO", *upto);
                format!("{} {owner} {ttl}{flags}{}", on("RENEW", keys), option("FENCE", fence))
            }
            Self::Release { keys, owner, entry, now } => {
                format!("{} {owner}{}{}", on("RELEASE", keys), option("ENTRY", entry), flag("NOW", *now))
            }
            Self::Check { key, owner, fence } => format!("LOCK.CHECK {key} {owner}{}", option("FENCE", fence)),
            Self::Exec { key, owner, release, fence } => {
                format!("LOCK.EXEC {key} {owner}{}{} PING", flag("RELEASE", *release), option("FENCE", fence))
            }
            Self::Convert { key, owner, limit: new, wait } => {
                format!("LOCK.CONVERT {key} {owner} {} WAIT {wait}", limit(*new))
            }
            Self::Await { key, wait, fence, after } => {
                format!("LOCK.AWAIT {key} {wait}{}", option(if *after { "AFTER" } else { "ENDED" }, fence))
            }
            Self::Info { key } => format!("LOCK.INFO {key}"),
            Self::Break { key, fence, drain } => {
                let target = option("FENCE", fence) + &flag("ALL", fence.is_none());
                format!("LOCK.BREAK {key}{target}{}", flag("DRAIN", *drain))
            }
        }
    }
}

fn option(name: &str, value: &Option<impl ToString>) -> String {
    value.as_ref().map_or(String::new(), |value| format!(" {name} {}", value.to_string()))
}

/// Mostly round, so that deadlines often coincide.
fn time() -> impl Strategy<Value = u64> {
    prop_oneof![6 => (1..8u64).prop_map(|tens| tens * 10), 1 => 1..80u64, 1 => Just(3000)]
}

pub fn key() -> impl Strategy<Value = &'static str> {
    select(&["a", "a", "a", "b", "b", "c"][..])
}

fn keys() -> impl Strategy<Value = Vec<&'static str>> {
    prop_oneof![3 => key().prop_map(|key| vec![key]), 1 => btree_set(key(), 2..=3).prop_map(Vec::from_iter)]
}

fn owner() -> impl Strategy<Value = String> {
    prop_oneof![9 => 0..4usize, 1 => 0..CROWD].prop_map(|number| format!("o{number}"))
}

fn limit() -> impl Strategy<Value = u32> {
    select(&[1, 1, 1, 2, 3, 5, 19, 60, SHARED, SHARED, SHARED][..])
}

fn entry() -> impl Strategy<Value = &'static str> {
    select(&["", "", "", "x", "y"][..])
}

fn sometimes() -> impl Strategy<Value = bool> {
    prop::bool::weighted(0.3)
}

prop_compose! {
    fn ask()(
        (keys, ttl, owner, wait, limit) in (keys(), time(), maybe(0.92, owner()), maybe(0.65, time()), limit()),
        (meta, entry, min_hold) in (select(&["", "", "m"][..]), entry(), maybe(0.15, time())),
        (extra, keepalive) in (maybe(0.35, prop_oneof![Just(0), time()]), any::<bool>()),
        (legacy, heal) in (prop::bool::weighted(0.3), maybe(0.5, time())),
        (weight, seats, why, nx) in (select(&[1, 1, 1, 2, 3][..]), sometimes(), sometimes(), prop::bool::weighted(0.1)),
    ) -> Ask {
        let (weight, seats) = (weight.min(limit), seats && limit != SHARED && keys.len() == 1);
        let (wait, min_hold) = (wait.unwrap_or(0), min_hold.unwrap_or(0));
        let max_hold = extra.map(|extra| ttl.max(min_hold) + extra);
        let (keepalive, heal) = (keepalive && max_hold.is_some(), heal.filter(|_| legacy));
        Ask { keys, ttl, owner, wait, limit, weight, seats, why, nx, meta, entry, min_hold, max_hold, keepalive, legacy, heal }
    }
}

fn command() -> impl Strategy<Value = Command<Index>> {
    let (fence, coin) = (|| maybe(0.7, any::<Index>()), any::<bool>);
    let guard = || maybe(0.3, any::<Index>());
    prop_oneof![
        16 => ask().prop_map(Command::Acquire),
        4 => (keys(), owner(), time(), sometimes(), sometimes(), sometimes(), guard())
            .prop_map(|(keys, owner, ttl, keepalive, exact, upto, fence)| {
                Command::Renew { keys, owner, ttl, keepalive, exact, upto, fence }
            }),
        6 => (keys(), owner(), maybe(0.4, entry()), sometimes())
            .prop_map(|(keys, owner, entry, now)| Command::Release { keys, owner, entry, now }),
        2 => (key(), owner(), guard()).prop_map(|(key, owner, fence)| Command::Check { key, owner, fence }),
        1 => (key(), owner(), coin(), guard())
            .prop_map(|(key, owner, release, fence)| Command::Exec { key, owner, release, fence }),
        5 => (key(), owner(), limit(), maybe(0.6, time()))
            .prop_map(|(key, owner, limit, wait)| Command::Convert { key, owner, limit, wait: wait.unwrap_or(0) }),
        4 => (key(), maybe(0.9, time()), fence(), coin())
            .prop_map(|(key, wait, fence, after)| Command::Await { key, wait: wait.unwrap_or(0), fence, after }),
        3 => key().prop_map(|key| Command::Info { key }),
        2 => (key(), fence(), coin()).prop_map(|(key, fence, drain)| Command::Break { key, fence, drain }),
    ]
    // Unboxed, the tree of so many choices overflows a test thread's stack.
    .boxed()
}

fn crowd() -> impl Strategy<Value = Vec<Op>> {
    (vec(ask(), CROWD), sometimes()).prop_map(|(asks, seats)| {
        let join = |(number, ask): (usize, Ask)| {
            let limit = if seats {
                60
            } else if ask.limit == 19 {
                19
            } else {
                SHARED
            };
            let ask = Ask { keys: vec!["a"], owner: Some(format!("o{number}")), limit, seats, ..ask };
            Op::Send { connection: number % CONNECTIONS, command: Command::Acquire(ask), may_block: true }
        };
        asks.into_iter().enumerate().map(join).collect()
    })
}

/// Usually one operation; now and then a crowd of readers.
pub fn burst() -> impl Strategy<Value = Vec<Op>> {
    let op = prop_oneof![
        70 => (0..CONNECTIONS, command(), prop::bool::weighted(0.95))
            .prop_map(|(connection, command, may_block)| Op::Send { connection, command, may_block }),
        6 => Just(Op::Resend),
        7 => (0..CONNECTIONS).prop_map(Op::Disconnect),
        12 => select(&[1, 5, 10, 10, 10, 20, 40][..]).prop_map(Op::Advance),
        1 => select(&[2990, 4990][..]).prop_map(Op::Advance),
        2 => key().prop_map(Op::Delete),
        1 => (key(), maybe(0.7, time())).prop_map(|(key, ttl)| Op::SetString(key, ttl)),
    ];
    prop_oneof![60 => op.prop_map(|op| vec![op]), 1 => crowd()]
}

/// Hands out connections: the one asked for if it is free, or else a new one that takes its number.
pub struct Connections {
    ids: [u64; CONNECTIONS],
    last: u64,
}

impl Connections {
    pub fn new() -> Self {
        Self { ids: std::array::from_fn(|index| index as u64 + 1), last: CONNECTIONS as u64 }
    }

    pub fn open(&mut self) -> u64 {
        self.last += 1;
        self.last
    }

    pub fn pick(&mut self, connection: usize, is_blocked: impl Fn(&u64) -> bool) -> u64 {
        if is_blocked(&self.ids[connection]) {
            self.close(connection);
        }
        self.ids[connection]
    }

    pub fn close(&mut self, connection: usize) -> u64 {
        let new = self.open();
        std::mem::replace(&mut self.ids[connection], new)
    }
}
