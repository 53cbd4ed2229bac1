//! Gets a command to the primary: finds it, follows redirections, resends, and drops replies on purpose.

mod inbox;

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
const DROP_ONE_IN: u32 = 150;
/// Errors that say "not here" or "not now".
const PASSING: [&str; 8] =
    ["TRYAGAIN", "READONLY", "LOADING", "CLUSTERDOWN", "MASTERDOWN", "UNBLOCKED", "OOM", "LOCKNOINBOX"];
/// Errors after which a command that waited for its replicas may have run all the same.
const UNCERTAIN: [&str; 4] = ["NOREPLICAS", "LOCKUNCONFIRMED", "UNBLOCKED", "TRYAGAIN"];
const WANDER_ONE_IN: u32 = 8;

#[derive(Clone, Debug)]
pub enum Route {
    /// Try these servers until one serves the key or says who does.
    Servers(Vec<u16>),
    /// Ask a Sentinel. If it names no primary, try the `fallback` servers.
    Sentinels { sentinels: Vec<u16>, fallback: Vec<u16> },
}

/// When a client looks for the primary anew.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    /// After any error.
    Usual,
    /// Only when its server is silent or says that it is no primary. So it stays with one that is cut off.
    Loyal,
    /// Also for no reason, in the middle of a hold. So it goes to and fro between two primaries.
    Restless,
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
    /// For every command that takes `REPLYTO`.
    pub uses_inbox: bool,
    pub habit: Habit,
    /// By hash tag.
    primaries: HashMap<String, u16>,
    connections: HashMap<u16, Connection>,
    /// Given up but still open, as when the network has swallowed the close.
    half_open: Option<Connection>,
}

impl<'a> Link<'a> {
    pub fn new(world: &'a World, route: Route, rng: Rng) -> Self {
        let (drops_replies, uses_inbox, primaries, connections, half_open) = Default::default();
        Self { world, route, rng, drops_replies, uses_inbox, habit: Habit::Usual, primaries, connections, half_open }
    }

    pub fn call(&mut self, key: &str, line: &str) -> Option<Answer> {
        self.call_blocking(key, line, 0)
    }

    /// `None` if no primary answered in time: the command may or may not have run.
    pub fn call_blocking(&mut self, key: &str, line: &str, blocks_ms: i64) -> Option<Answer> {
        let (tag, start) = (keys::tag(key), Instant::now());
        let (mut resent, mut importing) = (false, None);
        self.wander(tag);
        while start.elapsed() < RESEND_FOR {
            let asking = importing.is_some();
            let port = importing.take().or_else(|| self.primary(tag));
            match port.and_then(|port| self.send_once(port, asking, line, blocks_ms)) {
                Some(answer) if self.is_final(tag, &answer.reply) => {
                    return Some(self.deliver(line, Answer { resent: resent || answer.resent, ..answer }));
                }
                Some(answer) => match error_code(&answer.reply) {
                    "MOVED" if !answer.resent => continue,
                    "ASK" if !answer.resent => {
                        importing = Some(redirection(&answer.reply));
                        continue;
                    }
                    code => resent |= answer.resent || self.is_uncertain(code),
                },
                None => {
                    self.primaries.remove(tag);
                    resent = true;
                }
            }
            sleep_us(self.rng.i64(0..RESEND_PAUSE_US));
        }
        None
    }

