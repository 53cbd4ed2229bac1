//! A program on a terminal of its own.

use std::io::{Read, Write};
use std::process::Child;

use pty_process::Size;
use pty_process::blocking::{Command, Pty, open};
use testkit::wait_until;

use super::BINARY;

/// Killed when dropped.
pub struct Screen {
    pty: Pty,
    child: Child,
    /// What has been shown since the last text that was expected.
    unread: String,
}

impl Screen {
    pub fn start(url: &str, program: &str, args: &[&str]) -> Self {
        super::signals::reset_for_children();
        let (pty, terminal) = open().unwrap();
        pty.resize(Size::new(10, 200)).unwrap();
        rustix::fs::fcntl_setfl(&pty, rustix::fs::OFlags::NONBLOCK).unwrap();
        let command = Command::new(program).args(args).env("REDIS_URL", url).env("CLI", BINARY);
        let child = command.env("TERM", "dumb").env("PS1", "prompt> ").env("HISTFILE", "").spawn(terminal).unwrap();
        Self { pty, child, unread: String::new() }
    }

    /// An interactive shell with job control, in which `$CLI` is `redis-lock`.
    pub fn shell(url: &str) -> Self {
        let mut screen = Self::start(url, "bash", &["--norc", "--noprofile", "--noediting", "-i"]);
        screen.expect("prompt> ");
        screen
    }

    pub fn resize(&self, columns: u16) {
        self.pty.resize(Size::new(10, columns)).unwrap();
    }

    pub fn press(&mut self, keys: &str) {
        self.pty.write_all(keys.as_bytes()).unwrap();
    }

    /// Gives what was shown before `text`.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        wait_until(&format!("the terminal shows {text:?}"), || {
            self.read();
            self.unread.contains(text)
        });
        let (before, after) = self.unread.split_once(text).unwrap();
        let before = before.to_owned();
        self.unread = after.to_owned();
        before
    }

    #[track_caller]
    pub fn status(&mut self) -> Option<i32> {
        wait_until("it exits", || {
            self.read();
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap().code()
    }

    fn read(&mut self) {
        let mut buffer = [0; 4096];
        let length = self.pty.read(&mut buffer).unwrap_or(0);
        self.unread += &String::from_utf8_lossy(&buffer[..length]);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the terminal shows ---\n{}", self.unread.escape_debug());
        }
    }
}
