//! The arguments of `redis-lock run`. The short options are those of util-linux's `flock`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{ValueHint, value_parser};

use crate::durations;

const STATUSES: &str = "\
Exit status: the command's own, or 128+n if signal n ended it;
  75 the lock is busy, 76 the lock was lost, 69 the server is unreachable.";

#[derive(clap::Args)]
#[command(after_help = STATUSES)]
pub struct Args {
    #[command(flatten)]
    pub hold: Hold,
    /// Give up --min-hold if the command fails, so that it can be tried again
    #[arg(long, requires = "min_hold")]
    pub free_on_failure: bool,
    /// How long the processes that the command leaves behind may go on, under the lock, or "forever"
    #[arg(long, value_name = "D", default_value = "10s", value_parser = durations::wait)]
    pub linger: Duration,
    /// Run this with $SHELL -c, in place of CMD
    #[arg(long = "command", short = 'c', value_name = "TEXT", conflicts_with = "command")]
    pub script: Option<OsString>,
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required_unless_present = "script", value_name = "CMD", value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

/// What `run` and `acquire` share.
#[derive(clap::Args)]
pub struct Hold {
    /// The locks to take, all or none
    #[arg(required = true, value_name = "KEY")]
    pub keys: Vec<OsString>,
    /// The lease: how long the lock outlives a holder that has died [default: 30s]
    #[arg(long, value_name = "D", value_parser = durations::lease)]
    pub ttl: Option<Duration>,
    /// Queue for this long (a bare number is seconds), or "forever"; 0 tries once
    #[arg(long, short, value_name = "D", default_value = "0", value_parser = wait)]
    pub wait: Duration,
    /// Try once, whatever --wait says
    #[arg(long, short, aliases = ["nb", "nonblocking"])]
    pub nonblock: bool,
    /// Hold the lock alone (the default)
    #[arg(long, short = 'x', short_alias = 'e', overrides_with = "shared", conflicts_with = "limit")]
    pub exclusive: bool,
    /// Hold the lock together with any number of other --shared holders
    #[arg(long, short, conflicts_with = "limit")]
    pub shared: bool,
    /// Hold the lock as one of at most N holders
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Count as N holders
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub weight: Option<u32>,
    /// Get --weight numbers below --limit that no other holder has; a command finds them in LOCK_SEATS
    #[arg(long, requires = "limit", conflicts_with_all = ["shared", "exclusive"])]
    pub seats: bool,
    /// Keep the lock taken for this long after the grant, even if it is released sooner
    #[arg(long, value_name = "D", value_parser = durations::any)]
    pub min_hold: Option<Duration>,
    /// Free the lock this long after the grant at the latest; a command is ended in time
    #[arg(long, value_name = "D", value_parser = durations::lease)]
    pub max_hold: Option<Duration>,
    /// What `list`, `top` and `log` are to call this job
    #[arg(long, value_name = "TEXT")]
    pub meta: Option<OsString>,
    /// Count a grant or a renewal only once N replicas have it
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub replicas: u32,
    /// The exit status when the lock is busy
    #[arg(long, short = 'E', alias = "conflict-exit-code", value_name = "N", default_value_t = 75)]
    pub busy_exit: u8,
}

impl Args {
    pub fn command_line(&self) -> Vec<OsString> {
        let Some(script) = &self.script else { return self.command.clone() };
        let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
        vec![shell.unwrap_or("/bin/sh".into()), "-c".into(), script.clone()]
    }

    /// What to name in the hold's `META`. For a script that is its first program, or the shell if that is not plain to see.
    pub fn program(&self) -> Vec<u8> {
        let words = shlex::bytes::Shlex::new(self.script.as_ref().map_or(&[], |script| script.as_encoded_bytes()));
        // A variable that is set in front of the program may be a secret, and so may the words of a substitution.
        let mut plain = words.take_while(|word| !word.iter().any(|byte| b"(`{".contains(byte)));
        let first = plain.find(|word| !word.contains(&b'='));
        first.unwrap_or_else(|| self.command_line()[0].as_encoded_bytes().into())
    }
}

fn wait(text: &str) -> Result<Duration, String> {
    match text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        Some(time) => durations::any(&humantime::format_duration(time).to_string()),
        None => durations::wait(text),
    }
}
