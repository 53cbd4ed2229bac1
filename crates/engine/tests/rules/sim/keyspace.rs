//! A keyspace that treats the engine as Redis does, and panics where Redis would crash or diverge.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use lock_engine::journal::Facts;
use lock_engine::safety::JournalState;
use lock_engine::{Bytes, ClientId, Content, Event, Fence, Key, Lock, Notice, Now, OpenKey, Probe, Server, encoding};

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
    /// The facts of each sync that a reply could not wait for.
    pub hurried_syncs: Vec<Facts>,
    /// The journal fails, with this text, on the next record.
    pub journal_trouble: Option<String>,
    pub paused: bool,
    /// Keys whose slot has moved away.
    pub moved: BTreeSet<Key>,
    /// How often a key has been opened.
    pub opened: usize,
    /// The connections that are not the default user's.
    pub users: BTreeMap<u64, String>,
    owners_made: u64,
}

impl State {
    /// What a command such as `SET` or `DEL` does.
    pub fn set(&mut self, key: &Key, value: Option<Value>) {
        if let Some(Value::Lock(lock)) = self.values.remove(key) {
            self.notices.push(Notice::removed(key.clone(), &lock, self.now.wall));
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

impl Server for Keyspace {
    type Open<'a> = Open;

    fn open(&mut self, db: u32, name: &[u8], write: bool) -> Open {
        let (mut state, key) = (self.0.borrow_mut(), Key::new(db, name));
        assert!(
            !(write && (state.paused || state.moved.contains(&key))),
            "{key:?} is opened though it cannot be written"
        );
        state.opened += 1;
        if state.has_expired(&key) && !state.replica && !state.paused {
            state.set(&key, None);
        }
        let hidden = !write && state.has_expired(&key);
        // Moved out rather than copied, so that altering a large lock costs what it does in the module.
        let value = if hidden { None } else { state.values.remove(&key) };
        Open { keyspace: self.clone(), key, value, write, altered: false }
    }

    fn probe(&mut self, key: &Key) -> Probe {
        match &*self.0.borrow() {
            State { replica: true, .. } => Probe::Refused("it is now a replica".into()),
            State { paused: true, .. } => Probe::Paused,
            State { moved, .. } if moved.contains(key) => Probe::Refused("the slot has moved".into()),
            _ => Probe::Writable,
        }
    }

    fn check_slot(&mut self, key: &Key) -> Result<(), String> {
        if self.0.borrow().moved.contains(key) { Err("the slot has moved".into()) } else { Ok(()) }
    }

    fn announce(&mut self, db: u32, name: &[u8], event: Event) {
        self.0.borrow_mut().events.push((Key::new(db, name), event));
    }

    fn is_primary(&self) -> bool {
        !self.0.borrow().replica
    }

    fn can_block(&self, _: ClientId) -> bool {
        true
    }

    fn sync_journal(&mut self, facts: Facts, _: Fence) {
        self.0.borrow_mut().hurried_syncs.push(facts);
    }

    fn journal_failure(&mut self) -> Option<JournalState> {
        self.0.borrow().journal_trouble.clone().map(JournalState::Failed)
    }

    fn is_out_of_memory(&self) -> bool {
        false
    }

    fn is_paused(&self) -> bool {
        self.0.borrow().paused
    }

    fn new_owner(&mut self) -> Bytes {
        let mut state = self.0.borrow_mut();
        state.owners_made += 1;
        format!("uuid{}", state.owners_made).as_bytes().into()
    }

    fn user(&self, client: ClientId) -> Option<Bytes> {
        Some(self.0.borrow().users.get(&client.get()).map_or("default", String::as_str).as_bytes().into())
    }

    fn who(&self, client: ClientId) -> Bytes {
        format!("c{client}").as_bytes().into()
    }
}

pub struct Open {
    keyspace: Keyspace,
    key: Key,
    value: Option<Value>,
    write: bool,
    altered: bool,
}

impl OpenKey for Open {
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
        assert!(self.write, "{:?} is not open for writing", self.key);
        self.altered = true;
        match self.value.get_or_insert(Value::Lock(Lock::EMPTY)) {
            Value::Lock(lock) => lock,
            _ => panic!("{:?} holds somebody's data", self.key),
        }
    }

    fn store_new(mut self, lock: Lock, batch: &[u8]) -> bool {
        assert_eq!(self.content(), Content::Nothing);
        if self.keyspace.0.borrow().journal_trouble.is_some() {
            return false;
        }
        *self.lock_mut() = lock;
        self.store(batch);
        true
    }

    fn store(mut self, batch: &[u8]) {
        assert!(std::mem::take(&mut self.altered), "{:?} is replicated unaltered", self.key);
        self.value.take_if(|lock| lock.expiry_ms().is_none());
        self.keyspace.0.borrow_mut().stream.push(Effect::Apply(self.key.clone(), batch.to_vec()));
    }

    fn store_last_release(mut self, owner: &[u8]) {
        assert!(self.write && self.lock().len() == 1);
        self.value = None;
        self.keyspace.0.borrow_mut().stream.push(Effect::LastRelease(self.key.clone(), owner.into()));
    }

    fn expire_string(mut self, expiry_ms: u64) {
        assert!(self.write && self.content() == Content::String { expiry_ms: None });
        self.value = Some(Value::String { expiry_ms: Some(expiry_ms) });
        self.keyspace.0.borrow_mut().stream.push(Effect::Set(self.key.clone(), self.value.clone()));
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        assert!(!self.altered || std::thread::panicking(), "{:?} is altered and never stored", self.key);
        self.keyspace.0.borrow_mut().values.extend(self.value.take().map(|value| (self.key.clone(), value)));
    }
}
