//! A package, through the driver that clients/conformance/README.md describes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Ask, Grant, Holder, Refusal, Work};
use crate::history::SHARED;

/// No request of ours waits for more than a few seconds, and a guarded write is retried for at most 30.
const ANSWER_PATIENCE: Duration = Duration::from_secs(90);

/// The callers that wait for an answer, by the id of their request. It is `None` once the driver has exited.
type Callers = Mutex<Option<HashMap<u64, mpsc::Sender<Value>>>>;

pub struct Driver {
    name: String,
    child: Option<Child>,
    requests: Mutex<Box<dyn Write + Send>>,
    callers: Arc<Callers>,
    last_id: AtomicU64,
}

struct DriverWork<'a> {
    driver: &'a Driver,
    hold: String,
    /// The driver has a thread for it.
    has_caller: bool,
}

impl Drop for DriverWork<'_> {
    fn drop(&mut self) {
        if self.has_caller && !thread::panicking() {
            self.driver.call(json!({"op": "forget", "hold": self.hold})).expect("the driver knows the hold");
        }
    }
}

impl Driver {
    pub fn spawn(command: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("exec {command}")).current_dir(testkit::project_root());
        // A client warns of each release that a fault holds up, which would bury the run's own report.
        let folder = testkit::project_root().join("target/chaos");
        let log = fs::create_dir_all(&folder)
            .and_then(|()| File::options().create(true).append(true).open(folder.join("drivers.log")));
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.expect("target/ is writable"));
        let mut child = shell.spawn().expect("sh runs");
        let mut driver = Self::over(command, child.stdin.take().expect("piped"), child.stdout.take().expect("piped"));
        driver.child = Some(child);
        driver
    }

    /// For a driver that is no process of its own.
    pub fn over(name: &str, requests: impl Write + Send + 'static, answers: impl Read + Send + 'static) -> Self {
        let callers = Arc::new(Mutex::new(Some(HashMap::new())));
        let waiting = callers.clone();
        thread::spawn(move || hand_out(answers, &waiting));
        let requests: Box<dyn Write + Send> = Box::new(requests);
        Self { name: name.into(), child: None, requests: requests.into(), callers, last_id: AtomicU64::new(0) }
    }

    pub fn connect(self, mode: &str, port: u16) -> Self {
        let mut request =
            json!({"op": "connect", "client": "main", "mode": mode, "host": "127.0.0.1", "port": port, "protocol": 2});
        if mode == "sentinel" {
            request["service"] = testkit::Sentinel::SERVICE.into();
        }
        self.call(request).unwrap_or_else(|error| panic!("{} cannot connect: {error}", self.name));
        self
    }

    /// Gives the answer's `ok`, or its `error`.
    fn call(&self, mut request: Value) -> Result<Value, Value> {
        let (id, (sender, answers)) = (self.last_id.fetch_add(1, Relaxed), mpsc::channel());
        request["id"] = id.into();
        if let Some(callers) = &mut *self.callers.lock().expect("nothing panics under this lock") {
            callers.insert(id, sender);
        }
        let line = format!("{request}\n");
        let sent = self.requests.lock().expect("nothing panics under this lock").write_all(line.as_bytes());
        let answer = sent.ok().and_then(|()| answers.recv_timeout(ANSWER_PATIENCE).ok());
        let mut answer = answer.unwrap_or_else(|| panic!("{} has exited or hangs, after {request}", self.name));
        match answer["error"].take() {
            Value::Null => Ok(answer["ok"].take()),
            error => Err(error),
        }
    }
}

fn hand_out(answers: impl Read, callers: &Callers) {
    for line in BufReader::new(answers).lines().map_while(Result::ok) {
        let Ok(answer) = serde_json::from_str::<Value>(&line) else { break };
        let mut callers = callers.lock().expect("nothing panics under this lock");
        if let Some(caller) = callers.as_mut().and_then(|callers| callers.remove(&answer["id"].as_u64()?)) {
            let _ = caller.send(answer);
        }
    }
    *callers.lock().expect("nothing panics under this lock") = None;
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Holder for Driver {
    fn name(&self) -> &str {
        &self.name
    }

    fn acquire(&self, ask: &Ask) -> Result<(Grant, Box<dyn Work + '_>), Refusal> {
        let number = self.last_id.fetch_add(1, Relaxed);
        // A hold that belongs to its caller takes other code than one that anybody may release.
        let work = DriverWork {
            driver: self,
            hold: format!("hold-{number}"),
            has_caller: ask.limit == SHARED || number.is_multiple_of(4),
        };
        let mut request = json!({"op": "acquire", "client": "main", "hold": work.hold, "keys": ask.keys, "ttl": ask.ttl_ms, "wait": ask.wait_ms});
        request["detached"] = (!work.has_caller).into();
        match ask.limit {
            1 => {}
            SHARED => request["shared"] = true.into(),
            limit => {
                request["limit"] = limit.into();
                request["weight"] = ask.weight.into();
                request["seats"] = ask.seats.into();
            }
        }
        let granted = self
            .call(request)
            .map_err(|error| if error["reason"] == "held" { Refusal::Held } else { Refusal::Other })?;
        let grant = Grant {
            owner: granted["owner"].as_str().expect("an owner").into(),
            fence: granted["fence"].as_i64().expect("a fence"),
            seats: granted["seats"].as_array().into_iter().flatten().filter_map(Value::as_i64).collect(),
        };
        Ok((grant, Box::new(work)))
    }

    fn notice_ms(&self, ttl_ms: i64) -> i64 {
        ttl_ms / 5
    }

    fn pace(&self) -> (usize, Duration) {
        (3, Duration::from_millis(5))
    }

    fn freeze(&self, time: Duration) -> bool {
        let Some(child) = &self.child else { return false };
        kill_process(Pid::from_child(child), Signal::STOP).expect("our own child takes signals");
        thread::sleep(time);
        kill_process(Pid::from_child(child), Signal::CONT).expect("our own child takes signals");
        true
    }
}

impl Work for DriverWork<'_> {
    fn check(&mut self) -> bool {
        self.driver.call(json!({"op": "check", "hold": self.hold})).is_ok()
    }

    fn execute(&mut self, words: &[&str]) -> Option<Value> {
        let mut answer = self.driver.call(json!({"op": "execute", "hold": self.hold, "command": words})).ok()?;
        Some(answer["reply"].take())
    }

    fn tighten(&mut self, wait_ms: i64) -> Option<i64> {
        self.driver.call(json!({"op": "convert", "hold": self.hold, "limit": 1, "wait": wait_ms})).ok()?["fence"]
            .as_i64()
    }

    fn release(self: Box<Self>) -> bool {
        self.driver.call(json!({"op": "release", "hold": self.hold})).is_ok()
    }
}
