//! Gets a command to the primary: finds it, follows redirections, resends, and drops replies on purpose.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fastrand::Rng;
use testkit::Reply;

use super::{World, one_in, sleep_us};
use crate::config::Cure;
use crate::history::{Call, Seen, Span, now_us};
use crate::keys;
use crate::wire::{Connection, ask_sentinel};

/// Beyond the time for which the command may block. Shorter than some freezes, so that those cause resends.
const READ_TIMEOUT_MS: i64 = 500;
const RESEND_FOR: Duration = Duration::from_secs(1);
const RESEND_PAUSE_US: i64 = 20_000;
const WAIT_TIMEOUT_MS: i64 = 250;
const DROP_ONE_IN: u32 = 150;
/// Errors that say "not here" or "not now".
const PASSING: [&str; 7] = ["TRYAGAIN", "READONLY", "LOADING", "CLUSTERDOWN", "MASTERDOWN", "UNBLOCKED", "OOM"];

#[derive(Clone, Debug)]
pub enum Route {
    /// Try these servers until one serves the key or says who does.
    Servers(Vec<u16>),
    Sentinels(Vec<u16>),
}

#[derive(Debug)]
pub struct Answer {
    pub reply: Reply,
    /// Of the sending that was answered.
    pub span: Span,
    pub port: u16,
    pub connection: u64,
    /// An earlier sending may have run too.
    pub resent: bool,
}

pub struct Link<'a> {
    world: &'a World,
    route: Route,
    rng: Rng,
    pub drops_replies: bool,
    /// By hash tag.
    primaries: HashMap<String, u16>,
    connections: HashMap<u16, Connection>,
    /// Given up but still open, as when the network has swallowed the close.
    half_open: Option<Connection>,
}

impl<'a> Link<'a> {
    pub fn new(world: &'a World, route: Route, rng: Rng) -> Self {
        let (primaries, connections) = Default::default();
        Self { world, route, rng, drops_replies: false, primaries, connections, half_open: None }
    }

    pub fn call(&mut self, key: &str, line: &str) -> Option<Answer> {
        self.call_blocking(key, line, 0)
    }

    /// `None` if no primary answered in time: the command may or may not have run.
    pub fn call_blocking(&mut self, key: &str, line: &str, blocks_ms: i64) -> Option<Answer> {
        let (tag, start) = (keys::tag(key), Instant::now());
        let (mut resent, mut importing) = (false, None);
        while start.elapsed() < RESEND_FOR {
            let asking = importing.is_some();
            let port = importing.take().or_else(|| self.primary(tag));
            let answer = port.and_then(|port| self.send_once(port, asking, line, blocks_ms));
            resent |= answer.is_none();
            match answer.map(|answer| (error_code(&answer.reply).to_owned(), answer)) {
                Some((code, answer)) if code == "ASK" => importing = Some(redirection(&answer.reply)),
                Some((code, answer)) if code == "MOVED" => {
                    self.primaries.insert(tag.into(), redirection(&answer.reply));
                }
                Some((code, answer)) if !PASSING.contains(&code.as_str()) => {
                    return Some(self.deliver(line, Answer { resent, ..answer }));
                }
                _ => {
                    self.primaries.remove(tag);
                    sleep_us(self.rng.i64(0..RESEND_PAUSE_US));
                }
            }
        }
        None
    }

    /// Whether the cure lets a client rely on `answer`, which must be the last one on its connection.
    pub fn confirm(&mut self, answer: &Answer) -> bool {
        if self.world.cure != Cure::Wait {
            return true;
        }
        let line = format!("WAIT {} {WAIT_TIMEOUT_MS}", self.world.replicas);
        let counted = self.exchange(answer.port, &line, WAIT_TIMEOUT_MS);
        counted.is_some_and(|counted| counted.reply == self.world.replicas as i64)
    }

    pub fn close(&mut self) {
        self.connections.clear();
    }

    fn deliver(&mut self, line: &str, answer: Answer) -> Answer {
        self.half_open = None;
        let mut history = self.world.recorder.lock();
        history.operations += u64::from(line.starts_with("LOCK."));
        if answer.resent {
            history.saw(Seen::ResendAnswered);
        }
        answer
    }

    fn primary(&mut self, tag: &str) -> Option<u16> {
        if let Some(&port) = self.primaries.get(tag) {
            return Some(port);
        }
        let port = match &self.route {
            Route::Servers(ports) => *self.rng.choice(ports)?,
            Route::Sentinels(ports) => ask_sentinel(*self.rng.choice(ports)?)?,
        };
        self.primaries.insert(tag.into(), port);
        Some(port)
    }

    fn send_once(&mut self, port: u16, asking: bool, line: &str, blocks_ms: i64) -> Option<Answer> {
        if let Entry::Vacant(entry) = self.connections.entry(port) {
            entry.insert(Connection::open(port).ok()?);
        }
        if asking {
            self.exchange(port, "ASKING", 0)?;
        }
        if self.drops_replies && one_in(&mut self.rng, DROP_ONE_IN) {
            self.drop_reply(port, line);
            return None;
        }
        self.exchange(port, line, blocks_ms)
    }

    fn drop_reply(&mut self, port: u16, line: &str) -> Option<()> {
        let (mut connection, sent_us) = (self.connections.remove(&port)?, now_us());
        connection.send(line).ok()?;
        let call = Call { span: Span::since(sent_us), port, connection: connection.id, line: line.into(), reply: None };
        self.half_open = self.rng.bool().then_some(connection);
        let mut history = self.world.recorder.lock();
        history.calls.push(call);
        history.saw(Seen::ReplyDropped);
        Some(())
    }

    /// Uses the connection that is open, and closes it if no reply comes.
    fn exchange(&mut self, port: u16, line: &str, blocks_ms: i64) -> Option<Answer> {
        let (connection, sent_us) = (self.connections.get_mut(&port)?, now_us());
        let timeout_us = sent_us + (blocks_ms + READ_TIMEOUT_MS) * 1000;
        let patient = || now_us() < timeout_us && !self.world.out_of_time.load(Ordering::Relaxed);
        let reply = connection.send(line).and_then(|()| connection.read_while(patient)).ok();
        let (span, connection) = (Span::since(sent_us), connection.id);
        self.world.recorder.lock().calls.push(Call { span, port, connection, line: line.into(), reply: reply.clone() });
        if reply.is_none() {
            self.connections.remove(&port);
        }
        Some(Answer { reply: reply?, span, port, connection, resent: false })
    }
}

/// Empty unless the reply is an error.
pub fn error_code(reply: &Reply) -> &str {
    if matches!(reply, Reply::Error(_)) { reply.code() } else { "" }
}

fn redirection(reply: &Reply) -> u16 {
    reply.error().rsplit(':').next().and_then(|port| port.parse().ok()).expect("a redirection ends in a port")
}
