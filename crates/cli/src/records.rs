//! What `LOCK.INFO` and `LOCK.LOG` say, and its JSON form.

use redis::Value as Reply;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::output::{cell, counted, duration, escape, object};
use crate::server::{Deployment, Fields, decode};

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
    client: Option<i64>,
}

pub struct Holder {
    pub party: Party,
    pub fence: i64,
    pub state: Vec<u8>,
    pub ttl_ms: i64,
    pub age_ms: i64,
    pub entries: i64,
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
    pub fence: Option<i64>,
    pub held_ms: Option<i64>,
}

impl Lock {
    pub fn request(key: &[u8], count: u32) -> redis::Cmd {
        redis::cmd("LOCK.INFO").arg(key).arg("COUNT").arg(count).clone()
    }

    /// `None` if nothing holds or waits.
    pub fn fetch(deployment: &mut Deployment, key: &[u8], count: u32) -> Result<Option<Self>> {
        Self::parse(key, deployment.call(&Self::request(key, count))?)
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
        let Some(oldest) = self.holders.first() else {
            return format!("{key} is promised to {}", counted(self.waiters, "earlier waiter"));
        };
        let who = cell(if oldest.party.meta.is_empty() { &oldest.party.owner } else { &oldest.party.meta });
        let others = if self.holds > 1 { format!(" and {}", counted(self.holds - 1, "other")) } else { String::new() };
        if oldest.state == b"minhold" {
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
}

impl Party {
    fn parse(fields: &Fields) -> Result<Self> {
        let (owner, meta) = (fields.bytes("owner")?, fields.bytes("meta")?);
        Ok(Self { owner, meta, limit: fields.get("limit")?, client: fields.get("client")? })
    }

    pub fn mode(&self) -> String {
        match self.limit {
            None => "shared".into(),
            Some(1) => "exclusive".into(),
            Some(limit) => format!("limit={limit}"),
        }
    }

    pub fn client(&self) -> String {
        self.client.map_or("-".into(), |id| id.to_string())
    }

    fn json(&self, mut rest: Value) -> Value {
        rest["limit"] = self.limit.into();
        rest["client"] = self.client.into();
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
        })
    }

    fn json(&self) -> Value {
        self.party.json(json!({
            "fence": self.fence,
            "state": String::from_utf8_lossy(&self.state),
            "ttl_ms": self.ttl_ms,
            "age_ms": self.age_ms,
            "entries": self.entries,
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
            fence: fields.get("fence")?,
            held_ms: fields.get("held")?,
        })
    }

    pub fn json(&self) -> Value {
        let Self { event, key, owner, meta, reason, .. } = self;
        let rest = json!({ "time_ms": self.time_ms, "db": self.db, "fence": self.fence, "held_ms": self.held_ms });
        object(&[("event", event), ("key", key), ("owner", owner), ("meta", meta), ("reason", reason)], rest)
    }
}
