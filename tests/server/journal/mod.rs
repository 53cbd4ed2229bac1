//! The journal, with no setting. Its files at every step of a crash are tested in the engine.

mod restarts;
mod syncs;
mod troubles;

use std::fs;
use std::path::{Path, PathBuf};

use testkit::{Reply, Server, wait_until};

use crate::support::Locks;

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// A file that goes while it is being measured counts as nothing.
fn size_on_disk(server: &Server) -> u64 {
    files(&server.journal()).iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum()
}

/// Returns once a lock is granted.
#[track_caller]
fn wait_until_locks_work(server: &Server) {
    wait_until("locks work", || matches!(server.call("LOCK.ACQUIRE probe 1 SHARED"), Reply::Array(_)));
}

/// The owner `a` still holds `k`, and nobody else gets it.
#[track_caller]
fn assert_held(server: &Server) {
    assert_eq!(server.call("LOCK.ACQUIRE k 1000 OWNER b"), Reply::Nil);
    assert_eq!(server.call("LOCK.RENEW k a 30000"), 1);
    assert_eq!(server.holders("k"), ["a"]);
}
