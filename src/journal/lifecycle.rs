//! The journal's states: opening it, failing, and being written anew once the trouble is mended.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use lock_engine::journal::{Beginning, Facts, Folder, Full, HEAD, Record, Recovered};
use lock_engine::safety::{JournalState, Ticket};
use lock_engine::{Fence, Micros, Notice, SECOND};

use super::directory::{self, Directory};
use super::recorder::{Done, Recorder, SMALLEST_LOG};
use super::workers::{Lane, Workers};
use crate::{expiry, host, notices};

/// How long another server must have left the journal alone before this one takes it. A restart is quicker.
const ABANDONED_AFTER: Micros = 5 * SECOND;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub syncs: u64,
    pub hurried_syncs: u64,
    pub compactions: u64,
    pub failures: u64,
}

pub struct Journal {
    state: JournalState,
    /// Whether `state` is `Sound`, for the test on every command.
    is_sound: bool,
    /// It has been begun anew: nobody has started to record the keyspace's locks in it, or nobody has finished.
    pub is_new: bool,
    pub is_incomplete: bool,
    /// It is kept after a failure: it keeps other servers out, and its head can still say that a lock was missed.
    recorder: Option<Recorder>,
    workers: Workers<Done>,
    /// What was last recorded.
    facts: Facts,
    /// When another server was last seen to have the journal, on the steady clock.
    pub busy_at: Option<Micros>,
    /// When the next sync, and the next look at the files, are due.
    next_sync: Micros,
    next_check: Micros,
    /// After a job that found no room, neither compacting nor a spare log is tried again before then.
    rests_until: Micros,
    pub counts: Counts,
}

impl Journal {
    pub fn new(wake: fn()) -> Self {
        Self {
            state: JournalState::Starting,
            is_sound: false,
            is_new: false,
            is_incomplete: false,
            recorder: None,
            workers: Workers::new(wake),
            facts: Facts::default(),
            busy_at: None,
            next_sync: 0,
            next_check: 0,
            rests_until: 0,
            counts: Counts::default(),
        }
    }

    pub fn state(&self) -> &JournalState {
        &self.state
    }

    pub fn size(&self) -> u64 {
        self.recorder.as_ref().map_or(0, Recorder::size)
    }

    fn set_state(&mut self, state: JournalState) {
        if state == self.state {
            return;
        }
        match (&self.state, &state) {
            (_, JournalState::Failed(trouble) | JournalState::Unread(trouble)) => {
                self.counts.failures += 1;
                host::log(&format!("no lock is granted or renewed, because {trouble}"));
            }
            (JournalState::Failed(_) | JournalState::Unread(_), JournalState::Sound) => {
                host::log("the journal works again")
            }
            _ => {}
        }
        self.is_sound = state == JournalState::Sound;
        notices::leave(Notice::Journal(state.clone()));
        self.state = state;
    }

    fn explain(&mut self, error: &io::Error) -> String {
        if error.kind() == ErrorKind::ResourceBusy && error.get_ref().is_none() {
            self.busy_at = Some(host::monotonic_micros());
        }
        let path = self.recorder.as_ref().map_or_else(directory::expected_path, |it| it.directory.path.clone());
        directory::explain(&path, error)
    }

    #[cold]
    fn fail(&mut self, error: &io::Error) {
        let trouble = self.explain(error);
        self.set_state(JournalState::Failed(trouble));
    }

    /// False if the record could not be stored, unless no journal is wanted.
    #[inline(always)]
    pub fn append(&mut self, record: &Record<'_>) -> bool {
        let (true, Some(recorder)) = (self.is_sound, &mut self.recorder) else {
            return self.state == JournalState::Off;
        };
        if let Err(Full(size)) = recorder.append(record) {
            self.append_to_next_log(record, size);
        }
        self.notice_faults();
        self.is_sound
    }

    /// The same for a command that has no other record.
    #[inline(always)]
    pub fn append_alone(&mut self, record: &Record<'_>) -> bool {
        let is_stored = self.append(record);
        self.commit();
        is_stored
    }

    #[cold]
    fn append_to_next_log(&mut self, record: &Record<'_>, size: usize) {
        self.collect(false);
        if let (true, Some(recorder)) = (self.is_sound, &mut self.recorder) {
            match recorder.roll(size, &mut self.workers) {
                Ok(()) => recorder.append(record).expect("the new log has room"),
                Err(error) => self.fail(&error),
            }
        }
    }

