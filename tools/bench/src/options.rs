//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};
use testkit::project_root;

use crate::sections::Section;

/// Measures redis-lock beside other locks. Relative paths start at the project's root.
#[derive(Parser)]
#[command(bin_name = "cargo bench -p bench --")]
pub struct Options {
    /// What to measure [default: everything]
    #[arg(value_name = "SECTION", ignore_case = true)]
    sections: Vec<Section>,

    /// A server to measure on; repeat it for several [default: $REDIS_SERVER, or redis-server]
    #[arg(long = "server", value_name = "PATH")]
    servers: Vec<PathBuf>,

    /// How often to run the sections that are timed; a figure is the median and range of the runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    runs: u8,

    /// Check every reply under tiny loads, and print no figures
    #[arg(long)]
    smoke: bool,

    /// Keep callgrind's output files in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,

    /// Rewrite the figures in docs/performance.md, with its first table and its chart from the first server
    #[arg(long, conflicts_with_all = ["sections", "smoke"], requires = "bench")]
    pub write: bool,

    /// `cargo bench` passes this, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    pub fn sections(&self) -> Vec<Section> {
        let wanted = |section: &&Section| self.sections.is_empty() || self.sections.contains(section);
        Section::value_variants().iter().filter(wanted).copied().collect()
    }

    pub fn servers(&self) -> Vec<PathBuf> {
        let given = if self.servers.is_empty() { &[testkit::server_binary()][..] } else { &self.servers };
        // Cargo starts us in the crate's folder. A bare name is left for PATH to find.
        let resolve = |path: &PathBuf| if path.iter().count() > 1 { project_root().join(path) } else { path.clone() };
        given.iter().map(resolve).collect()
    }

    pub fn smoke(&self) -> bool {
        self.smoke || !self.bench
    }

    pub fn runs(&self) -> u8 {
        if self.smoke() { 1 } else { self.runs }
    }

    pub fn keep(&self) -> Option<PathBuf> {
        self.keep.as_ref().map(|dir| project_root().join(dir))
    }
}
