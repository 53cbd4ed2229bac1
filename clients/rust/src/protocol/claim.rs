//! The hold that we ask for, and the commands that concern it.

use std::collections::HashSet;
use std::time::Duration;

use redis::{Cmd, Value};

use super::failure::{Result, escape};
use super::reply::decode;
use crate::clock::Moment;

const DEFAULT_TTL: Duration = Duration::from_secs(30);

/// The most owners that `HOLDING` takes.
const MAX_HOLDING: usize = 64;

/// The server judges these, and names what is wrong with them.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub ttl: Option<Duration>,
    pub shared: bool,
    pub limit: Option<u32>,
    pub weight: Option<u32>,
    pub seats: bool,
    pub meta: Option<Vec<u8>>,
    pub min_hold: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub keepalive: bool,
    pub legacy: bool,
    /// The longest time between two renewals, if a third of the lease is too long.
    pub renew_every: Option<Duration>,
}

pub struct Claim {
    /// Each once, in the order given.
    pub keys: Vec<Vec<u8>>,
    pub owner: String,
    pub terms: Terms,
    ttl: Duration,
}

/// The reply to an acquire.
pub struct Granted {
    pub fence: i64,
    /// The hold is sure to last until then.
    pub lease_end: Moment,
    pub seats: Vec<u32>,
}

impl Terms {
    /// `u32::MAX` for a shared hold.
    pub fn limit(&self) -> u32 {
        if self.shared { u32::MAX } else { self.limit.unwrap_or(1) }
    }
}

impl Claim {
    /// Under a new owner.
    pub fn new(mut keys: Vec<Vec<u8>>, mut terms: Terms) -> Self {
        let mut seen = HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        terms.min_hold.take_if(|time| time.as_millis() == 0);
        let ttl = terms.ttl.unwrap_or(DEFAULT_TTL).min(terms.max_hold.unwrap_or(Duration::MAX));
        let ttl = Duration::from_millis(ttl.as_millis().try_into().unwrap_or(u64::MAX));
        Self { keys, owner: uuid::Uuid::new_v4().to_string(), terms, ttl }
    }

    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// The key that routes its commands.
    pub fn key(&self) -> &[u8] {
        &self.keys[0]
    }

    /// The keys, for a message.
    pub fn name(&self) -> String {
        self.keys.iter().map(escape).collect::<Vec<_>>().join(", ")
    }

    pub fn acquire(&self) -> Cmd {
        let terms = &self.terms;
        let mut command = self.command("ACQUIRE");
        command.arg(self.ttl().as_millis()).arg("OWNER").arg(&self.owner).arg("WHY");
        let flags = [
            ("SHARED", terms.shared),
            ("SEATS", terms.seats),
            ("KEEPALIVE", terms.keepalive),
            ("LEGACY", terms.legacy),
        ];
        command.arg(flags.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect::<Vec<_>>());
        command.arg(terms.limit.map(|limit| ("LIMIT", limit))).arg(terms.weight.map(|weight| ("WEIGHT", weight)));
        command.arg(terms.min_hold.map(|time| ("MINHOLD", time.as_millis())));
        command.arg(terms.max_hold.map(|time| ("MAXHOLD", time.as_millis())));
        command.arg(terms.meta.as_ref().map(|meta| ("META", meta)));
        command
    }

    pub fn renew(&self) -> Cmd {
        let mut command = self.command("RENEW");
        command.arg(&self.owner).arg(self.ttl().as_millis());
        command
    }

    /// Its reply is the time that the hold is now sure to last.
    pub fn renew_up_to(&self, fence: Option<i64>) -> Cmd {
        self.renew().arg("UPTO").arg(fence.map(|fence| ("FENCE", fence))).clone()
    }

    /// `u32::MAX` is a shared hold.
    pub fn convert(&self, limit: u32) -> Cmd {
        let mut command = self.command("CONVERT");
        command.arg(&self.owner);
        if limit == u32::MAX {
            command.arg("SHARED");
        } else {
            command.arg("LIMIT").arg(limit);
        }
        command
    }

    /// `words` are those of the command that it guards.
    pub fn guard(&self, fence: Option<i64>, words: &[&[u8]]) -> Cmd {
        let mut command = redis::cmd("LOCK.EXEC");
        command.arg(self.key()).arg(&self.owner).arg(fence.map(|fence| ("FENCE", fence)));
        for word in words {
            command.arg(*word);
        }
        command
    }

    /// `now` also ends what `MINHOLD` would keep.
    pub fn release(&self, now: bool) -> Cmd {
        self.command("RELEASE").arg(&self.owner).arg(now.then_some("NOW")).clone()
    }

    fn command(&self, verb: &str) -> Cmd {
        match self.keys.as_slice() {
            [key] => redis::cmd(&format!("LOCK.{verb}")).arg(key).clone(),
            keys => redis::cmd(&format!("LOCK.M{verb}")).arg(keys.len()).arg(keys).clone(),
        }
    }
}

impl Granted {
    /// Reads the reply to an acquire that was sent at `sent`.
    pub fn read(reply: Value, sent: Moment) -> Result<Self> {
        let mut parts = decode::<Vec<Value>>(reply)?.into_iter().skip(1);
        let mut next = || parts.next().unwrap_or(Value::Nil);
        Ok(Self {
            fence: decode(next())?,
            lease_end: sent + Duration::from_millis(decode(next())?),
            seats: decode(next())?,
        })
    }
}

/// Makes a request queue, unless `wait` is zero. `holding` are the caller's outer holds, outermost first.
pub fn waiting(mut command: Cmd, wait: Duration, holding: &[String]) -> Cmd {
    if wait.is_zero() {
        return command;
    }
    command.arg("WAIT").arg(wait.as_micros().div_ceil(1000));
    if !holding.is_empty() {
        let innermost = &holding[holding.len().saturating_sub(MAX_HOLDING)..];
        command.arg("HOLDING").arg(innermost.len()).arg(innermost);
    }
    command
}
