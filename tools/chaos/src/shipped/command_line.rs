//! `redis-lock run`. Its command echoes lines, so a line that comes back shows that the work was still running.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use super::{Ask, Grant, Holder, Refusal, Work};
use crate::history::SHARED;

const SCRIPT: &str = r#"echo "$LOCK_OWNER $LOCK_FENCE ${LOCK_SEATS:-}"; exec cat"#;

pub struct CommandLine {
    path: PathBuf,
    url: String,
}

struct Run {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl CommandLine {
    pub fn new(path: &Path, mode: &str, ports: &[u16]) -> Self {
        let hosts = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
        let url = match mode {
            "sentinel" => format!("redis+sentinel://{hosts}/{}", testkit::Sentinel::SERVICE),
            _ => format!("redis://{hosts}"),
        };
        Self { path: path.into(), url }
    }
}

impl Holder for CommandLine {
    fn name(&self) -> &str {
        "redis-lock run"
    }

    fn acquire(&self, ask: &Ask) -> Result<(Grant, Box<dyn Work + '_>), Refusal> {
        let mut command = Command::new(&self.path);
        command.args(["--url", &self.url, "run"]).args(&ask.keys);
        command.args([format!("--ttl={}ms", ask.ttl_ms), format!("--wait={}ms", ask.wait_ms)]);
        match ask.limit {
            1 => &mut command,
            SHARED => command.arg("--shared"),
            limit => command.args([format!("--limit={limit}"), format!("--weight={}", ask.weight)]),
        };
        command.args(ask.seats.then_some("--seats")).args(["--", "sh", "-c", SCRIPT]);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().expect("redis-lock is built");
        let mut run = Run { output: BufReader::new(child.stdout.take().expect("piped")), child };
        let line = run.read_line();
        let [owner, fence, seats] = line.trim_end_matches('\n').split(' ').collect::<Vec<_>>()[..] else {
            let ending = run.child.wait_with_output().expect("our own child");
            let is_held = String::from_utf8_lossy(&ending.stderr).contains("is held");
            return Err(if is_held { Refusal::Held } else { Refusal::Other });
        };
        let seats = seats.split(',').filter_map(|seat| seat.parse().ok()).collect();
        Ok((Grant { owner: owner.into(), fence: fence.parse().expect("a fence"), seats }, Box::new(run)))
    }

    /// TERM comes a sixth of `ttl` before KILL, and that a tenth before the end.
    fn notice_ms(&self, ttl_ms: i64) -> i64 {
        ttl_ms / 6 + ttl_ms / 10
    }

    /// Each hold starts three processes.
    fn pace(&self) -> (usize, Duration) {
        (1, Duration::from_millis(100))
    }

    fn freeze(&self, _: Duration) -> bool {
        false
    }
}

impl Run {
    /// Empty once the command has ended.
    fn read_line(&mut self) -> String {
        let mut line = String::new();
        let _ = self.output.read_line(&mut line);
        line
    }
}

impl Work for Run {
    fn check(&mut self) -> bool {
        self.child.stdin.as_mut().is_some_and(|input| input.write_all(b"\n").is_ok()) && self.read_line() == "\n"
    }

    fn execute(&mut self, _: &[&str]) -> Option<serde_json::Value> {
        None
    }

    fn tighten(&mut self, _: i64) -> Option<i64> {
        None
    }

    /// Waiting closes the command's input, which ends it.
    fn release(self: Box<Self>) -> bool {
        self.child.wait_with_output().is_ok_and(|ending| ending.status.success())
    }
}
