//! Ways to wait for a lock that somebody else holds.

use std::time::Duration;

use testkit::{Reply, Server};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use crate::connection::Connection;
use crate::lab::Side;
use crate::lua;
use crate::step::{Step, owner};

/// One client's end of a lock.
pub trait Mutex {
    /// Returns once the lock is held, with its fence if it has one.
    fn acquire(&mut self, ttl_ms: u64) -> impl Future<Output = Option<i64>>;
    fn release(&mut self) -> impl Future<Output = ()>;
    /// Commands answered so far.
    fn commands(&self) -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ours,
    /// No lock, for it has neither owner nor lease: the least that a server can do to pass a turn on.
    Token,
    Blpop,
    PubSub,
    Polling {
        period_ms: u64,
    },
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Ours,
        Self::Token,
        Self::Blpop,
        Self::PubSub,
        Self::Polling { period_ms: 1 },
        Self::Polling { period_ms: 50 },
        Self::Polling { period_ms: 100 },
    ];

    pub fn name(self) -> String {
        match self {
            Self::Ours => "redis-lock".into(),
            Self::Token => "bare token".into(),
            Self::Blpop => "BLPOP lock".into(),
            Self::PubSub => "fenced Lua, pub/sub".into(),
            Self::Polling { period_ms } => format!("polling every {period_ms} ms"),
        }
    }

    pub fn side(self) -> Side {
        if self == Self::Ours { Side::Ours } else { Side::Rival }
    }

    /// Connects `count` clients to a free lock under a key that has not been used before.
    pub async fn clients(self, server: &Server, count: usize) -> Vec<Contender> {
        let key = format!("lock:{}", &owner()[..7]);
        let mut clients = Vec::new();
        for _ in 0..count {
            let subscriber = if self == Self::PubSub { Some(subscribe(server, &key).await) } else { None };
            let connection = Connection::open(server).await;
            clients.push(Contender { kind: self, key: key.clone(), owner: String::new(), connection, subscriber });
        }
        if self == Self::Token {
            Connection::open(server).await.run(&push_token(&key)).await;
        }
        clients
    }
}

pub struct Contender {
    kind: Kind,
    key: String,
    owner: String,
    connection: Connection,
    /// Stays subscribed between attempts, which spares the rival two commands for each wait.
    subscriber: Option<Connection>,
}

impl Mutex for Contender {
    async fn acquire(&mut self, ttl_ms: u64) -> Option<i64> {
        self.owner = owner();
        let Self { key, owner, .. } = &*self;
        match self.kind {
            Kind::Ours => return self.connection.run(&Step::queue(key, owner, ttl_ms, "")).await,
            Kind::PubSub => return self.wait_for_message(ttl_ms).await,
            Kind::Token => _ = self.connection.run(&pop(key, 0)).await,
            Kind::Blpop => self.wait_for_signal(ttl_ms).await,
            Kind::Polling { period_ms } => self.poll(ttl_ms, Duration::from_millis(period_ms)).await,
        }
        None
    }

    async fn release(&mut self) {
        let Self { key, owner, .. } = &*self;
        let step = match self.kind {
            Kind::Ours => Step::release(key, owner),
            Kind::Token => push_token(key),
            Kind::Blpop => lua::delete_and_signal(key, owner, &self.signal_key()),
            Kind::PubSub => lua::fenced_release(key, owner),
            Kind::Polling { .. } => lua::compare_and_delete(key, owner),
        };
        self.connection.run(&step).await;
    }

    fn commands(&self) -> u64 {
        self.connection.answered
    }
}

impl Contender {
    fn signal_key(&self) -> String {
        format!("{}:signal", self.key)
    }

    /// Whether the step succeeded. Nil is the one other reply allowed.
    async fn attempt(&mut self, step: &Step) -> bool {
        let reply = self.connection.call(&step.line).await;
        let succeeded = reply != Reply::Nil;
        if succeeded {
            step.check(&reply);
        }
        succeeded
    }

    async fn poll(&mut self, ttl_ms: u64, period: Duration) {
        let set_nx = Step::set_nx(&self.key, &self.owner, ttl_ms);
        // A random phase keeps the clients from all asking at the same moment.
        let mut ticks = interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while !self.attempt(&set_nx).await {
            ticks.tick().await;
        }
    }

    /// A dead holder sends no signal, so a wait lasts one lease at most.
    async fn wait_for_signal(&mut self, ttl_ms: u64) {
        let set_nx = Step::set_nx(&self.key, &self.owner, ttl_ms);
        while !self.attempt(&set_nx).await {
            self.attempt(&pop(&self.signal_key(), ttl_ms)).await;
        }
    }

    /// Tries again at each release, and when the holder's lease is due to end.
    async fn wait_for_message(&mut self, ttl_ms: u64) -> Option<i64> {
        let acquire = lua::fenced_acquire(&self.key, &self.owner, ttl_ms);
        let message = Step::exactly("SUBSCRIBE", texts(&["message", &self.key, "free"]));
        let subscriber = self.subscriber.as_mut().expect("a subscriber");
        loop {
            // One attempt answers all the releases so far.
            while let Some(reply) = subscriber.try_read() {
                message.check(&reply);
            }
            let left = match self.connection.call(&acquire.line).await {
                Reply::Int(minus_ms @ ..=0) => Duration::from_millis(minus_ms.unsigned_abs()),
                reply => return acquire.check(&reply),
            };
            if let Ok(reply) = timeout(left, subscriber.read()).await {
                message.check(&reply);
            }
        }
    }
}

async fn subscribe(server: &Server, channel: &str) -> Connection {
    let confirmation = vec![Reply::Text("subscribe".into()), Reply::Text(channel.into()), Reply::Int(1)];
    let mut connection = Connection::open(server).await;
    connection.run(&Step::exactly(format!("SUBSCRIBE {channel}"), Reply::Array(confirmation))).await;
    connection
}

fn push_token(key: &str) -> Step {
    Step::one(format!("LPUSH {key} 1"))
}

/// A timeout of 0 is none.
pub fn pop(key: &str, timeout_ms: u64) -> Step {
    Step::exactly(format!("BLPOP {key} {}", timeout_ms as f64 / 1e3), texts(&[key, "1"]))
}

fn texts(words: &[&str]) -> Reply {
    Reply::Array(words.iter().map(|word| Reply::Text(word.as_bytes().into())).collect())
}
