//! What `LOCK.INFO` and `LOCK.LOG` say, and its JSON form.

use leaselock::servers::{Fields, Result, Servers, decode};
use redis::Value as Reply;
use serde_json::{Value, json};

use crate::output::{cell, counted, duration, escape, object, object_with_nulls};

pub struct Lock {
    pub key: Vec<u8>,
    pub holds: i64,
    pub waiters: i64,
    pub holders: Vec<Holder>,
    pub queue: Vec<Waiter>,
}

/// What a holder and a waiter have in common.
pub struct Party {
    pub owner: Vec<u8>,
    pub meta: Vec<u8>,
    limit: Option<i64>,
    weight: i64,
    client: Option<i64>,
    /// These three are empty once the connection has closed, and from module 0.1.0.
    pub name: Vec<u8>,
    addr: Vec<u8>,
    user: Vec<u8>,
}

pub struct Holder {
    pub party: Party,
    pub fence: i64,
    pub state: Vec<u8>,
    pub ttl_ms: i64,
    pub age_ms: i64,
    pub entries: i64,
    pub seats: Option<Vec<i64>>,
}

pub struct Waiter {
    pub party: Party,
    pub waited_ms: i64,
}

pub struct LogEntry {
    pub time_ms: i64,
    pub event: Vec<u8>,
    pub db: i64,
    pub key: Vec<u8>,
    pub owner: Vec<u8>,
    pub meta: Vec<u8>,
    pub reason: Vec<u8>,
    /// Who broke it; empty if nobody did, or the server does not know.
    pub by: Vec<u8>,
    pub fence: Option<i64>,
    pub held_ms: Option<i64>,
}

impl Lock {
    pub fn request(key: &[u8], count: u32) -> redis::Cmd {
        redis::cmd("LOCK.INFO").arg(key).arg("COUNT").arg(count).clone()
    }

    /// `None` if nothing holds or waits.
    pub fn fetch(servers: &Servers, key: &[u8], count: u32) -> Result<Option<Self>> {
        Self::parse(key, servers.call(key, &Self::request(key, count))?)
    }

    pub fn parse(key: &[u8], reply: Reply) -> Result<Option<Self>> {
        let Some(fields) = decode::<Option<Fields>>(reply)? else { return Ok(None) };
        Ok(Some(Self {
            key: key.into(),
            holds: fields.get("holds")?,
            waiters: fields.get("waiters")?,
            holders: fields.maps("holders")?.iter().map(Holder::parse).collect::<Result<_>>()?,
            queue: fields.maps("queue")?.iter().map(Waiter::parse).collect::<Result<_>>()?,
        }))
    }

    /// Who is in the way, in a few words.
    pub fn summary(&self) -> String {
        let key = escape(&self.key);
        let Some(oldest) = self.holders.iter().min_by_key(|holder| holder.is_only_kept()) else {
            return format!("{key} is promised to {}", counted(self.waiters, "earlier waiter"));
        };
        let who = oldest.party.label();
        let others = if self.holds > 1 { format!(" and {}", counted(self.holds - 1, "other")) } else { String::new() };
        if oldest.is_only_kept() {
            return format!("{key} stays taken for {} after {who}{others}", duration(oldest.ttl_ms));
        }
        format!("{key} is held by {who} (for {}){others}", duration(oldest.age_ms))
    }

    pub fn json(&self) -> Value {
        let holders: Vec<_> = self.holders.iter().map(Holder::json).collect();
        let queue: Vec<_> = self.queue.iter().map(|w| w.party.json(json!({ "waited_ms": w.waited_ms }))).collect();
        let rest = json!({ "holds": self.holds, "waiters": self.waiters, "holders": holders, "queue": queue });
        object(&[("key", &self.key)], rest)
    }

    /// For a lock that could not be read.
    pub fn unknown_json(key: &[u8]) -> Value {
        object(&[("key", key)], json!({ "holds": null, "waiters": null, "holders": [], "queue": [] }))
    }

