//! The clients, and the check on what they have been told.
//!
//! Each asks any node that takes itself for a primary. Each keeps one owner name for ever, and sends `FENCE`.

use lock_engine::{Answer, ClientId, Error, Fence, Micros, Notice, Reply, SECOND};

use super::flaw::Flaw;
use super::world::{GRACE, World};

const CLIENTS: usize = 12;
const KEYS: usize = 4;
const LONG: Micros = 150 * SECOND;

#[derive(Clone, Copy, Debug)]
struct Hold {
    fence: Fence,
    is_exclusive: bool,
    ttl: Micros,
    /// On the steady clock.
    since: Micros,
    until: Micros,
    /// The node and its life, if a connection keeps it alive.
    kept_by: Option<(usize, u64)>,
    /// Somebody has been promised its room, so it must never be promised again.
    is_displaced: bool,
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Acquire(Hold),
    Renew,
    Check,
    Tighten,
    Other,
}

pub struct Client {
    key: usize,
    /// It changes when the client closes its connections.
    id: ClientId,
    hold: Option<Hold>,
    /// The request that waits for a reply, with the node, its life and the time of sending.
    pending: Option<(Request, usize, u64, Micros)>,
}

impl Client {
    pub fn all() -> Vec<Self> {
        let id = |index: usize| ClientId::new(index as u64 + 1).expect("not 0");
        (0..CLIENTS).map(|index| Self { key: index % KEYS, id: id(index), hold: None, pending: None }).collect()
    }
}

