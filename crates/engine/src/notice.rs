//! News from outside the lock commands. Taking notice never touches a key, so it is safe at any moment: it only puts
//! work on the agenda.

use std::mem;
use std::ops::Bound::Unbounded;

use crate::bytes::Key;
use crate::error::Error;
use crate::fences::Fence;
use crate::journal::{Facts, Found};
use crate::request::{Address, Request};
use crate::safety::{Hello, JournalState, NodeId, Ticket};
use crate::settings::Settings;
use crate::state::State;
use crate::time::{Micros, Now, from_ms};
use crate::value::{Cause, ClientId, Lock, Order};
use crate::wait::agenda::Task;
use crate::wait::budget::Budget;
use crate::wait::removals::Removal;

/// The rechecking that one periodic tick asks for: 500 keys of a usual length.
const RECHECK: usize = 2500;

pub enum Notice {
    /// The connection has closed.
    Disconnected(ClientId),
    /// The client no longer waits for an answer.
    Unblocked(ClientId),
    /// Made by [`Notice::removed`].
    Removed(Box<Removal>),
    Evicted(Key),
    /// The lock that has just been removed has gone to another node of the cluster.
    Moved(Key),
    /// A key that is not a lock came, went or changed its expiry.
    Touched(Key),
    /// A census has found a lapse in this lock that nobody else has.
    Overdue(Key),
    /// A lock has arrived other than by our commands. Made by [`Notice::arrived`].
    Arrived {
        key: Key,
        top_fence: Fence,
        bound_until: Option<Micros>,
    },
    FenceLoaded(Fence),
    /// What a primary has found in its journal. It comes after [`Notice::Promoted`].
    Recovered(Found, Box<Facts>),
    /// What a server that has started as a replica has found in its journal.
    Remembered(Found, Box<Facts>),
    /// A restart or a full sync has taken long promises from this replica, of which the last ends at this wall time.
    LostPromises(Micros),
    Journal(JournalState),
    /// The sync that [`crate::Engine::poll_sync`] asked for has ended.
    Synced(Ticket),
    /// Made by [`Notice::flushing`].
    Flushing(Box<Removal>),
    /// One database, or all.
    Flushed(Option<u32>),
    Swapped(u32, u32),
    /// The server has started, or is replacing its data.
    Loading,
    /// A replica has come online, or gone.
    Link {
        is_online: bool,
    },
    /// This replica's link to its primary has come up, or gone down.
    PrimaryLink {
        is_up: bool,
    },
    /// A Sentinel's hello was read at the steady time `at`. `is_own` says that the address in it is this node's.
    Hello {
        hello: Box<Hello>,
        is_own: bool,
        at: Micros,
    },
    /// Another node of the cluster has sent what [`crate::Engine::handle_view`] gave it.
    Told(NodeId, Vec<u8>),
    Configured(Settings),
    /// Also at start-up, once the data is loaded.
    Promoted,
    Demoted,
    /// It has forked for a replica that is waiting for its first data.
    Forked,
    /// How far this replica has got in its stream, when [`crate::Engine::wants_offset`].
    Offset(u64),
    /// A few times a second.
    Tick,
}

impl Notice {
    pub fn arrived(key: Key, lock: &Lock) -> Self {
        Self::Arrived { key, top_fence: lock.highest_fence(), bound_until: lock.end().filter(|_| lock.has_bindings()) }
    }

    pub fn removed(key: Key, lock: &Lock, wall: Micros) -> Self {
        Self::Removed(Box::new(Removal::new(key, lock, wall)))
    }

    /// A flush is about to remove this lock. An empty lock stands for those that there was no time to look for.
    pub fn flushing(key: Key, lock: &Lock, wall: Micros) -> Self {
        Self::Flushing(Box::new(Removal::new(key, lock, wall)))
    }
}

