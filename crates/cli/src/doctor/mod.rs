//! `redis-lock doctor`: visits every node, and reports.

mod checks;
mod facts;

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::args;
use crate::failure::Result;
use crate::output::{counted, json_line, object, print, table};
use crate::server::Deployment;
use checks::{Finding, Level};
use facts::Facts;

const EXIT_UNSAFE: u8 = 1;
const EXIT_UNCHECKED: u8 = 2;

/// Each finding with the node that it concerns.
type Report = Vec<(String, Finding)>;

pub fn doctor(deployment: &mut Deployment, args: &args::Doctor) -> Result<u8> {
    let report = examine(deployment, args.legacy.as_deref().map(OsStrExt::as_bytes))?;
    let any = |level| report.iter().any(|(_, finding)| finding.level == level);
    print(if args.format.json { json_line(&report.iter().map(to_json).collect()) } else { describe(&report) })?;
    Ok(match () {
        () if any(Level::Unsafe) || args.strict && any(Level::Warning) => EXIT_UNSAFE,
        () if any(Level::Unchecked) => EXIT_UNCHECKED,
        () => 0,
    })
}

fn examine(deployment: &mut Deployment, legacy: Option<&[u8]>) -> Result<Report> {
    let mut addresses = deployment.members()?;
    let mut report = Report::new();
    let mut run_ids = HashSet::new();
    let mut first_version = None;
    let mut visited = 0;
    while let Some(address) = addresses.get(visited).cloned() {
        visited += 1;
        let findings = match deployment.connect(&address).and_then(|mut node| Ok((Facts::gather(&mut node)?, node))) {
            Err(failure) => vec![checks::unchecked("connection", &failure)],
            // One server can go by several addresses.
            Ok((facts, _)) if !run_ids.insert(facts.info("run_id").to_owned()) => continue,
            Ok((facts, mut node)) => {
                if node.mode != "cluster" {
                    let new: Vec<_> = facts.peers().filter(|peer| !addresses.contains(peer)).collect();
                    addresses.extend(new);
                }
                first_version = first_version.or(node.module_version);
                checks::all(&mut node, &facts, first_version, legacy)
            }
        };
        report.extend(findings.into_iter().map(|finding| (address.to_string(), finding)));
    }
    Ok(report)
}

fn to_json((node, finding): &(String, Finding)) -> Value {
    let Finding { check, level, detail, cure, key } = finding;
    let rest = json!({ "node": node, "check": check, "level": level.name(), "detail": detail, "cure": cure });
    object(key.as_deref().map(|key| ("key", key)).as_slice(), rest)
}

fn describe(report: &Report) -> String {
    let rows = report.iter().flat_map(|(node, finding)| {
        let row = [node.clone(), finding.check.into(), finding.level.name().into(), finding.detail.clone()];
        let cure = finding.cure.as_ref().map(|cure| ["".into(), "".into(), "".into(), format!("cure: {cure}")]);
        [row].into_iter().chain(cure)
    });
    let count = |level| report.iter().filter(|(_, finding)| finding.level == level).count() as i64;
    let (bad, warnings, unchecked) = (count(Level::Unsafe), count(Level::Warning), count(Level::Unchecked));
    let summary = format!("{bad} unsafe, {}, {unchecked} unchecked", counted(warnings, "warning"));
    format!("{}\n{summary}\n", table(["NODE", "CHECK", "LEVEL", "FINDING"], rows))
}
