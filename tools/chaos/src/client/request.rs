//! What a client asks for. The options are drawn apart, so that every combination comes up.

use fastrand::Rng;

use super::one_in;
use crate::history::{SHARED, Seen};
use crate::keys;

const HEAL_MS: i64 = 50;

#[derive(Clone, Debug)]
pub struct Request {
    pub keys: Vec<String>,
    pub owner: String,
    pub ttl_ms: i64,
    pub wait_ms: i64,
    pub limit: usize,
    pub weight: usize,
    pub seats: bool,
    pub nx: bool,
    /// The owner of an outer hold.
    pub holding: Option<String>,
    pub entry: Option<&'static str>,
    pub min_hold_ms: Option<i64>,
    pub max_hold_ms: Option<i64>,
    pub keep_alive: bool,
}

impl Request {
    pub fn mutex(key: &str, owner: &str, ttl_ms: i64) -> Self {
        Self {
            keys: vec![key.into()],
            owner: owner.into(),
            ttl_ms,
            wait_ms: 0,
            limit: 1,
            weight: 1,
            seats: false,
            nx: false,
            holding: None,
            entry: None,
            min_hold_ms: None,
            max_hold_ms: None,
            keep_alive: false,
        }
    }

    pub fn random(rng: &mut Rng, owner: &str) -> Self {
        let (tag, mut names) = (keys::TAGS[rng.usize(..keys::TAGS.len())], keys::BUSY);
        rng.shuffle(&mut names);
        let width = if one_in(rng, 8) { rng.usize(2..=3) } else { 1 };
        // The short leases race with their own expiry. The long ones stay held even on a busy machine.
        let ttl_ms = if one_in(rng, 3) { rng.i64(5..=60) } else { rng.i64(100..=400) };
        let keep_alive = one_in(rng, 8);
        let limit = match names[0] {
            keys::READ_WRITE if !one_in(rng, 4) => SHARED,
            keys::SEMAPHORE if !one_in(rng, 20) => rng.usize(2..=4),
            _ => 1,
        };
        let is_semaphore = limit != 1 && limit != SHARED;
        Self {
            keys: names[..width].iter().map(|name| format!("{tag}{name}")).collect(),
            owner: owner.into(),
            ttl_ms,
            wait_ms: [0, rng.i64(1..=10), rng.i64(10..=100), rng.i64(100..=600)][rng.usize(..4)],
            limit,
            weight: if is_semaphore && one_in(rng, 3) { rng.usize(2..=limit) } else { 1 },
            seats: is_semaphore && width == 1 && rng.bool(),
            nx: one_in(rng, 10),
            holding: None,
            entry: one_in(rng, 4).then_some("outer"),
            min_hold_ms: one_in(rng, 30).then(|| rng.i64(1..=ttl_ms + 10)),
            max_hold_ms: (keep_alive || one_in(rng, 10)).then(|| ttl_ms + rng.i64(10..=500)),
            keep_alive,
        }
    }

    pub fn key(&self) -> &str {
        &self.keys[0]
    }

    pub fn is_multi_key(&self) -> bool {
        self.keys.len() > 1
    }

    pub fn may_convert(&self) -> bool {
        !self.is_multi_key() && self.min_hold_ms.is_none() && self.weight == 1 && !self.seats
    }

    pub fn is_legacy(&self) -> bool {
        self.keys.iter().any(|key| keys::is_legacy(key))
    }

    pub fn kinds(&self) -> impl Iterator<Item = Seen> {
        let kinds = [
            (self.limit == 1, Seen::MutexGrant),
            (self.limit == SHARED, Seen::SharedGrant),
            (self.limit != 1 && self.limit != SHARED, Seen::SemaphoreGrant),
            (self.is_multi_key(), Seen::MultiKeyGrant),
            (self.keep_alive, Seen::KeepAliveGrant),
            (self.min_hold_ms.is_some(), Seen::MinHoldGrant),
            (self.is_legacy(), Seen::LegacyGrant),
            (self.weight > 1, Seen::WeightedGrant),
            (self.seats, Seen::SeatedGrant),
            (self.nx, Seen::NxGrant),
            (self.holding.is_some(), Seen::NestedGrant),
        ];
        kinds.into_iter().filter_map(|(applies, kind)| applies.then_some(kind))
    }

    pub fn acquire_line(&self) -> String {
        let options = [
            (self.wait_ms > 0).then(|| format!("WAIT {}", self.wait_ms)),
            (self.limit != 1).then(|| limit_words(self.limit)),
            (self.weight != 1).then(|| format!("WEIGHT {}", self.weight)),
            self.seats.then(|| "SEATS".into()),
            self.nx.then(|| "NX".into()),
            self.holding.as_ref().map(|outer| format!("HOLDING 1 {outer}")),
            self.entry.map(|name| format!("ENTRY {name}")),
            self.min_hold_ms.map(|ms| format!("MINHOLD {ms}")),
            self.max_hold_ms.map(|ms| format!("MAXHOLD {ms}")),
            self.keep_alive.then(|| "KEEPALIVE".into()),
            self.is_legacy().then(|| format!("LEGACY HEAL {HEAL_MS}")),
        ];
        let options: Vec<_> = options.into_iter().flatten().collect();
        format!("{} {} OWNER {} {}", self.head("ACQUIRE"), self.ttl_ms, self.owner, options.join(" "))
    }

    pub fn renew_line(&self) -> String {
        let tie = if self.keep_alive { " KEEPALIVE" } else { "" };
        format!("{} {} {}{tie}", self.head("RENEW"), self.owner, self.ttl_ms)
    }

    pub fn release_line(&self, entry: Option<&str>) -> String {
        let entry = entry.map(|name| format!(" ENTRY {name}")).unwrap_or_default();
        format!("{} {}{entry}", self.head("RELEASE"), self.owner)
    }

    fn head(&self, verb: &str) -> String {
        match self.keys.as_slice() {
            [key] => format!("LOCK.{verb} {key}"),
            keys => format!("LOCK.M{verb} {} {}", keys.len(), keys.join(" ")),
        }
    }
}

pub fn limit_words(limit: usize) -> String {
    match limit {
        1 => "EXCLUSIVE".into(),
        SHARED => "SHARED".into(),
        n => format!("LIMIT {n}"),
    }
}
