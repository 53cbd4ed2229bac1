//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint, value_parser};

use crate::failure::{Kind, Result};
use crate::output::escape;

/// Far beyond any lease, and far below what overflows a clock.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A shorter lease leaves no time to renew it, or to end the command.
const LEAST_LEASE: Duration = Duration::from_millis(100);

const RUN_STATUSES: &str = "\
Exit status: the command's own, or 128+n if signal n ended it;
  75 the lock is busy, 76 the lock was lost, 69 the server is unreachable.";

/// Run commands under a Redis lock, and inspect, break and check locks
#[derive(Parser)]
#[command(name = "redis-lock", version, arg_required_else_help = false)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// redis[s]://[USER:PASSWORD@]HOST[:PORT][/DB], unix:///PATH, or
    /// redis[s]+sentinel://HOST[:PORT],.../SERVICE. For a cluster, name one or more nodes
    #[arg(long, short, global = true, env = "REDIS_URL", hide_env_values = true)]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    pub url: String,
    /// How long to wait for a server's answer
    #[arg(long, global = true, value_name = "D", default_value = "5s", value_parser = positive)]
    pub timeout: Duration,
    /// Trust these certificates (PEM) instead of the system's
    #[arg(long, global = true, value_name = "FILE", env = "REDIS_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
    /// Our own certificate (PEM), for a server that asks for one
    #[arg(long, global = true, value_name = "FILE", env = "REDIS_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, global = true, value_name = "FILE", env = "REDIS_TLS_KEY")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock
    #[command(after_help = RUN_STATUSES)]
    Run(Run),
    /// List the locks that are held
    List(List),
    /// Show who holds a lock and who waits for it
    Info(Info),
    /// End somebody's hold
    Break(Break),
    /// Show the holds that ended other than by release, newest first
    Log(Log),
    /// Check that the servers are fit to hold locks
    Doctor(Doctor),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Run {
    /// The locks to take, all or none
    #[arg(required = true, value_name = "KEY")]
    pub keys: Vec<OsString>,
    /// The lease: how long the lock outlives a holder that has died
    #[arg(long, value_name = "D", default_value = "30s", value_parser = lease)]
    pub ttl: Duration,
    /// Queue for this long, or "forever"; 0 tries once
    #[arg(long, short, value_name = "D", default_value = "0", value_parser = wait)]
    pub wait: Duration,
    /// Hold the lock together with any number of other --shared holders
    #[arg(long, conflicts_with = "limit")]
    pub shared: bool,
    /// Hold the lock as one of at most N holders
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Keep the place taken for this long after the grant, even if the command ends sooner
    #[arg(long, value_name = "D", value_parser = duration)]
    pub min_hold: Option<Duration>,
    /// End the command in time to free the lock this long after the grant
    #[arg(long, value_name = "D", value_parser = lease)]
    pub max_hold: Option<Duration>,
    /// Count a grant or a renewal only once N replicas have it
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub replicas: u32,
    /// The exit status when the lock is busy
    #[arg(long, value_name = "N", default_value_t = 75)]
    pub busy_exit: u8,
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true, value_name = "CMD", value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct List {
    /// Only the keys that match this glob
    #[arg(default_value = "*")]
    pub pattern: OsString,
    /// Refresh until interrupted
    #[arg(long)]
    pub watch: bool,
    /// The time between refreshes
    #[arg(long, value_name = "D", default_value = "1s", value_parser = positive, requires = "watch")]
    pub interval: Duration,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Info {
    pub key: OsString,
    /// Show at most N holders and N waiters
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    pub count: u32,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Break {
    pub key: OsString,
    /// The hold to end; not needed if there is only one
    #[arg(long, value_name = "N", conflicts_with = "all", value_parser = value_parser!(i64).range(1..))]
    pub fence: Option<i64>,
    /// End every hold
    #[arg(long)]
    pub all: bool,
    /// Only refuse renewals, so that the holder can stop before its lease ends
    #[arg(long)]
    pub drain: bool,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<OsString>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Log {
    /// Only the keys that match this glob
    pub pattern: Option<OsString>,
    /// Show at most N entries
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    pub count: u32,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Doctor {
    /// Also look for SET NX locks with no TTL among the keys that match this glob
    #[arg(long, value_name = "PATTERN")]
    pub legacy: Option<OsString>,
    /// Exit 1 on a warning too
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Exits after `--help` and `--version`.
pub fn parse() -> Result<Cli> {
    Cli::try_parse().map_err(|mut error| {
        if !error.use_stderr() {
            error.exit();
        }
        make_quotes_safe(&mut error);
        let text = error.render().to_string();
        Kind::Usage.because(text.trim_end().trim_start_matches("error: "))
    })
}

/// clap quotes the word that it rejects, which may be a misplaced URL with a password in it.
fn make_quotes_safe(error: &mut clap::Error) {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue] {
        let Some(ContextValue::String(word)) = error.get(kind) else { continue };
        let safe = if word.contains(":/") || word.contains('@') { "<URL>".to_owned() } else { escape(word) };
        if safe != *word {
            error.insert(kind, ContextValue::String(safe));
            error.remove(ContextKind::Suggested);
        }
    }
}

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "redis-lock", &mut script);
    // For bash, clap_complete 4.6 spells the hyphen in our name in two ways, and so completes no subcommand's options.
    String::from_utf8_lossy(&script).replace("redis__subcmd__lock", "redis__lock")
}

type Parsed = std::result::Result<Duration, String>;

fn duration(text: &str) -> Parsed {
    match humantime::parse_duration(text) {
        Ok(time) if time > FOREVER => Err("that is more than 100 years".into()),
        Ok(time) => Ok(time),
        Err(_) => Err("expected a duration with its unit, like 500ms, 30s, 5m or 1h30m".into()),
    }
}

fn at_least(least: Duration, text: &str) -> Parsed {
    Some(duration(text)?).filter(|time| *time >= least).ok_or(format!("the least is {least:?}"))
}

fn positive(text: &str) -> Parsed {
    at_least(Duration::from_millis(1), text)
}

fn lease(text: &str) -> Parsed {
    at_least(LEAST_LEASE, text)
}

fn wait(text: &str) -> Parsed {
    if text.eq_ignore_ascii_case("forever") { Ok(FOREVER) } else { duration(text) }
}
