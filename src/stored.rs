//! The `leaselock` type: how Redis saves, loads, measures and removes a lock.

use std::ffi::CStr;

use lock_engine::encoding::{self, Malformed};
use lock_engine::parse::quoted;
use lock_engine::{Engine, Key, Lock, Notice};

use crate::host::{self, DataType, Flags, Loader, Saver};
use crate::keyspace::CHANGES_COMMAND;
use crate::{eviction, expiry, state};

pub struct LeaseLock;

impl DataType for LeaseLock {
    type Value = Lock;
    const NAME: &CStr = c"leaselock";
    const VERSION: u8 = encoding::VERSION;
    const REBUILD_COMMAND: &CStr = CHANGES_COMMAND;

    fn parts(lock: &Lock, emit: impl FnMut(&[u8])) {
        encoding::snapshot(lock, emit);
    }

    fn save(lock: &Lock, saver: &Saver) {
        saver.number(lock.len() as u64);
        encoding::snapshot(lock, |batch| saver.bytes(batch));
    }

    fn load(loader: &Loader, version: u64) -> Option<Lock> {
        let lock = read_lock(loader, version).and_then(|lock| admit(loader, lock));
        let name = loader.key().unwrap_or_default().1;
        let lock = lock.inspect_err(|error| host::log(&format!("cannot load the lock {}: {error}", quoted(name))));
        lock.inspect(|lock| expiry::note_loaded(name, lock)).ok()
    }

    fn save_extra(saver: &Saver) {
        saver.number(state::ask(Engine::last_fence));
    }

    fn load_extra(loader: &Loader, version: u64) -> Option<()> {
        check_version(version).inspect_err(|error| host::log(&format!("cannot load the fence: {error}"))).ok()?;
        state::notice(Notice::FenceLoaded(loader.number()?));
        Some(())
    }

    fn memory_usage(lock: &Lock) -> usize {
        lock.memory_usage()
    }

    fn free_effort(lock: &Lock) -> usize {
        lock.len()
    }

    #[inline]
    fn unlinked<'a>(lock: &Lock, key: impl FnOnce() -> (u32, &'a [u8])) {
        // An empty lock is one that we are deleting ourselves.
        if !lock.is_empty() {
            report_removal(key(), lock);
        }
    }
}

#[inline(never)]
fn report_removal((db, name): (u32, &[u8]), lock: &Lock) {
    eviction::unlinked(Key::new(db, name), lock);
}

fn check_version(version: u64) -> Result<(), Malformed> {
    if version == encoding::VERSION.into() { Ok(()) } else { Err(Malformed::Version(version)) }
}

fn read_lock(loader: &Loader, version: u64) -> Result<Lock, Malformed> {
    check_version(version)?;
    let mut lock = Lock::EMPTY;
    for _ in 0..loader.number().ok_or(Malformed::Truncated)? {
        loader.bytes(|batch| encoding::load_hold(&mut lock, batch)).ok_or(Malformed::Truncated)??;
    }
    if lock.is_empty() { Err(Malformed::Field("count of holds")) } else { Ok(lock) }
}

/// What a file or a primary says is obeyed; what a client restores is vetted first.
fn admit(loader: &Loader, lock: Lock) -> Result<Lock, Malformed> {
    let flags = Flags::of_server();
    if flags.is_loading() {
        // Here rather than in the `loaded` event, which cannot open the new keys during a diskless load.
        if let Some((db, name)) = loader.key() {
            state::notice(Notice::arrived(Key::new(db, name), &lock));
        }
    } else if flags.is_primary() {
        let verdict = state::with_engine(|engine, now| engine.vet(&lock, now));
        verdict.unwrap_or(Err(Malformed::Field("moment: a lock command is running")))?;
    }
    Ok(lock)
}
