//! The loops that clients run.

use std::sync::atomic::Ordering;

use fastrand::Rng;

use super::{Client, Habit, Hold, Request, one_in, sleep_us};
use crate::config::{Config, Cure};
use crate::history::{Claim, SHARED, Seen, Span, now_us};
use crate::keys::{self, LONGEST_LEASE_MS, TAGS};

const WORKERS: usize = 24;
/// Of each habit, where three servers and a proxy handle every write.
const PROXIED_WORKERS: usize = 4;
const REFUSED_PAUSE_US: i64 = 10_000;
const SQUATS_PER_TAG: usize = 12;
/// Longer than any run, so that only a grant or an error ends the wait.
const PATIENT_WAIT_MS: i64 = 3_600_000;
const DELETE_IF_OURS: &str = "\"if redis.pcall('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end\"";

#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// Takes every kind of lock, and suffers every client fault.
    Worker(Habit),
    /// Takes leases that outlast a quick failover and never asks about them, so that a lost grant shows.
    Squatter(&'static str),
    /// A squatter that tries all its keys at once.
    Sweeper(&'static str, Habit),
    /// A squatter whose leases are as long as the defaults' grace, and longer.
    Tenant(&'static str, Habit),
    /// Keeps one of the jobs' locks renewed.
    Job(&'static str, (&'static str, i64)),
    /// Waits with no timeout on keys of its own, where no other traffic can make up for a missed wake-up.
    QuietWaiter(&'static str),
    /// Waits with no timeout among the workers.
    BusyWaiter,
    /// Waits for itself. The workers' leases seldom last until a deadlock is reported.
    Deadlocker,
    /// Locks with `SET NX`, and sometimes leaves a lock with no TTL.
    SetNx,
}

impl Role {
    pub fn cast(config: Config) -> Vec<Self> {
        let mut cast = Vec::new();
        if config.is_proxied() {
            cast.extend([Habit::Usual, Habit::Loyal, Habit::Restless].map(Self::Worker).repeat(PROXIED_WORKERS));
            cast.extend(
                TAGS.into_iter().flat_map(|tag| [Habit::Loyal, Habit::Restless].map(|habit| Self::Sweeper(tag, habit))),
            );
        } else {
            cast.extend([Self::Worker(Habit::Usual); WORKERS]);
            cast.extend(TAGS.map(Self::Squatter));
        }
        cast.extend(TAGS.into_iter().flat_map(|tag| [Self::QuietWaiter(tag), Self::BusyWaiter]));
        for tag in TAGS.into_iter().filter(|_| config.tries_defaults()) {
            cast.extend([Habit::Loyal, Habit::Restless].map(|habit| Self::Tenant(tag, habit)));
            cast.extend(keys::JOBS.map(|job| Self::Job(tag, job)));
        }
        cast.push(Self::Deadlocker);
        cast.extend(config.cure.allows_set_nx().then_some(Self::SetNx));
        cast
    }
}

impl Client<'_> {
    pub fn play(&mut self, role: Role, name: &str) {
        self.link.drops_replies = matches!(role, Role::Worker(_));
        if let Role::Worker(habit) | Role::Sweeper(_, habit) | Role::Tenant(_, habit) = role {
            self.link.habit = habit;
        }
        // Each attempt gets its own seed, so that its draws do not depend on how the earlier ones went.
        let mut seeds = self.rng.fork();
        for attempt in (0..).take_while(|_| !self.world.stopping.load(Ordering::Relaxed)) {
            self.rng = Rng::with_seed(seeds.u64(..));
            let owner = format!("{name}-{attempt}");
            let by_inbox = one_in(&mut self.rng, 3);
            self.use_inbox(by_inbox);
            match role {
                Role::Worker(_) => self.work(&owner),
                Role::Sweeper(tag, _) => self.sweep(tag, &owner),
                Role::Tenant(tag, _) => self.rent(tag, &owner),
                Role::Job(tag, (name, ttl_ms)) => self.run_job(&format!("{tag}{name}"), ttl_ms, &owner),
                Role::Squatter(tag) => self.squat(tag, &owner),
                Role::QuietWaiter(tag) => self.wait_alone(tag, &owner),
                Role::BusyWaiter => {
                    let request = Request::random(&mut self.rng, &owner);
                    self.wait_patiently(Request { min_hold_ms: None, ..request });
                }
                Role::Deadlocker => self.wait_for_itself(&owner),
                Role::SetNx => self.lock_with_set_nx(&owner),
            }
        }
    }

    fn work(&mut self, owner: &str) {
        let request = Request::random(&mut self.rng, owner);
        let Some(mut hold) = self.acquire(request) else {
            // Or a long grace would be spent on refusals, and count for a great many operations.
            return sleep_us(if self.world.cure == Cure::Defaults { REFUSED_PAUSE_US } else { 0 });
        };
        if self.use_hold(&mut hold).is_none() {
            return self.release(hold, false);
        }
        let plain = !hold.request.is_multi_key() && hold.request.min_hold_ms.is_none();
        match self.rng.u32(..100) {
            0 => {
                self.abandon(hold);
                self.link.close();
                self.saw(Seen::ClientDied);
            }
            1..=2 if plain => self.break_own(hold),
            3..=25 if plain && hold.request.limit == 1 => {
                if self.increment_in_redis(&mut hold, true).is_none() {
                    self.end_claim(&mut hold, now_us());
                    self.link.call(hold.request.key(), &hold.request.release_line(None));
                }
            }
            _ => self.release(hold, true),
        }
    }

    /// Never tightens after loosening: a loosening that was resent may run once more, later.
    fn use_hold(&mut self, hold: &mut Hold) -> Option<()> {
        let converts = hold.request.may_convert();
        if converts && hold.request.limit > 1 && one_in(&mut self.rng, 4) {
            let wait_ms = if self.rng.bool() { self.rng.i64(1..=200) } else { 0 };
            self.tighten(hold, wait_ms)?;
        }
        if hold.request.limit == 1 && one_in(&mut self.rng, 4) {
            self.increment_in_store(hold)?;
        }
        self.take_steps(hold)?;
        if converts && hold.request.limit == 1 && one_in(&mut self.rng, 10) {
            let limit = if self.rng.bool() { SHARED } else { 2 };
            self.loosen(hold, limit)?;
            self.take_steps(hold)?;
        }
        Some(())
    }

    fn take_steps(&mut self, hold: &mut Hold) -> Option<()> {
        for _ in 0..self.rng.u32(..=4) {
            match self.rng.u32(..200) {
                0..=1 => {
                    self.freeze(hold);
                    if self.rng.bool() { self.renew(hold)? } else { self.check(hold)? }
                }
                2..=4 => self.drain(hold)?,
                5..=9 => self.await_own_end(hold)?,
                // On a `SET NX` client's string these would work.
                10..=19 if !hold.request.is_legacy() => self.meddle_with_expiry(hold)?,
                20..=44 => self.reenter(hold)?,
                45..=64 => sleep_us(self.rng.i64(0..2000)),
                65..=109 => self.check(hold)?,
                110..=112 => self.nest(hold, &keys::BUSY)?,
                113..=119 => self.contend_with_itself(hold)?,
                120..=129 if !hold.request.keep_alive => self.shorten(hold)?,
                130..=144 => self.renew_up_to(hold)?,
                _ => self.renew(hold)?,
            }
        }
        Some(())
    }

    fn squat(&mut self, tag: &str, owner: &str) {
        let key = format!("{tag}squat-{}", self.rng.usize(..SQUATS_PER_TAG));
        let ttl_ms = self.rng.i64(LONGEST_LEASE_MS / 2..=LONGEST_LEASE_MS);
        if let Some(hold) = self.acquire(Request::mutex(&key, owner, ttl_ms)) {
            self.abandon(hold);
        }
        sleep_us(15_000);
    }

    /// Queues behind a hold of its own that it has abandoned, so only the module's timer can wake it.
    fn wait_alone(&mut self, tag: &str, owner: &str) {
        let mut request = Request::mutex(&format!("{tag}{}", keys::QUIET[0]), owner, self.rng.i64(50..=300));
        if let Some(hold) = self.acquire(Request { owner: format!("{owner}-gone"), ..request.clone() }) {
            self.abandon(hold);
        }
        request.keys.extend(self.rng.bool().then(|| format!("{tag}{}", keys::QUIET[1])));
        self.wait_patiently(request);
    }

    fn wait_for_itself(&mut self, owner: &str) {
        let key = format!("{}{}", TAGS[self.rng.usize(..TAGS.len())], keys::DEADLOCKED);
        if let Some(mut hold) = self.acquire(Request { wait_ms: 100, ..Request::mutex(&key, owner, LONGEST_LEASE_MS) })
        {
            self.nest(&mut hold, &[keys::DEADLOCKED]);
            self.release(hold, false);
        }
    }

    /// Asks again after an error or a closed connection, but never because time has passed.
    pub fn wait_patiently(&mut self, request: Request) {
        self.world.recorder.lock().waiting.insert(request.owner.clone(), now_us());
        for round in (0..).take_while(|_| !self.world.out_of_time.load(Ordering::Relaxed)) {
            let owner = format!("{}.{round}", request.owner);
            if let Some(hold) = self.acquire(Request { owner, wait_ms: PATIENT_WAIT_MS, ..request.clone() }) {
                self.world.recorder.lock().waiting.remove(&request.owner);
                self.saw(Seen::PatientGrant);
                return self.release(hold, true);
            }
        }
        self.world.recorder.lock().stuck.push(format!("never granted: {request:?}"));
    }

    fn lock_with_set_nx(&mut self, owner: &str) {
        sleep_us(5000);
        let (key, asked_us) = (format!("{}{}", TAGS[self.rng.usize(..TAGS.len())], keys::LEGACY), now_us());
        if one_in(&mut self.rng, 50) {
            self.link.call(&key, &format!("SET {key} {owner} NX"));
            return;
        }
        let ttl_ms = self.rng.i64(5..=60);
        let answer = self.link.call(&key, &format!("SET {key} {owner} NX PX {ttl_ms}"));
        let Some(answer) = answer.filter(|answer| answer.reply == "OK") else { return };
        sleep_us(self.rng.i64(0..3000));
        let span = Span { from_us: answer.span.until_us, until_us: now_us().min(answer.span.from_us + ttl_ms * 1000) };
        self.link.call(&key, &format!("EVAL {DELETE_IF_OURS} 1 {key} {owner}"));
        if span.from_us < span.until_us {
            let mut history = self.world.recorder.lock();
            let (owner, seats) = (owner.into(), Vec::new());
            history.claims.push(Claim { key, owner, fence: None, limit: 1, weight: 1, seats, asked_us, span });
            history.saw(Seen::SetNxGrant);
        }
    }
}