    /// Sends all the commands at once and none again. Gives those that a primary answered, by their index.
    pub fn pipeline(&mut self, key: &str, lines: &[String]) -> Vec<(usize, Answer)> {
        let (tag, mut answers) = (keys::tag(key), Vec::new());
        self.wander(tag);
        let Some(port) = self.primary(tag) else { return answers };
        let sent_us = now_us();
        let sent = self.connect(port).and_then(|()| self.write(port, &lines.join("\r\n")));
        for (index, line) in lines.iter().enumerate() {
            match sent.and_then(|()| self.receive(port, line, sent_us, 0)) {
                Some(answer) if self.is_final(tag, &answer.reply) => answers.push((index, self.deliver(line, answer))),
                Some(_) => {}
                None => drop(self.primaries.remove(tag)),
            }
        }
        answers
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

    fn wander(&mut self, tag: &str) {
        if self.habit == Habit::Restless && one_in(&mut self.rng, WANDER_ONE_IN) {
            self.primaries.remove(tag);
        }
    }

    fn is_uncertain(&self, code: &str) -> bool {
        self.world.cure != Cure::None && UNCERTAIN.contains(&code)
    }

    /// Whether `reply` is the command's own. From any other, learns where to go next.
    fn is_final(&mut self, tag: &str, reply: &Reply) -> bool {
        let code = error_code(reply);
        match code {
            "ASK" => {}
            "MOVED" => drop(self.primaries.insert(tag.into(), redirection(reply))),
            _ if !PASSING.contains(&code) && !self.is_uncertain(code) => return true,
            _ if self.habit == Habit::Loyal && code != "READONLY" => {}
            _ => drop(self.primaries.remove(tag)),
        }
        if matches!(code, "NOREPLICAS" | "LOCKUNCONFIRMED") {
            self.world.recorder.lock().saw(Seen::Unconfirmed);
        }
        false
    }

    fn primary(&mut self, tag: &str) -> Option<u16> {
        if let Some(&port) = self.primaries.get(tag) {
            return Some(port);
        }
        let port = match &self.route {
            Route::Servers(ports) => *self.rng.choice(ports)?,
            Route::Sentinels { sentinels, fallback } => {
                ask_sentinel(*self.rng.choice(sentinels)?).or_else(|| self.rng.choice(fallback).copied())?
            }
        };
        self.primaries.insert(tag.into(), port);
        Some(port)
    }

    fn connect(&mut self, port: u16) -> Option<()> {
        if let Entry::Vacant(entry) = self.connections.entry(port) {
            entry.insert(Connection::open(port).ok()?);
        }
        Some(())
    }

    fn send_once(&mut self, port: u16, asking: bool, line: &str, blocks_ms: i64) -> Option<Answer> {
        self.connect(port)?;
        let line = &if self.uses_inbox && inbox::takes(line) { self.address(port, line)? } else { line.into() };
        if asking {
            self.exchange(port, "ASKING", 0)?;
        }
        if self.drops_replies && one_in(&mut self.rng, DROP_ONE_IN) {
            self.drop_reply(port, line);
            return None;
        } else if self.drops_replies && !self.uses_inbox && one_in(&mut self.rng, DROP_ONE_IN) {
            return self.send_twice(port, line, blocks_ms);
        }
        let answer = self.exchange(port, line, blocks_ms)?;
        if answer.reply == "PENDING" { self.collect(answer, blocks_ms) } else { Some(answer) }
    }

    fn drop_reply(&mut self, port: u16, line: &str) -> Option<()> {
        let (mut connection, sent_us) = (self.connections.remove(&port)?, now_us());
        connection.send(line).ok()?;
        self.record_unanswered(&connection, port, line, sent_us);
        self.half_open = self.rng.bool().then_some(connection);
        Some(())
    }

    /// As a client that hedges does. The second connection closes at once, and the first is answered.
    fn send_twice(&mut self, port: u16, line: &str, blocks_ms: i64) -> Option<Answer> {
        let mut second = Connection::open(port).ok()?;
        // Once it has been accepted, the copy cannot be put off until the hold has lapsed, and so begin another.
        second.call("PING", Duration::from_millis(READ_TIMEOUT_MS as u64)).ok()?;
        let sent_us = now_us();
        self.write(port, line)?;
        if second.send(line).is_ok() {
            self.record_unanswered(&second, port, line, sent_us);
        }
        drop(second);
        self.receive(port, line, sent_us, blocks_ms).map(|answer| Answer { resent: true, ..answer })
    }

    fn record_unanswered(&self, connection: &Connection, port: u16, line: &str, sent_us: i64) {
        let call = Call { span: Span::since(sent_us), port, connection: connection.id, line: line.into(), reply: None };
        let mut history = self.world.recorder.lock();
        history.calls.push(call);
        history.saw(Seen::ReplyDropped);
    }

    /// Uses the connection that is open, and closes it if no reply comes.
    fn exchange(&mut self, port: u16, line: &str, blocks_ms: i64) -> Option<Answer> {
        let sent_us = now_us();
        self.write(port, line)?;
        self.receive(port, line, sent_us, blocks_ms)
    }

    fn write(&mut self, port: u16, text: &str) -> Option<()> {
        let written = self.connections.get_mut(&port)?.send(text).ok();
        if written.is_none() {
            self.connections.remove(&port);
        }
        written
    }

    fn receive(&mut self, port: u16, line: &str, sent_us: i64, blocks_ms: i64) -> Option<Answer> {
        let connection = self.connections.get_mut(&port)?;
        let timeout_us = now_us() + (blocks_ms + READ_TIMEOUT_MS) * 1000;
        let patient = || now_us() < timeout_us && !self.world.out_of_time.load(Ordering::Relaxed);
        let reply = connection.read_while(patient).ok();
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
