//! Judges a history. No check allows for clock error or rounding.

mod availability;
mod eras;
mod limit;
mod order;
mod vacuity;

use std::mem;

use crate::config::Cure;
use crate::history::{Claim, Counter, History, Rejection, Span, Ticket};
use crate::keys::LONGEST_LEASE_MS;
use eras::Eras;
pub use limit::double_grants;
pub use vacuity::{gaps, idle_tags, unseen};

/// How long after it has a replica online the new primary of an ordinary failover may still refuse.
const FIRST_GRANT_US: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// The weights of the claims at one instant sum to no more than the smallest limit among them.
    Limit,
    /// No two claims have one seat at once.
    Seats,
    /// A grant that was asked for after another was answered has a higher fence.
    FenceOrder,
    /// No two holds share a fence, and an exclusive hold's is above those before it and below those after it.
    Succession,
    /// The counter behind the fenced store loses no update.
    StoreCounter,
    /// The counter written through `LOCK.EXEC` loses no update.
    RedisCounter,
    /// No hold ends within its `valid` time.
    Lease,
    /// No tied hold ends before its `MAXHOLD`.
    KeepAlive,
    /// An ordinary failover keeps the holds, and is followed by no grace.
    Failover,
    /// With the defaults, free locks are refused for no longer than a fault calls for.
    Resume,
    /// With the defaults, a job that keeps renewing keeps its hold.
    Jobs,
    /// No shipped client runs a guarded write twice.
    Writes,
    /// No shipped client leaves a hold behind.
    Released,
    Ttl,
    Digest,
    Stuck,
    Crash,
    Reply,
}

impl Check {
    const ALL: [Self; 18] = [
        Self::Limit,
        Self::Seats,
        Self::FenceOrder,
        Self::Succession,
        Self::StoreCounter,
        Self::RedisCounter,
        Self::Lease,
        Self::KeepAlive,
        Self::Failover,
        Self::Resume,
        Self::Jobs,
        Self::Writes,
        Self::Released,
        Self::Ttl,
        Self::Digest,
        Self::Stuck,
        Self::Crash,
        Self::Reply,
    ];
}

#[derive(Debug)]
pub struct Violation {
    pub check: Check,
    pub evidence: String,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// What the same checks find across the faults that the cure does not cover.
    pub unpromised: Vec<Violation>,
}

impl Verdict {
    pub fn unpromised_double_grants(&self) -> usize {
        self.unpromised.iter().filter(|found| found.check == Check::Limit).count()
    }
}

pub fn judge(history: &History, cure: Cure) -> Verdict {
    let mut verdict = Verdict::default();
    let is_promised = |check: &Check| cure == Cure::Defaults || !matches!(check, Check::Resume | Check::Jobs);
    for check in Check::ALL.into_iter().filter(is_promised) {
        let mut found = find(check, history, &Eras::whole());
        if let Some(impact) = cure.gives_up_at(check) {
            let promised = find(check, history, &Eras::between(&history.injections, impact));
            let excused = mem::replace(&mut found, promised).into_iter().filter(|evidence| !found.contains(evidence));
            verdict.unpromised.extend(excused.map(|evidence| Violation { check, evidence }));
        }
        verdict.violations.extend(found.into_iter().map(|evidence| Violation { check, evidence }));
    }
    verdict
}

fn find(check: Check, history: &History, eras: &Eras) -> Vec<String> {
    match check {
        Check::Limit => eras.each_key(&history.claims, limit::exceeded),
        Check::Seats => eras.each_key(&history.claims, limit::shared_seats),
        Check::FenceOrder => eras.each_key(&history.grants, order::falling),
        Check::Succession => [
            eras.each_key(&history.grants, order::repeated),
            eras.each_key(&history.claims, order::out_of_turn),
            eras.each_key(&history.fenced_off, early),
        ]
        .concat(),
        Check::StoreCounter => lost_updates(&history.store_counter, eras),
        Check::RedisCounter => lost_updates(&history.redis_counter, eras),
        Check::Lease => eras.each_key(&history.lapses, early),
        Check::KeepAlive => eras.each_key(&history.tied_lapses, early),
        Check::Failover => describe(history.failovers.iter().filter(|failover| {
            failover.refused_us > failover.online_us + FIRST_GRANT_US || failover.hold_kept == Some(false)
        })),
        Check::Resume => availability::late_refusals(history),
        Check::Jobs => availability::lost_jobs(history),
        Check::Writes => history.repeated_writes.clone(),
        Check::Released => eras.each_key(&history.leftovers, early),
        // The workload tries to move expiries a day ahead, so twice the longest lease tells the two apart.
        Check::Ttl => describe(history.ttls.iter().filter(|key| !(0..=2 * LONGEST_LEASE_MS).contains(&key.ttl_ms))),
        Check::Digest => describe(history.digests.iter().filter(|pair| pair.primary != pair.replica)),
        Check::Stuck => history.stuck.clone(),
        Check::Crash => history.crashes.clone(),
        Check::Reply => history.surprises.clone(),
    }
}

fn describe(records: impl Iterator<Item = impl std::fmt::Debug>) -> Vec<String> {
    records.map(|record| format!("{record:?}")).collect()
}

fn early(rejections: &[&Rejection]) -> Vec<String> {
    describe(rejections.iter().filter(|rejection| rejection.span.until_us < rejection.promised_until_us))
}

/// An update is lost if its value is written again or gone back on. The total stands for one more increment.
fn lost_updates(counter: &Counter, eras: &Eras) -> Vec<String> {
    let next = counter.totals.iter().map(|total| Ticket { number: total.number + 1, ..total.clone() });
    let increments: Vec<_> = counter.increments.iter().cloned().chain(next).collect();
    [eras.each_key(&increments, order::repeated), eras.each_key(&increments, order::falling)].concat()
}

/// A record about one key, that rests on what the servers did during `extent`.
trait Record {
    fn key(&self) -> &str;
    fn extent(&self) -> Span;
}

impl Record for Claim {
    fn key(&self) -> &str {
        &self.key
    }

    fn extent(&self) -> Span {
        Span { from_us: self.asked_us, ..self.span }
    }
}

impl Record for Ticket {
    fn key(&self) -> &str {
        &self.key
    }

    fn extent(&self) -> Span {
        self.span
    }
}

impl Record for Rejection {
    fn key(&self) -> &str {
        &self.key
    }

    fn extent(&self) -> Span {
        self.span
    }
}
