//! A wall clock for servers that the test sets, by libfaketime.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use testkit::{Server, ServerBuilder};

pub struct Clock(TempDir);

impl Clock {
    pub fn at(time: &str) -> Self {
        let clock = Self(TempDir::new().unwrap());
        clock.set(time);
        clock
    }

    /// To an offset from the true time, such as `-1h`, or to a date, at which the clock then stands still.
    pub fn set(&self, time: &str) {
        fs::write(self.0.path().join("next"), time).unwrap();
        fs::rename(self.0.path().join("next"), self.0.path().join("time")).unwrap();
    }

    pub fn server(&self) -> ServerBuilder {
        let probe = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
        let library = String::from_utf8(probe.expect("faketime is installed").stdout).unwrap();
        Server::builder()
            // libc's malloc goes first: a shared jemalloc, as in Debian's Redis, deadlocks with libfaketime at start-up.
            .env("LD_PRELOAD", &format!("{} libc.so.6", library.trim()))
            .env("FAKETIME_TIMESTAMP_FILE", self.0.path().join("time").to_str().unwrap())
            .env("FAKETIME_NO_CACHE", "1")
            .env("DONT_FAKE_MONOTONIC", "1")
            .env("TZ", "UTC")
    }
}
