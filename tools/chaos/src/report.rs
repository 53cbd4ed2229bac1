//! The figures of a run.

use std::collections::BTreeMap;

use crate::check::double_grants;
use crate::history::{Failover, History, Seen};
use crate::run::Outcome;
use crate::servers::Fault;

const EXAMPLES_PER_CHECK: usize = 3;

type Figure = fn(&Outcome) -> u64;

const COLUMNS: [(&str, Figure); 11] = [
    ("operations", |outcome| outcome.history.operations),
    ("of them pipelined tries", |outcome| outcome.history.count(Seen::PipelinedTry)),
    ("grants", |outcome| outcome.history.grants.len() as u64),
    ("claims", |outcome| outcome.history.claims.len() as u64),
    ("server faults", |outcome| server_faults(&outcome.history)),
    ("client faults", |outcome| {
        let faults = [Seen::ClientFrozePastLease, Seen::ClientDied, Seen::ReplyDropped];
        faults.into_iter().map(|fault| outcome.history.count(fault)).sum()
    }),
    ("increments", |outcome| outcome.history.count(Seen::StoreIncrement) + outcome.history.count(Seen::RedisIncrement)),
    ("stale holders fenced off", |outcome| outcome.history.count(Seen::StoreRefusedStaleHolder)),
    ("digests", |outcome| outcome.history.digests.len() as u64),
    ("double grants, where not promised", |outcome| outcome.verdict.unpromised_double_grants() as u64),
    ("violations", |outcome| outcome.verdict.violations.len() as u64),
];

/// Those that were planned and took effect.
pub fn server_faults(history: &History) -> u64 {
    history.injections.iter().filter(|done| done.took_effect && done.fault != Fault::UnplannedFailover).count() as u64
}

fn markdown(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = format!("| --- |{}", " ---: |".repeat(headings.len() - 1));
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n{rule}\n{rows}", headings.join(" | "))
}

/// Each configuration's runs, which must lie together, under its name.
fn by_config(outcomes: &[Outcome]) -> impl Iterator<Item = (String, &[Outcome])> {
    outcomes.chunk_by(|a, b| a.config.name == b.config.name).map(|runs| (format!("`{}`", runs[0].config.name), runs))
}

pub fn table(outcomes: &[Outcome]) -> String {
    let row = |(name, runs): (String, &[Outcome])| {
        let sums = COLUMNS.map(|(_, figure)| runs.iter().map(figure).sum::<u64>().to_string());
        [&[name][..], &sums].concat()
    };
    let headings = [&["configuration"][..], &COLUMNS.map(|(heading, _)| heading)].concat();
    markdown(&headings, by_config(outcomes).chain([("all".into(), outcomes)]).map(row))
}

/// How many holds each shipped client had.
pub fn client_table(outcomes: &[Outcome]) -> String {
    let mut holds = BTreeMap::<&str, u64>::new();
    for (name, count) in outcomes.iter().flat_map(|outcome| &outcome.history.holds_by_client) {
        *holds.entry(name).or_default() += count;
    }
    let all = ("all", holds.values().sum());
    markdown(
        &["client", "holds"],
        holds.into_iter().chain([all]).map(|(name, count)| vec![name.into(), count.to_string()]),
    )
}

type Stage = fn(&Failover) -> i64;

const STAGES: [(&str, Stage); 5] = [
    ("kill to promotion", |failover| failover.promoted_us - failover.killed_us),
    ("kill to replica repointed (Sentinel's or Cluster's share)", |failover| {
        failover.repointed_us - failover.killed_us
    }),
    ("kill to replica online", |failover| failover.online_us - failover.killed_us),
    ("kill to first grant", |failover| failover.granted_us - failover.killed_us),
    ("replica online to first grant", |failover| (failover.granted_us - failover.online_us).max(0)),
];

/// `None` if no ordinary failover was timed.
pub fn failover_table(outcomes: &[Outcome]) -> Option<String> {
    let row = |(name, runs): (String, &[Outcome])| {
        let failovers: Vec<_> = runs.iter().flat_map(|run| &run.history.failovers).collect();
        let mut cells = vec![name, failovers.len().to_string()];
        for (_, stage) in STAGES {
            let mut times: Vec<_> = failovers.iter().map(|failover| stage(failover) / 1000).collect();
            times.sort();
            cells.push(format!("{} ({})", times.get(times.len() / 2)?, times.last()?));
        }
        let holds: Vec<_> = failovers.iter().filter_map(|failover| failover.hold_kept).collect();
        cells.push(format!("{} of {}", holds.iter().filter(|&&kept| kept).count(), holds.len()));
        Some(cells)
    };
    let rows: Vec<_> = by_config(outcomes).filter_map(row).collect();
    let headings = [&["configuration", "failovers"][..], &STAGES.map(|(heading, _)| heading), &["holds kept"]].concat();
    (!rows.is_empty()).then(|| markdown(&headings, rows.into_iter()))
}

/// For each kind of fault, what it cost and the double grants that followed it.
pub fn fault_table(outcomes: &[Outcome]) -> String {
    let mut kinds = BTreeMap::<_, [i64; 4]>::new();
    for (name, history) in outcomes.iter().map(|outcome| (outcome.config.name, &outcome.history)) {
        let planned = || history.injections.iter().filter(|done| done.fault != Fault::UnplannedFailover);
        for done in planned() {
            let [tries, effects, us, _] = kinds.entry((name, done.fault)).or_default();
            *tries += 1;
            *effects += i64::from(done.took_effect);
            *us += done.span.until_us - done.span.from_us;
        }
        for claim in double_grants(&history.claims).iter().filter_map(|live| live.last()) {
            if let Some(done) = planned().rfind(|done| done.span.from_us <= claim.span.from_us) {
                kinds.entry((name, done.fault)).or_default()[3] += 1;
            }
        }
    }
    let rows = kinds.into_iter().map(|((name, fault), [tries, effects, us, doubles])| {
        let figures = [tries, effects, us / tries / 1000, doubles].map(|figure| figure.to_string());
        [&[format!("`{name}` `{fault:?}`")][..], &figures].concat()
    });
    markdown(&["fault", "tried", "took effect", "mean ms until whole", "double grants"], rows)
}

/// A line for a run that passed; for one that failed, also what went wrong.
pub fn summary(outcome: &Outcome) -> String {
    let (history, word) = (&outcome.history, if outcome.passed() { "passed" } else { "FAILED" });
    let (name, seconds, faults) = (outcome.config.name, outcome.elapsed.as_secs(), server_faults(history));
    let (seed, operations) = (outcome.seed, history.operations);
    let mut lines =
        vec![format!("{name}, seed {seed}: {word} in {seconds} s, {operations} operations, {faults} faults")];
    let unplanned = history.injections.iter().filter(|done| done.fault == Fault::UnplannedFailover);
    lines.extend(unplanned.map(|done| format!("  the deployment failed over by itself: {:?}", done.span)));
    for found in outcome.verdict.violations.chunk_by(|a, b| a.check == b.check) {
        lines.push(format!("  {:?} violated {} times, such as:", found[0].check, found.len()));
        lines.extend(found.iter().take(EXAMPLES_PER_CHECK).map(|violation| format!("    {}", violation.evidence)));
    }
    lines.extend(outcome.gaps.iter().map(|gap| format!("  proves too little: {gap}")));
    lines.join("\n")
}
