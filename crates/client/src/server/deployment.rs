//! One server, a cluster or a Sentinel group, as one thing to send commands to.
//!
//! The redis crate's own cluster client will not do for a lock: it resends by itself, which `LOCK.BREAK ALL` cannot
//! bear, and hides the connection that took a write, which `WAIT` needs.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, Value, cmd};

use super::escape;
use super::failure::{Failure, Kind, Result};
use super::{Address, Fields, Node, Target};

pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) const MAX_REDIRECTS: usize = 5;

pub(crate) const SLOT_COUNT: usize = 16384;

pub(crate) type Slots = Vec<(RangeInclusive<usize>, Address)>;

pub struct Deployment {
    target: Target,
    /// The limit on connecting, and on each reply.
    timeout: Duration,
    /// Where to start from, best first: the seeds, and the cluster nodes that we have learnt of.
    entries: VecDeque<Address>,
    node: Option<Node>,
    sentinel: Option<Node>,
    /// The connection whose request went unanswered. Open, it keeps a waiter's place until a resend takes that over.
    unanswered: Option<Node>,
    reached: bool,
    /// Who served which slots when a cluster was last entered.
    slots: Slots,
}

struct Member {
    shard: usize,
    address: Address,
    is_primary: bool,
    /// Failed, and replaced by another primary.
    replaced: bool,
    /// Those of its shard.
    slots: Vec<RangeInclusive<usize>>,
}

impl Deployment {
    pub fn new(target: Target, timeout: Duration) -> Self {
        let entries = target.seeds.iter().cloned().collect();
        Self {
            target,
            timeout,
            entries,
            node: None,
            sentinel: None,
            unanswered: None,
            reached: false,
            slots: Vec::new(),
        }
    }

    /// The same servers, over connections of its own.
    pub fn twin(&self) -> Self {
        Self { entries: self.entries.clone(), ..Self::new(self.target.clone(), self.timeout) }
    }

    /// For the connections that are open, too.
    pub fn shorten_timeout(&mut self, timeout: Duration) {
        self.timeout = self.timeout.min(timeout);
        self.node.iter_mut().chain(&mut self.sentinel).for_each(|node| node.timeout = self.timeout);
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether any server has ever answered, which tells an outage from a wrong URL.
    pub fn was_reached(&self) -> bool {
        self.reached
    }

    /// Tries `work` again through a failover, for one timeout from its first failure. It must be safe to repeat.
    pub fn ride_out<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut first_failure = None;
        loop {
            match work(self) {
                Err(failure)
                    if failure.passing
                        && self.reached
                        && first_failure.get_or_insert_with(Instant::now).elapsed() < self.timeout =>
                {
                    thread::sleep(RETRY_PAUSE);
                }
                result => return result,
            }
        }
    }

