//! A keyspace that treats the engine as Redis does, and panics where Redis would crash or diverge.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use lock_engine::{Bytes, Content, Event, Gate, Key, Lock, Notice, Now, Server, Settings, Slot, encoding};

static NO_LOCK: Lock = Lock::EMPTY;

#[derive(Clone)]
pub enum Value {
    Lock(Lock),
    String { expiry_ms: Option<u64> },
    List,
}

impl Value {
    pub fn expiry_ms(&self) -> Option<u64> {
        match self {
            Self::Lock(lock) => lock.expiry_ms(),
            Self::String { expiry_ms } => *expiry_ms,
            Self::List => None,
        }
    }
}

pub fn snapshot(lock: &Lock) -> Vec<Vec<u8>> {
    let mut batches = Vec::new();
    encoding::snapshot(lock, |batch| batches.push(batch.to_vec()));
    batches
}

/// What reaches a replica.
pub enum Effect {
    Apply(Key, Vec<u8>),
    LastRelease(Key, Bytes),
    Set(Key, Option<Value>),
}

#[derive(Default)]
pub struct State {
    pub values: BTreeMap<Key, Value>,
    pub stream: Vec<Effect>,
    pub events: Vec<(Key, Event)>,
    pub notices: Vec<Notice>,
    pub now: Now,
    pub replica: bool,
    pub may_evict: bool,
    pub paused: bool,
    /// Keys whose slot has moved away.
    pub moved: BTreeSet<Key>,
    open: BTreeSet<Key>,
    owners_made: u64,
}

impl State {
    /// What a command such as `SET` or `DEL` does.
    pub fn set(&mut self, key: &Key, value: Option<Value>) {
        if let Some(Value::Lock(lock)) = self.values.remove(key) {
            self.notices.push(Notice::removed(key.clone(), &lock, self.now, Settings::DEFAULT.log_length));
        }
        self.notices.push(match &value {
            Some(Value::Lock(lock)) => Notice::arrived(key.clone(), lock),
            _ => Notice::Touched(key.clone()),
        });
        self.values.extend(value.clone().map(|value| (key.clone(), value)));
        self.stream.push(Effect::Set(key.clone(), value));
    }

    /// Redis keeps a key through the whole of its last millisecond.
    pub fn has_expired(&self, key: &Key) -> bool {
        self.values.get(key).and_then(Value::expiry_ms).is_some_and(|expiry| expiry < self.now.wall / 1000)
    }
}

#[derive(Clone, Default)]
pub struct Keyspace(pub Rc<RefCell<State>>);

impl Keyspace {
    fn slot(&self, key: &Key, write: bool) -> KeySlot {
        let mut state = self.0.borrow_mut();
        assert!(state.open.insert(key.clone()), "{key:?} is opened twice");
        assert!(!(write && (state.paused || state.moved.contains(key))), "{key:?} is opened past a shut gate");
        if state.has_expired(key) && !state.replica && !state.paused {
            state.set(key, None);
        }
        let hidden = !write && state.has_expired(key);
        let value = state.values.get(key).filter(|_| !hidden).cloned();
        KeySlot { keyspace: self.clone(), key: key.clone(), value, write, altered: false, committed: false }
    }
}

impl Server for Keyspace {
    type Slot = KeySlot;

    fn open(&self, db: u32, name: &[u8]) -> KeySlot {
        self.slot(&Key::new(db, name), true)
    }

    fn peek(&self, key: &Key) -> KeySlot {
        self.slot(key, false)
    }

    fn gate(&self, key: &Key) -> Gate {
        match &*self.0.borrow() {
            State { replica: true, .. } => Gate::Closed("it is now a replica".into()),
            State { paused: true, .. } => Gate::Paused,
            State { moved, .. } if moved.contains(key) => Gate::Closed("the slot has moved".into()),
            _ => Gate::Open,
        }
    }

    fn is_primary(&self) -> bool {
        !self.0.borrow().replica
    }

    fn may_evict(&self) -> bool {
        self.0.borrow().may_evict
    }

    fn new_owner(&self) -> Bytes {
        let mut state = self.0.borrow_mut();
        state.owners_made += 1;
        format!("uuid{}", state.owners_made).as_bytes().into()
    }
}

pub struct KeySlot {
    keyspace: Keyspace,
    key: Key,
    value: Option<Value>,
    write: bool,
    altered: bool,
    committed: bool,
}

impl Slot for KeySlot {
    fn content(&self) -> Content {
        match self.value {
            None => Content::Nothing,
            Some(Value::Lock(_)) => Content::Lock,
            Some(Value::String { expiry_ms }) => Content::String { expiry_ms },
            Some(Value::List) => Content::Other,
        }
    }

    fn lock(&self) -> &Lock {
        if let Some(Value::Lock(lock)) = &self.value { lock } else { &NO_LOCK }
    }

    fn lock_mut(&mut self) -> &mut Lock {
        assert!(self.write && !self.committed, "{:?} is not open for writing", self.key);
        self.altered = true;
        match self.value.get_or_insert(Value::Lock(Lock::EMPTY)) {
            Value::Lock(lock) => lock,
            _ => panic!("{:?} holds somebody's data", self.key),
        }
    }

    fn commit_new(&mut self, lock: Lock, batch: &[u8]) {
        assert_eq!(self.content(), Content::Nothing);
        *self.lock_mut() = lock;
        self.commit(batch);
    }

    fn commit(&mut self, batch: &[u8]) {
        assert_eq!(self.altered, !batch.is_empty(), "{:?} must replicate exactly when it is altered", self.key);
        self.committed = true;
        let mut state = self.keyspace.0.borrow_mut();
        state.open.remove(&self.key);
        if self.altered {
            state.values.remove(&self.key);
            let kept = self.value.take().filter(|lock| lock.expiry_ms().is_some());
            state.values.extend(kept.map(|lock| (self.key.clone(), lock)));
            state.stream.push(Effect::Apply(self.key.clone(), batch.to_vec()));
        }
    }

    fn commit_last_release(&mut self, owner: &[u8]) {
        assert_eq!(self.lock().len(), 1);
        self.commit(&[]);
        let mut state = self.keyspace.0.borrow_mut();
        state.values.remove(&self.key);
        state.stream.push(Effect::LastRelease(self.key.clone(), owner.into()));
    }

    fn expire_string(&mut self, expiry_ms: u64) {
        assert!(self.write && self.content() == Content::String { expiry_ms: None });
        let (mut state, string) = (self.keyspace.0.borrow_mut(), Value::String { expiry_ms: Some(expiry_ms) });
        state.values.insert(self.key.clone(), string.clone());
        state.stream.push(Effect::Set(self.key.clone(), Some(string)));
    }

    fn announce(&self, event: Event) {
        assert!(self.committed, "{event:?} is announced before it is stored");
        self.keyspace.0.borrow_mut().events.push((self.key.clone(), event));
    }
}

impl Drop for KeySlot {
    fn drop(&mut self) {
        if !self.committed && !std::thread::panicking() {
            assert!(!self.write, "{:?} is never committed", self.key);
            self.keyspace.0.borrow_mut().open.remove(&self.key);
        }
    }
}
