//! The data nodes of a deployment.

use std::ops::RangeInclusive;

use super::slots::SLOT_COUNT;
use super::target::Address;
use crate::protocol::failure::Result;
use crate::protocol::reply::Fields;

/// A data node.
#[derive(Clone, Debug)]
pub struct Member {
    /// Nodes that can replace each other have the same number.
    pub shard: usize,
    /// Where it listens.
    pub address: Address,
    /// It is a primary, and has not failed and been replaced. Between them, such nodes have every lock.
    pub is_serving: bool,
    /// Those of its shard.
    pub(crate) slots: Vec<RangeInclusive<usize>>,
}

fn slot_ranges(shard: &Fields) -> Result<Vec<RangeInclusive<usize>>> {
    Ok(shard.get::<Vec<usize>>("slots")?.chunks_exact(2).map(|ends| ends[0]..=ends[1]).collect())
}

/// Reads what `node` has answered to `CLUSTER SHARDS`.
pub fn cluster_members(node: &Address, shards: &[Fields], tls: bool) -> Result<Vec<Member>> {
    let mut members = Vec::new();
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
            let is_replaced = is(fields, "health", "fail") && (is_served || slots.is_empty() && are_all_listed);
            members.push(Member {
                shard: number,
                address: node.peer(&fields.get::<Option<String>>("endpoint")?.unwrap_or_default(), port),
                is_serving: is(fields, "role", "master") && !is_replaced,
                slots: slots.clone(),
            });
        }
    }
    Ok(members)
}
