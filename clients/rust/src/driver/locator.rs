//! Finding the servers, from the addresses that the user gave.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, cmd};

use super::connection::Connection;
use crate::protocol::failure::{Cause, Failure, Result, escape};
use crate::protocol::reply::Fields;
use crate::topology::members::{Member, cluster_members};
use crate::topology::target::{Address, Service, Target};

pub struct Locator {
    target: Arc<Target>,
    /// Where to start from, best first: the seeds, and the cluster nodes that we have learnt of.
    entries: VecDeque<Address>,
    /// The Sentinel that answered last.
    sentinel: Option<Connection>,
    /// Whether any server has ever answered, which tells an outage from a wrong address.
    pub was_reached: bool,
}

/// A new connection to the primary, or to some node of a cluster.
pub struct Found {
    pub connection: Connection,
    /// Those of a cluster, unless the user's ACLs withhold them.
    pub members: Result<Vec<Member>>,
}

impl Locator {
    pub fn new(target: Arc<Target>) -> Self {
        Self { entries: target.seeds.iter().cloned().collect(), target, sentinel: None, was_reached: false }
    }

    pub fn disconnect(&mut self) {
        self.sentinel = None;
    }

    /// Tries each entry once, for up to `timeout`.
    pub fn locate(&mut self, timeout: Duration) -> Result<Found> {
        let target = self.target.clone();
        let mut left = self.entries.len();
        loop {
            let entry = self.entries[0].clone();
            let outcome = match &target.sentinel {
                Some(service) => self.enter_by_sentinel(entry, service, timeout),
                None => self.enter_at(&entry, timeout),
            };
            left -= 1;
            match &outcome {
                // A node that is cut off has an old view, so the next time asks another.
                Ok(found) if found.connection.mode == "cluster" => self.entries.rotate_left(1),
                Err(failure) if failure.is_transient() => {
                    // A server with no room for another client says so, which shows that the address is right.
                    self.was_reached |= failure.reply.is_some();
                    self.entries.rotate_left(1);
                    if left > 0 {
                        continue;
                    }
                }
                _ => {}
            }
            return outcome;
        }
    }

    /// Every data node that the cluster or Sentinel knows of, or else the one that the user named.
    pub fn members(&mut self, timeout: Duration) -> Result<Vec<Member>> {
        let Found { connection, members } = self.locate(timeout)?;
        if connection.mode == "cluster" {
            return members;
        }
        let mut members = vec![Member { shard: 0, address: connection.address, is_serving: true, slots: Vec::new() }];
        if let (Some(sentinel), Some(service)) = (&mut self.sentinel, &self.target.sentinel) {
            // Until a failover is complete, only MASTER names the old primary.
            let mut known: Vec<Fields> = vec![sentinel.call(cmd("SENTINEL").arg("MASTER").arg(&service.name))?];
            known.extend(sentinel.call::<Vec<Fields>>(cmd("SENTINEL").arg("REPLICAS").arg(&service.name))?);
            for node in known {
                let address = Address::Tcp(node.get("ip")?, node.get("port")?);
                if members.iter().all(|member| member.address != address) {
                    members.push(Member { shard: 0, address, is_serving: false, slots: Vec::new() });
                }
            }
        }
        Ok(members)
    }

    pub fn ask_sentinel<T: FromRedisValue>(&mut self, subcommand: &str) -> Option<(Address, Result<T>)> {
        let (sentinel, service) = self.sentinel.as_mut().zip(self.target.sentinel.as_ref())?;
        let answer = (sentinel.address.clone(), sentinel.call(&about(service, subcommand)));
        self.sentinel.take_if(|_| answer.1.as_ref().is_err_and(|failure| failure.reply.is_none()));
        Some(answer)
    }

    fn enter_at(&mut self, entry: &Address, timeout: Duration) -> Result<Found> {
        let mut connection = Connection::to_node(&self.target, entry, timeout)?;
        self.was_reached = true;
        let members = match connection.mode.as_str() {
            "sentinel" => return Err(wrong(format!("{entry} is a Sentinel: use redis+sentinel://{entry}/SERVICE"))),
            "cluster" => match connection.call::<Vec<Fields>>(cmd("CLUSTER").arg("SHARDS")) {
                Ok(shards) => Ok(cluster_members(entry, &shards, self.target.has_tls())?),
                // A user that may only lock can still follow redirections.
                Err(failure) if failure.cause == Cause::Denied => Err(failure),
                Err(failure) => return Err(failure.unsent()),
            },
            // Two servers that know nothing of each other would each grant the lock.
            _ if self.target.seeds.len() > 1 => {
                return Err(wrong(format!("the URL names several hosts, but {entry} is not in a cluster")));
            }
            _ => Ok(Vec::new()),
        };
        if let Ok(members) = &members {
            // Nodes that have left the cluster are forgotten, but never those that the user named.
            let is_member = |address: &Address| members.iter().any(|member| member.address == *address);
            self.entries
                .retain(|address| address == entry || is_member(address) || self.target.seeds.contains(address));
            for member in members {
                if !self.entries.contains(&member.address) {
                    self.entries.push_back(member.address.clone());
                }
            }
        }
        Ok(Found { connection, members })
    }

    fn enter_by_sentinel(&mut self, entry: Address, service: &Service, timeout: Duration) -> Result<Found> {
        let mut sentinel = match self.sentinel.take().filter(|sentinel| sentinel.address == entry) {
            Some(sentinel) => sentinel,
            None => Connection::open(self.target.way_to(&entry, service.is_plain), &entry, &service.login, timeout)
                .map_err(hint_at_sentinel_login)?,
        };
        if sentinel.mode != "sentinel" {
            return Err(wrong(format!("{entry} is not a Sentinel")));
        }
        sentinel.set_timeout(timeout)?;
        let answer = sentinel.call::<Option<(String, u16)>>(&about(service, "GET-MASTER-ADDR-BY-NAME"));
        let Some((host, port)) = answer.map_err(Failure::unsent)? else {
            return Err(Failure::unreachable(format!("{entry} knows no service {}", escape(&service.name))));
        };
        self.sentinel = Some(sentinel);
        self.was_reached = true;
        let connection = Connection::to_node(&self.target, &Address::Tcp(host, port), timeout)?;
        if !connection.is_primary {
            let primary = connection.address;
            return Err(Failure::unreachable(format!("{primary} is not the primary that Sentinel takes it for")));
        }
        Ok(Found { connection, members: Ok(Vec::new()) })
    }
}

fn about(service: &Service, subcommand: &str) -> Cmd {
    cmd("SENTINEL").arg(subcommand).arg(&service.name).clone()
}

fn wrong(message: String) -> Failure {
    Failure::lasting(Cause::Settings, message)
}

fn hint_at_sentinel_login(mut failure: Failure) -> Failure {
    if failure.cause == Cause::Denied {
        failure.message += " (a Sentinel's goes after the service: ?sentinel_pass=PASSWORD)";
    }
    failure
}
