//! What a node needs so that a lock keeps one owner when another node takes over.

use super::facts::{CONFIRM, Facts, GRACE, PREFER_AVAILABILITY};
use super::finding::{Finding, Level, fine, problem};
use super::survey::Group;
use crate::failure::Result;
use crate::output::{counted, duration, escape};

fn set_confirm(group: &Group) -> String {
    format!("set {CONFIRM} {} on every node", group.majority())
}

/// The cure for a node that does not.
fn guard_failovers(facts: &Facts) -> Result<String> {
    Ok(match facts.setting(PREFER_AVAILABILITY)? {
        "yes" => format!("CONFIG SET {PREFER_AVAILABILITY} no"),
        _ => "load version 0.3.0 of the module or a later one".into(),
    })
}

/// `listed`: Sentinel or the cluster named the nodes, so that those which are down are known too.
pub fn replication(facts: &Facts, group: &Group, listed: bool) -> Result<Finding> {
    let replicas: Vec<_> = facts.replicas().collect();
    if let Some((_, twin)) = replicas.iter().enumerate().find(|(index, it)| replicas[..*index].contains(it)) {
        let detail = format!("two of its replicas have the address {twin}, and pass for one");
        let cure = "give each its own, with replica-announce-ip and replica-announce-port";
        return Ok(problem(Level::Warning, detail, cure).leaving_doubt());
    }
    if facts.is_primary { primary(facts, group, listed) } else { replica(facts) }
}

fn primary(facts: &Facts, group: &Group, listed: bool) -> Result<Finding> {
    if group.facts().filter(|it| it.is_primary).count() > 1 {
        let is_safe = facts.confirms() || facts.info.number("lock_witnesses") > Some(0);
        let cure = "let the failover finish, or make all but one a replica with REPLICAOF";
        let finding =
            problem(if is_safe { Level::Warning } else { Level::Unsafe }, "another node acts as the primary too", cure);
        return Ok(Finding { two_owners: !is_safe, ..finding });
    }
    if let Some(left @ 1..) = facts.info.number("lock_long_wait_ms_left") {
        let detail =
            format!("a replica is away, or there was a failover: long leases are refused for {}", duration(left));
        return Ok(problem(
            Level::Warning,
            detail,
            "bring the node back, or wait; if it is gone for good, send LOCK.RESUME",
        ));
    }
    if !listed && facts.watched == Some(true) {
        let detail = "Sentinel watches this node, and only it knows its quorum and the replicas that are down";
        return Ok(problem(Level::Warning, detail, "give doctor the redis+sentinel:// URL").leaving_doubt());
    }
    let alone = group.size() == 1 && facts.peers().next().is_none();
    // Only replication makes a backlog.
    if !listed && alone && facts.info.text("repl_backlog_active") == "1" && !facts.confirms() {
        let detail =
            "it was replicated lately, but no replica is connected: one that is promoted could grant held locks";
        let cure = "reconnect the replicas; if they are gone for good, this passes after repl-backlog-ttl";
        return Ok(problem(Level::Warning, detail, cure).risking_two_owners());
    }
    let needs_replicas = facts.number("min-replicas-to-write").map(|replicas| replicas > 0);
    if matches!(needs_replicas, Ok(true)) && facts.number("min-replicas-max-lag")? == 0 {
        let detail = "min-replicas-max-lag 0 turns min-replicas-to-write off";
        return Ok(problem(Level::Warning, detail, "CONFIG SET min-replicas-max-lag 10"));
    }
    if alone {
        return Ok(fine("a primary with no replicas"));
    }
    if !needs_replicas? && !facts.confirms() && !facts.guards_failovers() {
        let detail = "cut off from its replicas, this primary would go on granting after a failover";
        return Ok(problem(Level::Warning, detail, guard_failovers(facts)?).risking_two_owners());
    }
    if !listed && facts.watched.is_none() {
        let detail = "Sentinel may watch this node, and know of replicas that are down";
        let cure = "give doctor the redis+sentinel:// URL, or a user that may call PUBSUB NUMSUB";
        return Ok(problem(Level::Warning, detail, cure).leaving_doubt());
    }
    let replicas = counted(facts.info.number("connected_slaves").unwrap_or(0), "replica");
    Ok(fine(format!("a primary with {replicas}")))
}

