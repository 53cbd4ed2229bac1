//! The keyspace as the engine sees it: opening keys, storing and replicating outcomes, and the write gate.

use std::cell::Cell;
use std::ffi::CStr;
use std::{mem, ptr};

use lock_engine::{Bytes, Content, Event, Gate, Key, Lock, Server, Slot};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::host::{self, Context, DataType, Flags, KeyKind, Name, Str};
use crate::lock_names;
use crate::stored::{self, LeaseLock};

/// A write that does nothing: Redis refuses it whenever it would refuse a client's write to that key.
pub const GATE_COMMAND: &CStr = c"lock._gate";

pub const RELEASE_COMMAND: &CStr = c"lock.release";

static NO_LOCK: Lock = Lock::EMPTY;

/// What has the keyspace open. Where the running command says all that its outcome would, it is replicated as it came,
/// which costs Redis far less than building another.
#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    /// A command from the primary or the AOF.
    Replay,
    /// A client's `LOCK.RELEASE`.
    Release,
    Other,
}

pub struct Keyspace<'a> {
    ctx: &'a Context,
    pub flags: Flags,
    pub running: Running,
    db: Cell<u32>,
    /// The command's first argument, which saves making a string for the usual key.
    first_arg: Option<(Str<'a>, &'a [u8])>,
    /// Outside a cluster the gate is the same for every key.
    all_gates_open: Cell<bool>,
}

impl<'a> Keyspace<'a> {
    #[inline]
    pub fn new(ctx: &'a Context, first_arg: Option<(Str<'a>, &'a [u8])>) -> Self {
        let (flags, db) = (ctx.flags(), Cell::new(ctx.db()));
        Self { ctx, flags, running: Running::Other, db, first_arg, all_gates_open: Cell::new(false) }
    }

    pub fn db(&self) -> u32 {
        self.db.get()
    }

    /// Also selects the key's database. Only a timer ever leaves the one that it began in.
    #[inline(always)]
    fn name(&self, db: u32, name: &[u8]) -> Name<'a> {
        if self.db.replace(db) != db {
            self.ctx.select(db);
        }
        match self.first_arg {
            Some((string, bytes)) if ptr::eq(bytes, name) || bytes == name => Name::lent(string),
            _ => Name::copy(name),
        }
    }

    #[inline(always)]
    fn slot(&self, db: u32, name: &[u8], write: bool) -> KeySlot<'a> {
        let name = self.name(db, name);
        let key = Some(self.ctx.open(name.as_str(), write));
        KeySlot { ctx: self.ctx, key, name, new_lock: None, running: self.running }
    }
}

impl<'a> Server for Keyspace<'a> {
    type Slot = KeySlot<'a>;

    #[inline(always)]
    fn open(&self, db: u32, name: &[u8]) -> KeySlot<'a> {
        self.slot(db, name, true)
    }

    fn peek(&self, key: &Key) -> KeySlot<'a> {
        self.slot(key.db, &key.name, false)
    }

    fn gate(&self, key: &Key) -> Gate {
        if self.all_gates_open.get() {
            return Gate::Open;
        } else if !self.is_primary() {
            // The call below would let a writable replica through.
            return Gate::Closed("it is now a replica".into());
        } else if self.flags.is_loading() || host::writes_are_paused() {
            return Gate::Paused;
        }
        if let Some(error) = self.ctx.call_checked(GATE_COMMAND, self.name(key.db, &key.name).as_str()).error() {
            return Gate::Closed(String::from_utf8_lossy(error).trim_start_matches("ERR ").into());
        }
        self.all_gates_open.set(!self.flags.is_cluster());
        Gate::Open
    }

    fn is_primary(&self) -> bool {
        self.flags.is_primary()
    }

    fn may_evict(&self) -> bool {
        self.flags.may_evict()
    }

    fn new_owner(&self) -> Bytes {
        Uuid::new_v4().hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH]).as_bytes().into()
    }
}

pub struct KeySlot<'a> {
    ctx: &'a Context,
    /// `None` once committed.
    key: Option<host::Key<'a, LeaseLock>>,
    name: Name<'a>,
    /// Stays out of the keyspace until it can be given its expiry.
    new_lock: Option<Box<Lock>>,
    running: Running,
}

impl KeySlot<'_> {
    #[inline(always)]
    fn store(&self, key: &mut host::Key<'_, LeaseLock>, lock: Box<Lock>) {
        lock_names::add(self.name.as_str().bytes());
        key.set_value(lock);
    }
}

impl Slot for KeySlot<'_> {
    #[inline(always)]
    fn content(&self) -> Content {
        self.key.as_ref().map_or(Content::Nothing, |key| match key.kind() {
            KeyKind::Empty => Content::Nothing,
            KeyKind::Ours => Content::Lock,
            KeyKind::String => Content::String { expiry_ms: key.expiry_ms() },
            KeyKind::Other => Content::Other,
        })
    }

    #[inline(always)]
    fn lock(&self) -> &Lock {
        self.key.as_ref().and_then(host::Key::value).or(self.new_lock.as_deref()).unwrap_or(&NO_LOCK)
    }

    #[inline(always)]
    fn lock_mut(&mut self) -> &mut Lock {
        self.key.as_mut().and_then(host::Key::value_mut).unwrap_or_else(|| self.new_lock.get_or_insert_default())
    }

    #[inline(always)]
    fn commit_new(&mut self, lock: Lock, batch: &[u8]) {
        let (Some(mut key), Some(expiry_ms)) = (self.key.take(), stored::key_expiry_ms(&lock)) else { return };
        self.store(&mut key, Box::new(lock));
        key.set_expiry_ms(expiry_ms);
        self.ctx.replicate(LeaseLock::REBUILD_COMMAND, self.name.as_str(), batch);
        key.close_modified();
    }

    #[inline]
    fn commit(&mut self, batch: &[u8]) {
        let expiry_ms = stored::key_expiry_ms(self.lock());
        let (Some(mut key), false) = (self.key.take(), batch.is_empty()) else { return };
        if let Some(expiry_ms) = expiry_ms {
            if let Some(lock) = self.new_lock.take() {
                self.store(&mut key, lock);
            }
            key.set_expiry_ms(expiry_ms);
        } else if key.kind() == KeyKind::Ours {
            key.delete();
        }
        if self.running == Running::Replay {
            self.ctx.replicate_request();
        } else {
            self.ctx.replicate(LeaseLock::REBUILD_COMMAND, self.name.as_str(), batch);
        }
        key.close_modified();
    }

    #[inline(always)]
    fn commit_last_release(&mut self, owner: &[u8]) {
        let Some(mut key) = self.key.take() else { return };
        // Or its removal would be logged as somebody's deletion.
        key.value_mut().map(mem::take);
        key.delete();
        if self.running == Running::Release {
            self.ctx.replicate_request();
        } else {
            self.ctx.replicate(RELEASE_COMMAND, self.name.as_str(), owner);
        }
        key.close_modified();
    }

    fn expire_string(&mut self, expiry_ms: u64) {
        if let Some(key) = &mut self.key {
            key.set_expiry_ms(expiry_ms);
            self.ctx.replicate(c"PEXPIREAT", self.name.as_str(), expiry_ms.to_string().as_bytes());
            self.ctx.signal_modified(self.name.as_str());
        }
    }

    #[inline(always)]
    fn announce(&self, event: Event) {
        let name = match event {
            Event::Acquire => c"lock.acquire",
            Event::Release => c"lock.release",
            Event::Convert => c"lock.convert",
            Event::Break => c"lock.break",
        };
        self.ctx.notify(name, self.name.as_str());
    }
}
