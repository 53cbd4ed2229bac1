//! What makes a node fit to hold locks.

use std::collections::BTreeSet;

use redis::{Value, cmd};

use super::facts::Facts;
use crate::failure::{Failure, Kind, Result};
use crate::output::{counted, escape};
use crate::server::{HOW_TO_LOAD, Node};

const SET_GRACE: &str = "set lock.failover-grace to the longest ttl in use, in ms";

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Ok,
    /// Locks hold until something fails, or unless they are used in a certain way.
    Warning,
    /// Locks can fail in ordinary use.
    Unsafe,
    Unchecked,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Unsafe => "unsafe",
            Self::Unchecked => "unchecked",
        }
    }
}

pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub detail: String,
    pub cure: Option<String>,
    pub key: Option<Vec<u8>>,
}

fn fine(detail: impl Into<String>) -> Finding {
    Finding { check: "", level: Level::Ok, detail: detail.into(), cure: None, key: None }
}

fn problem(level: Level, detail: impl Into<String>, cure: impl Into<String>) -> Finding {
    Finding { level, cure: Some(cure.into()), ..fine(detail) }
}

pub fn unchecked(check: &'static str, failure: &Failure) -> Finding {
    let cure = match failure.kind {
        Kind::Unreachable => "start this node, or run doctor from where it can be reached",
        _ => "run doctor as a user that may call INFO, CONFIG GET, SCAN and PTTL",
    };
    Finding { check, ..problem(Level::Unchecked, &failure.message, cure) }
}

/// `first_version` is the module's version on the first node that has it.
pub fn all(node: &mut Node, facts: &Facts, first_version: Option<i64>, legacy: Option<&[u8]>) -> Vec<Finding> {
    let mut results = vec![
        ("module", Ok(module(facts, node.module_version, first_version))),
        ("eviction", Ok(eviction(facts))),
        ("persistence", persistence(facts)),
        ("replication", if node.is_primary { primary(facts) } else { replica(facts) }),
        ("timeout", idle_timeout(facts)),
    ];
    if let Some(pattern) = legacy.filter(|_| node.is_primary) {
        match keys_without_ttl(node, pattern) {
            Ok(keys) if keys.is_empty() => {
                results.push(("legacy", Ok(fine(format!("no string that matches {} lacks a TTL", escape(pattern))))));
            }
            Ok(keys) => results.extend(keys.into_iter().map(|key| ("legacy", Ok(stuck_lock(key))))),
            Err(failure) => results.push(("legacy", Err(failure))),
        }
    }
    let name =
        |(check, result): (_, Result<_>)| result.map_or_else(|f| unchecked(check, &f), |f| Finding { check, ..f });
    results.into_iter().map(name).collect()
}

fn module(facts: &Facts, version: Option<i64>, first_version: Option<i64>) -> Finding {
    let dotted = |version: i64| format!("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    let redis_version = facts.info("redis_version");
    let server = match facts.info("valkey_version") {
        "" => format!("Redis {redis_version}"),
        version => format!("Valkey {version}"),
    };
    let too_old =
        redis_version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|major: u32| major < 7);
    match version.zip(first_version) {
        None if too_old => {
            problem(Level::Unsafe, format!("{server} cannot load the module"), "upgrade to 7.0 or later")
        }
        None => problem(Level::Unsafe, format!("not loaded in {server}"), HOW_TO_LOAD),
        Some((own, first)) if own != first => problem(
            Level::Warning,
            format!("version {} in {server}, but {} on another node", dotted(own), dotted(first)),
            "load the same version on every node, replicas first",
        ),
        Some((own, _)) => fine(format!("version {} in {server}", dotted(own))),
    }
}

fn eviction(facts: &Facts) -> Finding {
    let policy = facts.info("maxmemory_policy");
    let (level, effect) = match () {
        () if policy == "noeviction" => return fine("maxmemory-policy is noeviction"),
        () if facts.info("maxmemory") == "0" => (Level::Warning, "would evict held locks once maxmemory is set"),
        () => (Level::Unsafe, "can evict a held lock"),
    };
    let cure = "CONFIG SET maxmemory-policy noeviction, or keep locks on a server of their own";
    problem(level, format!("maxmemory-policy {policy} {effect}"), cure)
}

