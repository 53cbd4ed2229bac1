//! A process of ours, with its output in files, so that no descendant can keep us reading.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use testkit::wait_until;

/// Killed when dropped.
pub struct Process {
    child: Child,
    dir: TempDir,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        super::signals::reset_for_children();
        let dir = TempDir::new().unwrap();
        let file = |name| File::create(dir.path().join(name)).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Self { child, dir }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Unlike a drop, lets it clean up.
    pub fn terminate(mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::TERM);
            self.finish();
        }
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn write(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn output(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(stream)).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn await_stdout(&mut self, text: &str) {
        wait_until(&format!("it prints {text:?}"), || {
            let exited = self.child.try_wait().unwrap().is_some();
            let found = self.output("stdout").contains(text);
            assert!(found || !exited, "it exited without printing {text:?}: {}", self.output("stderr"));
            found
        });
    }

    /// Closes its stdin, and waits.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin = None;
        wait_until("it exits", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code();
        Finished { status, stdout: self.output("stdout"), stderr: self.output("stderr") }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Finished {
    /// Its stdout, if it exited with `status`.
    #[track_caller]
    pub fn exits(&self, status: i32) -> &str {
        assert_eq!(self.status, Some(status), "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    pub fn fails(&self, status: i32, message: &str) {
        self.exits(status);
        assert!(self.stderr.contains(message), "expected {message:?} in {self:#?}");
    }

    #[track_caller]
    pub fn json(&self, status: i32) -> serde_json::Value {
        serde_json::from_str(self.exits(status)).unwrap()
    }
}