    /// Rides out a failover only for as long as the command surely has not run.
    pub fn call_at_most_once<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.ride_out(|deployment| {
            deployment.call(command).map_err(|mut failure| {
                if failure.in_doubt {
                    failure.passing = false;
                    failure.message += "; the request may have taken effect";
                }
                failure
            })
        })
    }

    pub fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.call_within(command, self.timeout)
    }

    /// Follows redirections, but never resends a command that may have run.
    pub fn call_within<T: FromRedisValue>(&mut self, command: &Cmd, timeout: Duration) -> Result<T> {
        let result = self.route(command, timeout);
        match &result {
            Err(failure) if failure.unanswered => self.unanswered = self.node.take(),
            Err(failure) if failure.kind == Kind::Unreachable => {
                self.node = None;
                self.entries.rotate_left(1);
            }
            _ => self.unanswered = None,
        }
        result
    }

    fn route<T: FromRedisValue>(&mut self, command: &Cmd, timeout: Duration) -> Result<T> {
        let mut asking = false;
        for _ in 0..MAX_REDIRECTS {
            let node = self.node()?;
            node.require_module()?;
            if asking {
                node.call::<()>(&cmd("ASKING")).map_err(Failure::unsent)?;
            }
            let reply = node.send(command, timeout)?;
            let Some((is_ask, address)) = redirection(&node.address, &reply) else { return node.accept(reply) };
            asking = is_ask;
            self.node = Some(self.connect(&address)?);
        }
        Err(too_many_redirects())
    }

    /// How many replicas have this connection's last write, once `wanted` do or half the timeout has passed.
    pub fn replicas_with_last_write(&mut self, wanted: u32) -> Result<u32> {
        self.call(cmd("WAIT").arg(wanted).arg((self.timeout / 2).as_millis().max(1)))
    }

    /// Leaves a primary that Sentinel has replaced. It goes on answering for a while, and what it promises is void.
    /// True if it did.
    pub fn follow_sentinel(&mut self) -> bool {
        if self.target.sentinel.is_none() {
            return false;
        }
        match self.ask_sentinel(self.entries[0].clone()) {
            Ok(primary) => self.node.take_if(|node| node.address != primary).is_some(),
            Err(_) => {
                self.entries.rotate_left(1);
                false
            }
        }
    }

    /// A new connection to a data node, with or without the module.
    pub fn connect(&self, address: &Address) -> Result<Node> {
        Node::connect(&self.target, address, &self.target.login, self.timeout)
    }

    /// The nodes that between them have every lock.
    pub fn primaries(&mut self) -> Result<Vec<Address>> {
        let serving = self.survey()?.into_iter().filter(|member| member.is_primary && !member.replaced);
        Ok(serving.map(|member| member.address).collect())
    }

    /// Every data node that the cluster or Sentinel knows of, or else the one that the URL names. Nodes that
    /// can replace each other have the same number.
    pub fn members(&mut self) -> Result<Vec<(usize, Address)>> {
        let mut addresses: Vec<_> = self.survey()?.into_iter().map(|member| (member.shard, member.address)).collect();
        if let (Some(sentinel), Some(service)) = (&mut self.sentinel, &self.target.sentinel) {
            // Until a failover is complete, only MASTER names the old primary.
            let mut known: Vec<Fields> = vec![sentinel.call(cmd("SENTINEL").arg("MASTER").arg(&service.name))?];
            known.extend(sentinel.call::<Vec<Fields>>(cmd("SENTINEL").arg("REPLICAS").arg(&service.name))?);
            for node in known {
                let member = (0, Address::Tcp(node.get("ip")?, node.get("port")?));
                if !addresses.contains(&member) {
                    addresses.push(member);
                }
            }
        }
        Ok(addresses)
    }

    /// The Sentinel that answered last, and its word on whether enough of them are up to fail over.
    pub fn quorum(&mut self) -> Option<(Address, Result<String>)> {
        let (sentinel, service) = self.sentinel.as_mut().zip(self.target.sentinel.as_ref())?;
        Some((sentinel.address.clone(), sentinel.call(cmd("SENTINEL").arg("CKQUORUM").arg(&service.name))))
    }

    /// A field of `SENTINEL MASTER`.
    pub fn sentinel_number(&mut self, field: &str) -> Option<i64> {
        let (sentinel, service) = self.sentinel.as_mut().zip(self.target.sentinel.as_ref())?;
        let fields: std::collections::HashMap<String, String> =
            sentinel.call(cmd("SENTINEL").arg("MASTER").arg(&service.name)).ok()?;
        fields.get(field)?.parse().ok()
    }

    /// A new connection to the primary, or to some node of a cluster along with who serves which slots.
    pub(crate) fn locate(&mut self) -> Result<(Node, &Slots)> {
        let node = self.enter()?;
        // A node that is cut off has an old view, so the next time asks another.
        if node.mode == "cluster" {
            self.entries.rotate_left(1);
        }
        Ok((node, &self.slots))
    }

    fn survey(&mut self) -> Result<Vec<Member>> {
        // A new connection sees the deployment as it is now.
        self.node = None;
        let tls = self.target.has_tls();
        let node = self.node()?;
        if node.mode != "cluster" {
            let address = node.address.clone();
            return Ok(vec![Member { shard: 0, address, is_primary: true, replaced: false, slots: Vec::new() }]);
        }
        cluster_members(node, tls)
    }

    fn node(&mut self) -> Result<&mut Node> {
        let node = match self.node.take() {
            Some(node) => node,
            None => self.enter()?,
        };
        Ok(self.node.insert(node))
    }

    /// Tries each entry once.
    fn enter(&mut self) -> Result<Node> {
        let mut left = self.entries.len();
        loop {
            let entry = self.entries[0].clone();
            let result =
                if self.target.sentinel.is_some() { self.enter_by_sentinel(entry) } else { self.enter_at(&entry) };
            // A server with no room for another client says so, which shows that the URL is right.
            self.reached |= result.as_ref().is_err_and(|failure| failure.passing && failure.reply.is_some());
            left -= 1;
            if left == 0 || !result.as_ref().is_err_and(|failure| failure.passing) {
                return result;
            }
            self.entries.rotate_left(1);
        }
    }

    fn enter_at(&mut self, entry: &Address) -> Result<Node> {
        let mut node = self.connect(entry)?;
        self.reached = true;
        match node.mode.as_str() {
            "sentinel" => {
                Err(Kind::Usage.because(format!("{entry} is a Sentinel: use redis+sentinel://{entry}/SERVICE")))
            }
            "cluster" => {
                match cluster_members(&mut node, self.target.has_tls()) {
                    Ok(members) => self.learn(members),
                    // A user that may only lock can still follow redirections.
                    Err(failure) if failure.kind == Kind::Denied => {}
                    Err(failure) => return Err(failure.unsent()),
                }
                Ok(node)
            }
            // Two servers that know nothing of each other would each grant the lock.
            _ if self.target.seeds.len() > 1 => {
                Err(Kind::Usage.because(format!("the URL names several hosts, but {entry} is not in a cluster")))
            }
            _ => Ok(node),
        }
    }

    fn learn(&mut self, members: Vec<Member>) {
        self.slots.clear();
        for Member { address, is_primary, replaced, slots, .. } in members {
            if is_primary && !replaced {
                self.slots.extend(slots.into_iter().map(|range| (range, address.clone())));
            }
            if !self.entries.contains(&address) {
                self.entries.push_back(address);
            }
        }
    }

    fn enter_by_sentinel(&mut self, entry: Address) -> Result<Node> {
        let primary = self.ask_sentinel(entry)?;
        let node = self.connect(&primary)?;
        if !node.is_primary {
            return Err(Kind::Unreachable.because(format!("{primary} is not the primary that Sentinel takes it for")));
        }
        Ok(node)
    }

    fn ask_sentinel(&mut self, entry: Address) -> Result<Address> {
        let service = self.target.sentinel.as_ref().expect("a Sentinel URL");
        let mut sentinel = match self.sentinel.take().filter(|sentinel| sentinel.address == entry) {
            Some(sentinel) => sentinel,
            None => {
                Node::connect(&self.target, &entry, &service.login, self.timeout).map_err(hint_at_sentinel_login)?
            }
        };
        if sentinel.mode != "sentinel" {
            return Err(Kind::Usage.because(format!("{entry} is not a Sentinel")));
        }
        let answer =
            sentinel.call::<Option<(String, u16)>>(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&service.name));
        let Some((host, port)) = answer.map_err(Failure::unsent)? else {
            return Err(Kind::Unreachable.because(format!("{entry} knows no service {}", escape(&service.name))));
        };
        self.sentinel = Some(sentinel);
        self.reached = true;
        Ok(Address::Tcp(host, port))
    }
}

