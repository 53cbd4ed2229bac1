//! The keyspace as the engine sees it: opening keys, storing and replicating outcomes, and the write gate.

use std::cell::Cell;
use std::ffi::CStr;

use lock_engine::{Bytes, Content, Event, Gate, Key, Lock, Server, Slot, encoding};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::host::{self, Context, DataType, Flags, KeyKind, Name, Str};
use crate::lock_names;
use crate::stored::{self, LeaseLock};

/// A write that does nothing: Redis refuses it whenever it would refuse a client's write to that key.
pub const GATE_COMMAND: &CStr = c"lock._gate";

static NO_LOCK: Lock = Lock::EMPTY;

pub struct Keyspace<'a> {
    ctx: &'a Context,
    pub flags: Flags,
    /// Set for `LOCK.RELEASE`. If it removes a lock's one place, the request says all that its outcome would, and
    /// passing it on as it came costs Redis a tenth of building another command.
    pub may_forward_release: bool,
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
        Self { ctx, flags, may_forward_release: false, db, first_arg, all_gates_open: Cell::new(false) }
    }

    pub fn db(&self) -> u32 {
        self.db.get()
    }

    /// Also selects the key's database. Only a timer ever leaves the one that it began in.
    #[inline(always)]
    fn name(&self, key: &Key) -> Name<'a> {
        if self.db.replace(key.db) != key.db {
            self.ctx.select(key.db);
        }
        match self.first_arg {
            Some((string, bytes)) if *bytes == *key.name => Name::lent(string),
            _ => Name::copy(&key.name),
        }
    }

    #[inline(always)]
    fn slot(&self, key: &Key, write: bool) -> KeySlot<'a> {
        let name = self.name(key);
        let key = Some(self.ctx.open(name.as_str(), write));
        KeySlot { ctx: self.ctx, key, name, new_lock: None, may_forward_release: self.may_forward_release }
    }
}

impl<'a> Server for Keyspace<'a> {
    type Slot = KeySlot<'a>;

    #[inline(always)]
    fn open(&self, key: &Key) -> KeySlot<'a> {
        self.slot(key, true)
    }

    fn peek(&self, key: &Key) -> KeySlot<'a> {
        self.slot(key, false)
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
        if let Some(error) = self.ctx.call_checked(GATE_COMMAND, self.name(key).as_str()).error() {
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
    may_forward_release: bool,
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
    fn commit(&mut self, batch: &[u8]) {
        let expiry_ms = stored::key_expiry_ms(self.lock());
        let (Some(mut key), false) = (self.key.take(), batch.is_empty()) else { return };
        if let Some(expiry_ms) = expiry_ms {
            if let Some(lock) = self.new_lock.take() {
                lock_names::add(self.name.as_str().bytes());
                key.set_value(lock);
            }
            key.set_expiry_ms(expiry_ms);
        } else if key.kind() == KeyKind::Ours {
            key.delete();
        }
        if expiry_ms.is_none() && self.may_forward_release && encoding::is_one_release(batch) {
            self.ctx.replicate_request();
        } else {
            self.ctx.replicate(LeaseLock::REBUILD_COMMAND, self.name.as_str(), batch);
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