    /// Its holds and waiters, if it could be read.
    pub fn count_cells(lock: Option<&Self>) -> [String; 2] {
        lock.map_or(["?"; 2].map(String::from), |lock| [lock.holds, lock.waiters].map(|count| count.to_string()))
    }
}

impl Party {
    fn parse(fields: &Fields) -> Result<Self> {
        Ok(Self {
            owner: fields.bytes("owner")?,
            meta: fields.bytes("meta")?,
            limit: fields.get("limit")?,
            weight: fields.get::<Option<i64>>("weight")?.unwrap_or(1),
            client: fields.get("client")?,
            name: fields.bytes("name")?,
            addr: fields.bytes("addr")?,
            user: fields.bytes("user")?,
        })
    }

    /// What tells a person most about who it is.
    pub fn label(&self) -> String {
        cell(if self.meta.is_empty() { &self.owner } else { &self.meta })
    }

    pub fn mode(&self) -> String {
        let mode = match self.limit {
            None => "shared".into(),
            Some(1) => "exclusive".into(),
            Some(limit) => format!("limit={limit}"),
        };
        if self.weight == 1 { mode } else { format!("{mode},weight={}", self.weight) }
    }

    /// As the log names whoever broke a hold.
    pub fn origin(&self) -> String {
        if self.addr.is_empty() { "-".into() } else { format!("{}@{}", escape(&self.user), escape(&self.addr)) }
    }

    pub fn client(&self) -> String {
        self.client.map_or("-".into(), |id| id.to_string())
    }

    fn json(&self, mut rest: Value) -> Value {
        rest["limit"] = self.limit.into();
        rest["client"] = self.client.into();
        rest["weight"] = self.weight.into();
        let rest = object_with_nulls(&[("addr", &self.addr), ("name", &self.name), ("user", &self.user)], rest);
        object(&[("owner", &self.owner), ("meta", &self.meta)], rest)
    }
}

impl Holder {
    fn parse(fields: &Fields) -> Result<Self> {
        Ok(Self {
            party: Party::parse(fields)?,
            fence: fields.get("fence")?,
            state: fields.bytes("state")?,
            ttl_ms: fields.get("ttl")?,
            age_ms: fields.get("age")?,
            entries: fields.get("entries")?,
            seats: fields.get("seats")?,
        })
    }

    /// It has ended, and only `MINHOLD` keeps it.
    pub fn is_only_kept(&self) -> bool {
        self.state == b"minhold"
    }

    pub fn is_draining(&self) -> bool {
        self.state == b"draining"
    }

    fn json(&self) -> Value {
        self.party.json(json!({
            "fence": self.fence,
            "state": String::from_utf8_lossy(&self.state),
            "ttl_ms": self.ttl_ms,
            "age_ms": self.age_ms,
            "entries": self.entries,
            "seats": self.seats,
        }))
    }
}

impl Waiter {
    fn parse(fields: &Fields) -> Result<Self> {
        Ok(Self { party: Party::parse(fields)?, waited_ms: fields.get("waited")? })
    }
}

impl LogEntry {
    pub fn parse(fields: &Fields) -> Result<Self> {
        Ok(Self {
            time_ms: fields.get("time")?,
            event: fields.bytes("event")?,
            db: fields.get("db")?,
            key: fields.bytes("key")?,
            owner: fields.bytes("owner")?,
            meta: fields.bytes("meta")?,
            reason: fields.bytes("reason")?,
            by: fields.bytes("by")?,
            fence: fields.get("fence")?,
            held_ms: fields.get("held")?,
        })
    }

    pub fn json(&self) -> Value {
        let Self { event, key, owner, meta, reason, .. } = self;
        let rest = json!({ "time_ms": self.time_ms, "db": self.db, "fence": self.fence, "held_ms": self.held_ms });
        let rest = object_with_nulls(&[("by", &self.by)], rest);
        object(&[("event", event), ("key", key), ("owner", owner), ("meta", meta), ("reason", reason)], rest)
    }
}
