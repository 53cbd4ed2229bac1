//! The keyspace as the engine sees it: opening keys, storing and replicating outcomes, and the write probe.

use std::ffi::CStr;
use std::{mem, ptr};

use lock_engine::journal::{Facts, Record};
use lock_engine::safety::JournalState;
use lock_engine::{Bytes, ClientId, Content, Event, Fence, Key, Lock, OpenKey, Probe, Server};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::aside::{self, Borrowed, Entry};
use crate::expiry::{self, LockKey};
use crate::host::{self, Context, Flags, KeyKind, Name, Str};
use crate::{journal, notices, removals};

/// A write that does nothing: Redis refuses it whenever it would refuse a client's write to those keys.
pub const PROBE_COMMAND: &CStr = c"lock._gate";

/// For "changes". Short, because Redis splits and hashes the name for each command that is replicated.
pub const CHANGES_COMMAND: &CStr = c"lock._c";

pub const RELEASE_COMMAND: &CStr = c"lock.release";

static NO_LOCK: Lock = Lock::EMPTY;

/// What has the keyspace open. Where the running command says all that its outcome would, it is replicated as it came,
/// which costs Redis far less than building another.
#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    /// A command from the primary or the AOF.
    Replay,
    /// The restoring of what the journal has already.
    Restore,
    /// A client's `LOCK.RELEASE`.
    Release,
    Other,
}

pub struct Keyspace<'a> {
    ctx: &'a Context,
    pub flags: Flags,
    pub running: Running,
    pub db: u32,
    /// The command's first argument, which saves making a string for the usual key.
    first_arg: Option<(Str<'a>, &'a [u8])>,
    /// Outside a cluster the probe says the same for every key.
    all_writable: bool,
}

impl<'a> Keyspace<'a> {
    #[inline]
    pub fn new(ctx: &'a Context, first_arg: Option<(Str<'a>, &'a [u8])>) -> Self {
        Self { ctx, flags: ctx.flags(), running: Running::Other, db: ctx.db(), first_arg, all_writable: false }
    }

    /// Also selects the key's database. Only a timer ever leaves the one that it began in.
    #[inline(always)]
    fn name(&mut self, db: u32, name: &[u8]) -> Name<'a> {
        if mem::replace(&mut self.db, db) != db {
            assert!(self.ctx.select(db), "the database {db} has had a lock, so it exists");
        }
        match self.first_arg {
            Some((string, bytes)) if ptr::eq(bytes, name) || bytes == name => Name::lent(string),
            _ => Name::copy(name),
        }
    }
}

impl Server for Keyspace<'_> {
    type Open<'k>
        = Open<'k>
    where
        Self: 'k;

    #[inline(always)]
    fn open(&mut self, db: u32, name: &[u8], write: bool) -> Open<'_> {
        let string = self.name(db, name);
        let key = self.ctx.open(string.as_str(), write);
        if removals::are_in_doubt() {
            removals::settle(name);
        }
        let aside = if aside::count() > 0 && key.kind() != KeyKind::Ours { Borrowed::take(db, name) } else { None };
        Open { ctx: self.ctx, key, db, name: string, new_lock: None, aside, running: self.running }
    }

    /// Redis checks for pauses and moved slots before a client's write, but not before a timer's. So the module checks
    /// first.
    fn probe(&mut self, key: &Key) -> Probe {
        if self.all_writable {
            return Probe::Writable;
        } else if !self.is_primary() {
            // The call below would let a writable replica through.
            return Probe::Refused("it is now a replica".into());
        } else if self.flags.is_loading() || host::writes_are_paused() {
            return Probe::Paused;
        }
        if let Some(error) = self.ctx.call_checked(PROBE_COMMAND, self.name(key.db, &key.name).as_str()).error() {
            return Probe::Refused(cause(error));
        }
        self.all_writable = !self.flags.is_cluster();
        Probe::Writable
    }

    fn check_slot(&mut self, key: &Key) -> Result<(), String> {
        if !self.flags.is_cluster() {
            return Ok(());
        }
        self.ctx.call(PROBE_COMMAND, &[self.name(key.db, &key.name).as_str()]).error().map(cause).map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn announce(&mut self, db: u32, name: &[u8], event: Event) {
        let event = match event {
            Event::Acquire => c"lock.acquire",
            Event::Release => c"lock.release",
            Event::Convert => c"lock.convert",
            Event::Break => c"lock.break",
        };
        self.ctx.notify(event, self.name(db, name).as_str());
    }

    fn is_primary(&self) -> bool {
        self.flags.is_primary()
    }

    fn can_block(&self, client: ClientId) -> bool {
        self.ctx.can_block(client.get())
    }

    fn sync_journal(&mut self, facts: Facts, fence: Fence) {
        let mut journal = journal::get();
        journal.note_facts(facts, fence);
        journal.sync_now();
    }

    fn journal_failure(&mut self) -> Option<JournalState> {
        // A change of its state always leaves a notice, which the engine can take in only after the step.
        notices::are_waiting()
            .then(|| journal::get().state().clone())
            .filter(|it| matches!(it, JournalState::Failed(_)))
    }

    fn is_out_of_memory(&self) -> bool {
        self.flags.is_out_of_memory()
    }

    fn is_paused(&self) -> bool {
        host::writes_are_paused()
    }

    fn new_owner(&mut self) -> Bytes {
        Uuid::new_v4().hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH]).as_bytes().into()
    }

    fn user(&self, client: ClientId) -> Option<Bytes> {
        self.ctx.client_user(client.get()).map(|user| user.as_str().bytes().into())
    }

    fn who(&self, client: ClientId) -> Bytes {
        let known = self.user(client).zip(self.ctx.client_address(client.get()));
        known.map_or(Bytes::EMPTY, |(user, address)| [&user, &b"@"[..], address.as_bytes()].concat()[..].into())
    }
}

