//! Everything that lives beside the keyspace.

use std::ops::Bound::Unbounded;

use crate::bytes::Key;
use crate::fences::Fences;
use crate::history::History;
use crate::outages::Outages;
use crate::recency::Recency;
use crate::safety::Safety;
use crate::settings::Settings;
use crate::time::{Micros, Now, to_ms};
use crate::value::Cause;
use crate::wait::agenda::{Agenda, Task};
use crate::wait::budget::Budget;
use crate::wait::keepalive::KeepAlive;
use crate::wait::outbox::Outbox;
use crate::wait::queues::Queues;
use crate::wait::removals::{RemovalContext, Removals};
use crate::wait::unconfirmed::Unconfirmed;

/// When to search for deadlocks.
#[derive(Default)]
pub struct Searches {
    /// On the steady clock.
    pub next: Option<Micros>,
    /// The next need not wait for a wait to have lasted.
    pub is_urgent: bool,
    /// The queues' count of changes when the last search began, if it found nothing.
    pub clean_at: Option<u64>,
}

pub struct State {
    pub settings: Settings,
    pub fences: Fences,
    pub queues: Queues,
    pub keepalive: KeepAlive,
    pub agenda: Agenda,
    pub outbox: Outbox,
    pub removals: Removals,
    pub history: History,
    pub outages: Outages,
    pub recency: Recency,
    pub unconfirmed: Unconfirmed,
    pub safety: Safety,
    /// When `Task::Confirm` is on the agenda, on the steady clock.
    pub confirm_at: Option<Micros>,
    pub searches: Searches,
    /// What is left of the slice that the commands of one turn share, and when it was last filled.
    pub slice: (Budget, Micros),
    /// The last key that was rechecked, and how much more rechecking is due.
    pub recheck: (Option<Key>, Budget),
    /// Saves an allocation for each command.
    pub spare_batch: Vec<u8>,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            fences: Fences::default(),
            queues: Queues::default(),
            keepalive: KeepAlive::default(),
            agenda: Agenda::default(),
            outbox: Outbox::default(),
            removals: Removals::default(),
            history: History::default(),
            outages: Outages::default(),
            recency: Recency::default(),
            unconfirmed: Unconfirmed::default(),
            safety: Safety::new(&settings),
            confirm_at: None,
            searches: Searches::default(),
            slice: (Budget(settings.slice), 0),
            recheck: (None, Budget(0)),
            spare_batch: Vec::new(),
        }
    }

    pub fn removal_context(&mut self) -> (&mut Removals, RemovalContext<'_>) {
        let Self { removals, history, keepalive, settings, .. } = self;
        (removals, RemovalContext { history, keepalive, log_length: settings.log_length })
    }

    pub fn recheck_all(&mut self) {
        self.recheck = (None, Budget::UNLIMITED);
        self.plan_recheck();
    }

    pub fn plan_recheck(&mut self) {
        if self.queues.is_empty() && self.keepalive.strays(Unbounded).next().is_none() {
            self.recheck = (None, Budget(0));
        } else {
            self.agenda.add(Task::Recheck);
        }
    }

    /// Has a search for deadlocks begin no later than then.
    pub fn plan_search(&mut self, steady: Micros) {
        let next = self.searches.next.take().inspect(|&old| self.agenda.remove_at(old, Task::Deadlocks));
        self.agenda.add_at(*self.searches.next.insert(next.map_or(steady, |old| old.min(steady))), Task::Deadlocks);
    }

    /// Whether the key has orphans, or grants to take back.
    #[inline]
    pub fn has_upkeep(&self, key: &Key) -> bool {
        self.keepalive.has_orphans(key) || self.unconfirmed.revoked(key).next().is_some()
    }

    /// The fields of `INFO lock`.
    pub fn statistics(&self, now: Now) -> Vec<(&'static str, u64)> {
        let Self { history, queues, .. } = self;
        let (waits, confirmations) = (history.waits.percentiles(), history.confirmations.percentiles());
        let inboxes = &self.outbox.inboxes;
        let mut fields = vec![
            ("grants", history.grants),
            ("handovers", history.waits.all.count),
            ("refusals", history.refusals),
            ("wait_timeouts", history.wait_timeouts),
            ("expiries", history.count(Cause::Expired)),
            ("disconnects", history.count(Cause::Disconnected)),
            ("late_releases", history.late_releases),
            ("breaks", history.count(Cause::Broken)),
            ("drains", history.count(Cause::Drained)),
            ("moves", history.count(Cause::Moved)),
            ("deadlocks", history.deadlocks),
            ("deletions", history.count(Cause::Deleted)),
            ("evictions", history.count(Cause::Evicted)),
            ("heals", history.count(Cause::Healed)),
            ("killed", history.count(Cause::Killed)),
            ("skipped", history.count(Cause::Skipped)),
            ("lost", history.count(Cause::Lost)),
            ("graces", history.count(Cause::Grace)),
            ("stops", history.count(Cause::Stopped)),
            ("waiters", queues.waiting as u64),
            ("kept_places", queues.reserved as u64),
            ("awaits", queues.watcher_count() as u64),
            ("queued", queues.size as u64),
            ("postponed", queues.postponed_count() as u64),
            ("inboxes", inboxes.open_count() as u64),
            ("inbox_pending", inboxes.pending as u64),
            ("inbox_unread", inboxes.unread as u64),
            ("keepalives", self.keepalive.live as u64),
            ("wait_ms_total", to_ms(history.waits.all.total)),
            ("wait_ms_max", to_ms(history.waits.all.max)),
            ("wait_ms_p50", waits[0]),
            ("wait_ms_p90", waits[1]),
            ("wait_ms_p99", waits[2]),
            ("holds_ended", history.holds.count),
            ("hold_ms_total", to_ms(history.holds.total)),
            ("hold_ms_max", to_ms(history.holds.max)),
            ("confirming_replicas", self.safety.confirming_replicas() as u64),
            ("unconfirmed", self.outbox.unconfirmed() as u64),
            ("confirmations", history.confirmations.all.count),
            ("confirm_ms_p50", confirmations[0]),
            ("confirm_ms_p90", confirmations[1]),
            ("confirm_ms_p99", confirmations[2]),
            ("confirm_timeouts", history.confirm_timeouts),
            ("noreplicas", history.no_replicas),
            ("last_fence", self.fences.last()),
            ("grace_ms_left", self.safety.grace_left(now.steady).div_ceil(1000)),
        ];
        fields.extend(self.safety.statistics(now));
        fields.extend(self.recency.fields(history, self.safety.is_primary(), now.steady));
        fields
    }
}
