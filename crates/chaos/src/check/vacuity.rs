//! A run that did not try something proves nothing about it, and fails.

use strum::VariantArray;

use super::Verdict;
use crate::config::Cure;
use crate::history::{History, Seen};
use crate::servers::Fault;

pub fn unseen(history: &History, cure: Cure) -> Vec<Seen> {
    // Grace does not hold `SET NX` clients back, so none run there.
    let required = Seen::VARIANTS.iter().copied().filter(|&what| (what, cure) != (Seen::SetNxGrant, Cure::Grace));
    required.filter(|&what| history.count(what) == 0).collect()
}

/// What the run should have shown and did not.
pub fn gaps(history: &History, cure: Cure, faults: &[Fault], verdict: &Verdict) -> Vec<String> {
    let took_effect = |fault: Fault| history.injections.iter().any(|done| done.fault == fault && done.took_effect);
    let mut gaps: Vec<_> = unseen(history, cure).iter().map(|what| format!("{what:?} never happened")).collect();
    gaps.extend(faults.iter().filter(|&&fault| !took_effect(fault)).map(|f| format!("{f:?} never took effect")));
    if cure == Cure::None && verdict.unpromised_double_grants() == 0 {
        gaps.push("no double grant was caught, though nothing prevents one here".into());
    }
    gaps
}