fn hint_at_sentinel_login(mut failure: Failure) -> Failure {
    if failure.kind == Kind::Denied {
        failure.message += " (a Sentinel's goes after the service: ?sentinel_pass=PASSWORD)";
    }
    failure
}

/// Whether the reply is an `ASK` rather than a `MOVED`, and where to.
pub(crate) fn redirection(node: &Address, reply: &Value) -> Option<(bool, Address)> {
    let Value::ServerError(error) = reply else { return None };
    let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
    matches!(error.code(), "ASK" | "MOVED").then_some((error.code() == "ASK", node.peer(host, port.parse().ok()?)))
}

pub(crate) fn too_many_redirects() -> Failure {
    Kind::Unreachable.because("the cluster's nodes disagree on who serves the key")
}

fn slot_ranges(shard: &Fields) -> Result<Vec<RangeInclusive<usize>>> {
    Ok(shard.get::<Vec<usize>>("slots")?.chunks_exact(2).map(|ends| ends[0]..=ends[1]).collect())
}

fn cluster_members(node: &mut Node, tls: bool) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let shards: Vec<Fields> = node.call(cmd("CLUSTER").arg("SHARDS"))?;
    let slots: Vec<_> = shards.iter().map(slot_ranges).collect::<Result<_>>()?;
    // Redis 8 lists no slots for a failed primary, even one that nobody has replaced.
    let are_all_listed = slots.iter().flatten().map(|range| range.clone().count()).sum::<usize>() == SLOT_COUNT;
    for (number, (shard, slots)) in shards.iter().zip(slots).enumerate() {
        let nodes = shard.maps("nodes")?;
        let is = |fields: &Fields, name, value: &str| fields.bytes(name).is_ok_and(|bytes| bytes == value.as_bytes());
        let is_served = nodes.iter().any(|fields| is(fields, "role", "master") && !is(fields, "health", "fail"));
        for fields in &nodes {
            // A node with only the other kind of port is out of reach, which is better said than passed over.
            let (ours, other) = if tls { ("tls-port", "port") } else { ("port", "tls-port") };
            let Some(port) = fields.get::<Option<u16>>(ours)?.or(fields.get(other)?) else { continue };
            members.push(Member {
                shard: number,
                address: node.peer(&fields.get::<Option<String>>("endpoint")?.unwrap_or_default(), port),
                is_primary: is(fields, "role", "master"),
                replaced: is(fields, "health", "fail") && (is_served || slots.is_empty() && are_all_listed),
                slots: slots.clone(),
            });
        }
    }
    Ok(members)
}
