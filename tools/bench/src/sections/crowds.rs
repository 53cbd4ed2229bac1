//! Each client with very many holds to renew, and with very many callers at once, through its conformance driver.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::{Client, Server, project_root};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::figure::number;
use crate::lab::{Lab, Side};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::rivals::end;

/// Each with its driver, and the driver's argument.
const CLIENTS: [(&str, &str, &str); 8] = [
    ("Python, threads", "python/driver", "threads"),
    ("Python, asyncio", "python/driver", "asyncio"),
    ("Node, ioredis", "node/driver", "ioredis"),
    ("Node, node-redis", "node/driver", "redis"),
    ("Java", "java/driver", "newest"),
    ("Rust, blocking", "rust/driver", "driver"),
    ("Rust, tokio", "rust/driver", "async-driver"),
    ("Go", "go/driver", "plain"),
];

/// How many of the holds to keep are asked for at a time.
const BATCH: usize = 100;

struct Driver {
    child: Child,
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (holds, tasks) = (lab.size(100_000, 100), lab.size(20_000, 100));
    let mut rows = Vec::new();
    for (label, program, argument) in CLIENTS {
        // A smoke run does not wait for an optimised build.
        let profile = (program == "rust/driver").then(|| lab.size("release", "debug"));
        let arguments: Vec<_> = [argument].into_iter().chain(profile).collect();
        let server = lab.builder(Side::Ours).start();
        let mut driver = Driver::start(program, &arguments, &server).await;
        let (failures, seconds) = serve_at_once(&mut driver, tasks).await;
        let ttl = lab.size(Duration::from_secs(30), Duration::from_secs(3));
        let cores = keep_renewed(&mut driver, &server, holds, ttl).await;
        report.target(format!("{label}: cores to keep the holds renewed"), Some(cores), AtMost(0.25), "");
        report.target(format!("{label}: tasks that failed"), Some(failures as f64), AtMost(0.0), "");
        rows.push((label, vec![cores, failures as f64, seconds]));
    }
    let title = format!("{} holds of 30 s; {} tasks at once", number(holds as f64, 0), number(tasks as f64, 0));
    report.tables.push(Table::new(
        title,
        &[("cores to renew", 3), ("tasks that failed", 0), ("seconds for all", 1)],
        rows,
    ));
}

/// Each task takes a key of its own with no wait, so nothing is tried again. Gives the failures, and the seconds.
async fn serve_at_once(driver: &mut Driver, tasks: usize) -> (usize, f64) {
    let (names, start) = (Vec::from_iter((0..tasks).map(|number| format!("task-{number}"))), Instant::now());
    let refused = driver.ask_all(names.iter().map(|name| acquire(name, Duration::from_secs(30)))).await;
    let unreleased = driver.ask_all(names.iter().map(|name| json!({"op": "release", "hold": name}))).await;
    // The release of a hold that was refused fails too.
    (refused.max(unreleased), start.elapsed().as_secs_f64())
}

/// The share of a core that the client uses, over the time in which it renews each hold once.
async fn keep_renewed(driver: &mut Driver, server: &Server, holds: usize, ttl: Duration) -> f64 {
    let names = Vec::from_iter((0..holds).map(|number| format!("kept-{number}")));
    for batch in names.chunks(BATCH) {
        assert_eq!(driver.ask_all(batch.iter().map(|name| acquire(name, ttl))).await, 0, "a hold was refused");
    }
    let mut observer = server.client();
    let (before, cpu, start) = (renewals(&mut observer), driver.cpu_seconds(), Instant::now());
    while renewals(&mut observer) - before < holds as i64 || start.elapsed() < ttl / 3 {
        assert!(start.elapsed() < ttl, "the holds are not being renewed");
        tokio::time::sleep(ttl / 300).await;
    }
    let cores = (driver.cpu_seconds() - cpu) / start.elapsed().as_secs_f64();
    assert_eq!(observer.call("DBSIZE").int(), holds as i64, "holds were lost, or left behind");
    cores
}

fn renewals(observer: &mut Client) -> i64 {
    let stats = observer.call("INFO commandstats").text();
    let calls = stats.split_once("cmdstat_lock.renew:calls=").and_then(|(_, rest)| rest.split_once(','));
    calls.map_or(0, |(count, _)| count.parse().expect("a number"))
}

fn acquire(name: &str, ttl: Duration) -> Value {
    json!({"op": "acquire", "client": "main", "hold": name, "keys": [name], "ttl": ttl.as_millis(), "detached": true})
}

impl Drop for Driver {
    fn drop(&mut self) {
        end(&mut self.child);
    }
}

impl Driver {
    async fn start(program: &str, arguments: &[&str], server: &Server) -> Self {
        let mut command = Command::new(project_root().join("clients").join(program));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        let (requests, answers) = (child.stdin.take().expect("piped"), child.stdout.take().expect("piped"));
        let mut driver = Self { child, requests, answers: BufReader::new(answers).lines() };
        let connect = json!({
            "op": "connect", "client": "main", "mode": "standalone", "host": "127.0.0.1", "port": server.port(), "protocol": 2
        });
        assert_eq!(driver.ask_all([connect].into_iter()).await, 0, "{program} cannot connect");
        driver
    }

    /// Sends all the requests without waiting for an answer. Gives how many failed.
    async fn ask_all(&mut self, requests: impl ExactSizeIterator<Item = Value>) -> usize {
        let (count, mut lines) = (requests.len(), String::new());
        for (id, mut request) in requests.enumerate() {
            request["id"] = id.into();
            lines += &format!("{request}\n");
        }
        let count_failures = async {
            let mut failures = 0;
            for _ in 0..count {
                let line = self.answers.next_line().await.expect("text").expect("the driver has not exited");
                let answer: Value = serde_json::from_str(&line).expect("JSON");
                if answer["ok"].is_null() {
                    failures += 1;
                    if failures == 1 {
                        eprintln!("the first failure: {line}");
                    }
                }
            }
            failures
        };
        let (sent, failures) = tokio::join!(self.requests.write_all(lines.as_bytes()), count_failures);
        sent.expect("the driver reads");
        failures
    }

    /// The user and system time of all its threads.
    fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id().expect("it runs"))).expect("Linux");
        let fields = stat.rsplit_once(") ").expect("a name in brackets").1.split(' ');
        let ticks: f64 = fields.skip(11).take(2).map(|field| field.parse::<f64>().expect("a number")).sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }
}