impl State {
    pub fn take_notice(&mut self, notice: Notice, now: Now) {
        let concerns_group = matches!(
            notice,
            Notice::Tick
                | Notice::Recovered(..)
                | Notice::Remembered(..)
                | Notice::LostPromises(_)
                | Notice::Loading
                | Notice::Promoted
                | Notice::Demoted
                | Notice::Hello { .. }
                | Notice::Configured(_)
        );
        if concerns_group {
            // This comes before the notice, which may change the role.
            self.recency.update(&self.history, self.safety.is_primary(), now.steady);
        }
        match notice {
            Notice::Disconnected(client) => {
                self.abandon(Address::Blocked(client), now);
                self.outbox.inboxes.close(client, now.steady, &mut self.agenda);
                if self.keepalive.close(client, now.wall) {
                    self.agenda.add(Task::Orphan(client));
                }
            }
            Notice::Unblocked(client) => self.abandon(Address::Blocked(client), now),
            Notice::Removed(removal) => {
                self.keepalive.set_foreign_from(&removal.key, None);
                self.altered(&removal.key);
                let (removals, mut context) = self.removal_context();
                removals.add(*removal, &mut context);
                self.plan_bookkeeping();
            }
            Notice::Evicted(key) => {
                self.removals.relabel(&key, Cause::Evicted, &mut self.history);
                self.altered(&key);
            }
            Notice::Moved(key) => self.removals.relabel(&key, Cause::Moved, &mut self.history),
            Notice::Touched(key) if self.queues.get(&key).is_some() => self.agenda.add(Task::Key(key)),
            Notice::Overdue(key) if self.safety.is_primary() => self.agenda.add(Task::Key(key)),
            Notice::Touched(_) | Notice::Overdue(_) => {}
            Notice::Arrived { key, top_fence, bound_until } => {
                self.fences.raise(top_fence);
                self.outbox.inboxes.heard_elsewhere(Some(&key));
                self.altered(&key);
                if let Some(end) = bound_until {
                    self.mark_foreign(key, end);
                }
            }
            Notice::FenceLoaded(fence) => self.fences.raise(fence),
            Notice::Recovered(found, facts) => {
                self.log_restart(found, now);
                self.safety.recovered(found, *facts, from_ms(self.settings.max_ttl_ms), now);
            }
            Notice::Remembered(found, facts) => self.safety.remembered(found, *facts, now),
            Notice::LostPromises(until) => self.safety.lost_promises(until),
            Notice::Journal(journal) => {
                self.safety.journal_changed(journal);
                self.plan_confirming(now.steady);
                self.recheck_all();
            }
            Notice::Synced(ticket) => {
                self.safety.synced(ticket);
                self.end_due_promises(now.steady, &mut Budget(self.settings.slice));
            }
            Notice::Flushing(removal) => {
                self.removals.add_flushed(*removal);
                self.plan_bookkeeping();
            }
            Notice::Flushed(only) => self.relocate(|db| only.is_none_or(|only| only == db).then_some(None)),
            Notice::Swapped(a, b) => self.relocate(|db| (a != b && (db == a || db == b)).then(|| Some(a + b - db))),
            Notice::Promoted => {
                self.safety.promoted(now);
                self.recheck_all();
            }
            Notice::Demoted => self.demoted(now),
            Notice::Loading => {
                self.removals.cancel_flush();
                self.safety.loading(now);
            }
            Notice::Link { is_online } => {
                self.safety.link_changed(is_online);
                self.plan_confirming(now.steady);
            }
            Notice::Forked => {
                self.safety.forked(now);
                self.plan_confirming(now.steady);
            }
            Notice::Offset(offset) => self.safety.reached_offset(offset),
            Notice::PrimaryLink { is_up } => self.safety.primary_link_changed(is_up, now),
            Notice::Hello { hello, is_own, at } => {
                self.watching_doubt(now, |safety| safety.hello(&hello, is_own, at, now));
                if self.safety.take_stale_bindings() {
                    self.relocate(|db| Some(Some(db)));
                }
            }
            Notice::Told(sender, message) => self.safety.told(sender, &message, now.steady),
            Notice::Configured(settings) => self.configure(settings, now),
            Notice::Tick => {
                self.removals.last = None;
                self.outbox.shrink();
                self.safety.tick(now);
                self.history.trim(self.settings.log_length, 64);
                self.plan_bookkeeping();
                self.recheck.1.0 = self.recheck.1.0.max(RECHECK);
                self.plan_recheck();
            }
        }
        if concerns_group {
            self.safety.note_group(now.steady);
            self.outages.watch(self.safety.outage(now.steady), now, &mut self.history, self.settings.log_length);
        }
    }

