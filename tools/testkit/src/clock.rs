//! A wall clock for servers that the test sets. All times are microseconds.
//!
//! Not libfaketime: each killed server would leave it a semaphore that breaks the next process with that id.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::UNIX_EPOCH;

use tempfile::TempDir;

use crate::{Server, ServerBuilder, compile, wait_until};

pub const MS: i64 = 1000;
pub const SECOND: i64 = 1000 * MS;
pub const HOUR: i64 = 3600 * SECOND;
/// 2026-01-01 00:00:00 UTC.
pub const NEW_YEAR: i64 = 1_767_225_600 * SECOND;

pub struct Clock {
    dir: TempDir,
    file: File,
    setting: Cell<[i64; 3]>,
    in_use: Cell<u64>,
}

impl Clock {
    /// It starts at the true time.
    #[expect(clippy::new_without_default, reason = "it compiles a library")]
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let file = File::create(dir.path().join("time")).unwrap();
        let clock = Self { dir, file, setting: Cell::default(), in_use: Cell::default() };
        compile("tools/testkit/src/clock.c", clock.dir.path());
        clock.shift(0);
        clock
    }

    pub fn stopped_at(time: i64) -> Self {
        let clock = Self::new();
        clock.stop_at(time);
        clock
    }

    /// Runs this far ahead of the true time.
    pub fn shift(&self, offset: i64) {
        self.set([1, offset, 0]);
    }

    pub fn stop_at(&self, time: i64) {
        self.set([0, time, 0]);
    }

    /// Tells the true time, but makes the server lose this long after each look.
    pub fn stall(&self, pause: i64) {
        self.set([1, 0, pause]);
    }

    /// Waits until the server has seen a step of many seconds. Valkey looks at the clock only once a millisecond.
    pub fn wait_for(&self, server: &Server) {
        let [runs, offset, _] = self.setting.get();
        let now = || offset + runs * UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
        wait_until("the server sees the step", || (server.client().time_ms() * MS - now()).abs() < SECOND);
    }

    pub fn server(&self) -> ServerBuilder {
        self.given_to(Server::builder())
    }

    pub fn given_to(&self, builder: ServerBuilder) -> ServerBuilder {
        // jemalloc's thread sleeps until a time that it reads from this clock, and would spin.
        let builder = builder.config("jemalloc-bg-thread no");
        builder.env("LD_PRELOAD", &self.path("clock.so")).env("CLOCK_FILE", &self.path("time"))
    }

    fn set(&self, setting: [i64; 3]) {
        self.setting.set(setting);
        let next = 1 - self.in_use.get();
        self.in_use.set(next);
        self.file.write_all_at(setting.map(i64::to_ne_bytes).as_flattened(), 8 + 24 * next).unwrap();
        self.file.write_all_at(&next.to_ne_bytes(), 0).unwrap();
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().into()
    }
}
