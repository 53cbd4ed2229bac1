//! A real Prometheus with our rules, on a clock that runs twelve times as fast.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Port, project_root, wait_until};

use crate::support::{Exporter, Process, http_get};

/// The seconds that stand for a minute of the rules.
pub const MINUTE: u64 = 5;

pub struct Prometheus {
    _process: Process,
    _dir: TempDir,
    port: Port,
}

pub fn shipped(path: &str) -> String {
    fs::read_to_string(project_root().join("packaging").join(path)).unwrap()
}

impl Prometheus {
    /// Each exporter's series get its name as the label `case`.
    pub fn start<'a>(exporters: impl Iterator<Item = (&'a str, &'a Exporter)>) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
        let rules = (1..10).fold(shipped("prometheus/alerts.yml"), |rules, minutes| {
            let seconds = minutes * MINUTE;
            rules
                .replace(&format!("[{minutes}m]"), &format!("[{seconds}s]"))
                .replace(&format!("< {minutes} * 60"), &format!("< {seconds}"))
                .replace(&format!("for: {minutes}m"), &format!("for: {seconds}s"))
        });
        let target =
            |(case, exporter): (_, &Exporter)| json!({ "targets": [exporter.address], "labels": { "case": case } });
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{ "job_name": "redis-lock", "static_configs": Value::from_iter(exporters.map(target)) }],
        });
        fs::write(dir.path().join("alerts.yml"), rules).unwrap();
        fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
        let listen = format!("--web.listen-address=127.0.0.1:{}", port.number);
        let files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"];
        let process = Process::start(Command::new("prometheus").arg(listen).args(files).current_dir(&dir));
        let prometheus = Self { _process: process, _dir: dir, port };
        wait_until("Prometheus is ready", || prometheus.get("/-/ready").is_ok_and(|(head, _)| head.contains(" 200 ")));
        prometheus
    }

    fn get(&self, path: &str) -> std::io::Result<(String, String)> {
        http_get(&format!("127.0.0.1:{}", self.port.number), path)
    }

    /// The labels of each series in the result.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply: Value = self.get(&format!("/api/v1/query?query={encoded}")).unwrap().1.parse().unwrap();
        assert_eq!(reply["status"], "success", "{expression}: {reply}");
        reply["data"]["result"].as_array().unwrap().iter().map(|series| series["metric"].clone()).collect()
    }
}