fn cause(error: &[u8]) -> String {
    String::from_utf8_lossy(error).trim_start_matches("ERR ").into()
}

pub struct Open<'a> {
    ctx: &'a Context,
    key: LockKey<'a>,
    db: u32,
    name: Name<'a>,
    /// Stays out of the keyspace until it can be given its expiry.
    new_lock: Option<Box<Lock>>,
    aside: Option<Box<Borrowed>>,
    running: Running,
}

impl Open<'_> {
    #[inline(always)]
    fn replicate_and_close(self, command: &CStr, argument: &[u8], as_it_came: Running) {
        if self.running == as_it_came {
            self.ctx.replicate_request();
        } else {
            self.ctx.replicate(command, self.name.as_str(), argument);
        }
        self.key.close_modified();
    }

    /// Records what `batch` has made of the lock. A lock's last change is recorded as its going, which spares whoever
    /// reads the journal the decoding.
    fn record(&self, batch: &[u8]) {
        let (db, name, lock, mut journal) = (self.db, self.name.as_str().bytes(), self.lock(), journal::get());
        if lock.is_empty() || batch.is_empty() {
            journal.append_lock(db, name, lock);
        } else {
            let (fence, is_whole) = (lock.highest_fence(), self.new_lock.is_some());
            journal.append(&Record::Batch { db, name, batch, fence, is_whole });
        }
        if self.running == Running::Replay {
            expiry::note_end(lock);
            journal.miss_unless_sound();
        }
    }
}

impl OpenKey for Open<'_> {
    #[inline(always)]
    fn content(&self) -> Content {
        match self.key.kind() {
            _ if self.aside.is_some() => Content::Lock,
            KeyKind::Empty => Content::Nothing,
            KeyKind::Ours => Content::Lock,
            // A hold that has been promised cannot be refused, and the user's data must stay. The lock goes aside.
            _ if matches!(self.running, Running::Replay | Running::Restore) => Content::Nothing,
            KeyKind::String => Content::String { expiry_ms: self.key.expiry_ms() },
            KeyKind::Other => Content::Other,
        }
    }

    #[inline(always)]
    fn lock(&self) -> &Lock {
        let aside = || self.aside.as_ref().map(|aside| &*aside.entry().lock);
        self.key.value().or_else(aside).or(self.new_lock.as_deref()).unwrap_or(&NO_LOCK)
    }

    #[inline(always)]
    fn lock_mut(&mut self) -> &mut Lock {
        match (self.key.value_mut(), &mut self.aside) {
            (Some(lock), _) => lock,
            (None, Some(aside)) => aside.lock_mut(),
            (None, None) => self.new_lock.get_or_insert_default(),
        }
    }

    #[inline]
    fn store(mut self, batch: &[u8]) {
        if self.running != Running::Restore {
            self.record(batch);
        }
        let (name, new) =
            (self.name.as_str().bytes(), self.new_lock.take().map(|lock| Entry { lock, is_displaced: false }));
        match self.aside.take().map(|aside| aside.keep()).or(new) {
            Some(entry) if self.key.kind() == KeyKind::Empty => expiry::store(&mut self.key, name, entry.lock),
            Some(entry) => aside::put(&Key::new(self.db, name), Entry { is_displaced: true, ..entry }),
            None => expiry::mirror(&mut self.key),
        }
        self.replicate_and_close(CHANGES_COMMAND, batch, Running::Replay);
    }

    #[inline(always)]
    fn store_new(mut self, lock: Lock, batch: &[u8]) -> bool {
        let (db, name, fence) = (self.db, self.name.as_str().bytes(), lock.highest_fence());
        expiry::note_end(&lock);
        if !journal::get().append_alone(&Record::Batch { db, name, batch, fence, is_whole: true }) {
            return false;
        }
        expiry::store(&mut self.key, name, Box::new(lock));
        self.replicate_and_close(CHANGES_COMMAND, batch, Running::Replay);
        true
    }

    #[inline(always)]
    fn store_last_release(mut self, owner: &[u8]) {
        journal::get().append_alone(&Record::Gone { db: self.db, name: self.name.as_str().bytes() });
        // Or its removal would be logged as somebody's deletion.
        mem::take(self.lock_mut());
        if self.key.kind() == KeyKind::Ours {
            self.key.delete();
        }
        self.replicate_and_close(RELEASE_COMMAND, owner, Running::Release);
    }

    fn expire_string(mut self, expiry_ms: u64) {
        self.key.set_expiry_ms(expiry_ms);
        self.replicate_and_close(c"PEXPIREAT", expiry_ms.to_string().as_bytes(), Running::Replay);
    }
}
