//! A command with a grandchild, both of which outlast TERM.

use std::fs::{self, File};
use std::io::Read;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;
use testkit::wait_until;

use super::{Process, run_script};

/// Every member has a FIFO open, so its end of file means that all are dead, reaped or not.
pub struct Job {
    fifo: File,
    dir: TempDir,
}

impl Job {
    /// Returns the wrapper too, once the grandchild runs. `then` is what the child does next.
    pub fn start_with(url: &str, words: &str, then: &str) -> (Self, Process) {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("fifo");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        let fifo = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let script = format!(
            "cd '{}'; exec 3>fifo; trap 'echo TERM >>signals' TERM
             (trap '' TERM; echo started; exec sleep 100) &
             {then}",
            dir.path().display()
        );
        let mut wrapper = run_script(url, words, &script);
        wrapper.await_stdout("started");
        (Self { fifo: fifo.unwrap().into(), dir }, wrapper)
    }

    pub fn start(url: &str, words: &str) -> (Self, Process) {
        Self::start_with(url, words, "wait; wait; wait")
    }

    pub fn is_dead(&mut self) -> bool {
        matches!(self.fifo.read(&mut [0]), Ok(0))
    }

    #[track_caller]
    pub fn await_death(&mut self) {
        wait_until("the whole group is dead", || self.is_dead());
    }

    /// How often the child has had TERM.
    pub fn terms(&self) -> usize {
        fs::read_to_string(self.dir.path().join("signals")).unwrap_or_default().lines().count()
    }
}
