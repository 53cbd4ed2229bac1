//! What a server knows about its own safety. The fields are private to this folder.

use super::quorum::{Quorum, Rule};
use super::slot_graces::SlotGraces;
use crate::settings::Settings;
use crate::slot::Slots;
use crate::time::{Micros, from_ms};

pub struct Safety {
    /// `lock.failover-grace`.
    pub(super) failover_grace: Micros,
    /// `None` unless replicas confirm.
    pub(super) rule: Option<Rule>,
    /// When it became a primary, on the steady clock; `None` on a replica.
    pub(super) primary_since: Option<Micros>,
    pub(super) quorum: Quorum,
    pub(super) slot_graces: SlotGraces,
    pub(super) heartbeat: Heartbeat,
    /// Whether the server's log has been told of the present grace.
    pub(super) has_logged_grace: bool,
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
            primary_since: None,
            quorum: Quorum::default(),
            slot_graces: SlotGraces::default(),
            heartbeat: Heartbeat::default(),
            has_logged_grace: false,
        }
    }
}

pub(super) fn rule_of(settings: &Settings) -> Option<Rule> {
    let replicas = settings.confirm_replicas;
    (replicas > 0).then_some(Rule { replicas, grace: from_ms(settings.failover_grace_ms) })
}
