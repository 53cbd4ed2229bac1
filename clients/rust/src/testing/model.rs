//! The server's rules for one request at one instant, in memory. Times are milliseconds.

use std::collections::HashSet;

use redis::Value;

use super::request::{Request, Word};

const SHARED: i64 = i64::MAX;
const NEVER: i64 = i64::MAX / 2;

/// The error is the server's text.
type Reply = Result<Value, String>;

/// It holds a lock, or waits for one.
#[derive(Clone, Default)]
struct Party {
    request: Request,
    /// Those of its request, but for the ones that it has lost.
    keys: Vec<Word>,
    since: i64,
    limit: i64,
    weight: i64,
    fence: i64,
    deadline: i64,
    kept_until: i64,
    seats: Vec<i64>,
    entries: HashSet<Word>,
}

#[derive(Default)]
pub struct Model {
    holds: Vec<Party>,
    queue: Vec<Party>,
    last_fence: i64,
    now: i64,
}

impl Party {
    fn meets(&self, other: &Self) -> bool {
        self.keys.iter().any(|key| other.keys.contains(key))
    }

    fn renew(&mut self, now: i64, ttl: i64) -> i64 {
        self.deadline = self.deadline.max((now + ttl).min(self.since + self.request.number("MAXHOLD", NEVER)));
        self.deadline - now
    }

    fn describe(&self, now: i64) -> Value {
        let fields = [
            ("owner", Value::BulkString(self.request.owner.clone())),
            ("meta", Value::BulkString(self.request.word("META"))),
            ("fence", Value::Int(self.fence)),
            ("limit", if self.limit == SHARED { Value::Nil } else { Value::Int(self.limit) }),
            ("weight", Value::Int(self.weight)),
            ("seats", numbers(&self.seats)),
            ("age", Value::Int(now - self.since)),
            ("waited", Value::Int(now - self.since)),
            ("ttl", Value::Int(self.deadline.max(self.kept_until) - now)),
            ("state", Value::SimpleString(if self.deadline > now { "held" } else { "minhold" }.into())),
        ];
        map(fields)
    }
}

fn numbers(numbers: &[i64]) -> Value {
    Value::Array(numbers.iter().copied().map(Value::Int).collect())
}

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(fields.map(|(name, value)| (Value::SimpleString(name.into()), value)).into())
}

impl Model {
    pub fn lose(&mut self, key: &[u8]) {
        for hold in &mut self.holds {
            hold.keys.retain(|own| own != key);
        }
    }

    /// A guarded write that may run gives `OK`.
    pub fn run(&mut self, request: &Request, now: i64) -> Reply {
        self.now = now;
        self.holds.retain(|it| it.deadline.max(it.kept_until) > now);
        let is_own = |it: &Party| it.request.owner == request.owner && it.fence == request.number("FENCE", it.fence);
        let own = self.holds.iter().position(|it| is_own(it) && it.deadline > now);
        let whole = own.filter(|&at| request.keys.iter().all(|key| self.holds[at].keys.contains(key)));
        match (request.verb.as_str(), whole) {
            ("ACQUIRE", _) => self.acquire(request, whole),
            ("RENEW", _) => Ok(Value::Int(whole.map_or(0, |at| self.holds[at].renew(now, request.ms)))),
            ("RELEASE", _) => Ok(Value::Int(self.release(request, own))),
            ("INFO", _) => Ok(self.info(&request.keys[0])),
            ("AWAIT", _) => {
                let mut present =
                    self.holds.iter().filter(|it| it.keys.contains(&request.keys[0]) && it.deadline > now);
                let is_there = present
                    .any(|it| it.fence > request.number("AFTER", 0) && it.fence == request.number("ENDED", it.fence));
                Ok(Value::Int((is_there == request.has("AFTER")).into()))
            }
            (_, None) => Err("LOCKLOST the owner does not hold this lock".into()),
            ("CONVERT", Some(at)) => self.convert(request, at),
            _ => Ok(Value::Okay),
        }
    }

    fn party(&self, request: &Request, weight: i64) -> Party {
        let limit = if request.has("SHARED") { SHARED } else { request.number("LIMIT", 1) };
        Party {
            request: request.clone(),
            keys: request.keys.clone(),
            since: self.now,
            limit,
            weight,
            ..Party::default()
        }
    }

