//! Short holds of every kind, and what a shipped client may be taken to believe of each.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::{Ask, Grant, Holder, Refusal, Work};
use crate::client::World;
use crate::history::{Claim, Rejection, SHARED, Seen, Span, Ticket, now_us};
use crate::keys::{self, MUTEXES, READ_WRITE, SEMAPHORE, TAGS};

const TTL_MS: i64 = 1000;
const SEATS: usize = 4;

/// A client tries a release again every 100 ms, so it has had this many chances while its server was answering.
const REFUSALS_OF_A_LEFTOVER: usize = 30;
const TENANT_PAUSE: Duration = Duration::from_millis(100);

/// One hold. Its claim runs from the answer that granted it until the last question that the client answered with yes.
pub struct Tenure<'a> {
    world: &'a World,
    ask: Ask,
    grant: Grant,
    work: Box<dyn Work + 'a>,
    asked_us: i64,
    claimed: Span,
}

impl<'a> Tenure<'a> {
    pub fn begin(world: &'a World, holder: &'a dyn Holder, ask: &Ask) -> Result<Self, Refusal> {
        let asked_us = now_us();
        let (grant, work) = holder.acquire(ask)?;
        let granted_us = now_us();
        let claimed = Span { from_us: granted_us, until_us: granted_us };
        let tenure = Self { world, ask: ask.clone(), grant, work, asked_us, claimed };
        tenure.record_grant(asked_us);
        *world.recorder.lock().holds_by_client.entry(holder.name().into()).or_default() += 1;
        Ok(tenure)
    }

    fn record_grant(&self, asked_us: i64) {
        let mut history = self.world.recorder.lock();
        history.operations += 1;
        for key in &self.ask.keys {
            history.grants.push(self.ticket(key, self.grant.fence, asked_us));
        }
    }

    fn ticket(&self, key: &str, number: i64, from_us: i64) -> Ticket {
        Ticket { key: key.into(), owner: self.grant.owner.clone(), number, span: Span::since(from_us) }
    }

    pub fn owner(&self) -> &str {
        &self.grant.owner
    }

    pub fn check(&mut self) -> bool {
        let asked_us = now_us();
        let is_held = self.work.check();
        if is_held {
            self.claimed.until_us = asked_us;
        }
        is_held
    }

    fn execute(&mut self, words: &[&str]) -> Option<serde_json::Value> {
        let reply = self.work.execute(words)?;
        self.world.recorder.lock().operations += 1;
        Some(reply)
    }

    /// The shared claim ends where the exclusive one begins, under its new fence.
    fn tighten(&mut self) -> bool {
        let asked_us = now_us();
        let Some(fence) = self.work.tighten(200) else { return false };
        record_claims(self.world, &self.ask, &self.grant, self.asked_us, self.claimed);
        let granted_us = now_us();
        self.claimed = Span { from_us: granted_us, until_us: granted_us };
        self.ask.limit = 1;
        self.grant.fence = fence;
        self.record_grant(asked_us);
        true
    }

    /// A release that succeeds says that the hold covered the work.
    pub fn end(self) {
        let Self { world, ask, grant, work, asked_us, mut claimed } = self;
        let ended_us = now_us();
        if work.release() {
            claimed.until_us = ended_us;
            world.recorder.lock().operations += 1;
        }
        record_claims(world, &ask, &grant, asked_us, claimed);
    }
}

/// A grant can reach us late, as from a client that was frozen. So it claims nothing until the client vouches for it.
fn record_claims(world: &World, ask: &Ask, grant: &Grant, asked_us: i64, span: Span) {
    let claim = |key: &String| Claim {
        key: key.clone(),
        owner: grant.owner.clone(),
        fence: Some(grant.fence),
        limit: ask.limit,
        weight: ask.weight,
        seats: grant.seats.clone(),
        asked_us,
        span,
    };
    if span.until_us > span.from_us {
        world.recorder.lock().claims.extend(ask.keys.iter().map(claim));
    }
}

pub struct Worker<'a> {
    world: &'a World,
    holder: &'a dyn Holder,
    /// No other worker has it.
    name: String,
    rng: Rng,
    /// How many guarded writes it has asked for.
    writes: u64,
}

impl<'a> Worker<'a> {
    pub fn new(world: &'a World, holder: &'a dyn Holder, name: String, rng: Rng) -> Self {
        Self { world, holder, name, rng, writes: 0 }
    }

