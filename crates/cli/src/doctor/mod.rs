//! `redis-lock doctor`: visits every node, and reports.

mod checks;
mod facts;
mod failover;
mod finding;
mod grants;
mod incidents;
mod legacy;
mod promise;
mod survey;
mod witnesses;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::failure::Result;
use crate::output::{Format, counted, json_line, object, print, table};
use facts::Facts;
use finding::{Finding, Level, named, unchecked};
pub use grants::refusals;
use survey::Group;
use witnesses::{Detection, Sentinels};

const EXIT_UNSAFE: u8 = 1;
const EXIT_UNCHECKED: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// Also look for SET NX locks with no TTL among the keys that match this glob
    #[arg(long, value_name = "PATTERN")]
    legacy: Option<OsString>,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

/// Each with the node that it concerns.
#[derive(Default)]
struct Report {
    findings: Vec<(String, Finding)>,
    /// One for each group of nodes. They sum the findings up, and so count for nothing themselves.
    promises: Vec<(String, Finding)>,
}

pub fn doctor(deployment: &Deployment, args: &Args) -> Result<u8> {
    let report = examine(deployment, args.legacy.as_deref().map(OsStrExt::as_bytes))?;
    let any = |level| report.findings.iter().any(|(_, finding)| finding.level == level);
    let all = report.findings.iter().chain(&report.promises);
    print(if args.format.json { json_line(&all.map(to_json).collect()) } else { describe(&report) })?;
    Ok(match () {
        () if any(Level::Unsafe) || args.strict && any(Level::Warning) => EXIT_UNSAFE,
        () if any(Level::Unchecked) => EXIT_UNCHECKED,
        () => 0,
    })
}

fn examine(deployment: &Deployment, legacy: Option<&[u8]>) -> Result<Report> {
    let groups = survey::survey(deployment, legacy)?;
    let (quorum, sentinels) = (deployment.ask_sentinel("CKQUORUM"), Sentinels::ask(deployment));
    let mut report = Report::default();
    for group in &groups {
        let start = report.findings.len();
        for visit in &group.visits {
            let findings = match &visit.facts {
                Ok(facts) => {
                    let detection = Detection::of(facts, sentinels);
                    check_node(facts, group, &groups, quorum.is_some() || facts.in_cluster, detection)
                }
                Err(failure) => vec![unchecked("connection", failure)],
            };
            let all = findings.into_iter().chain(visit.findings.iter().cloned());
            report.findings.extend(all.map(|finding| (visit.address.to_string(), finding)));
        }
        let promise = promise::promise(group, sentinels, report.findings[start..].iter().map(|(_, finding)| finding));
        let primary = group.visits.iter().find(|visit| visit.facts.as_ref().is_ok_and(|facts| facts.is_primary));
        report.promises.push((primary.unwrap_or(&group.visits[0]).address.to_string(), named("promise", promise)));
    }
    if let Some((sentinel, reply)) = quorum {
        report.findings.push((sentinel.to_string(), named("sentinel", failover::quorum(reply))));
    }
    report.findings.sort_by_key(|(_, finding)| finding.check != grants::CHECK);
    Ok(report)
}

fn check_node(
    facts: &Facts,
    group: &Group,
    groups: &[Group],
    listed: bool,
    detection: Option<Detection>,
) -> Vec<Finding> {
    let commands = failover::commands(facts, group).map(|finding| named("commands", Ok(finding)));
    if !facts.has_info() {
        return commands.into_iter().collect();
    }
    let first_version = groups.iter().flat_map(Group::facts).find_map(|facts| facts.module_version);
    let can_fail_over = facts.module_version.is_some() && (group.size() > 1 || facts.confirms());
    let needs_witnesses = can_fail_over && facts.is_primary && facts.guards_failovers() && !facts.confirms();
    let results = [
        ("module", Some(Ok(checks::module(facts, first_version)))),
        ("eviction", Some(checks::eviction(facts))),
        ("persistence", Some(checks::persistence(facts))),
        ("grace", checks::short_grace(facts).map(Ok)),
        ("replication", Some(failover::replication(facts, group, listed))),
        ("confirmation", can_fail_over.then(|| failover::confirmation(facts, group))),
        ("witnesses", needs_witnesses.then(|| Ok(witnesses::check(facts, detection)))),
        ("settings", failover::settings(facts, group, groups).map(Ok)),
        ("timeout", Some(checks::idle_timeout(facts))),
        ("incidents", incidents::check(facts).map(Ok)),
    ];
    results.into_iter().filter_map(|(check, result)| Some(named(check, result?))).chain(commands).collect()
}

fn to_json((node, finding): &(String, Finding)) -> Value {
    let Finding { check, level, detail, cure, key, .. } = finding;
    let rest = json!({ "node": node, "check": check, "level": level.name(), "detail": detail, "cure": cure });
    object(key.as_deref().map(|key| ("key", key)).as_slice(), rest)
}

/// Gives each finding once, with the nodes of which it is true.
fn merge(findings: &[(String, Finding)]) -> Vec<(Vec<&str>, &Finding)> {
    let (mut merged, mut places) = (Vec::new(), HashMap::new());
    for (node, finding) in findings {
        let place = *places.entry((finding.check, &finding.detail, &finding.cure)).or_insert(merged.len());
        if place == merged.len() {
            merged.push((Vec::new(), finding));
        }
        merged[place].0.push(node.as_str());
    }
    merged
}

fn describe(report: &Report) -> String {
    let findings = merge(&report.findings);
    let rows = findings.iter().flat_map(|(nodes, finding)| {
        let whose = if let [node] = nodes[..] { node.into() } else { counted(nodes.len() as i64, "node") };
        let row = [whose, finding.check.into(), finding.level.name().into(), finding.detail.clone()];
        let note = |text| ["".into(), "".into(), "".into(), text];
        let cure = finding.cure.as_ref().map(|cure| note(format!("cure: {cure}")));
        let names = (nodes.len() > 1 && cure.is_some()).then(|| note(format!("on: {}", nodes.join(", "))));
        [row].into_iter().chain(names).chain(cure)
    });
    let count = |level| findings.iter().filter(|(_, finding)| finding.level == level).count() as i64;
    let (bad, warnings, unchecked) = (count(Level::Unsafe), count(Level::Warning), count(Level::Unchecked));
    let summary = format!("{bad} unsafe, {}, {unchecked} unchecked", counted(warnings, "warning"));
    format!(
        "{}\n{}\n{summary}\n",
        table(["NODE", "CHECK", "LEVEL", "FINDING"], rows),
        describe_promises(&report.promises)
    )
}

/// Shards that promise the same are named together.
fn describe_promises(promises: &[(String, Finding)]) -> String {
    let kinds = merge(promises);
    let paragraph = |(nodes, promise): &(Vec<&str>, &Finding)| {
        let whose = if kinds.len() > 1 { format!(" of {}", nodes.join(", ")) } else { String::new() };
        let cure = promise.cure.as_ref().map(|cure| format!("To do: {cure}.\n")).unwrap_or_default();
        format!("Promise{whose}: {}\n{cure}", promise.detail)
    };
    kinds.iter().map(paragraph).collect()
}
