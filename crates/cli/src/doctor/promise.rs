//! What a group of nodes promises, in plain words.

use super::facts::CONFIRM;
use super::finding::{Finding, Level, fine, problem};
use super::survey::Group;
use super::witnesses::{Detection, Sentinels};
use crate::failure::Result;
use crate::output::{counted, duration};

/// `findings` are those on the group's nodes.
pub fn promise<'a>(
    group: &Group,
    sentinels: Option<Sentinels>,
    findings: impl Iterator<Item = &'a Finding> + Clone,
) -> Result<Finding> {
    let checks = |test: fn(&Finding) -> bool| {
        let mut names: Vec<_> = findings.clone().filter(|it| test(it)).map(|it| it.check).collect();
        names.sort_unstable();
        names.dedup();
        names.join(", ")
    };
    let none = |why: &str, names: &str| problem(Level::Warning, why, format!("cure the findings on {names}"));
    let (risks, doubts) = (checks(|it| it.two_owners), checks(|it| it.doubt));
    let fatal = checks(|it| it.level == Level::Unsafe && matches!(it.check, "module" | "eviction"));
    if !fatal.is_empty() {
        return Ok(none("None: a lock can be lost while it is held.", &fatal));
    }
    if !risks.is_empty() {
        return Ok(match group.size() {
            1 if !risks.contains("replication") => {
                none("One owner while the server runs. After a crash, a lock can have two owners.", &risks)
            }
            _ => none("One owner while the primary runs. A restart or a failover can give a lock two owners.", &risks),
        });
    }
    let first = group.facts().find(|facts| facts.is_primary).or(group.facts().next());
    let Some(facts) = first.filter(|_| doubts.is_empty()) else {
        return Ok(none("Unknown: not everything that it rests on could be checked.", &doubts));
    };
    let (wanted, grace) = (facts.number(CONFIRM)?, duration(facts.grace_ms()?));
    const ALWAYS: &str = "One owner through crashes, partitions and failovers, for any client";
    Ok(match group.size() - 1 - wanted {
        ..=-1 => none("None: there are too few replicas to grant anything.", "confirmation"),
        spare if wanted > 0 => fine(format!(
            "{ALWAYS}{}. {}",
            if facts.guards_failovers() { String::new() } else { format!(", with a ttl of up to {grace}") },
            match spare {
                0 => "Grants stop while any node is down.".into(),
                _ => format!("Grants go on with {} of {} down.", counted(spare, "node"), group.size()),
            }
        )),
        1.. if facts.info.number("lock_witnesses") == Some(0) => fine(format!(
            "One owner through crashes, and through a promotion by hand once the primary is dead. New grants then stop \
             for {grace}, and holds go on."
        )),
        1.. => {
            let cost = Detection::of(facts, sentinels).zip(facts.grace_ms().ok());
            fine(format!("{ALWAYS}. {}", cost.map(|(it, grace_ms)| it.describe(grace_ms)).unwrap_or_default()))
        }
        _ if facts.loss_in_a_crash()?.is_none() => {
            fine("One owner through crashes, and holds survive them. Grants stop while the server is down.")
        }
        _ => fine(format!(
            "One owner through crashes, as long as no ttl is above {grace}, which lock.max-ttl can enforce. A crash can end holds."
        )),
    })
}
