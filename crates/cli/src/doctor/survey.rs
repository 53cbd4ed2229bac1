//! Finds every node, and asks it all that the checks need.

use std::collections::HashSet;

use leaselock::servers::Address;

use super::facts::Facts;
use super::finding::Finding;
use super::{grants, legacy};
use crate::deployment::Deployment;
use crate::failure::Result;

/// Nodes that can replace each other: a shard of a cluster, or else the whole deployment.
#[derive(Default)]
pub struct Group {
    pub visits: Vec<Visit>,
}

pub struct Visit {
    pub address: Address,
    pub facts: Result<Facts>,
    /// What took the connection to find.
    pub findings: Vec<Finding>,
}

impl Group {
    /// Of the nodes that answered.
    pub fn facts(&self) -> impl Iterator<Item = &Facts> + Clone {
        self.visits.iter().filter_map(|visit| visit.facts.as_ref().ok())
    }

    pub fn size(&self) -> i64 {
        self.visits.len() as i64
    }

    /// The replicas that make a majority together with their primary.
    pub fn majority(&self) -> i64 {
        (self.size() / 2).max(1)
    }
}

pub fn survey(deployment: &Deployment, legacy: Option<&[u8]>) -> Result<Vec<Group>> {
    let members = deployment.retry_transient(|| Ok(deployment.members()?))?;
    let mut members: Vec<_> = members.into_iter().map(|member| (member.shard, member.address)).collect();
    let mut groups = Vec::new();
    let mut run_ids = HashSet::new();
    let mut visited = 0;
    while let Some((group, address)) = members.get(visited).cloned() {
        visited += 1;
        let mut findings = Vec::new();
        let facts = match deployment.connect(&address).and_then(|mut node| Ok((Facts::gather(&mut node)?, node))) {
            Err(failure) => Err(failure.into()),
            // One server can go by several addresses.
            Ok((facts, _)) if facts.has_info() && !run_ids.insert(facts.info.text("run_id").to_owned()) => continue,
            Ok((facts, mut node)) => {
                if !facts.in_cluster {
                    let new: Vec<_> = facts.peers().map(|it| (group, it)).filter(|it| !members.contains(it)).collect();
                    members.extend(new);
                }
                if facts.is_primary {
                    findings.extend(legacy.into_iter().flat_map(|pattern| legacy::check(&mut node, pattern)));
                    findings.extend(grants::check(node, &facts));
                }
                Ok(facts)
            }
        };
        groups.resize_with(groups.len().max(group + 1), Group::default);
        groups[group].visits.push(Visit { address, facts, findings });
    }
    groups.retain(|group| group.size() > 0);
    Ok(groups)
}
