//! The command behind `make model`.

mod group;
mod quorum;

use std::env;
use std::process::ExitCode;

const USAGE: &str = "\
By default both checks run, in about a minute.
  --large         longer searches, for half an hour
  --only quorum   every short sequence of faults, against the rule for whose acknowledgement counts
  --only group    random runs of whole groups, with their witnesses, journals and clients
  --replay NAME SEED   print one run of a group";

fn main() -> ExitCode {
    // `cargo bench` adds `--bench`.
    let args: Vec<_> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let is_large = args.iter().any(|arg| arg == "--large");
    match args.iter().map(String::as_str).filter(|&arg| arg != "--large").collect::<Vec<_>>()[..] {
        [] => {
            quorum::check(is_large);
            group::check(is_large);
        }
        ["--only", "quorum"] => quorum::check(is_large),
        ["--only", "group"] => group::check(is_large),
        ["--replay", name, seed] if group::replay(name, seed).is_some() => {}
        _ => {
            eprintln!("{USAGE}");
            return if args == ["--help"] { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        }
    }
    ExitCode::SUCCESS
}
