//! How long ago each kind of incident last befell this primary.
//!
//! An alert cannot rely on a counter's rise. Counters start again at a restart and change hands at a failover, which is
//! just when incidents happen, so the first sample of a series often has them already.

use crate::history::History;
use crate::time::{Micros, to_ms};
use crate::value::Cause;

const KINDS: usize = 9;

/// Each kind's field of `INFO lock`, and how often it has happened.
fn counts(history: &History) -> [(&'static str, u64); KINDS] {
    let count = |cause| history.count(cause);
    [
        ("ms_since_lapsed", count(Cause::Expired) + count(Cause::Disconnected)),
        ("ms_since_deleted", count(Cause::Deleted) + count(Cause::Evicted)),
        ("ms_since_late_release", history.late_releases),
        ("ms_since_killed", count(Cause::Killed)),
        ("ms_since_skipped", count(Cause::Skipped)),
        ("ms_since_lost", count(Cause::Lost)),
        ("ms_since_grace", count(Cause::Grace)),
        ("ms_since_stopped", count(Cause::Stopped)),
        ("ms_since_restarted", count(Cause::Restarted)),
    ]
}

/// For each kind, the count that was last seen, and the steady time at which it last rose on a primary.
#[derive(Clone, Default)]
pub struct Recency([(u64, Option<Micros>); KINDS]);

impl Recency {
    /// What a replica counts is its primary's to tell, and includes the keys of a slot that moves.
    pub fn update(&mut self, history: &History, is_primary: bool, steady: Micros) {
        for ((seen, time), (_, count)) in self.0.iter_mut().zip(counts(history)) {
            if count > *seen && is_primary {
                *time = Some(steady);
            }
            *seen = count;
        }
    }

    /// A kind that has never happened has no field.
    pub fn fields(&self, history: &History, is_primary: bool, steady: Micros) -> Vec<(&'static str, u64)> {
        let mut current = self.clone();
        current.update(history, is_primary, steady);
        let kinds = current.0.into_iter().zip(counts(history));
        kinds.filter_map(|((_, time), (name, _))| Some((name, to_ms(steady.saturating_sub(time?))))).collect()
    }
}
