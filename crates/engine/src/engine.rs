//! The state that lives beside the keyspace, and the news that reaches it from outside any command.

use std::collections::VecDeque;
use std::mem;

use crate::bytes::Key;
use crate::change::Ending;
use crate::encoding::Malformed;
use crate::error::Error;
use crate::fences::{Fences, MAX_SKEW};
use crate::history::{Cause, History};
use crate::lock::Lock;
use crate::place::{ClientId, Fence, Serial};
use crate::queues::Queues;
use crate::reply::Answer;
use crate::server::Server;
use crate::settings::Settings;
use crate::ties::Ties;
use crate::time::{Micros, Now, from_ms, to_ms};

/// Keys visited by one patrol, which bounds its cost.
const PATROL_KEYS: usize = 500;

/// How soon to look again while writes are paused.
pub(crate) const PAUSE_RETRY: Micros = from_ms(5);

pub struct Engine {
    pub settings: Settings,
    pub(crate) fences: Fences,
    pub(crate) queues: Queues,
    pub(crate) ties: Ties,
    pub(crate) history: History,
    pub(crate) answers: VecDeque<(ClientId, Answer)>,
    /// On the steady clock; `None` on a replica.
    pub(crate) primary_since: Option<Micros>,
    /// On the steady clock: no key is looked at by timer before this.
    pub(crate) paused_until: Micros,
    /// Saves an allocation for each command.
    pub(crate) spare_batch: Vec<u8>,
    /// Redis tells of an eviction only after the deletion: its key, and how many holds it ended.
    last_deletion: Option<(Key, u64)>,
}

/// Something that happened outside the lock commands. Taking notice never touches a key, so it is safe at any moment.
pub enum Notice {
    /// The connection has closed.
    Disconnected(ClientId),
    /// The server has unblocked the client on its own.
    Unblocked(ClientId),
    Removed(Box<Removal>),
    Evicted(Key),
    /// A key that is not a lock came, went or changed its expiry.
    Touched(Key),
    /// A lock has arrived other than by our commands. Made by [`Notice::arrived`].
    Arrived {
        key: Key,
        top_fence: Fence,
        tied_until: Option<Micros>,
    },
    FenceLoaded(Fence),
    /// One database, or all.
    Flushed(Option<u32>),
    Swapped(u32, u32),
    /// Also at start-up, once the data is loaded.
    Promoted,
    Demoted,
    /// A few times a second: some things that end a wait, such as a lost slot or replica, are never announced.
    Patrol,
}

/// What is kept of a lock that Redis removed.
pub struct Removal {
    key: Key,
    endings: History,
    ties: Vec<(ClientId, Serial)>,
}

impl Notice {
    pub fn arrived(key: Key, lock: &Lock) -> Self {
        Self::Arrived { key, top_fence: top_fence(lock), tied_until: lock.end().filter(|_| lock.has_ties()) }
    }

    pub fn removed(key: Key, lock: &Lock, now: Now, log_length: usize) -> Self {
        let mut endings = History::default();
        for place in lock.places().filter(|place| place.is_hold()) {
            let deletion = Ending { place, time: now.wall, cause: Some(Cause::Deleted), reason: b"" };
            let ending = if place.next_lapse() <= now.wall { Ending::lapse(place) } else { deletion };
            endings.ended(&key, &ending, log_length);
        }
        Self::Removed(Box::new(Removal { key, endings, ties: lock.places().filter_map(Ties::of).collect() }))
    }
}

fn top_fence(lock: &Lock) -> Fence {
    lock.places().map(|place| place.fence.max(place.serial())).max().unwrap_or(0)
}