    #[inline(always)]
    fn notice_faults(&mut self) {
        if host::take_fault() {
            self.fail(&io::Error::new(ErrorKind::InvalidData, "a file was truncated, or its disk is full or failing"));
        }
    }

    /// Ends a command.
    #[inline(always)]
    pub fn commit(&mut self) {
        if let (true, Some(recorder)) = (self.is_sound, &mut self.recorder) {
            recorder.writer.commit(expiry::latest_ms());
        }
    }

    /// A lock has come, or changed, by the word of somebody who could not be refused. If that was not recorded, a
    /// restart must not take the files for whole.
    pub fn miss_unless_sound(&mut self) {
        if let (false, Some(recorder)) = (self.is_sound, &mut self.recorder) {
            recorder.writer.miss(expiry::latest_ms());
        }
    }

    pub fn note_facts(&mut self, facts: Facts, fence: Fence) {
        if self.is_sound && facts != self.facts {
            self.facts = facts;
            self.append(&Record::Facts(&facts.encode(fence)));
        }
    }

    pub fn begin_sync(&mut self, ticket: Ticket) {
        if let (true, Some(recorder)) = (self.is_sound, &self.recorder) {
            self.workers.run(Lane::Sync, recorder.sync(ticket, false));
        }
    }

    pub fn sync_now(&mut self) {
        self.commit();
        if let (true, Some(recorder)) = (self.is_sound, &self.recorder) {
            self.counts.hurried_syncs += 1;
            let result = recorder.sync(0, false)();
            self.take_in(result);
        }
    }

    /// Takes in the jobs that have ended; with `wait`, all of them.
    pub fn collect(&mut self, wait: bool) {
        while let Some(result) = self.workers.collect(wait) {
            self.take_in(result);
        }
    }

    fn take_in(&mut self, result: io::Result<Done>) {
        match (result, self.recorder.as_mut().filter(|_| self.is_sound)) {
            (Ok(Done::Reopened(recorder)), _) => self.adopt(*recorder, true),
            (Err(error), _) if self.is_sound || matches!(self.state, JournalState::Failed(_)) => self.fail(&error),
            (Ok(Done::Synced(sync)), Some(recorder)) => {
                recorder.note_synced(sync);
                notices::leave(Notice::Synced(sync.ticket));
                self.counts.syncs += 1;
            }
            (Ok(Done::NextLog(number, Ok(log))), Some(recorder)) => recorder.take_spare(number, log),
            (Ok(Done::Compacted(Ok(base))), Some(recorder)) => {
                recorder.note_compacted(base);
                self.counts.compactions += 1;
            }
            (Ok(Done::NextLog(_, Err(error)) | Done::Compacted(Err(error))), Some(_)) => {
                self.rests_until = host::monotonic_micros() + 5 * SECOND;
                host::log(&format!("locks will stop when the journal's log is full, because {}", self.explain(&error)));
            }
            _ => {}
        }
    }

    fn adopt(&mut self, mut recorder: Recorder, is_empty: bool) {
        recorder.order_spare(None, &mut self.workers);
        (self.recorder, self.busy_at) = (Some(recorder), None);
        (self.is_new, self.is_incomplete) = (is_empty, is_empty);
        // A fault in the old files is of no more concern.
        host::take_fault();
        self.set_state(JournalState::Sound);
    }

    /// Every lock has been recorded since [`Self::start_over`].
    pub fn complete(&mut self) {
        self.is_incomplete = false;
        self.append(&Record::Complete);
    }

    /// A few times a second, between commands.
    pub fn tick(&mut self, steady: Micros) {
        self.collect(false);
        self.notice_faults();
        let (true, Some(recorder)) = (self.is_sound, &mut self.recorder) else { return };
        let workers = &mut self.workers;
        // Even short promises reach the disk within about a second, and so do the releases of long ones.
        if recorder.has_unsynced() && steady >= self.next_sync && !workers.is_busy(Lane::Sync) {
            self.next_sync = steady + SECOND;
            workers.run(Lane::Sync, recorder.sync(0, true));
        }
        let may_grow = steady >= self.rests_until;
        if may_grow && !recorder.has_spare() && !workers.is_busy(Lane::NextLog) {
            recorder.order_spare(None, workers);
        }
        if workers.is_busy(Lane::Compact) {
            return;
        } else if steady >= self.next_check {
            self.next_check = steady + SECOND;
            recorder.verify(workers);
        }
        if may_grow && let Err(error) = recorder.compact_if_due(workers) {
            self.take_in(Ok(Done::Compacted(Err(error))));
        }
    }