    /// A job that could not reach the server had nobody to report to, so the restart itself is an incident.
    fn log_restart(&mut self, found: Found, now: Now) {
        let reason: &[u8] = match found {
            Found::Nothing => return,
            Found::Everything => b"the journal has every hold",
            Found::WhatWasSynced => b"the journal may lack the latest holds",
            Found::Damage { .. } => b"the journal is damaged",
        };
        let order = Order::because(reason.into());
        self.history.note(&Key::default(), now.wall, Cause::Restarted, order, self.settings.log_length);
    }

    /// Ends a wait with nothing gained, and no answer.
    pub fn abandon(&mut self, address: Address, now: Now) {
        if let Some((ticket, promise)) = self.outbox.take(address) {
            self.fail_promise(ticket, &promise.holds, promise.lane);
        } else if let Address::Blocked(client) = address
            && let Some(inbox) = self.outbox.inboxes.read_by(client)
        {
            self.outbox.inboxes.end_read(inbox, now.steady, &mut self.agenda);
        }
        let Self { queues, agenda, .. } = self;
        let Some(turn) = queues.turn_of(address) else { return };
        if let Some(waiter) = queues.waiter(turn).cloned() {
            if waiter.is_waiting() {
                queues.set_presence(&waiter, waiter.after_leaving(now.steady), agenda);
            }
            agenda.add_at(0, Task::Tidy(turn));
        } else if let Some(Request::Release { .. } | Request::Break { .. }) =
            queues.postponed(turn).map(|it| &it.request)
        {
            // As with any command that the server has read, it takes effect though nobody hears of it.
            queues.unblock(address, turn);
        } else {
            queues.unwatch(turn, agenda);
            queues.resume(turn, agenda);
        }
    }

    /// Something other than our commands has altered the key.
    fn altered(&mut self, key: &Key) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.watchers.recheck();
            self.queues.note_change(key);
            self.agenda.add(Task::Key(key.clone()));
        }
    }

    /// A replica leaves such a key to the recheck that follows its promotion.
    pub fn mark_foreign(&mut self, key: Key, moot_at: Micros) {
        self.keepalive.mark_foreign(key.clone(), moot_at);
        if self.safety.is_primary() {
            self.agenda.add(Task::Key(key));
        }
    }

    fn relocate(&mut self, fate: impl Fn(u32) -> Option<Option<u32>>) {
        let keys: Vec<_> = self.queues.keys(Unbounded).filter(|key| fate(key.db).is_some()).cloned().collect();
        keys.iter().for_each(|key| self.altered(key));
        self.keepalive.relocate(fate);
        self.recheck_all();
    }

    fn configure(&mut self, settings: Settings, now: Now) {
        self.searches.clean_at = None;
        let was_confirming = self.safety.waits_for_replicas();
        self.settings = settings;
        self.safety.configured(&settings, || self.outbox.new_ticket(), now);
        if self.safety.is_primary() {
            if was_confirming && !self.safety.waits_for_replicas() {
                self.end_due_promises(now.steady, &mut Budget(settings.slice));
            }
            self.recheck_all();
        }
    }

    /// `LOCK.RESUME`.
    pub fn resume(&mut self, order: Order, now: Now) {
        self.safety.resumed(now);
        self.history.note(&Key::default(), now.wall, Cause::Resumed, order, self.settings.log_length);
        self.recheck_all();
    }

    fn demoted(&mut self, now: Now) {
        self.safety.demoted(now);
        self.confirm_at = None;
        self.keepalive.relocate(|db| Some(Some(db)));
        let error = Error::Unserved("it is now a replica".into());
        mem::take(&mut self.queues).blocked().for_each(|address| self.outbox.send(address, Err(error.clone())));
        self.fail_all_promises(&error);
        self.outbox.forget_stamps();
        (self.agenda, self.searches, self.unconfirmed) = Default::default();
        self.outbox.inboxes.heard_elsewhere(None);
        self.outbox.inboxes.plan(&mut self.agenda);
        self.plan_bookkeeping();
    }

    pub fn plan_bookkeeping(&mut self) {
        if !self.removals.is_empty() || self.history.excess(self.settings.log_length) > 0 {
            self.agenda.add(Task::Bookkeeping);
        }
    }
}
