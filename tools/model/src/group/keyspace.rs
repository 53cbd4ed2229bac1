//! A keyspace that holds nothing but locks.

use std::collections::BTreeMap;

use lock_engine::journal::Facts;
use lock_engine::safety::JournalState;
use lock_engine::{Bytes, ClientId, Content, Event, Fence, Key, Lock, OpenKey, Probe, Server};

#[derive(Default)]
pub struct Keyspace {
    pub locks: BTreeMap<Key, Lock>,
    pub is_primary: bool,
    /// The batches that have been stored and are not in the stream yet.
    pub batches: Vec<(Key, Vec<u8>)>,
}

pub struct Open<'a>(&'a mut Keyspace, Key);

impl Server for Keyspace {
    type Open<'a> = Open<'a>;

    fn open(&mut self, db: u32, name: &[u8], _: bool) -> Open<'_> {
        let key = Key::new(db, name);
        self.locks.entry(key.clone()).or_default();
        Open(self, key)
    }

    fn probe(&mut self, _: &Key) -> Probe {
        if self.is_primary { Probe::Writable } else { Probe::Refused("it is now a replica".into()) }
    }

    fn check_slot(&mut self, _: &Key) -> Result<(), String> {
        Ok(())
    }

    fn announce(&mut self, _: u32, _: &[u8], _: Event) {}

    fn is_primary(&self) -> bool {
        self.is_primary
    }

    fn can_block(&self, _: ClientId) -> bool {
        true
    }

    fn sync_journal(&mut self, _: Facts, _: Fence) {
        unreachable!("every client of the model can wait");
    }

    fn journal_failure(&mut self) -> Option<JournalState> {
        None
    }

    fn is_out_of_memory(&self) -> bool {
        false
    }

    fn is_paused(&self) -> bool {
        false
    }

    fn new_owner(&mut self) -> Bytes {
        unreachable!("every client of the model names its owner");
    }

    fn user(&self, _: ClientId) -> Option<Bytes> {
        None
    }

    fn who(&self, _: ClientId) -> Bytes {
        Bytes::default()
    }
}

impl OpenKey for Open<'_> {
    fn content(&self) -> Content {
        if self.lock().is_empty() { Content::Nothing } else { Content::Lock }
    }

    fn lock(&self) -> &Lock {
        &self.0.locks[&self.1]
    }

    fn lock_mut(&mut self) -> &mut Lock {
        self.0.locks.entry(self.1.clone()).or_default()
    }

    fn store(self, batch: &[u8]) {
        self.0.batches.push((self.1, batch.to_vec()));
    }

    fn store_new(mut self, lock: Lock, batch: &[u8]) -> bool {
        *self.lock_mut() = lock;
        self.store(batch);
        true
    }

    fn store_last_release(self, _: &[u8]) {
        unreachable!("the model releases by the full path");
    }

    fn expire_string(self, _: u64) {
        unreachable!("there are no strings");
    }
}
