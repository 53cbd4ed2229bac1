//! The lock rules, with no Redis, no clock and no I/O. [`Engine`] is the whole interface: `handle_*` tells it what has
//! happened, and `poll_*` asks what should.
//!
//! Imports run one way: this file; `step`, `fast_path`; `commit`; `rules`, `notice`, `invariants`; `promises`; `state`; `wait`, `server`,
//! `outages`, `recency`, `census`; `safety`; `journal`, `parse`, `history`; `top`, `stats`, `value`; the plain types. `rules/admit.rs` has the grant rule.

mod bytes;
mod census;
mod commit;
mod error;
mod fast_path;
mod fences;
mod glob;
mod history;
mod invariants;
pub mod journal;
mod longest;
mod notice;
mod numbers;
mod outages;
pub mod parse;
mod promises;
mod recency;
mod reply;
mod request;
mod rules;
pub mod safety;
mod server;
mod settings;
mod slot;
mod state;
mod stats;
mod step;
mod time;
mod top;
mod value;
mod wait;

pub use bytes::{Bytes, Key};
pub use census::{CENSUS_PAUSE, Census};
pub use error::Error;
pub use fast_path::FastPath;
pub use fences::Fence;
pub use history::LogEntry;
pub use notice::Notice;
pub use reply::{Answer, Grant, HoldState, HolderInfo, Info, Reply, WaiterInfo};
pub use request::{Caller, Request};
pub use server::{Content, Event, OpenKey, Probe, Server};
pub use settings::Settings;
pub use slot::{Slots, slot_of};
pub use time::{Micros, Now, SECOND};
pub use top::Contention;
pub use value::{Cause, Change, ClientId, Limit, Lock, Order, encoding};

use encoding::Malformed;
use journal::Facts;
use request::Address;
use rules::deadlock::Search;
use safety::{Beat, ClusterView, Heard, Letter, Report, Ticket};
use state::State;
use step::Step;
use wait::outbox::{Lane, Promise};

pub struct Engine {
    state: State,
    /// The search for deadlocks that is under way.
    search: Option<Box<Search>>,
}

impl Engine {
    /// It serves no waiter until it is [`Notice::Promoted`].
    pub fn new(settings: Settings) -> Self {
        Self { state: State::new(settings), search: None }
    }

    /// [`Notice::Configured`] changes them.
    #[inline]
    pub fn settings(&self) -> Settings {
        self.state.settings
    }

    /// After [`Reply::Blocked`], the answer comes from [`Self::poll_answer`].
    pub fn handle_command(&mut self, server: &mut impl Server, now: Now, caller: Caller, request: &Request) -> Answer {
        Step::new(&mut self.state, server, now).command(caller, request)
    }

    /// To be tried before [`Self::handle_command`].
    #[inline(always)]
    pub fn fast_path<'a, S: Server>(&'a mut self, server: &'a mut S, db: u32, wall: Micros) -> FastPath<'a, S> {
        FastPath { state: &mut self.state, server, db, wall }
    }

    /// A batch from the primary or the AOF. `news_at` is the wall time, unless it is history that is only being loaded.
    pub fn handle_batch(
        &mut self,
        server: &mut impl Server,
        key: &Key,
        batch: &[u8],
        news_at: Option<Micros>,
    ) -> Result<(), Malformed> {
        commit::replay(&mut self.state, server.open(key.db, &key.name, true), key, batch, news_at)
    }

    /// A `LOCK.RELEASE` from the primary or the AOF. `news_at` is the wall time, unless it is history.
    pub fn handle_last_release(&mut self, server: &mut impl Server, key: &Key, owner: &Bytes, news_at: Option<Micros>) {
        commit::replay_last_release(&mut self.state, server.open(key.db, &key.name, true), owner, news_at);
    }

    pub fn handle_notice(&mut self, notice: Notice, now: Now) {
        self.search.take_if(|_| matches!(notice, Notice::Demoted));
        self.state.take_notice(notice, now);
    }

    /// `CLIENT UNBLOCK` cuts a wait short. Gives the reply.
    pub fn handle_interrupt(&mut self, server: &mut impl Server, now: Now, client: ClientId) -> Answer {
        Step::new(&mut self.state, server, now).interrupt(client)
    }

    /// Does one slice of what is due.
    pub fn handle_timeout(&mut self, server: &mut impl Server, now: Now) {
        Step::new(&mut self.state, server, now).timeout(&mut self.search);
    }

    /// The command of a `LOCK.EXEC` has run and given this reply, which is to wait for the replicas.
    pub fn handle_write(&mut self, client: ClientId, reply: &[u8], now: Now) {
        let (address, answer) = (Address::Blocked(client), Ok(Reply::Wire(reply.into())));
        let promise =
            Promise { address, answer, holds: Default::default(), sync: 0, lane: Lane::Usual, since: now.steady };
        let ticket = self.state.outbox.new_ticket();
        self.state.keep_back(ticket, promise);
    }

    /// Whether the reply of a `LOCK.EXEC` is to go through [`Self::handle_write`].
    pub fn confirms_writes(&self) -> bool {
        self.state.safety.waits_for_replicas()
    }

