//! What a server knows about its own safety. The fields are private to this folder.

use super::quorum::{Quorum, Rule};
use super::slot_graces::SlotGraces;
use crate::settings::Settings;
use crate::slot::Slots;
use crate::time::{Micros, from_ms};

/// The grace while `lock.failover-grace` is 0.
const DEFAULT_GRACE: Micros = from_ms(30_000);

/// What the journal can do. A text names what is wrong, and the cure.
#[derive(Clone, Debug, PartialEq)]
pub enum JournalState {
    /// `lock.prefer-availability` is set.
    Off,
    /// It is about to be read.
    Starting,
    /// It cannot be read, so the locks in the keyspace may be stale.
    Unread(String),
    Sound,
    /// The locks in the keyspace are right, but no change to them can be recorded.
    Failed(String),
}

/// Times are on the steady clock, unless they say otherwise.
pub struct Safety {
    /// `lock.failover-grace`, as it is set.
    pub(super) failover_grace: Micros,
    /// `None` unless replicas confirm.
    pub(super) rule: Option<Rule>,
    pub(super) is_primary: bool,
    /// It has had a replica, or been one, since its journal was begun.
    pub(super) has_peers: bool,
    /// When it was promoted, or started with no journal or with peers. A `lock.failover-grace` that is set counts from then.
    pub(super) plain_grace_from: Option<Micros>,
    /// Until then promises may be running that the journal has lost: short ones, or after damage any.
    pub(super) loss_until: Option<Micros>,
    pub(super) damage_until: Option<Micros>,
    pub(super) journal: JournalState,
    pub(super) disk: Disk,
    pub(super) quorum: Quorum,
    pub(super) slot_graces: SlotGraces,
    pub(super) heartbeat: Heartbeat,
    /// Whether the server's log has been told of the present grace.
    pub(super) has_logged_grace: bool,
}

/// How far the journal is synced, in tickets.
#[derive(Default)]
pub(super) struct Disk {
    pub synced: u64,
    /// What the latest sync to begin will cover.
    pub begun: u64,
    /// The latest promise or cut that needs a sync.
    pub wanted: u64,
    pub last_cut: u64,
    /// When a reply that cannot wait last needed a sync.
    pub last_hurry: Option<Micros>,
    /// While a burst of those lasts, promises of up to this length need none.
    pub burst_length: Micros,
    /// A wall time, for [`crate::journal::Facts`].
    pub latest_shortened: Micros,
}

/// When a confirming primary looks at its replicas, and streams a beat. Times are on the steady clock.
#[derive(Default)]
pub(super) struct Heartbeat {
    /// How many links have come since the last report; `None` if no link has come or gone.
    pub arrivals: Option<usize>,
    /// A beat is to be streamed as soon as writes allow.
    pub is_owed: bool,
    pub last_beat: Micros,
    /// Beats go on until then, though nothing is written.
    pub beats_until: Micros,
    /// In a cluster: the slots for the beats to list, and when they were read.
    pub slots: Option<(Slots, Micros)>,
}

impl Safety {
    pub fn new(settings: &Settings) -> Self {
        Self {
            failover_grace: from_ms(settings.failover_grace_ms),
            rule: rule_of(settings),
            is_primary: false,
            has_peers: false,
            plain_grace_from: None,
            loss_until: None,
            damage_until: None,
            journal: JournalState::Off,
            disk: Disk::default(),
            quorum: Quorum::default(),
            slot_graces: SlotGraces::default(),
            heartbeat: Heartbeat::default(),
            has_logged_grace: false,
        }
    }

    /// The grace, which is also the longest promise that counts as short.
    #[inline(always)]
    pub(super) fn grace(&self) -> Micros {
        if self.failover_grace == 0 { DEFAULT_GRACE } else { self.failover_grace }
    }
}

pub(super) fn rule_of(settings: &Settings) -> Option<Rule> {
    let replicas = settings.confirm_replicas;
    (replicas > 0).then_some(Rule { replicas, grace: from_ms(settings.failover_grace_ms) })
}
