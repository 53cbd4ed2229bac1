//! Whether grants resume, and jobs go on, as the table in docs/guarantees.md says of the defaults.

use crate::history::{History, Injection, Renewal, Span};
use crate::keys::GRACE_MS;
use crate::servers::Pause;

const SECOND_US: i64 = 1_000_000;
const BRIEF_PAUSE_US: i64 = 5 * SECOND_US;
/// A job outlasts a failover if its hold lasts this long beyond it.
const JOB_MARGIN_US: i64 = 11 * SECOND_US;
/// A renewal that was answered this long before a fault has reached the replicas.
const REPLICATION_US: i64 = SECOND_US / 4;

fn pause_end_us(done: &Injection) -> Option<i64> {
    let pause_us = match done.fault.pause() {
        Pause::None => return None,
        Pause::Brief => BRIEF_PAUSE_US,
        Pause::Grace => GRACE_MS * 1000,
        Pause::Failover => 10 * SECOND_US + GRACE_MS * 1000,
    };
    Some(done.ended_us + pause_us)
}

/// The first refusal after each fault that no fault accounts for. A new server whose grace is set begins with one.
pub fn late_refusals(history: &History) -> Vec<String> {
    let is_due = |at_us: i64| {
        let covers = |done| pause_end_us(done).is_some_and(|end_us| (done.span.from_us..=end_us).contains(&at_us));
        // A paused primary reads no hello, so on a busy machine the audit itself can cost it its lead.
        let is_after = |pause: &Span| {
            pause.until_us - pause.from_us > SECOND_US
                && (pause.from_us..pause.until_us + 5 * SECOND_US).contains(&at_us)
        };
        history.injections.iter().any(covers) || history.audit_pauses.iter().any(is_after)
    };
    let mut late: Vec<_> = (history.refusals.iter().filter(|(at_us, _)| !is_due(*at_us)))
        .filter_map(|refusal| Some((history.injections.iter().rfind(|done| done.span.from_us <= refusal.0)?, refusal)))
        .collect();
    late.dedup_by_key(|(done, _)| done.span.from_us);
    late.iter().map(|(done, refusal)| format!("{refusal:?} after {done:?}")).collect()
}

/// The jobs that lost their holds, though they had enough time left at each fault.
pub fn lost_jobs(history: &History) -> Vec<String> {
    let had_too_little = |last: &Renewal, done: &Injection| {
        let is_known = |it: &&Renewal| it.key == last.key && it.at_us + REPLICATION_US <= done.span.from_us;
        let known_us = history.renewals.iter().rfind(is_known).map_or(0, |it| it.deadline_us);
        let margin_us = match done.fault.pause() {
            Pause::None => return false,
            Pause::Brief | Pause::Grace => BRIEF_PAUSE_US,
            Pause::Failover => JOB_MARGIN_US,
        };
        done.span.from_us <= last.deadline_us
            && last.at_us <= done.ended_us + margin_us
            && known_us < done.ended_us + margin_us
    };
    let lost =
        history.lost_jobs.iter().filter(|last| !history.injections.iter().any(|done| had_too_little(last, done)));
    lost.map(|last| format!("a job was lost after {last:?}")).collect()
}
