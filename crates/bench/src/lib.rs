//! The benchmark: the module beside its rivals, on servers of its own. docs/performance.md has the method.
//!
//! A wrong reply or two holders at once panics, as a failure in `testkit` does. A missed target is only reported.

mod callgrind;
mod chart;
pub mod connection;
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
mod sections;
mod stats;
pub mod step;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::lab::Lab;
use crate::options::Options;
use crate::report::Report;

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

    let mut reports = Vec::new();
    for lab in &labs {
        let mut whole = Report::new(&lab.name);
        for section in &sections {
            let (start, mut part) = (Instant::now(), Report::new(&lab.name));
            lab::block_on(section.measure(lab, &mut part));
            eprintln!("{}: {section} passed its checks in {:.0} s", lab.name, start.elapsed().as_secs_f64());
            if !options.smoke() {
                println!("\n{}", report::figures(std::slice::from_ref(&part)));
            }
            whole.append(part);
        }
        reports.push(whole);
    }
    if !options.smoke() {
        println!("{}", report::targets(&reports));
    }
    if options.write { page::rewrite(&labs, &reports) } else { Ok(()) }
}
