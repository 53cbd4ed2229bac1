//! Ways to wait for a lock that somebody else holds.

use std::rc::Rc;
use std::time::Duration;

use testkit::{Reply, Server};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::connection::Connection;
use crate::inbox::Inbox;
use crate::lab::Side;
use crate::lua;
use crate::step::{Step, fresh_key, owner};

/// One client's end of a lock.
pub trait Mutex {
    /// Returns once the lock is held, with its fence if it has one.
    fn acquire(&mut self, ttl_ms: u64) -> impl Future<Output = Option<i64>>;
    fn release(&mut self) -> impl Future<Output = ()>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Blocking,
    /// As separate processes have it.
    OwnInbox,
    /// As the tasks of one process have it.
    SharedInbox,
    /// No lock, for it has neither owner nor lease: the least that a server can do to pass a turn on.
    Token,
    Polling {
        period_ms: u64,
    },
}

impl Kind {
    pub fn name(self) -> String {
        match self {
            Self::Blocking => "redis-lock, blocking".into(),
            Self::OwnInbox => "redis-lock, an inbox each".into(),
            Self::SharedInbox => "redis-lock, one inbox for all".into(),
            Self::Token => "bare BLPOP token".into(),
            Self::Polling { period_ms } => format!("SET NX every {period_ms} ms"),
        }
    }

    pub fn side(self) -> Side {
        if matches!(self, Self::Token | Self::Polling { .. }) { Side::Rival } else { Side::Ours }
    }

    /// Connects `count` clients to a free lock under a key that has not been used before.
    pub async fn clients(self, server: &Server, count: usize) -> Vec<Contender> {
        let (key, mut clients, mut inbox) = (fresh_key(), Vec::new(), None);
        for number in 0..count {
            if self == Self::OwnInbox || (self == Self::SharedInbox && number == 0) {
                inbox = Some(Rc::new(Inbox::open(server).await));
            }
            let (connection, inbox) = (Connection::open(server).await, inbox.clone());
            clients.push(Contender { kind: self, key: key.clone(), owner: String::new(), connection, inbox });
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
    inbox: Option<Rc<Inbox>>,
}

impl Mutex for Contender {
    async fn acquire(&mut self, ttl_ms: u64) -> Option<i64> {
        self.owner = owner();
        let Self { key, owner, connection, .. } = self;
        match (self.kind, &self.inbox) {
            (Kind::Token, _) => connection.run(&pop(key)).await,
            (Kind::Polling { period_ms }, _) => poll(connection, &Step::set_nx(key, owner, ttl_ms), period_ms).await,
            (_, Some(inbox)) => inbox.run(connection, &[Step::queue(key, owner, ttl_ms, "")]).await,
            (_, None) => connection.run(&Step::queue(key, owner, ttl_ms, "")).await,
        }
    }

    async fn release(&mut self) {
        let Self { key, owner, .. } = &*self;
        let step = match self.kind {
            Kind::Token => push_token(key),
            Kind::Polling { .. } => lua::compare_and_delete(key, owner),
            _ => Step::release(key, owner),
        };
        self.connection.run(&step).await;
    }
}

async fn poll(connection: &mut Connection, step: &Step, period_ms: u64) -> Option<i64> {
    // A random phase keeps the clients from all asking at the same moment.
    let period = Duration::from_millis(period_ms);
    let mut ticks = interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        match connection.call(&step.line).await {
            Reply::Nil => _ = ticks.tick().await,
            reply => return step.check(&reply),
        }
    }
}

fn push_token(key: &str) -> Step {
    Step::one(format!("LPUSH {key} 1"))
}

pub fn pop(key: &str) -> Step {
    Step::exactly(format!("BLPOP {key} 0"), Reply::Array([key, "1"].map(|word| Reply::Text(word.into())).into()))
}
