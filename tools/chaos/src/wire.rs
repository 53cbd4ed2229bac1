//! A connection to loopback that reports failure instead of panicking, since faults are expected here.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use testkit::Reply;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// How often a read asks whether to go on waiting.
const READ_SLICE: Duration = Duration::from_millis(50);
const ASK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    /// Unique in this process.
    pub id: u64,
    stream: TcpStream,
    parser: redis::Parser,
}

impl Connection {
    pub fn open(port: u16) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), CONNECT_TIMEOUT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(READ_SLICE))?;
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), stream, parser: redis::Parser::new() })
    }

    /// Sends a command given as words separated by spaces.
    pub fn send(&mut self, line: &str) -> io::Result<()> {
        self.stream.write_all(format!("{line}\r\n").as_bytes())
    }

    pub fn read_while(&mut self, patient: impl Fn() -> bool) -> io::Result<Reply> {
        let reader = PatientReader { stream: &self.stream, patient };
        self.parser.parse_value(reader).map(Reply::from).map_err(io::Error::other)
    }

    /// Sends all the commands, then reads all the replies.
    pub fn pipeline(&mut self, lines: &[String], timeout: Duration) -> io::Result<Vec<Reply>> {
        let start = Instant::now();
        self.send(&lines.join("\r\n"))?;
        lines.iter().map(|_| self.read_while(|| start.elapsed() < timeout)).collect()
    }

    pub fn call(&mut self, line: &str, timeout: Duration) -> io::Result<Reply> {
        let start = Instant::now();
        self.send(line)?;
        self.read_while(|| start.elapsed() < timeout)
    }
}

struct PatientReader<'a, F> {
    stream: &'a TcpStream,
    patient: F,
}

impl<F: Fn() -> bool> Read for PatientReader<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.stream.read(buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    if !(self.patient)() {
                        return Err(ErrorKind::TimedOut.into());
                    }
                }
                result => return result,
            }
        }
    }
}

/// One command on a connection of its own. No reply reads as an `IO` error.
pub fn ask(port: u16, line: &str) -> Reply {
    let reply = Connection::open(port).and_then(|mut connection| connection.call(line, ASK_TIMEOUT));
    reply.unwrap_or_else(|error| Reply::Error(format!("IO {error}")))
}

/// The lines `name:value` that `INFO` and `CLUSTER INFO` give; none if the server did not answer.
pub struct Info(String);

impl Info {
    pub fn ask(port: u16, line: &str) -> Self {
        Self(ask_text(port, line))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.text(name)?.parse().ok()
    }

    /// Of `INFO replication`.
    pub fn is_linked_to(&self, primary: u16) -> bool {
        self.number("master_port") == Some(primary.into()) && self.text("master_link_status") == Some("up")
    }
}

/// Empty unless the reply is a string.
pub fn ask_text(port: u16, line: &str) -> String {
    match ask(port, line) {
        reply @ Reply::Text(_) => reply.text(),
        _ => String::new(),
    }
}

/// Empty unless the reply is an array.
pub fn ask_items(port: u16, line: &str) -> Vec<Reply> {
    match ask(port, line) {
        Reply::Array(items) => items,
        _ => Vec::new(),
    }
}

/// The port that a Sentinel names as the primary's.
pub fn ask_sentinel(port: u16) -> Option<u16> {
    let line = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", testkit::Sentinel::SERVICE);
    ask_items(port, &line).get(1)?.text().parse().ok()
}
