//! Puts a run's figures into docs/performance.md.

use std::fs;
use std::path::Path;

use crate::lab::{Lab, version_of};
use crate::report::Report;

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";

pub fn rewrite(labs: &[Lab], reports: &[Report], rivals: &[String], runs: u8, steal: f64) -> Result<(), String> {
    let (server, root) = (&labs[0].name, testkit::project_root());
    let headlines = format!(
        "On {server}. A timed figure is the median of {runs} whole runs, with their range.\n\n{}",
        reports[0].write_headlines()
    );
    let figures = format!("{}\n{}", setting(labs, rivals, steal)?, by_server(labs, reports, Report::write_tables));
    let mut page = read(&root.join(PAGE))?;
    for (part, text) in [("headlines", headlines), ("figures", figures)] {
        page = splice(&page, part, &text).ok_or(format!("{PAGE} has lost a marker of its {part}"))?;
    }
    for (file, content) in [(PAGE, page), (CHART, crate::chart::draw(server, &reports[0]))] {
        fs::write(root.join(file), content).map_err(|error| format!("cannot write {file}: {error}"))?;
        eprintln!("wrote {file}");
    }
    Ok(())
}

/// Each server's targets and tables. The targets are the project's own, so the page goes without them.
pub fn details(labs: &[Lab], reports: &[Report]) -> String {
    by_server(labs, reports, |report| format!("{}\n{}", report.write_targets(), report.write_tables()))
}

fn by_server(labs: &[Lab], reports: &[Report], write: impl Fn(&Report) -> String) -> String {
    let one = |(lab, report): (&Lab, &Report)| format!("### {}\n\n{}", lab.name, write(report));
    labs.iter().zip(reports).map(one).collect::<Vec<_>>().join("\n")
}

fn markers(part: &str) -> [String; 2] {
    ["the benchmark rewrites everything from here", "to here"].map(|words| format!("<!-- {part}: {words} -->\n"))
}

fn splice(page: &str, part: &str, text: &str) -> Option<String> {
    let [start, end] = markers(part);
    let (before, rest) = page.split_once(&start)?;
    Some(format!("{before}{start}\n{text}\n{end}{}", rest.split_once(&end)?.1))
}

/// The hardware and the versions.
fn setting(labs: &[Lab], rivals: &[String], steal: f64) -> Result<String, String> {
    let (cpuinfo, uname) = (read("/proc/cpuinfo".as_ref())?, rustix::system::uname());
    let model = cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let cores = std::thread::available_parallelism().map_err(|error| format!("cannot count the cores: {error}"))?;
    let servers: Vec<_> = labs.iter().map(|lab| format!("{} ({})", lab.name, lab.allocator)).collect();
    let kernel = uname.release().to_string_lossy();
    Ok(format!(
        "- Hardware: {cores} cores of {} ({}{}), Linux {}. Steal time was {steal:.0}% of the time that they had work.\n\
         - Servers: {}.\n- redis-lock {}, {}, {}.\n- {}.\n",
        model.unwrap_or("an unnamed processor"),
        uname.machine().to_string_lossy(),
        if cpuinfo.contains(" hypervisor") { ", virtual" } else { "" },
        kernel.split('-').next().unwrap_or_default(),
        servers.join(", "),
        env!("CARGO_PKG_VERSION"),
        version_of("rustc".as_ref())?,
        version_of("valgrind".as_ref())?,
        rivals.join(".\n- "),
    ))
}

fn read(path: &Path) -> Result<String, String> {
    fs::read_to_string(path).map_err(|error| format!("cannot read {path:?}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_figures_are_replaced() {
        let [start, end] = markers("figures");
        let page = |figures| format!("before\n{start}\n{figures}\n{end}after\n");
        assert_eq!(splice(&page("old\n"), "figures", "new\n"), Some(page("new\n")));
        assert_eq!(splice(&format!("{end}{start}"), "figures", "new\n"), None);
    }

    #[test]
    fn the_page_has_its_markers() {
        let page = read(&testkit::project_root().join(PAGE)).unwrap();
        assert!(["headlines", "figures"].iter().all(|part| splice(&page, part, "").is_some()));
    }
}
