//! What a server knows about its own safety. The fields are private to this folder.

use std::collections::BTreeMap;

use super::beat::{Answer, Status};
use super::cuts::Cuts;
use super::imports::Imports;
use super::quorum::{Quorum, Rule};
use super::roll_call::RollCall;
use super::roster::Roster;
use super::sentinels::Sentinels;
use super::slot_graces::SlotGraces;
use super::voters::{NodeId, Voters};
use crate::journal::group::GroupFacts;
use crate::longest::Longest;
use crate::settings::Settings;
use crate::slot::Slots;
use crate::time::{Micros, Now, from_ms};

/// The grace while `lock.failover-grace` is 0.
const DEFAULT_GRACE: Micros = from_ms(30_000);

/// What the journal can do. A text names what is wrong, and the cure.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum JournalState {
    /// `lock.prefer-availability` is set.
    #[default]
    Off,
    /// It is about to be read.
    Starting,
    /// It cannot be read, so the locks in the keyspace may be stale.
    Unread(String),
    Sound,
    /// The locks in the keyspace are right, but no change to them can be recorded.
    Failed(String),
}

/// Why a server may lack promises of any length.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Damage {
    Journal,
    /// It was promoted after it may have been written off.
    OutOfStep,
    /// Its primary lacked them, or a full sync has taken them away.
    Inherited,
}

/// Times are on the steady clock, unless they say otherwise.
#[derive(Default)]
pub struct Safety {
    /// `lock.failover-grace` and `lock.confirm-replicas`, as they are set.
    pub(super) failover_grace: Micros,
    pub(super) confirm_replicas: usize,
    /// `None` unless replicas confirm.
    pub(super) rule: Option<Rule>,
    pub(super) is_primary: bool,
    /// It has had a replica, or been one, since its journal was begun.
    pub(super) has_peers: bool,
    pub(super) has_been_replica: bool,
    /// It looks new, and has confirmed nothing since, so it has no memory to lose.
    pub(super) is_blank: bool,
    /// When it started with no journal, or with peers that nobody watches, or took over from a primary of version 0.2.0.
    /// A `lock.failover-grace` that is set counts from then.
    pub(super) plain_grace_from: Option<Micros>,
    /// Until then short promises may be running that the journal has lost.
    pub(super) loss_until: Option<Micros>,
    /// Until then promises of any length may be running that this server lacks.
    pub(super) damage: Option<(Damage, Micros)>,
    pub(super) journal: JournalState,
    pub(super) disk: Disk,
    /// The latest time if it has no witnesses.
    pub(super) lead_until: Micros,
    pub(super) sentinels: Sentinels,
    pub(super) voters: Voters,
    pub(super) succession: Option<Succession>,
    pub(super) survivors: Survivors,
    /// After a planned failover: the predecessor, until all its replicas have answered the roll call.
    pub(super) awaited_followers: Option<Status>,
    pub(super) has_stale_bindings: bool,
    /// The wall time at which a keep-alive hold last lost its connection.
    pub(super) orphaned_at: Micros,
    pub(super) roster: Roster,
    pub(super) cuts: Cuts,
    pub(super) longest: Longest,
    pub(super) following: Following,
    pub(super) quorum: Quorum,
    pub(super) slot_graces: SlotGraces,
    pub(super) imports: Imports,
    pub(super) heartbeat: Heartbeat,
    pub(super) roll_call: RollCall,
    pub(super) bus: Bus,
    /// What the journal is to say of the group. It is worked out when it may have changed, and not for each command.
    pub(super) group: GroupFacts,
    /// What the journal said of the group has been taken in.
    pub(super) has_restored_group: bool,
    /// Whether the server's log has been told of the present grace, and of the lack of a lead.
    pub(super) has_logged_grace: bool,
    pub(super) has_logged_no_lead: bool,
    pub(super) warning: Option<String>,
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

/// For `succession.rs`.
pub(super) struct Succession {
    pub promoted: Now,
    /// The last that this node heard from its primary. `None` if a planned failover is out of the question.
    pub predecessor: Option<Status>,
    /// On the steady clock; `None` until this node is named.
    pub old_lead_end: Option<Micros>,
}

/// For `succession.rs`. An inherited hold may be relied on only if its deadline is later than this wall time.
#[derive(Default)]
pub(super) struct Survivors {
    pub plain: Micros,
    /// A keep-alive hold gets a new deadline at the promotion, though its connection may have closed long before.
    pub kept_alive: Micros,
    /// The connections of inherited keep-alive holds count as open until this wall time.
    pub connected_until: Micros,
}

/// For `following.rs`.
#[derive(Default)]
pub(super) struct Following {
    /// The term of the primary that this node is, or last heard; 0 if none.
    pub term: u64,
    /// Its part in that term, and in the one before. A restart or a full sync erases both.
    pub part: Option<Answer>,
    pub last_part: Option<(u64, Answer)>,
    pub status: Option<Status>,
    /// When the link to its primary came up, while it is up.
    pub link: Option<Now>,
    /// The wall time at which the last link went down.
    pub link_lost_at: Option<Micros>,
    /// Its offset when a status was overdue.
    pub offset_when_due: Option<u64>,
    /// Its primary has streamed more since then, and still no status, as version 0.2.0 does.
    pub has_old_primary: bool,
    /// The latest wall time at which a primary that led is known to have waited for this node, or was this node.
    pub in_step_at: Micros,
    /// It has lost its memory at this wall time, but all that it had came from the primary of `term`.
    pub mendable_from: Option<Micros>,
    /// It has lost long promises that last until this wall time, and confirms nothing before then.
    pub abstains_until: Micros,
    /// It could not apply a change, so it differs from its primary until the next full sync.
    pub has_diverged: bool,
}

/// For `heartbeat.rs`.
#[derive(Default)]
pub(super) struct Heartbeat {
    /// How many links have come since the last report; `None` if no link has come or gone.
    pub arrivals: Option<usize>,
    /// A beat, or one with a status, is to be streamed as soon as writes allow.
    pub is_owed: bool,
    pub owes_status: bool,
    /// The status is for a replica that is not online yet.
    pub has_forked: bool,
    pub last_beat: Micros,
    pub last_status: Micros,
    pub last_report: Micros,
    /// Beats go on until then, though nothing is written.
    pub beats_until: Micros,
    /// How many links have acknowledged anything.
    pub responsive: usize,
    /// What the last status said, without its times.
    pub told: Status,
}

/// For `bus.rs`.
#[derive(Default)]
pub(super) struct Bus {
    /// Each node's latest question: when it asked, by its own clock, and the slots that it claims.
    pub questions: BTreeMap<NodeId, (Micros, Slots)>,
    pub has_news: bool,
    pub last_round: Option<Micros>,
    /// The slots for the beats to list.
    pub sure_slots: Option<Slots>,
    pub shard_size: usize,
    /// A successor's replicas join it one by one, so for a while the shard counts as large as it was, until then.
    pub inherited_size: Option<(usize, Micros)>,
    /// A successor grants nothing until every other primary has had the time to tell of its imports, or until then.
    pub listens_until: Option<Micros>,
}

impl Safety {
    pub fn new(settings: &Settings) -> Self {
        let mut safety = Self { lead_until: Micros::MAX, is_blank: settings.failover_grace_ms == 0, ..Self::default() };
        safety.take_settings(settings);
        safety
    }

