//! Asks every node for its `INFO`.

use std::collections::BTreeMap;
use std::thread;

use leaselock::servers::Address;

use crate::deployment::Deployment;
use crate::doctor::refusals;
use crate::failure::{Failure, Result};
use crate::server_info::Info;

pub struct Scraper {
    deployment: Deployment,
    /// As they were last listed. When no list is to be had, these are the nodes to call down.
    nodes: Vec<Address>,
}

pub struct Scrape {
    /// Whether the list of nodes is up to date.
    pub discovery: Result<()>,
    /// By address.
    pub nodes: BTreeMap<String, Result<Reading>>,
}

pub struct Reading {
    pub role: &'static str,
    pub module: Result<i64>,
    pub info: Info,
    /// For each error code, whether a free lock would get it now.
    pub refusals: [(&'static str, bool); 4],
}

impl Scraper {
    pub fn new(deployment: Deployment) -> Self {
        Self { deployment, nodes: Vec::new() }
    }

    /// Waits for no failover: a scrape is to show it.
    pub fn scrape(&mut self) -> Scrape {
        let members = self.deployment.members().map_err(Failure::from);
        let discovery = members.map(|members| self.nodes = members.into_iter().map(|member| member.address).collect());
        // Side by side, so that nodes that hang cost one timeout in all.
        let readings: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = self.nodes.iter().map(|node| scope.spawn(|| read(&self.deployment, node))).collect();
            threads.into_iter().map(|thread| thread.join().expect("reading does not panic")).collect()
        });
        Scrape { discovery, nodes: self.nodes.iter().map(Address::to_string).zip(readings).collect() }
    }
}

fn read(deployment: &Deployment, address: &Address) -> Result<Reading> {
    let mut node = deployment.connect(address)?;
    let info: Info =
        node.call(redis::cmd("INFO").arg(&["errorstats", "lock", "memory", "persistence", "replication"]))?;
    Ok(Reading {
        role: if node.is_primary { "primary" } else { "replica" },
        module: node.require_module().map(|()| node.module_version.unwrap_or_default()).map_err(Failure::from),
        refusals: refusals(&mut node, info.clone()),
        info,
    })
}

impl Reading {
    /// How often the server has given this error, to any command.
    pub fn errors(&self, code: &str) -> i64 {
        let count = self.info.text(&format!("errorstat_{code}")).strip_prefix("count=");
        count.and_then(|count| count.parse().ok()).unwrap_or(0)
    }
}

impl Scrape {
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        let of_nodes =
            self.nodes.values().filter_map(|reading| reading.as_ref().and_then(|it| it.module.as_ref()).err());
        self.discovery.as_ref().err().into_iter().chain(of_nodes)
    }

    pub fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> = self.failures().map(|failure| format!("incomplete: {}", failure.message)).collect();
        problems.dedup();
        problems
    }
}
