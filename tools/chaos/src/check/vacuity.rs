//! A run that did not try something proves nothing about it, and fails.

use strum::VariantArray;

use super::Verdict;
use crate::config::{Config, Cure};
use crate::history::{History, Seen, Span};
use crate::keys::{self, TAGS};
use crate::servers::Fault;

/// A server that refuses everything keeps every limit. A sound run grants several times as much as this.
const MOST_OPERATIONS_PER_GRANT: u64 = 50;

const SEEN_OF_SHIPPED_CLIENTS: [Seen; 9] = [
    Seen::MutexGrant,
    Seen::SharedGrant,
    Seen::SeatedGrant,
    Seen::MultiKeyGrant,
    Seen::Tightening,
    Seen::Renewal,
    Seen::RedisIncrement,
    Seen::GuardedWrite,
    Seen::ClientFrozePastLease,
];

pub fn unseen(history: &History, config: Config, faults: &[Fault]) -> Vec<Seen> {
    let required = |what: &Seen| match what {
        _ if config.is_shipped => SEEN_OF_SHIPPED_CLIENTS.contains(what),
        Seen::GuardedWrite => false,
        Seen::SetNxGrant => config.cure.allows_set_nx(),
        Seen::PipelinedTry => config.is_proxied(),
        Seen::LongGrant => config.tries_defaults(),
        Seen::JobWentOnInGrace => config.cure == Cure::Defaults && faults.contains(&Fault::KillAndFailOver),
        Seen::Unconfirmed => config.cure == Cure::Confirm && faults.contains(&Fault::CutOffPrimary),
        _ => true,
    };
    Seen::VARIANTS.iter().copied().filter(required).filter(|&what| history.count(what) == 0).collect()
}

/// The hash tags on which no client was granted a lock during `span`.
pub fn idle_tags(history: &History, span: Span) -> Vec<&'static str> {
    let within = |at_us| (span.from_us..span.until_us).contains(&at_us);
    let granted =
        |tag| history.grants.iter().rev().any(|grant| within(grant.span.until_us) && keys::tag(&grant.key) == tag);
    TAGS.into_iter().filter(|&tag| !granted(tag)).collect()
}

/// What the run should have shown and did not.
pub fn gaps(history: &History, config: Config, faults: &[Fault], verdict: &Verdict) -> Vec<String> {
    let took_effect = |fault: Fault| history.injections.iter().any(|done| done.fault == fault && done.took_effect);
    let mut gaps: Vec<_> =
        unseen(history, config, faults).iter().map(|what| format!("{what:?} never happened")).collect();
    gaps.extend(faults.iter().filter(|&&fault| !took_effect(fault)).map(|f| format!("{f:?} never took effect")));
    let (grants, operations) = (history.grants.len() as u64, history.operations);
    if grants * MOST_OPERATIONS_PER_GRANT < operations {
        gaps.push(format!("only {grants} grants in {operations} operations"));
    }
    let idle_clients = history.holds_by_client.iter().filter(|(_, holds)| **holds < history.injections.len() as u64);
    gaps.extend(idle_clients.map(|(name, holds)| format!("{name} had only {holds} holds")));
    let planned: Vec<_> = history.injections.iter().filter(|done| done.fault != Fault::UnplannedFailover).collect();
    for (i, done) in planned.iter().enumerate() {
        let until_us = planned.get(i + 1).map_or(i64::MAX, |next| next.span.from_us);
        let idle = idle_tags(history, Span { from_us: done.span.until_us, until_us });
        if !idle.is_empty() {
            gaps.push(format!("nothing was granted on {idle:?} after {:?} at {}", done.fault, done.span.from_us));
        }
    }
    if config.cure == Cure::None && verdict.unpromised_double_grants() == 0 {
        gaps.push("no double grant was caught, though nothing prevents one here".into());
    }
    gaps
}
