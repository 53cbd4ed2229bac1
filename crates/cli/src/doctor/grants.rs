//! What stops a primary from granting right now.

use leaselock::servers::Connection;
use redis::cmd;

use super::facts::{CONFIRM, Facts};
use super::finding::{Finding, Level, problem};
use crate::output::{counted, duration};
use crate::server_info::Info;

pub const CHECK: &str = "grants";

/// Nothing if it grants. It uses the connection up, since a paused server leaves the probe unanswered.
pub fn check(mut node: Connection, facts: &Facts) -> Vec<Finding> {
    let causes = [failed_save, journal, full_memory, too_few_to_write, too_few_to_confirm, no_lead, grace];
    let mut found: Vec<_> = causes.iter().filter_map(|cause| cause(facts)).collect();
    found.extend(cluster_down(&mut node, facts));
    if found.is_empty() && facts.module_version.is_some() {
        found.extend(probe(&mut node));
    }
    let word = |it: Finding| Finding { check: CHECK, detail: format!("nothing is granted now: {}", it.detail), ..it };
    found.into_iter().map(word).collect()
}

/// For each error code, whether a free lock would get it now. The journal's trouble has a metric of its own.
pub fn refusals(node: &mut Connection, info: Info) -> [(&'static str, bool); 4] {
    let facts = &Facts { in_cluster: node.mode == "cluster", ..Facts::new(info) };
    [
        ("CLUSTERDOWN", cluster_down(node, facts).is_some()),
        ("MISCONF", failed_save(facts).is_some()),
        ("NOREPLICAS", [too_few_to_write, too_few_to_confirm, no_lead].iter().any(|cause| cause(facts).is_some())),
        ("OOM", full_memory(facts).is_some()),
    ]
}

fn failed_save(facts: &Facts) -> Option<Finding> {
    let failed = |field| facts.info.text(field) == "err";
    let stops =
        || Some(facts.setting("stop-writes-on-bgsave-error").ok()? == "yes" && !facts.setting("save").ok()?.is_empty());
    let (what, then) = match () {
        () if failed("aof_last_write_status") => ("the AOF cannot be written", ""),
        () if failed("rdb_last_bgsave_status") && stops()? => ("the last save failed", ", then send BGSAVE"),
        () => return None,
    };
    let cure = format!("mend what this node's log names, such as a full disk{then}");
    Some(problem(Level::Unsafe, format!("MISCONF, because {what}"), cure))
}

/// The server's own words name the cause and the cure.
fn journal(facts: &Facts) -> Option<Finding> {
    let error = facts.info.text("lock_journal_error");
    (!error.is_empty())
        .then(|| problem(Level::Unsafe, error, "do as the error says; the server tries again each second"))
}

fn no_lead(facts: &Facts) -> Option<Finding> {
    let error = facts.info.text("lock_lead_error");
    (!error.is_empty()).then(|| problem(Level::Unsafe, error, "do as the error says"))
}

fn full_memory(facts: &Facts) -> Option<Finding> {
    let used = facts.info.number("used_memory")? - facts.info.number("mem_not_counted_for_evict")?;
    let full = (1..used).contains(&facts.info.number("maxmemory")?);
    (full && facts.info.text("maxmemory_policy") == "noeviction")
        .then(|| problem(Level::Unsafe, "OOM, because memory is full", "raise maxmemory, or delete data"))
}

fn too_few_to_write(facts: &Facts) -> Option<Finding> {
    too_few(facts, "min-replicas-to-write", "min_slaves_good_slaves")
}

fn too_few_to_confirm(facts: &Facts) -> Option<Finding> {
    too_few(facts, CONFIRM, "lock_confirming_replicas")
}

fn too_few(facts: &Facts, setting: &str, field: &str) -> Option<Finding> {
    let (wanted, online) = (facts.number(setting).ok()?, facts.info.number(field)?);
    let detail = format!("NOREPLICAS, because {setting} is {wanted}, with {} to count on", counted(online, "replica"));
    (online < wanted).then(|| problem(Level::Unsafe, detail, "start or reconnect its replicas"))
}

fn grace(facts: &Facts) -> Option<Finding> {
    let left = duration(facts.info.number("lock_grace_ms_left").filter(|ms| *ms > 0)?);
    let detail = format!("after a restart or promotion, {left} of the grace is left");
    Some(problem(Level::Warning, detail, "wait: holds that were lost are running out"))
}

fn cluster_down(node: &mut Connection, facts: &Facts) -> Option<Finding> {
    let info: Info = facts.in_cluster.then(|| node.call(cmd("CLUSTER").arg("INFO")).ok())??;
    (info.text("cluster_state") == "fail").then(|| {
        let cure = "bring back the nodes that CLUSTER NODES shows as failed, and assign every slot";
        problem(Level::Unsafe, "CLUSTERDOWN, because a slot is not served or most primaries are out of reach", cure)
    })
}

/// For what `INFO` does not show, such as a pause. An acquire of no keys meets every test that the server puts to a
/// write, and then fails as bad syntax.
fn probe(node: &mut Connection) -> Option<Finding> {
    let failure = node.call::<()>(cmd("LOCK.MACQUIRE").arg(&[0, 0, 0])).err()?;
    if failure.reply.is_none() {
        let cure = "wait for CLIENT PAUSE or FAILOVER to end, or send CLIENT UNPAUSE or FAILOVER ABORT";
        return Some(problem(Level::Warning, "writes are paused, or the server is stalled", cure));
    }
    let stops = ["MISCONF", "OOM", "NOREPLICAS", "LOADING"].iter().any(|code| failure.detail_of(code).is_some());
    stops.then(|| problem(Level::Unsafe, failure.reply.unwrap_or_default(), "see this node's log"))
}