    pub(super) fn take_settings(&mut self, settings: &Settings) {
        (self.failover_grace, self.confirm_replicas) = (from_ms(settings.failover_grace_ms), settings.confirm_replicas);
        self.update_rule();
    }

    /// A cluster moves replicas between shards by itself, so there the majority is of the shard as it is.
    pub(super) fn update_rule(&mut self) {
        let replicas = self.confirm_replicas.max(self.bus.shard_size / 2);
        self.rule = (self.confirm_replicas > 0).then(|| Rule { replicas, grace: self.grace() });
    }

    /// The grace, which is also the longest promise that counts as short.
    #[inline(always)]
    pub fn grace(&self) -> Micros {
        if self.failover_grace == 0 { DEFAULT_GRACE } else { self.failover_grace }
    }

    /// False with `lock.prefer-availability`.
    pub(super) fn is_journalled(&self) -> bool {
        !matches!(self.journal, JournalState::Off)
    }

    /// Whether failovers are made safe by leads and graces, as they are by default.
    pub(super) fn waits_out_failovers(&self) -> bool {
        self.rule.is_none() && self.is_journalled()
    }

    pub(super) fn add_damage(&mut self, cause: Damage, until: Micros) {
        if self.damage.is_none_or(|(_, old)| old < until) {
            self.damage = Some((cause, until));
        }
    }
}