    /// Whether [`Self::handle_report`] is due. To be asked at each tick, and before each [`Self::handle_timeout`];
    /// while replicas confirm, also each time that the server is about to sleep.
    pub fn poll_report(&self, steady: Micros) -> bool {
        self.state.wants_report(steady)
    }

    /// Gives a beat to stream to the replicas, by itself. The report's `arrivals` are filled in from the notices.
    pub fn handle_report(&mut self, report: Report, may_write: bool, now: Now) -> Option<Beat> {
        self.state.take_report(report, may_write, now)
    }

    /// On a replica. `None` if the beat cannot be read.
    pub fn handle_beat(&mut self, beat: &[u8], now: Now) -> Option<Heard> {
        self.state.safety.hear_beat(beat, now)
    }

    /// If a roll call is due, how many beats [`Self::handle_question`] has. Nothing else may be streamed between them.
    pub fn poll_roll_call(&mut self, steady: Micros) -> usize {
        let count = self.state.safety.begin_roll_call(steady);
        self.state.plan_confirming(steady);
        count
    }

    /// The roll call's next beat, to be streamed by itself at this offset.
    pub fn handle_question(&mut self, offset: u64) -> Option<Beat> {
        self.state.safety.take_question(offset)
    }

    /// This replica could not apply a change from its primary. Gives whether it must close its link, to be asked anew.
    pub fn handle_divergence(&mut self, now: Now) -> bool {
        self.state.safety.diverged(now)
    }

    pub fn wants_offset(&self, steady: Micros) -> bool {
        self.state.safety.wants_offset(steady)
    }

    /// Whether [`Notice::Hello`] is wanted.
    pub fn wants_hellos(&self) -> bool {
        self.state.safety.wants_hellos()
    }

    pub fn has_sentinels(&self) -> bool {
        self.state.safety.has_sentinels()
    }

    /// Whether [`Self::handle_view`] is due. To be asked a few times a second, in a cluster.
    pub fn poll_view(&self, steady: Micros) -> bool {
        self.state.safety.wants_view(steady)
    }

    /// Gives the messages for the cluster's other nodes. `has_keys` tells whether this node has any key in a slot.
    pub fn handle_view(&mut self, view: &ClusterView, has_keys: impl Fn(u16) -> bool, now: Now) -> Vec<Letter> {
        self.state.watching_doubt(now, |safety| safety.take_view(view, has_keys, now))
    }

    /// The longest promise that counts as short.
    pub fn grace(&self) -> Micros {
        self.state.safety.grace()
    }

    /// The error that every promise gets, if the cause is that the failover system does not name this primary.
    pub fn lead_error(&self, steady: Micros) -> Option<Error> {
        self.state.safety.check_lead(steady).err().filter(|_| self.state.safety.is_primary())
    }

    /// Whether the journal is to be synced, with [`Self::facts`] in it. [`Notice::Synced`] gives the ticket back.
    #[inline]
    pub fn poll_sync(&mut self) -> Option<Ticket> {
        self.state.safety.begin_sync()
    }

    /// What the journal is to say of the server.
    pub fn facts(&self, steady: Micros) -> Facts {
        self.state.safety.facts(steady)
    }

    /// The error that every promise gets, if the cause is the journal.
    pub fn trouble(&self, steady: Micros) -> Option<Error> {
        self.state.safety.trouble(steady)
    }

    /// A line for the server's log.
    pub fn poll_log(&mut self, steady: Micros) -> Option<String> {
        self.state.safety.news(steady)
    }

    /// The next answer that a blocked client is owed.
    #[inline]
    pub fn poll_answer(&mut self, steady: Micros) -> Option<(ClientId, Answer)> {
        let State { outbox, agenda, .. } = &mut self.state;
        outbox.poll().or_else(|| outbox.inboxes.poll(steady, agenda))
    }

    /// How long until [`Self::handle_timeout`] has work, if it ever will.
    #[inline]
    pub fn poll_timeout(&self, now: Now) -> Option<Micros> {
        self.state.agenda.delay(now)
    }

    /// True only if there is nothing to poll.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.state.outbox.is_empty() && self.state.agenda.is_empty()
    }

    /// Without one, [`Notice::Touched`] need not be given.
    #[inline]
    pub fn has_legacy_waiters(&self) -> bool {
        self.state.queues.legacy > 0
    }

    /// Whether the last lock that Redis removed was under a key of this name.
    pub fn has_just_removed(&self, name: &[u8]) -> bool {
        self.state.removals.last.as_ref().is_some_and(|(last, _)| *last.name == *name)
    }

    /// Whether a client may restore this lock.
    pub fn vet(&self, lock: &Lock, now: Now) -> Result<(), Malformed> {
        invariants::vet(&self.state, lock, now)
    }

    pub fn last_fence(&self) -> Fence {
        self.state.fences.last()
    }

    /// The fields of `INFO lock`.
    pub fn statistics(&self, now: Now) -> Vec<(&'static str, u64)> {
        self.state.statistics(now)
    }
}