    /// To be called when `dir` may have changed.
    pub fn follow_dir(&mut self) {
        if let (true, Some(recorder)) = (self.is_sound, &self.recorder)
            && let Err(error) = recorder.directory.link_from_dir()
        {
            self.set_state(JournalState::Failed(directory::explain(&directory::expected_path(), &error)));
        }
    }

    /// Locks the folder and reads it. `None` if that fails, and the state then says why.
    pub fn read(&mut self) -> Option<(Directory, Recovered<Directory>)> {
        host::guard_mappings();
        let is_abandoned = self.busy_at.is_none_or(|time| host::monotonic_micros() >= time + ABANDONED_AFTER);
        let read = Directory::open().and_then(|directory| {
            if !is_abandoned {
                return Err(io::Error::new(ErrorKind::ResourceBusy, "it may be restarting"));
            }
            let recovered = Recovered::read(&directory, directory.boot())?;
            Ok((directory, recovered))
        });
        read.inspect_err(|error| {
            let trouble = self.explain(error);
            self.set_state(JournalState::Unread(trouble));
        })
        .ok()
    }

    /// Goes on from what [`Self::read`] has found.
    pub fn go_on(&mut self, directory: Directory, recovered: &mut Recovered<Directory>, facts: Facts) {
        let beginning = self.beginning(facts, 0);
        match recovered.go_on(&directory, Beginning { boot: directory.boot(), ..beginning }) {
            Ok(begun) => self.adopt(Recorder::new(Arc::new(directory), begun), false),
            Err(error) => {
                self.busy_at = None;
                self.fail(&error);
            }
        }
    }

    /// Has a worker put an empty journal in the place of the files. With `wait` the server waits for that.
    pub fn start_over(&mut self, facts: Facts, fence: Fence, wait: bool) {
        self.collect(wait);
        if self.is_sound || !self.workers.is_idle() {
            return;
        }
        let (beginning, old) =
            (self.beginning(facts, fence), self.recorder.as_ref().map(|it| Arc::clone(&it.directory)));
        let is_anothers = self.busy_at.is_some();
        let job = move || {
            let directory = match old.filter(|old| !old.is_gone()) {
                Some(old) => old.link_from_dir().map(|()| old)?,
                None => Arc::new(Directory::open_anew()?),
            };
            if is_anothers && directory.names()?.iter().any(|name| name == HEAD) {
                return Err(ErrorKind::ResourceBusy.into());
            }
            let begun = Recovered::start_over(&*directory, Beginning { boot: directory.boot(), ..beginning })?;
            Ok(Done::Reopened(Box::new(Recorder::new(directory, begun))))
        };
        if !wait {
            return self.workers.run(Lane::Compact, job);
        }
        match job() {
            Err(error) => self.fail(&error),
            done => self.take_in(done),
        }
    }

    fn beginning(&mut self, facts: Facts, fence: Fence) -> Beginning {
        host::guard_mappings();
        self.facts = facts;
        let horizon_ms = expiry::latest_ms().max((host::wall_micros() + facts.damage_left).div_ceil(1000));
        Beginning { boot: None, facts, fence, horizon_ms, log_size: SMALLEST_LOG }
    }

    /// The keyspace is being replaced, so the files are out of date until [`Self::start_over`].
    pub fn suspend(&mut self) {
        if self.state != JournalState::Off {
            self.set_state(JournalState::Starting);
            self.miss_unless_sound();
        }
    }

    /// For `lock.prefer-availability yes`. A journal that another server uses is left alone.
    pub fn delete(&mut self) {
        self.collect(true);
        self.set_state(JournalState::Off);
        let own = self.recorder.take().map(|recorder| recorder.directory);
        if own.is_some() || directory::expected_path().exists() {
            let directory = own.map_or_else(|| Directory::open().map(Arc::new), Ok);
            if let Err(error) = directory.and_then(|directory| directory.delete()) {
                host::log(&format!("the journal {:?} is not deleted: {error}", directory::expected_path()));
            }
        }
    }

    /// The server is about to exit.
    pub fn stop(&mut self) {
        self.append(&Record::Stopped);
        self.sync_now();
        // The first sync has told the head how much is synced, so that a file which is cut short later will show.
        if let (true, Some(recorder)) = (self.is_sound, &self.recorder)
            && let Err(error) = recorder.directory.sync(HEAD)
        {
            self.fail(&error);
        }
    }
}