impl Engine {
    /// It serves no waiter until it is [`Notice::Promoted`].
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            fences: Fences::default(),
            queues: Queues::default(),
            ties: Ties::default(),
            history: History::default(),
            answers: VecDeque::new(),
            primary_since: None,
            paused_until: 0,
            spare_batch: Vec::new(),
            last_deletion: None,
        }
    }

    pub fn notice(&mut self, notice: Notice, now: Now) {
        match notice {
            Notice::Disconnected(client) => {
                self.queues.abandon(client, now.steady);
                self.ties.disconnect(client, now.wall);
            }
            Notice::Unblocked(client) => drop(self.queues.abandon(client, now.steady)),
            Notice::Removed(removal) => self.removed(*removal),
            Notice::Evicted(key) => {
                if let Some((_, count)) = self.last_deletion.take_if(|(deleted, _)| *deleted == key) {
                    self.history.relabel_as_evicted(count);
                }
                self.queues.disturb(&key);
            }
            Notice::Touched(key) => self.queues.disturb(&key),
            Notice::Arrived { key, top_fence, tied_until } => {
                self.fences.raise(top_fence);
                self.queues.disturb(&key);
                if let Some(end) = tied_until {
                    self.ties.mark_foreign(key, end);
                }
            }
            Notice::FenceLoaded(fence) => self.fences.raise(fence),
            Notice::Flushed(only) => self.relocate(|db| only.is_none_or(|only| only == db).then_some(None)),
            Notice::Swapped(a, b) => self.relocate(|db| (a != b && (db == a || db == b)).then(|| Some(a + b - db))),
            Notice::Promoted => {
                self.primary_since = Some(now.steady);
                self.ties.retry_all();
            }
            Notice::Demoted => self.demoted(),
            Notice::Patrol => {
                self.last_deletion = None;
                self.history.trim(self.settings.log_length);
                self.answers.shrink_to(64);
                self.queues.patrol(PATROL_KEYS);
                self.ties.patrol(PATROL_KEYS, now.wall);
            }
        }
    }

    fn removed(&mut self, Removal { key, endings, ties }: Removal) {
        for (client, serial) in ties {
            self.ties.forget(client, &key, serial);
        }
        self.ties.take_loose(&key);
        self.queues.disturb(&key);
        self.last_deletion = Some((key, endings.count(Cause::Deleted)));
        self.history.absorb(endings, self.settings.log_length);
    }

    fn relocate(&mut self, fate: impl Fn(u32) -> Option<Option<u32>>) {
        self.queues.disturb_databases(|db| fate(db).is_some());
        self.ties.relocate(fate);
    }

    fn demoted(&mut self) {
        self.primary_since = None;
        self.ties.relocate(|db| Some(Some(db)));
        let error = Error::Unserved("it is now a replica".into());
        self.answers.extend(mem::take(&mut self.queues).into_blocked().map(|client| (client, Err(error.clone()))));
    }

    /// Vets a lock that a client restores: it must obey the one rule, and not reach absurdly far ahead.
    pub fn vet(&self, lock: &Lock, now: Now) -> Result<(), Malformed> {
        if !lock.smallest_limit().tolerates(lock.len()) {
            Err(Malformed::Field("limit: the lock has more places than that"))
        } else if !self.fences.plausible(top_fence(lock), now.wall) {
            Err(Malformed::Field("fence: it is far ahead of this server's counter and clock"))
        } else if lock.end() > Some(now.wall + from_ms(self.settings.max_ttl_ms) + MAX_SKEW) {
            Err(Malformed::Field("deadline: it is far beyond lock.max-ttl"))
        } else {
            Ok(())
        }
    }

    /// True only if there is neither an answer nor a tick to come.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.answers.is_empty() && self.queues.is_empty() && self.ties.first_due().is_none()
    }

    /// Without one, [`Notice::Touched`] need not be given.
    #[inline]
    pub fn has_legacy_waiters(&self) -> bool {
        self.queues.legacy > 0
    }

    /// The next answer that a blocked client is owed.
    #[inline]
    pub fn next_answer(&mut self) -> Option<(ClientId, Answer)> {
        self.answers.pop_front()
    }

    /// How long until [`crate::Step::tick`] has work, if it ever will.
    #[inline]
    pub fn next_tick(&self, now: Now) -> Option<Micros> {
        self.primary_since?;
        let loose = self.ties.first_due().map(|_| 0);
        let key = loose.or(self.queues.first_wake().map(|(time, _)| time.saturating_sub(now.wall)));
        let key = key.map(|delay| delay.max(self.paused_until.saturating_sub(now.steady)));
        let ends = [self.queues.first_timeout().map(|(time, _)| time), self.queues.first_kept_end()];
        ends.into_iter().flatten().map(|time| time.saturating_sub(now.steady)).chain(key).min()
    }

    pub fn last_fence(&self) -> Fence {
        self.fences.last()
    }

    #[inline]
    pub(crate) fn grace_left(&self, steady: Micros) -> Micros {
        let grace = from_ms(self.settings.failover_grace_ms);
        self.primary_since.map_or(0, |since| (since + grace).saturating_sub(steady))
    }

    /// Whether any new hold may be granted.
    #[inline]
    pub(crate) fn check_safe(&self, server: &impl Server) -> Result<(), Error> {
        if !self.settings.allow_eviction && server.may_evict() {
            Err(Error::MayEvict)
        } else if self.fences.exhausted() {
            Err(Error::FencesExhausted)
        } else {
            Ok(())
        }
    }

    /// The fields of `INFO lock`.
    pub fn statistics(&self, now: Now) -> [(&'static str, u64); 22] {
        let history = &self.history;
        let [waiters, kept_places, watchers] = self.queues.counts().map(|count| count as u64);
        [
            ("grants", history.grants),
            ("handovers", history.waits.count),
            ("refusals", history.refusals),
            ("wait_timeouts", history.wait_timeouts),
            ("expiries", history.count(Cause::Expired)),
            ("disconnects", history.count(Cause::Disconnected)),
            ("late_releases", history.late_releases),
            ("breaks", history.count(Cause::Broken)),
            ("deletions", history.count(Cause::Deleted)),
            ("evictions", history.count(Cause::Evicted)),
            ("heals", history.count(Cause::Healed)),
            ("waiters", waiters),
            ("kept_places", kept_places),
            ("awaits", watchers),
            ("keepalives", self.ties.live_count() as u64),
            ("wait_ms_total", to_ms(history.waits.total)),
            ("wait_ms_max", to_ms(history.waits.max)),
            ("holds_ended", history.holds.count),
            ("hold_ms_total", to_ms(history.holds.total)),
            ("hold_ms_max", to_ms(history.holds.max)),
            ("last_fence", self.fences.last()),
            ("grace_ms_left", self.grace_left(now.steady).div_ceil(1000)),
        ]
    }
}