fn replica(facts: &Facts) -> Result<Finding> {
    if facts.setting("replica-read-only")? == "no" {
        let detail = "a writable replica: a client can change or delete the locks that it would take over";
        return Ok(problem(Level::Unsafe, detail, "CONFIG SET replica-read-only yes").risking_two_owners());
    }
    if facts.replicas().next().is_some() {
        let detail = "it has replicas of its own, and the primary waits for none of those";
        return Ok(problem(Level::Warning, detail, "have them follow the primary itself").risking_two_owners());
    }
    let cure = "restore the link; this node's log says why it is down";
    Ok(match (facts.info.text("master_link_status"), facts.confirms()) {
        ("up", _) => fine("a replica that follows its primary"),
        (_, true) => problem(Level::Warning, "the link to its primary is down, so it confirms nothing", cure),
        _ if facts.guards_failovers() => problem(Level::Warning, "the link to its primary is down", cure),
        (_, false) => {
            let detail = "the link to its primary is down: promoted, it would grant locks that are held";
            problem(Level::Unsafe, detail, cure).risking_two_owners()
        }
    })
}

/// Every node is judged as the primary that it may become.
pub fn confirmation(facts: &Facts, group: &Group) -> Result<Finding> {
    let (wanted, grace_ms, nodes) = (facts.number(CONFIRM)?, facts.grace_ms()?, group.size());
    let risk = |detail: &str, cure: &str| problem(Level::Warning, detail, cure).risking_two_owners();
    let cure = set_confirm(group);
    Ok(match () {
        () if wanted == 0 && facts.guards_failovers() => {
            fine("as primary, it waits out the short leases of the one before, and has long ones on every replica")
        }
        () if wanted == 0 => risk(
            "as primary, it grants before a replica has the hold, which a failover can then lose",
            &guard_failovers(facts)?,
        ),
        () if wanted >= nodes => problem(
            Level::Unsafe,
            format!("{CONFIRM} is {wanted}, but as primary it has only {}", counted(nodes - 1, "replica")),
            if nodes == 1 { format!("add two replicas, or set {CONFIRM} 0") } else { cure },
        ),
        () if wanted < group.majority() => risk(
            &format!("{CONFIRM} {wanted} is no majority of {nodes} nodes: two primaries could each reach it"),
            &cure,
        ),
        () if !facts.guards_failovers() && (grace_ms == 0 || facts.info.number("lock_leads").is_some()) => risk(
            "a node that restarts empty, or is promoted while behind, can grant held locks",
            &guard_failovers(facts)?,
        ),
        () => fine(format!("as primary, it promises nothing without {} of {}", wanted, counted(nodes - 1, "replica"))),
    })
}

/// The module calls `ROLE` and `CLIENT LIST` on a primary, and `CLIENT KILL` on a replica. A failover swaps the roles.
pub fn commands(facts: &Facts, group: &Group) -> Option<Finding> {
    let cure = format!("remove rename-command for {}; an ACL can deny it to clients", facts.renamed.join(" and "));
    let needed: Vec<_> = facts.renamed.iter().copied().filter(|&name| name != "INFO").collect();
    if !needed.is_empty() && (group.size() > 1 || facts.confirms()) {
        let names = needed.join(" and ");
        let detail = format!("the module needs {names} to make failovers safe, but the server has no such command");
        return Some(problem(Level::Unsafe, detail, cure).leaving_doubt());
    }
    (!facts.has_info()).then(|| problem(Level::Unchecked, "the server has no INFO command", cure))
}

/// Compares with the first node that has each setting. Shards may differ in size, and so in their majority.
pub fn settings(facts: &Facts, group: &Group, groups: &[Group]) -> Option<Finding> {
    let differs = |(name, own): (&String, &String)| {
        let scope = if name == CONFIRM { std::slice::from_ref(group) } else { groups };
        let (address, first) = scope
            .iter()
            .flat_map(|group| &group.visits)
            .find_map(|visit| Some((&visit.address, visit.facts.as_ref().ok()?.settings.as_ref().ok()?.get(name)?)))?;
        (own != first).then(|| format!("{name} is {own} here but {first} on {address}"))
    };
    let ours = facts.settings.as_ref().ok()?.iter().filter(|(name, _)| name.starts_with("lock."));
    let differences: Vec<_> = ours.filter_map(differs).collect();
    let cure = "give every node the same lock.* settings: a replica applies its own once it is promoted";
    let finding = problem(Level::Warning, differences.join("; "), cure);
    // The shorter grace does not cover the leases that the longer one allows.
    let two_owners = differences.iter().any(|text| text.starts_with(GRACE));
    (!differences.is_empty()).then_some(Finding { two_owners, ..finding })
}

/// Judges the reply to `SENTINEL CKQUORUM`.
pub fn quorum(reply: leaselock::servers::Result<String>) -> Result<Finding> {
    let failure = match reply {
        Ok(text) => return Ok(fine(escape(text.trim_start_matches("OK ")))),
        Err(failure) => failure,
    };
    let Some(why) = failure.detail_of("NOQUORUM") else { return Err(failure.into()) };
    let cure = "start the Sentinels that are down; SENTINEL RESET forgets those that are gone for good";
    Ok(problem(Level::Warning, format!("no failover can happen: {why}"), cure))
}
