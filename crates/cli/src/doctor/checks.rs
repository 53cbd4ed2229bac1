//! What makes one node fit to hold locks, whatever its peers do.

use leaselock::servers::HOW_TO_LOAD;

use super::facts::{Facts, GRACE, PREFER_AVAILABILITY};
use super::finding::{Finding, Level, fine, problem};
use crate::failure::Result;

pub const SET_GRACE: &str = "set lock.failover-grace to the longest ttl in use, in ms";

/// A shorter grace covers no ordinary lease, and is most likely meant in seconds.
const LEAST_GRACE_MS: i64 = 1000;

/// `first_version` is the module's version on the first node that has it.
pub fn module(facts: &Facts, first_version: Option<i64>) -> Finding {
    let dotted = |version: i64| format!("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    let redis_version = facts.info.text("redis_version");
    let server = match facts.info.text("valkey_version") {
        "" => format!("Redis {redis_version}"),
        version => format!("Valkey {version}"),
    };
    let too_old =
        redis_version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|major: u32| major < 7);
    match facts.module_version.zip(first_version) {
        None if too_old => {
            problem(Level::Unsafe, format!("{server} cannot load the module"), "upgrade to 7.0 or later")
        }
        None => problem(Level::Unsafe, format!("not loaded in {server}"), HOW_TO_LOAD),
        Some((own, first)) if own != first => problem(
            Level::Warning,
            format!("version {} in {server}, but {} on another node", dotted(own), dotted(first)),
            "load the same version on every node, replicas first",
        ),
        Some(_) if facts.info.number("lock_loads_at_start") == Some(0) => problem(
            Level::Warning,
            "it came by MODULE LOAD, and the next start would be without it",
            "send CONFIG REWRITE, or add a loadmodule line to redis.conf",
        ),
        Some((own, _)) => fine(format!("version {} in {server}", dotted(own))),
    }
}

/// The cure for a fault that 0.3.0 has only while `setting` asks for it.
fn cure_for(facts: &Facts, setting: &str) -> Result<String> {
    Ok(match facts.setting(PREFER_AVAILABILITY)? {
        "" => "load version 0.3.0 of the module or a later one".into(),
        _ => format!("CONFIG SET {setting} no"),
    })
}

pub fn eviction(facts: &Facts) -> Result<Finding> {
    const ALLOW: &str = "lock.allow-eviction";
    let policy = facts.info.text("maxmemory_policy");
    let (level, effect) = match () {
        () if policy == "noeviction" => return Ok(fine("maxmemory-policy is noeviction")),
        () if facts.info.number("lock_aside").is_some() && facts.setting(ALLOW)? == "no" => {
            return Ok(fine(format!("maxmemory-policy {policy} ends no hold")));
        }
        () if facts.info.text("maxmemory") == "0" => (Level::Warning, "would evict held locks once maxmemory is set"),
        () => (Level::Unsafe, "can evict a held lock"),
    };
    let cure = format!("{}, or CONFIG SET maxmemory-policy noeviction", cure_for(facts, ALLOW)?);
    Ok(Finding {
        two_owners: level == Level::Unsafe,
        ..problem(level, format!("maxmemory-policy {policy} {effect}"), cure)
    })
}

pub fn persistence(facts: &Facts) -> Result<Finding> {
    let loss = match (facts.loss_in_a_crash()?, facts.number(GRACE)?) {
        _ if facts.has_journal()? => return Ok(fine("the journal keeps every hold through a restart")),
        (None, _) => return Ok(fine("every grant is on disk before its reply")),
        (_, ms @ 1..) => return Ok(fine(format!("a restart forgets holds, but nothing is granted for {ms} ms then"))),
        (Some(loss), _) => loss,
    };
    let cure = format!(
        "{}; or set appendonly yes, appendfsync always and no-appendfsync-on-rewrite no; or {SET_GRACE}",
        cure_for(facts, PREFER_AVAILABILITY)?
    );
    Ok(problem(Level::Warning, loss, cure).risking_two_owners())
}

pub fn short_grace(facts: &Facts) -> Option<Finding> {
    let ms = facts.number(GRACE).ok().filter(|ms| (1..LEAST_GRACE_MS).contains(ms))?;
    let effect = match () {
        () if facts.guards_failovers() => "every longer ttl waits for the disk, and for every replica",
        () if facts.confirms() => "every longer ttl is refused",
        () if facts.has_journal().ok()? => "every longer ttl waits for the disk",
        () => "a lost hold with a longer ttl outlasts it",
    };
    let finding = problem(Level::Warning, format!("lock.failover-grace is only {ms} ms: {effect}"), SET_GRACE);
    Some(Finding { two_owners: !facts.confirms() && facts.loss_in_a_crash().ok()?.is_some(), ..finding })
}

pub fn idle_timeout(facts: &Facts) -> Result<Finding> {
    Ok(match facts.setting("timeout")? {
        "0" => fine("the server closes no idle connection; a proxy or firewall on the way still may"),
        seconds => problem(
            Level::Warning,
            format!("a connection that is idle for {seconds} s is closed, which ends its KEEPALIVE"),
            "CONFIG SET timeout 0, or have KEEPALIVE holders PING more often than that",
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server_info::Info;

    #[test]
    fn versions_that_no_test_server_has_are_judged() {
        let server = |info, module_version| Facts { module_version, ..Facts::new(Info::parse(info)) };
        let mixed = module(&server("redis_version:7.2.4\r\nvalkey_version:10.0.1\r\n", Some(10203)), Some(100));
        assert_eq!(mixed.level.name(), "warning");
        assert_eq!(mixed.detail, "version 1.2.3 in Valkey 10.0.1, but 0.1.0 on another node");
        let old = module(&server("redis_version:6.2.14\r\n", None), None);
        assert_eq!((old.level.name(), old.cure.as_deref()), ("unsafe", Some("upgrade to 7.0 or later")));
    }
}