    fn acquire(&mut self, request: &Request, own: Option<usize>) -> Reply {
        if own.is_none() {
            let mut hold = self.party(request, request.number("WEIGHT", 1));
            if request.ms < 1
                || !(1..=hold.limit).contains(&hold.weight)
                || (request.has("KEEPALIVE") && !request.has("MAXHOLD"))
            {
                return Err(
                    "ERR the ttl must be positive, the weight from 1 to the limit, and KEEPALIVE needs MAXHOLD".into(),
                );
            }
            if let Some(reason) = self.obstacle(&hold) {
                return self.refuse(hold, Err(format!("LOCKBUSY {reason} retry=0 waiters=0")));
            }
            hold.fence = self.next_fence(request);
            hold.kept_until = self.now + request.number("MINHOLD", 0);
            let is_free = |seat: &i64| !self.holds.iter().any(|it| it.meets(&hold) && it.seats.contains(seat));
            hold.seats =
                (0..).filter(is_free).take(if request.has("SEATS") { hold.weight as usize } else { 0 }).collect();
            self.holds.push(hold);
        }
        let at = own.unwrap_or(self.holds.len() - 1);
        let hold = &mut self.holds[at];
        hold.entries.insert(request.word("ENTRY"));
        let valid = hold.renew(self.now, request.ms);
        Ok(Value::Array(vec![
            Value::BulkString(request.owner.clone()),
            Value::Int(hold.fence),
            Value::Int(valid),
            numbers(&hold.seats),
        ]))
    }

    fn leave_queue(&mut self, request: &Request) {
        self.queue.retain(|it| it.request.owner != request.owner);
    }

    fn next_fence(&mut self, request: &Request) -> i64 {
        self.leave_queue(request);
        self.last_fence += 1;
        self.last_fence
    }

    /// Whether there is room for it beside those holds that count.
    fn fits(&self, party: &Party, counts: impl Fn(&Party) -> bool) -> bool {
        party.keys.iter().all(|key| {
            let is_beside =
                |it: &&Party| it.keys.contains(key) && it.request.owner != party.request.owner && counts(it);
            let crowd: Vec<_> = self.holds.iter().filter(is_beside).chain([party]).collect();
            let weight: i64 = crowd.iter().map(|it| it.weight).sum();
            crowd.iter().all(|it| weight <= it.limit)
        })
    }

    fn obstacle(&self, party: &Party) -> Option<&'static str> {
        if !self.fits(party, |_| true) {
            return Some(if self.fits(party, |it| it.deadline > self.now) { "minhold" } else { "held" });
        }
        let first = self.queue.iter().find(|it| it.meets(party))?;
        (first.request.owner != party.request.owner).then_some("queue")
    }

    /// Gives a request that waits its place in the queue, unless its wait could never end.
    fn refuse(&mut self, party: Party, refusal: Reply) -> Reply {
        let is_own = |it: &Party| it.request.owner == party.request.owner;
        if !party.request.has("WAIT") || self.queue.iter().any(is_own) {
            return refusal;
        }
        // A waiter is stuck if it does not fit beside the holds that stuck waiters are inside.
        let (mut stuck, mut count): (Vec<_>, _) = (self.queue.iter().chain([&party]).collect(), 0);
        while count != stuck.len() {
            count = stuck.len();
            let inside = stuck.iter().flat_map(|it| it.request.options.get("HOLDING")).flatten();
            let kept: HashSet<_> = inside.chain(stuck.iter().map(|it| &it.request.owner)).cloned().collect();
            stuck.retain(|waiter| !self.fits(waiter, |hold| kept.contains(&hold.request.owner)));
        }
        if stuck.into_iter().any(is_own) {
            let key = String::from_utf8_lossy(&party.keys[0]);
            return Err(format!("LOCKDEADLOCK this request waits for holds that wait for it, on {key}"));
        }
        self.queue.push(party);
        refusal
    }

    fn convert(&mut self, request: &Request, at: usize) -> Reply {
        let wanted = self.party(request, self.holds[at].weight);
        if wanted.limit < self.holds[at].limit {
            if !self.fits(&wanted, |_| true) {
                return self.refuse(wanted, Ok(Value::Nil));
            }
            self.holds[at].fence = self.next_fence(request);
        }
        self.leave_queue(request);
        self.holds[at].limit = wanted.limit;
        Ok(Value::Int(self.holds[at].fence))
    }

    fn release(&mut self, request: &Request, own: Option<usize>) -> i64 {
        self.leave_queue(request);
        let Some(hold) = own.map(|at| &mut self.holds[at]) else { return 0 };
        if !hold.entries.remove(&request.word("ENTRY")) {
            return 0;
        }
        if !request.has("ENTRY") {
            hold.deadline = 0;
        }
        if request.has("NOW") {
            hold.kept_until = 0;
        }
        hold.keys.len() as i64
    }

    fn info(&self, key: &Word) -> Value {
        let list = |all: &[Party]| {
            Vec::from_iter(all.iter().filter(|it| it.keys.contains(key)).map(|it| it.describe(self.now)))
        };
        let (holders, queue) = (list(&self.holds), list(&self.queue));
        if holders.is_empty() && queue.is_empty() {
            return Value::Nil;
        }
        map([
            ("holds", Value::Int(0)),
            ("waiters", Value::Int(0)),
            ("holders", Value::Array(holders)),
            ("queue", Value::Array(queue)),
        ])
    }
}
