//! The rivals that are installed from a registry, and the programs in `rivals/` that drive them.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use testkit::{Server, project_root};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::lab::{Lab, Side};
use crate::referee::Hold;

/// How long after its end a round may still be serving those who wait.
const ROUND_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub enum Language {
    Java,
    Python,
    Node,
    Go,
}

/// Installs a rival if need be, and gives its versions.
pub fn install(name: &str) -> Result<String, String> {
    let script = project_root().join("tools/bench/rivals/install");
    let output = std::process::Command::new(&script).arg(name).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {script:?}: {error}"))?;
    let versions = String::from_utf8_lossy(&output.stdout);
    if output.status.success() { Ok(versions.trim().into()) } else { Err(format!("cannot install {name}\n{versions}")) }
}

pub fn installed(path: &str) -> PathBuf {
    project_root().join("target/rivals").join(path)
}

/// Left to tokio, a child would be reaped through a handler for SIGCHLD. That signal would then break the reads of
/// `testkit`, whose sockets have timeouts.
pub fn end(child: &mut Child) {
    if child.start_kill().is_ok() {
        while let Ok(None) = child.try_wait() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// One library's lock.
#[derive(Clone, Copy)]
pub struct Library {
    pub label: &'static str,
    /// As the driver knows it.
    pub lock: &'static str,
}

/// A process that uses a library, with a server of its own.
pub struct Driver {
    pub label: &'static str,
    child: Child,
    _server: Server,
}

impl Drop for Driver {
    fn drop(&mut self) {
        end(&mut self.child);
    }
}

impl Driver {
    pub fn start(lab: &Lab, language: Language, Library { label, lock }: Library) -> Self {
        let server = lab.builder(if label.starts_with("redis-lock") { Side::Ours } else { Side::Rival }).start();
        let mut command = Command::new(match language {
            Language::Java => "java".into(),
            Language::Python => installed("python/bin/python"),
            Language::Node => "node".into(),
            Language::Go => installed("go/driver"),
        });
        match language {
            Language::Java => command.args(["-cp", "classes:lib/*", "bench.Driver"]).current_dir(installed("java")),
            Language::Python => command
                .arg(project_root().join("tools/bench/rivals/python/driver.py"))
                .env("PYTHONPATH", project_root().join("clients/python/src")),
            Language::Node => command.arg(installed("node/driver.mjs")),
            Language::Go => &mut command,
        };
        command.args([lock, &server.port().to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {label}: {error}"));
        Self { label, child, _server: server }
    }

    /// Runs one task on each of `keys`. Gives at least one hold: a round in which a busy machine made none is repeated.
    pub async fn round(&mut self, keys: &[String], window: Duration) -> Vec<Hold> {
        let (request, mut answer) = (format!("{} {}\n", window.as_millis(), keys.join(" ")), String::new());
        let (Some(input), Some(output)) = (&mut self.child.stdin, &mut self.child.stdout) else { unreachable!() };
        while answer.trim().is_empty() {
            input.write_all(request.as_bytes()).await.expect("the driver reads");
            let mut reader = BufReader::new(&mut *output);
            let line = tokio::time::timeout(window + ROUND_LIMIT, reader.read_line(&mut answer)).await;
            let length = line.unwrap_or_else(|_| panic!("the driver of {} hangs", self.label)).expect("text");
            assert!(length > 0, "the driver of {} has exited", self.label);
        }
        let numbers: Vec<f64> = answer.split_whitespace().map(|word| word.parse().expect("a number")).collect();
        let hold = |&[task, asked, entered, left]: &[f64; 4]| Hold { client: task as usize, asked, entered, left };
        numbers.as_chunks().0.iter().map(hold).collect()
    }
}
