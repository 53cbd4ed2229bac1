//! A server that `testkit` does not start: etcd, or a Sentinel of any binary.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Killed when dropped.
pub struct Daemon {
    child: Child,
    dir: TempDir,
}

impl Daemon {
    /// Runs in a folder of its own, which has these files.
    pub fn start(command: &mut Command, files: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().expect("a folder");
        for (name, content) in files {
            fs::write(dir.path().join(name), content).expect("the file is written");
        }
        let log = File::create(dir.path().join("log")).expect("a log");
        command.current_dir(&dir).stdin(Stdio::null()).stderr(log.try_clone().expect("a log")).stdout(log);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, dir }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("our own child ends");
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- log of process {} ---\n{}", self.child.id(), self.log());
        }
    }
}
