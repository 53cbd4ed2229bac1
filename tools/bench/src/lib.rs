//! The benchmark: the module beside its rivals, on servers of its own. README.md has the method.
//!
//! A wrong reply or two holders at once panics, as a failure in `testkit` does. A missed target is only reported.

mod callgrind;
mod chart;
pub mod connection;
mod daemon;
mod etcd;
mod figure;
mod group;
mod inbox;
pub mod lab;
pub mod lua;
pub mod mutex;
#[cfg(target_os = "linux")]
mod one_core;
mod options;
mod page;
mod recipe;
pub mod referee;
mod report;
mod rivals;
mod sections;
mod stats;
mod steal;
pub mod step;

use std::panic::catch_unwind;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::lab::Lab;
use crate::options::Options;
use crate::report::Report;
use crate::sections::Section;
use crate::steal::Ticks;

pub fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("error: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), String> {
    let sections = options.sections();
    if sections.iter().any(|section| section.needs_valgrind()) {
        lab::version_of("valgrind".as_ref()).map_err(|cause| format!("{cause}; it counts the instructions"))?;
    }
    let files = testkit::allow_many_connections();
    if files < testkit::OPEN_FILES {
        return Err(format!("cannot allow {} open files: the hard limit is {files}", testkit::OPEN_FILES));
    }
    let labs = options.servers().into_iter().map(|binary| Lab::new(binary, options.smoke(), options.keep()));
    let labs = labs.collect::<Result<Vec<_>, _>>()?;
    let rivals = sections.iter().filter(|section| section.has_installed_rival());
    let rivals = rivals.map(|section| rivals::install(&section.to_string())).collect::<Result<Vec<_>, _>>()?;

    let (mut failed, start) = (Vec::new(), options.write.then(Ticks::now).transpose()?);
    let reports: Vec<_> = labs.iter().map(|lab| measure(lab, &sections, options.runs(), &mut failed)).collect();
    if !options.smoke() {
        println!("{}", page::details(&labs, &reports));
    }
    if !failed.is_empty() {
        return Err(format!("these failed a check: {}", failed.join(", ")));
    }
    let Some(start) = start else { return Ok(()) };
    page::rewrite(&labs, &reports, &rivals, options.runs(), Ticks::now()?.percent_since(start))
}

/// A run is one pass over all the sections, each on fresh servers, so that a section's runs lie minutes apart.
/// A section that fails is added to `failed`, and the others go on.
fn measure(lab: &Lab, sections: &[Section], runs: u8, failed: &mut Vec<String>) -> Report {
    let mut parts: Vec<_> = sections.iter().map(|_| Vec::new()).collect();
    for run in 1..=runs {
        for (section, parts) in sections.iter().zip(&mut parts).filter(|(section, _)| run == 1 || section.is_repeated())
        {
            let (start, name) = (Instant::now(), format!("{section} on {}, run {run}", lab.name));
            match catch_unwind(|| lab::block_on(section.measure(lab))) {
                Ok(part) => {
                    eprintln!("{name}: passed its checks in {:.0} s", start.elapsed().as_secs_f64());
                    parts.push(part);
                }
                Err(_) => failed.push(name),
            }
        }
    }
    let mut whole = Report::default();
    parts.into_iter().filter_map(|runs| runs.into_iter().reduce(Report::add_run)).for_each(|part| whole.append(part));
    whole
}