fn grace(facts: &Facts) -> Result<Option<&str>> {
    Ok(Some(facts.setting("lock.failover-grace")?).filter(|ms| !matches!(*ms, "" | "0")))
}

fn persistence(facts: &Facts) -> Result<Finding> {
    let loss = match (facts.info("aof_enabled"), facts.setting("appendfsync")?) {
        ("1", "always") => return Ok(fine("every grant is on disk before its reply")),
        ("1", fsync) => format!("with appendfsync {fsync}, a power cut forgets the latest holds"),
        _ if facts.setting("save")?.is_empty() => "nothing is saved: a restart forgets every hold".into(),
        _ => "a crash forgets the holds since the last snapshot".into(),
    };
    Ok(match grace(facts)? {
        Some(ms) => fine(format!("after a restart, nothing is granted for {ms} ms")),
        None => problem(Level::Warning, loss, format!("set appendonly yes and appendfsync always, or {SET_GRACE}")),
    })
}

fn primary(facts: &Facts) -> Result<Finding> {
    let replicas = facts.info("connected_slaves").parse().unwrap_or(0);
    if replicas == 0 {
        return Ok(fine("a primary with no replicas"));
    }
    if facts.setting("min-replicas-to-write")? == "0" {
        let detail = "cut off from its replicas, this primary would go on granting after a failover";
        return Ok(problem(Level::Warning, detail, "CONFIG SET min-replicas-to-write 1"));
    }
    Ok(fine(format!("a primary with {}, which stops granting without them", counted(replicas, "replica"))))
}

fn replica(facts: &Facts) -> Result<Finding> {
    if facts.setting("replica-read-only")? == "no" {
        let detail = "a writable replica: a client can change or delete the locks that it would take over";
        return Ok(problem(Level::Unsafe, detail, "CONFIG SET replica-read-only yes"));
    }
    if facts.info("master_link_status") != "up" {
        let detail = "the link to its primary is down: promoted, it would grant locks that are held";
        return Ok(problem(Level::Unsafe, detail, "restore the link; this node's log says why it is down"));
    }
    Ok(match grace(facts)? {
        Some(ms) => fine(format!("once promoted, this replica grants nothing for {ms} ms")),
        None => problem(
            Level::Warning,
            "once promoted, this replica can grant a lock whose hold had not reached it",
            format!(
                "{SET_GRACE}, plus the time that a failover takes; or follow each grant with WAIT (run --replicas)"
            ),
        ),
    })
}

fn idle_timeout(facts: &Facts) -> Result<Finding> {
    Ok(match facts.setting("timeout")? {
        "0" => fine("idle connections stay open"),
        seconds => problem(
            Level::Warning,
            format!("a connection that is idle for {seconds} s is closed, which ends its KEEPALIVE"),
            "CONFIG SET timeout 0, or have KEEPALIVE holders PING more often than that",
        ),
    })
}

fn keys_without_ttl(node: &mut Node, pattern: &[u8]) -> Result<BTreeSet<Vec<u8>>> {
    let mut found = BTreeSet::new();
    node.scan(pattern, "string", |node, keys| {
        let ttls = node.pipeline(keys.iter().map(|key| cmd("PTTL").arg(key).clone()))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_that_no_test_server_has_are_judged() {
        let server = |info| Facts::new(info, Ok(Default::default()));
        let mixed = module(&server("redis_version:7.2.4\r\nvalkey_version:10.0.1\r\n"), Some(10203), Some(100));
        assert_eq!(mixed.level.name(), "warning");
        assert_eq!(mixed.detail, "version 1.2.3 in Valkey 10.0.1, but 0.1.0 on another node");
        let old = module(&server("redis_version:6.2.14\r\n"), None, None);
        assert_eq!((old.level.name(), old.cure.as_deref()), ("unsafe", Some("upgrade to 7.0 or later")));
    }
}
