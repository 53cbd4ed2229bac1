//! The figures of a run, and the files that explain a failed one.

use std::fmt::Write as _;
use std::path::Path;
use std::{fs, io};

use crate::check::Violation;
use crate::history::{Call, History, Seen};
use crate::run::Outcome;
use crate::servers::Fault;

const EXAMPLES_PER_CHECK: usize = 3;

type Figure = fn(&Outcome) -> u64;

const COLUMNS: [(&str, Figure); 10] = [
    ("operations", |outcome| outcome.history.operations),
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

pub fn table(outcomes: &[Outcome]) -> String {
    let row = |name: &str, cells: [String; COLUMNS.len()]| format!("| {name} | {} |\n", cells.join(" | "));
    let sums = |outcomes: &[Outcome]| COLUMNS.map(|(_, figure)| outcomes.iter().map(figure).sum::<u64>().to_string());
    let mut table = row("configuration", COLUMNS.map(|(heading, _)| heading.into()));
    table += &row("---", COLUMNS.map(|_| "---:".into()));
    for outcome in outcomes {
        table += &row(&format!("`{}`", outcome.config.name), sums(std::slice::from_ref(outcome)));
    }
    table + &row("all", sums(outcomes))
}

/// A line for a run that passed; for one that failed, also what went wrong.
pub fn summary(outcome: &Outcome) -> String {
    let (history, word) = (&outcome.history, if outcome.passed() { "passed" } else { "FAILED" });
    let (name, seconds, faults) = (outcome.config.name, outcome.elapsed.as_secs(), server_faults(history));
    let mut lines = vec![format!("{name}: {word} in {seconds} s, {} operations, {faults} faults", history.operations)];
    let unplanned = history.injections.iter().filter(|done| done.fault == Fault::UnplannedFailover);
    lines.extend(unplanned.map(|done| format!("  the deployment failed over by itself: {:?}", done.span)));
    for found in outcome.verdict.violations.chunk_by(|a, b| a.check == b.check) {
        lines.push(format!("  {:?} violated {} times, such as:", found[0].check, found.len()));
        lines.extend(found.iter().take(EXAMPLES_PER_CHECK).map(|violation| format!("    {}", violation.evidence)));
    }
    lines.extend(outcome.gaps.iter().map(|gap| format!("  proves too little: {gap}")));
    lines.join("\n")
}

/// Writes the violations, every command and fault in order of time, what was tried, and the servers' logs.
pub fn save(outcome: &Outcome, dir: &Path) -> io::Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    fs::create_dir_all(dir)?;
    let line = |found: &Violation| format!("{:?}: {}\n", found.check, found.evidence);
    for (name, found) in
        [("violations.txt", &outcome.verdict.violations), ("unpromised.txt", &outcome.verdict.unpromised)]
    {
        fs::write(dir.join(name), found.iter().map(line).collect::<String>())?;
    }
    fs::write(dir.join("history.txt"), timeline(&outcome.history))?;
    fs::write(dir.join("seen.txt"), format!("{:#?}\n", outcome.history.seen))?;
    outcome.logs.iter().try_for_each(|(port, log)| fs::write(dir.join(format!("server-{port}.log")), log))
}

fn timeline(history: &History) -> String {
    let calls = history.calls.iter().map(|Call { span, port, connection, line, reply }| {
        let reply = reply.as_ref().map_or("no reply".into(), |reply| format!("{reply:?}"));
        (*span, format!("port {port} connection {connection}: {line} -> {reply}"))
    });
    let faults =
        history.injections.iter().map(|done| (done.span, format!("FAULT {:?} -> {}", done.fault, done.took_effect)));
    let mut events: Vec<_> = calls.chain(faults).collect();
    events.sort_by_key(|(span, _)| span.from_us);
    events.iter().fold(String::new(), |mut text, (span, what)| {
        writeln!(text, "{} {} {what}", span.from_us, span.until_us).expect("a string takes text");
        text
    })
}
