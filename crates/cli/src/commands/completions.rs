//! `redis-lock completions`.

use crate::failure::Result;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn completions(args: &Args, mut command: clap::Command) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "redis-lock", &mut script);
    // For bash, clap_complete 4.6 spells the hyphen in our name in two ways, and so completes no subcommand's options.
    print(String::from_utf8_lossy(&script).replace("redis__subcmd__lock", "redis__lock")).map(|()| 0)
}
