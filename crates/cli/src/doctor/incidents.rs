//! Whether jobs have lately come to harm, though all may be well by now.

use super::facts::Facts;
use super::finding::{Finding, Level, fine, problem};
use crate::output::duration;

/// An older incident is still named, but must not keep `--strict` from ever passing again.
const RECENT_MS: i64 = 15 * 60_000;

/// `None` if there has been none since the node started.
pub fn check(facts: &Facts) -> Option<Finding> {
    let kinds = [("killed", "a job was killed"), ("skipped", "a job was skipped"), ("lost", "a hold was lost")];
    let with_age = |(event, words)| Some((facts.info.number(&format!("lock_ms_since_{event}"))?, words));
    let found: Vec<(i64, &str)> = kinds.into_iter().filter_map(with_age).collect();
    let latest_ms = found.iter().map(|(ms, _)| *ms).min()?;
    let detail = Vec::from_iter(found.iter().map(|(ms, words)| format!("{words} {} ago", duration(*ms)))).join("; ");
    Some(if latest_ms < RECENT_MS { problem(Level::Warning, detail, "see redis-lock log") } else { fine(detail) })
}