impl World<'_> {
    pub fn play_clients(&mut self, is_calm: bool) {
        for node in self.awake() {
            self.nodes[node].sync_if_asked(self.now);
            while let Some((id, answer)) = self.nodes[node].engine.poll_answer(self.now.steady) {
                let Some(client) = self.clients.iter().position(|client| client.id == id) else { continue };
                if let Some((request, .., sent)) = self.clients[client].pending.take_if(|it| it.1 == node) {
                    self.take_answer(client, request, node, sent, answer);
                }
            }
        }
        let primaries: Vec<_> = self.awake().into_iter().filter(|&node| self.nodes[node].is_primary()).collect();
        for client in 0..CLIENTS {
            if let Some((_, node, life, sent)) = self.clients[client].pending {
                if self.nodes[node].life != life || sent + 3 * SECOND < self.now.steady {
                    self.reconnect(client);
                }
            } else if self.rng.u8(..8) == 0
                && let Some(&node) = self.rng.choice(&primaries)
            {
                self.act(client, node, is_calm);
            }
        }
    }

    fn reconnect(&mut self, index: usize) {
        let (now, client) = (self.now, &mut self.clients[index]);
        self.nodes.iter_mut().for_each(|node| node.notice(Notice::Disconnected(client.id), now));
        (client.id, client.pending) = (client.id.saturating_add(CLIENTS as u64), None);
    }

    fn act(&mut self, client: usize, mut node: usize, is_calm: bool) {
        let (steady, key, roll) = (self.now.steady, self.clients[client].key, self.rng.u8(..40));
        let (request, line) = match &mut self.clients[client].hold {
            None => {
                let is_long = self.flaw != Some(Flaw::CutDoesNotWait) && key % 2 == 0 && (is_calm || roll < 10);
                let ttl = if is_long { LONG } else { [3 * SECOND, GRACE, GRACE][self.rng.usize(..3)] };
                let (is_exclusive, kept_by) =
                    (self.rng.bool(), (self.rng.u8(..5) == 0).then_some((node, self.nodes[node].life)));
                let hold = Hold { fence: 0, is_exclusive, ttl, since: steady, until: 0, kept_by, is_displaced: false };
                let options = [(!is_exclusive, " SHARED"), (kept_by.is_some(), " KEEPALIVE MAXHOLD 200000")];
                let options: String = options.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| *word).collect();
                (Request::Acquire(hold), format!("ACQUIRE k{key} {} OWNER c{client}{options}", ttl / 1000))
            }
            Some(hold) => match roll {
                0..3 => {
                    self.clients[client].hold = None;
                    (Request::Other, format!("RELEASE k{key} c{client}"))
                }
                3 if hold.kept_by.is_some() => return self.reconnect(client),
                4..7 if hold.is_exclusive => {
                    hold.is_exclusive = false;
                    (Request::Other, format!("CONVERT k{key} c{client} SHARED"))
                }
                4..7 => (Request::Tighten, format!("CONVERT k{key} c{client} EXCLUSIVE")),
                7 if hold.kept_by.is_none() => {
                    hold.until = hold.until.min(steady + SECOND);
                    (Request::Other, format!("RENEW k{key} c{client} 1000 EXACT FENCE {}", hold.fence))
                }
                _ if roll < 12 || (roll < 35 && hold.kept_by.is_some()) => {
                    let keeper = hold.kept_by.map(|(keeper, _)| keeper);
                    node = keeper
                        .filter(|&it| self.nodes[it].is_primary() && self.nodes[it].stalled_until <= steady)
                        .unwrap_or(node);
                    (Request::Check, format!("CHECK k{key} c{client} FENCE {}", hold.fence))
                }
                _ => (Request::Renew, format!("RENEW k{key} c{client} {} UPTO FENCE {}", hold.ttl / 1000, hold.fence)),
            },
        };
        let answer = self.nodes[node].call(self.clients[client].id, &line, self.now);
        self.trace(format_args!("  to {node}: {line} -> {answer:?}"));
        match answer {
            Ok(Reply::Blocked) => self.clients[client].pending = Some((request, node, self.nodes[node].life, steady)),
            answer => self.take_answer(client, request, node, steady, answer),
        }
    }

    fn take_answer(&mut self, client: usize, request: Request, node: usize, sent: Micros, answer: Answer) {
        let (old, flaw) = (self.clients[client].hold, self.flaw);
        let lasting = |hold: Hold, time: Micros| Hold { until: hold.until.max(sent + time), ..hold };
        let hold = match (request, answer, old) {
            (Request::Acquire(hold), Ok(Reply::Grant(grant)), _) => {
                lasting(Hold { fence: grant.fence, ..hold }, grant.valid_ms * 1000)
            }
            (Request::Acquire(hold), Err(Error::InGrace(_)), _) if flaw == Some(Flaw::AnswersResend) => {
                lasting(Hold { fence: 1, ..hold }, hold.ttl)
            }
            // An owner that is told 0 may ask another node, as a client with an old view of the group does.
            (Request::Renew | Request::Check, Ok(Reply::Number(0)), _) => {
                self.clients[client].hold.take_if(|_| self.rng.bool());
                return;
            }
            // A reply of 1 can stand for less than a millisecond.
            (Request::Renew | Request::Check, Ok(Reply::Number(ms)), Some(hold)) => lasting(hold, (ms - 1) * 1000),
            (Request::Renew, Err(Error::MayHaveLapsed), Some(hold)) if flaw == Some(Flaw::RenewsAnyHold) => {
                lasting(hold, hold.ttl)
            }
            (Request::Tighten, Ok(Reply::Number(fence)), Some(hold)) if hold.until > self.now.steady => {
                self.tally.tightenings += 1;
                Hold { fence, is_exclusive: true, ..hold }
            }
            _ => return,
        };
        self.trace(format_args!("  node {node} has promised c{client} {hold:?}"));
        self.count(request, hold, node);
        self.check(client, hold);
        self.clients[client].hold = Some(hold);
    }

    fn count(&mut self, request: Request, hold: Hold, node: usize) {
        let is_successor = self.named.len() > 1 && self.named.last() == Some(&node);
        let is_soon = is_successor && self.now.steady < self.last_failover + GRACE;
        self.tally.promises += 1;
        self.tally.long_promises += u64::from(hold.until > self.now.steady + GRACE);
        match request {
            Request::Renew if is_soon && hold.since < self.last_failover => self.tally.holds_through_failovers += 1,
            Request::Acquire(_) if is_soon => {
                self.tally.failovers_without_grace += 1;
                self.last_failover = 0;
            }
            _ => {}
        }
    }

    fn check(&mut self, client: usize, hold: Hold) {
        let (steady, key) = (self.now.steady, self.clients[client].key);
        if hold.until <= steady {
            return;
        } else if hold.is_displaced {
            self.violation = Some(format!("c{client}'s hold goes on after another had its room"));
        }
        for (index, rival) in
            self.clients.iter_mut().enumerate().filter(|(index, it)| *index != client && it.key == key)
        {
            if let Some(theirs) = rival.hold.as_mut().filter(|theirs| theirs.is_exclusive || hold.is_exclusive) {
                theirs.is_displaced = true;
                if theirs.until > steady {
                    self.violation = Some(format!("c{client} and c{index} both have k{key}"));
                }
            }
        }
    }
}
