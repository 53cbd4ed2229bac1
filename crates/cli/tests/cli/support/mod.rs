//! Running `redis-lock`, and watching what it starts.

mod confirming;
mod exporter;
mod findings;
mod job;
mod process;
mod screen;
mod signals;

use std::path::Path;
use std::process::Command;

use testkit::{Client, Reply, project_root, wait_until};

pub use confirming::{CONFIRMING, await_confirming, sentinel_url, set_on_all, settle, trio};
pub use exporter::{Exporter, http_get, series};
pub use findings::{SOUND, at, first_finding, problems, promise};
pub use job::Job;
pub use process::{Finished, Process};
pub use screen::Screen;

pub const BINARY: &str = env!("CARGO_BIN_EXE_redis-lock");

/// `redis-lock` with arguments given as words separated by spaces. A URL is required, so none reaches port 6379.
pub fn cli(url: &str, words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.env("REDIS_URL", url).env_remove("REDIS_URL_FILE").args(words.split_whitespace());
    command.env_remove("REDIS_TLS_CA").env_remove("REDIS_TLS_CERT").env_remove("REDIS_TLS_KEY");
    command
}

#[track_caller]
pub fn call(url: &str, words: &str) -> Finished {
    Process::start(&mut cli(url, words)).finish()
}

/// `redis-lock run WORDS -- sh -c SCRIPT`.
pub fn run_script(url: &str, words: &str, script: &str) -> Process {
    Process::start(cli(url, &format!("run {words} -- sh -c")).arg(script))
}

/// Returns once the lock is held, which it is until `finish`.
#[track_caller]
pub fn hold(url: &str, words: &str) -> Process {
    let mut process = run_script(url, words, "echo held; cat");
    process.await_stdout("held");
    process
}

/// Cuts each line where the header's words begin, which gives the cells only if they are aligned.
pub fn cells(table: &str) -> Vec<Vec<String>> {
    let header = format!(" {}", table.lines().next().unwrap());
    let starts = header.as_bytes().windows(2).enumerate().filter(|(_, pair)| pair[0] == b' ' && pair[1] != b' ');
    let cuts: Vec<_> = starts.map(|(i, _)| i).chain([usize::MAX]).collect();
    let cell = |line: &str, cut: &[usize]| line.chars().take(cut[1]).skip(cut[0]).collect::<String>().trim_end().into();
    table.lines().map(|line| cuts.windows(2).map(|cut| cell(line, cut)).collect()).collect()
}

pub fn page(name: &str) -> String {
    std::fs::read_to_string(project_root().join(format!("docs/{name}.md"))).unwrap()
}

/// The blocks of that language in a page.
pub fn code_blocks(text: &str, language: &str) -> Vec<String> {
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

/// A shell for a page's steps, in which `redis-lock` is the built one. The script stops at the first step that fails.
pub fn shell(url: &str, script: &str) -> Command {
    let own = Path::new(BINARY).parent().unwrap().display();
    let mut command = Command::new("sh");
    command.args(["-euc", script]).env("PATH", format!("{own}:{}", std::env::var("PATH").unwrap()));
    command.env("REDIS_URL", url).env_remove("REDIS_URL_FILE");
    command
}

/// The `event` and `reason` of each entry in the log, newest first.
pub fn incidents(url: &str) -> Vec<String> {
    let entries = call(url, "log --json").json(0);
    let describe = |entry: &serde_json::Value| ["event", "reason"].map(|name| entry[name].as_str().unwrap()).join(": ");
    entries.as_array().unwrap().iter().map(describe).collect()
}

/// A field of `LOCK.INFO` that counts.
pub fn count(client: &mut Client, key: &str, field: &str) -> i64 {
    match client.call(format!("LOCK.INFO {key}")) {
        Reply::Nil => 0,
        info => info.field(field).int(),
    }
}

pub fn await_waiters(client: &mut Client, key: &str, waiters: i64) {
    wait_until("the queue has that length", || count(client, key, "waiters") == waiters);
}

/// A field of the oldest holder.
#[track_caller]
pub fn holder(client: &mut Client, key: &str, field: &str) -> Reply {
    client.call(format!("LOCK.INFO {key}")).field("holders").items()[0].field(field).clone()
}

/// Returns once the lock's expiry has moved on by `ms`, with the same holder.
#[track_caller]
pub fn await_renewals(client: &mut Client, key: &str, ms: i64) {
    let fence = holder(client, key, "fence");
    let goal = client.call(format!("PEXPIRETIME {key}")).int() + ms;
    wait_until("the hold is renewed", || {
        assert_eq!(holder(client, key, "fence"), fence);
        client.call(format!("PEXPIRETIME {key}")).int() >= goal
    });
}