    /// Takes the keys that all workers share, until the world stops.
    pub fn contend(&mut self) {
        while !self.world.stopping.load(Relaxed) {
            let (ask, kind) = self.choose();
            match Tenure::begin(self.world, self.holder, &ask) {
                Ok(mut tenure) => {
                    self.saw(kind);
                    self.work(&mut tenure);
                    tenure.end();
                    thread::sleep(self.holder.pace().1);
                }
                // In a grace every request is refused.
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    fn choose(&mut self) -> (Ask, Seen) {
        let tag = TAGS[self.rng.usize(..TAGS.len())];
        let wait_ms = [0, 50, 1500, 1500][self.rng.usize(..4)];
        let on = |name: &str| Ask::mutex(format!("{tag}{name}"), TTL_MS, wait_ms);
        match self.rng.u32(..10) {
            0..4 => (on(MUTEXES[self.rng.usize(..MUTEXES.len())]), Seen::MutexGrant),
            4 => (on(READ_WRITE), Seen::MutexGrant),
            5 | 6 => (Ask { limit: SHARED, ..on(READ_WRITE) }, Seen::SharedGrant),
            7 | 8 => {
                (Ask { limit: SEATS, weight: self.rng.usize(1..=2), seats: true, ..on(SEMAPHORE) }, Seen::SeatedGrant)
            }
            _ => (Ask { keys: MUTEXES.map(|name| format!("{tag}{name}")).into(), ..on("") }, Seen::MultiKeyGrant),
        }
    }

    fn work(&mut self, tenure: &mut Tenure<'_>) {
        if tenure.ask.limit == SHARED && self.rng.u32(..8) == 0 && tenure.check() && tenure.tighten() {
            self.saw(Seen::Tightening);
        }
        match self.rng.u32(..3000) {
            0 => self.outlast_lease(tenure),
            1..500 if tenure.ask.limit == 1 => drop(self.increment(tenure)),
            500..1200 => self.write_once(tenure),
            _ => thread::sleep(Duration::from_micros(self.rng.u64(..1000))),
        }
    }

    fn outlast_lease(&self, tenure: &mut Tenure<'_>) {
        while tenure.check() && now_us() - tenure.claimed.from_us < TTL_MS * 1200 {
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Reads, and then writes: the update that a lock exists to protect.
    fn increment(&self, tenure: &mut Tenure<'_>) -> Option<()> {
        let key = tenure.ask.keys[0].clone();
        let counter = keys::counter(&key);
        let next = tenure.execute(&["GET", &counter])?.as_str().map_or(0, |text| text.parse().expect("a count")) + 1;
        tenure.execute(&["SET", &counter, &next.to_string()])?;
        let mut history = self.world.recorder.lock();
        history.redis_counter.increments.push(tenure.ticket(&key, next, tenure.asked_us));
        history.saw(Seen::RedisIncrement);
        Some(())
    }

    /// Each write stores a new number and gives the one before, so one that has run twice finds its own.
    fn write_once(&mut self, tenure: &mut Tenure<'_>) {
        self.writes += 1;
        let (key, number) =
            (format!("{}writes-{}", keys::tag(&tenure.ask.keys[0]), self.name), self.writes.to_string());
        let Some(before) = tenure.execute(&["SET", &key, &number, "GET"]) else { return };
        self.saw(Seen::GuardedWrite);
        if before == number {
            let evidence = format!("{} ran write {number} to {key} twice, by {}", self.holder.name(), now_us());
            self.world.recorder.lock().repeated_writes.push(evidence);
        }
    }

    /// Takes and releases keys that nobody else uses. If one stays held, that can only be its own earlier hold.
    pub fn look_for_leftovers(&mut self, ttl_ms: i64) {
        let asks = TAGS.map(|tag| Ask::mutex(format!("{tag}own-{}", self.name), ttl_ms, 0));
        for ask in asks.iter().cycle().take_while(|_| !self.world.stopping.load(Relaxed)) {
            // Whatever holds the key now was asked for within a lease before.
            let (from_us, mut refusals) = (now_us() - ttl_ms * 1000, 0);
            loop {
                let attempt = Tenure::begin(self.world, self.holder, ask).map(Tenure::end);
                thread::sleep(TENANT_PAUSE);
                if attempt != Err(Refusal::Held) || self.world.stopping.load(Relaxed) {
                    break;
                }
                refusals += 1;
                if refusals == REFUSALS_OF_A_LEFTOVER {
                    let (key, owner) = (ask.keys[0].clone(), self.holder.name().into());
                    let leftover = Rejection { key, owner, span: Span::since(from_us), promised_until_us: i64::MAX };
                    self.world.recorder.lock().leftovers.push(leftover);
                }
            }
        }
    }

    fn saw(&self, what: Seen) {
        self.world.recorder.lock().saw(what);
    }
}
