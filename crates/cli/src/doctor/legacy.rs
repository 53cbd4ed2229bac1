//! `SET NX` locks that have no TTL.

use std::collections::BTreeSet;

use leaselock::servers::Connection;
use redis::{Value, cmd};

use super::finding::{Finding, Level, fine, named, problem};
use crate::deployment::scan;
use crate::failure::Result;
use crate::output::escape;

pub fn check(node: &mut Connection, pattern: &[u8]) -> Vec<Finding> {
    let results = match keys_without_ttl(node, pattern) {
        Ok(keys) if keys.is_empty() => {
            vec![Ok(fine(format!("no string that matches {} lacks a TTL", escape(pattern))))]
        }
        Ok(keys) => keys.into_iter().map(|key| Ok(stuck_lock(key))).collect(),
        Err(failure) => vec![Err(failure)],
    };
    results.into_iter().map(|result| named("legacy", result)).collect()
}

fn keys_without_ttl(node: &mut Connection, pattern: &[u8]) -> Result<BTreeSet<Vec<u8>>> {
    let mut found = BTreeSet::new();
    scan(node, pattern, "string", |node, keys| {
        let ttls = node.pipeline(&Vec::from_iter(keys.iter().map(|key| cmd("PTTL").arg(key).clone())))?;
        for (key, ttl) in keys.into_iter().zip(ttls) {
            if node.accept::<Value>(ttl)? == Value::Int(-1) {
                found.insert(key);
            }
        }
        Ok(())
    })?;
    Ok(found)
}

fn stuck_lock(key: Vec<u8>) -> Finding {
    let detail = format!("{} has no TTL: if its holder has died, it is locked for ever", escape(&key));
    let cure = "give it one with PEXPIRE key ms NX, or take it with LOCK.ACQUIRE ... LEGACY HEAL ms";
    Finding { key: Some(key), ..problem(Level::Unsafe, detail, cure) }
}
