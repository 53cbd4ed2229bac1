//! Puts a run's figures into docs/performance.md.

use std::fs;
use std::path::Path;

use crate::lab::{Lab, version_of};
use crate::report::{self, Report};

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";
const START: &str = "<!-- figures: the benchmark rewrites everything from here -->\n";
const END: &str = "<!-- figures: to here -->\n";

pub fn rewrite(labs: &[Lab], reports: &[Report]) -> Result<(), String> {
    let (setting, targets, figures) = (setting(labs)?, report::targets(reports), report::figures(reports));
    let text = format!("\n{setting}\n### Targets\n\n{targets}\n### Measurements\n\n{figures}\n");
    let root = testkit::project_root();
    let page = splice(&read(&root.join(PAGE))?, &text).ok_or(format!("{PAGE} has lost a marker of its figures"))?;
    for (file, content) in [(PAGE, page), (CHART, crate::chart::draw(&reports[0]))] {
        fs::write(root.join(file), content).map_err(|error| format!("cannot write {file}: {error}"))?;
        eprintln!("wrote {file}");
    }
    Ok(())
}

fn splice(page: &str, figures: &str) -> Option<String> {
    let (before, rest) = page.split_once(START)?;
    Some([before, START, figures, END, rest.split_once(END)?.1].concat())
}

/// The hardware and the versions.
fn setting(labs: &[Lab]) -> Result<String, String> {
    let (cpuinfo, uname) = (read("/proc/cpuinfo".as_ref())?, rustix::system::uname());
    let model = cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let cores = std::thread::available_parallelism().map_err(|error| format!("cannot count the cores: {error}"))?;
    let servers: Vec<_> = labs.iter().map(|lab| format!("{} ({})", lab.name, lab.allocator)).collect();
    let kernel = uname.release().to_string_lossy();
    Ok(format!(
        "- Hardware: {cores} cores of {} ({}{}), Linux {}.\n- Servers: {}.\n- redis-lock {}, {}, {}.\n",
        model.unwrap_or("an unnamed processor"),
        uname.machine().to_string_lossy(),
        if cpuinfo.contains(" hypervisor") { ", virtual" } else { "" },
        kernel.split('-').next().unwrap_or_default(),
        servers.join(", "),
        env!("CARGO_PKG_VERSION"),
        version_of("rustc".as_ref())?,
        version_of("valgrind".as_ref())?,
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
        let page = |figures| format!("before\n{START}{figures}{END}after\n");
        assert_eq!(splice(&page("old\n"), "new\n"), Some(page("new\n")));
        assert_eq!(splice(&format!("{END}{START}"), "new\n"), None);
    }

    #[test]
    fn the_page_has_its_markers() {
        assert!(splice(&read(&testkit::project_root().join(PAGE)).unwrap(), "").is_some());
    }
}
