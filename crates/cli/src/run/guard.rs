//! The process that ends the command's group when the wrapper cannot, because it is stopped or dead.
//!
//! Its stdin is a socket. The wrapper writes deadlines to it, and its death closes it. The guard writes one byte when
//! it is ready, and another before it sends TERM.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use leaselock::Moment;
use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal};

use super::group::Group;
use super::lease::Deadlines;
use crate::failure::{Kind, Result};
use crate::hidden_url;

/// The `argv[0]` that asks for this role. Killing `redis-lock` by name must miss the guard.
pub const NAME: &str = "lock-guard";

/// Sent in place of deadlines once the group is gone, and its number is free for others to use.
const DISMISSED: Deadlines = Deadlines { term: Moment::NEVER, kill: Moment::NEVER };

#[derive(PartialEq)]
pub enum State {
    Watching,
    SentTerm,
    Gone,
}

/// The wrapper's end. Dropping it without `dismiss` kills the group.
pub struct Guard {
    socket: UnixStream,
}

impl Guard {
    /// Returns once the guard is ready.
    pub fn spawn(own_path: &Path, group: Group, deadlines: Deadlines) -> Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        socket.write_all(&encode(deadlines))?;
        Command::new(own_path)
            .arg0(NAME)
            .arg(group.0.as_raw_nonzero().to_string())
            .env_remove(hidden_url::VARIABLE)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        socket.set_read_timeout(Some(deadlines.term.time_left().max(deadlines.term.nap())))?;
        socket
            .read_exact(&mut [0])
            .map_err(|error| Kind::System.because(format!("the guard did not start: {error}")))?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket })
    }

    /// Never blocks. A guard that misses this keeps its earlier deadlines, which errs on the safe side.
    pub fn set(&mut self, deadlines: Deadlines) {
        let _ = self.socket.write(&encode(deadlines));
    }

    pub fn dismiss(mut self) {
        self.set(DISMISSED);
    }

    /// `SentTerm` comes once.
    pub fn poll(&mut self) -> State {
        match self.socket.read(&mut [0]) {
            Ok(1) => State::SentTerm,
            Err(error) if is_quiet(&error) => State::Watching,
            _ => State::Gone,
        }
    }
}

pub fn main() -> Result<u8> {
    // A service manager sends TERM to every process of the service.
    SigSet::all().thread_block().map_err(io::Error::from)?;
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"lock-guard")?;
    let leader =
        std::env::args().nth(1).and_then(|pid| pid.parse().ok()).filter(|pid| *pid > 1).and_then(Pid::from_raw);
    let group = Group(leader.ok_or(Kind::Usage.because("this name is for internal use"))?);
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let deadlines = receive(&mut socket)?;
    if !matches!(watch(&mut socket, group, deadlines), Ok(Watch::Over)) {
        group.signal(Signal::KILL);
    }
    Ok(0)
}

enum Watch {
    Over,
    TimeIsUp,
}

/// Any error, such as the end of the wrapper, is a reason to kill.
fn watch(socket: &mut UnixStream, group: Group, mut deadlines: Deadlines) -> io::Result<Watch> {
    socket.write_all(&[0])?;
    let mut sent_term = false;
    while !deadlines.kill.has_come() {
        socket.set_read_timeout(Some(deadlines.term.min(deadlines.kill).nap()))?;
        match receive(socket) {
            Ok(DISMISSED) => return Ok(Watch::Over),
            Ok(newer) if !sent_term => deadlines = newer,
            Ok(newer) => deadlines.kill = deadlines.kill.min(newer.kill),
            Err(error) if !is_quiet(&error) => return Err(error),
            Err(_) if deadlines.term.has_come() => {
                socket.write_all(&[0])?;
                group.terminate();
                (sent_term, deadlines.term) = (true, Moment::NEVER);
            }
            Err(_) => {}
        }
    }
    Ok(Watch::TimeIsUp)
}

fn is_quiet(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

fn encode(deadlines: Deadlines) -> [u8; 16] {
    (u128::from(deadlines.term.ns) << 64 | u128::from(deadlines.kill.ns)).to_be_bytes()
}

fn receive(socket: &mut UnixStream) -> io::Result<Deadlines> {
    let mut bytes = [0; 16];
    socket.read_exact(&mut bytes)?;
    let both = u128::from_be_bytes(bytes);
    Ok(Deadlines { term: Moment { ns: (both >> 64) as u64 }, kill: Moment { ns: both as u64 } })
}
