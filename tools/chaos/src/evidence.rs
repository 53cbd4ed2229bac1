//! The files that explain a failed run.

use std::path::Path;
use std::{fs, io};

use crate::check::{Violation, double_grants};
use crate::history::{Call, Claim, History, Span};
use crate::run::Outcome;

const STORIES: usize = 20;
/// How far a story looks back for the fault behind it.
const PRELUDE_US: i64 = 5_000_000;

/// Writes the violations, every command and fault in order of time, what was tried, and the servers' logs.
pub fn save(outcome: &Outcome, dir: &Path) -> io::Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    fs::create_dir_all(dir)?;
    let (history, verdict) = (&outcome.history, &outcome.verdict);
    let line = |found: &Violation| format!("{:?}: {}\n", found.check, found.evidence);
    for (name, found) in [("violations.txt", &verdict.violations), ("unpromised.txt", &verdict.unpromised)] {
        fs::write(dir.join(name), found.iter().map(line).collect::<String>())?;
    }
    fs::write(dir.join("double-grants.txt"), stories(history))?;
    fs::write(dir.join("faults.txt"), timeline(faults(history)))?;
    fs::write(dir.join("history.txt"), timeline(faults(history).chain(history.calls.iter().map(call))))?;
    fs::write(dir.join("seen.txt"), format!("{:#?}\n", history.seen))?;
    outcome.logs.iter().try_for_each(|(port, log)| fs::write(dir.join(format!("server-{port}.log")), log))
}

/// The first double grants, each with its owners' commands among the steps of the faults.
pub fn stories(history: &History) -> String {
    let story = |claims: &Vec<&Claim>| {
        let (key, at_us) = claims.last().map(|last| (&last.key, last.span.from_us)).expect("two claims or more");
        let names = |call: &Call, word: &str| call.line.split(' ').any(|own| own == word);
        let theirs = |call: &&Call| names(call, key) && claims.iter().any(|claim| names(call, &claim.owner));
        let near = |(span, _): &Event| span.from_us <= at_us && span.until_us >= at_us - PRELUDE_US;
        let events = faults(history).filter(near).chain(history.calls.iter().filter(theirs).map(call));
        let claims: String = claims.iter().map(|claim| format!("{claim:?}\n")).collect();
        format!("== {key} at {at_us}\n{claims}{}\n", timeline(events))
    };
    double_grants(&history.claims).iter().take(STORIES).map(story).collect()
}

type Event = (Span, String);

fn call(Call { span, port, connection, line, reply }: &Call) -> Event {
    let reply = reply.as_ref().map_or("no reply".into(), |reply| format!("{reply:?}"));
    (*span, format!("port {port} connection {connection}: {line} -> {reply}"))
}

fn faults(history: &History) -> impl Iterator<Item = Event> {
    let whole =
        history.injections.iter().map(|done| (done.span, format!("FAULT {:?} -> {}", done.fault, done.took_effect)));
    let step = |(at_us, what): &(i64, String)| (Span { from_us: *at_us, until_us: *at_us }, format!("STEP {what}"));
    whole.chain(history.notes.iter().map(step))
}

fn timeline(events: impl Iterator<Item = Event>) -> String {
    let mut events: Vec<_> = events.collect();
    events.sort_by_key(|(span, _)| span.from_us);
    events.iter().map(|(span, what)| format!("{} {} {what}\n", span.from_us, span.until_us)).collect()
}
