//! One server process, with a folder and a port of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Client, Port, Reply, module_path, server_binary, wait_until};

const BASE_CONFIG: &str = "\
bind 127.0.0.1
save \"\"
enable-debug-command yes
enable-module-command yes
repl-diskless-sync-delay 0
";

/// Lines that a server, or valgrind around it, logs only when something is broken.
const ALARMS: [&str; 4] = ["internal error", "BUG REPORT START", "API misuse", "VALGRIND-ERROR"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub valkey: bool,
    pub major: u32,
    pub minor: u32,
}

impl Version {
    /// The version of `REDIS_SERVER`.
    pub fn current() -> Self {
        let output = Command::new(server_binary()).arg("--version").output();
        let text = String::from_utf8(output.expect("REDIS_SERVER or redis-server runs").stdout).expect("text");
        let number = text.split_once(" v=").expect("a version").1;
        let mut parts = number.split('.').map(|part| part.parse().expect("a version number"));
        let mut next = || parts.next().expect("a version number");
        Self { valkey: text.starts_with("Valkey"), major: next(), minor: next() }
    }

    /// Valkey began as Redis 7.2.
    pub fn has_redis(self, major: u32, minor: u32) -> bool {
        let own = if self.valkey { (7, 2) } else { (self.major, self.minor) };
        own >= (major, minor)
    }
}

#[derive(Clone)]
pub struct ServerBuilder {
    binary: PathBuf,
    config: String,
    env: Vec<(String, String)>,
    files: Vec<(String, Vec<u8>)>,
    wrapper: Vec<String>,
    module: bool,
    sentinel: bool,
    panics: bool,
}

impl ServerBuilder {
    /// Adds lines of redis.conf.
    pub fn config(mut self, lines: impl AsRef<str>) -> Self {
        self.config += &format!("{}\n", lines.as_ref());
        self
    }

    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = path.into();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Puts a file in the server's folder before it starts.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), content.into()));
        self
    }

    /// Runs the server under another command, given as words separated by spaces.
    pub fn wrapper(mut self, command: &str) -> Self {
        self.wrapper = command.split_whitespace().map(Into::into).collect();
        self
    }

    /// A panic in the log is then no fault.
    pub fn expect_panics(mut self) -> Self {
        self.panics = true;
        self
    }

    pub fn without_module(mut self) -> Self {
        self.module = false;
        self
    }

    /// Drops all configuration so far, which a server before 7.0 would refuse.
    pub fn bare(mut self) -> Self {
        self.config = "bind 127.0.0.1\n".into();
        self
    }

    /// Never wrapped: a Sentinel runs none of our code, and refuses to act when it is slowed down.
    pub(crate) fn sentinel(mut self) -> Self {
        self.sentinel = true;
        self.bare().without_module().wrapper("")
    }

    #[track_caller]
    pub fn start(self) -> Server {
        self.try_start().unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// The error is the log of a server that exited instead.
    pub fn try_start(self) -> Result<Server, String> {
        let (dir, port) = (TempDir::new().expect("a folder"), Port::reserve());
        let mut config = format!("port {}\n{}", port.number, self.config);
        if self.module {
            config += &format!("loadmodule {:?}\n", module_path());
        }
        for (name, content) in self.files.iter().chain([&("redis.conf".into(), config.into())]) {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
            fs::write(path, content).expect("the file is written");
        }
        let mut server = Server { builder: self, child: None, dir, port, spare_ports: Vec::new() };
        server.launch()?;
        Ok(server)
    }
}

const JOURNAL: &str = "redis-lock.journal";

/// Killed when dropped. A crash in its log then fails the test.
pub struct Server {
    builder: ServerBuilder,
    child: Option<Child>,
    dir: TempDir,
    port: Port,
    pub(crate) spare_ports: Vec<Port>,
}

impl Server {
    pub fn builder() -> ServerBuilder {
        let builder = ServerBuilder {
            binary: server_binary(),
            config: BASE_CONFIG.into(),
            env: Vec::new(),
            files: Vec::new(),
            wrapper: Vec::new(),
            module: true,
            sentinel: false,
            panics: false,
        };
        let setting = |name| std::env::var(name).unwrap_or_default();
        builder.config(setting("REDIS_SERVER_CONFIG")).wrapper(&setting("REDIS_SERVER_WRAPPER"))
    }

    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    #[track_caller]
    pub fn with(config: &str) -> Self {
        Self::builder().config(config).start()
    }

    /// It has a file where its journal's folder should be, and so refuses every lock.
    #[track_caller]
    pub fn without_room_for_a_journal() -> Self {
        Self::builder().file(JOURNAL, "").start()
    }

    /// Starts a replica of this server, and waits until the stream flows to it.
    pub fn replica(&self, config: &str) -> Self {
        let builder = Self::builder().binary(&self.builder.binary).config(config);
        let replica = builder.config(format!("replicaof 127.0.0.1 {}", self.port())).start();
        replica.wait_for_sync(self);
        replica
    }

    /// Waits until this replica has everything that `primary` has written so far.
    #[track_caller]
    pub fn wait_for_sync(&self, primary: &Self) {
        let (mut ours, mut theirs) = (self.client(), primary.client());
        wait_until("the replica is linked", || ours.info("master_link_status").as_deref() == Some("up"));
        // Traffic that changes no key proves that the stream flows after a full sync.
        theirs.call("PUBLISH testkit sync");
        ours.catch_up_with(&mut theirs);
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port(), 2)
    }

    pub fn resp3_client(&self) -> Client {
        Client::connect(self.port(), 3)
    }

    /// Runs one command on a connection of its own.
    #[track_caller]
    pub fn call(&self, line: impl AsRef<str>) -> Reply {
        self.client().call(line)
    }

    /// A new connection, blocked on this command.
    #[track_caller]
    pub fn blocked(&self, line: impl AsRef<str>) -> Client {
        let mut client = self.client();
        client.block_on(line);
        client
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn journal(&self) -> PathBuf {
        self.dir().join(JOURNAL)
    }

    /// Rewrites redis.conf, for the next start.
    pub fn edit_config(&self, edit: impl FnOnce(&str) -> String) {
        let path = self.dir().join("redis.conf");
        fs::write(&path, edit(&fs::read_to_string(&path).expect("a config file"))).expect("the file is written");
    }

    /// `None` once it has been killed or shut down.
    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// The log of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    /// A clean exit.
    pub fn shut_down(&mut self) {
        self.end(Signal::TERM);
    }

    /// Kills the server if it runs, once its AOF has every write, and starts it again on the same port and files.
    /// To kill it with no such wait, call `kill` first.
    #[track_caller]
    pub fn restart(&mut self) {
        self.try_restart().unwrap_or_else(|log| panic!("the server did not restart:\n{log}"));
    }

    /// The same for a server that loses its journal, and so has only the locks of its RDB or AOF.
    #[track_caller]
    pub fn restart_without_journal(&mut self) {
        self.stop_after_aof();
        if self.journal().exists() {
            fs::remove_dir_all(self.journal()).expect("the journal is removed");
        }
        self.restart();
    }

    /// Kills the server and starts it on a copy of its journal. To the module that is like a restart of the machine: it
    /// cannot know that the files have every record.
    pub fn lose_power(&mut self) {
        self.kill();
        if !self.journal().exists() {
            return self.restart();
        }
        let old = self.dir().join("old-journal");
        fs::rename(self.journal(), &old).and_then(|()| fs::create_dir(self.journal())).expect("a new folder");
        for file in fs::read_dir(&old).expect("a folder").flatten() {
            fs::copy(file.path(), self.journal().join(file.file_name())).expect("the file is copied");
        }
        fs::remove_dir_all(old).expect("the old files are removed");
        self.restart();
    }

    /// Kills the server, and starts it again on another port with the same files, as a pod comes back at a new address.
    pub fn restart_elsewhere(&mut self) {
        self.kill();
        self.port = Port::reserve();
        self.edit_config(|config| format!("{config}\nport {}\n", self.port()));
        self.restart();
    }

    /// The error is the log of a server that exited instead.
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.stop_after_aof();
        self.launch()
    }

    fn stop_after_aof(&mut self) {
        // Unless `appendfsync` is `always`, a reply can go out while its write still waits in memory.
        if self.child.is_some() && self.builder.config.contains("appendonly yes") {
            let mut client = self.client();
            wait_until("the AOF has every write", || client.info("aof_buffer_length").is_none_or(|bytes| bytes == "0"));
        }
        self.kill();
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        if let Some(child) = &self.child {
            kill_process(Pid::from_child(child), signal).expect("our own child takes signals");
        }
    }

    fn end(&mut self, signal: Signal) {
        self.signal(signal);
        self.thaw();
        if let Some(mut child) = self.child.take() {
            child.wait().expect("the server exits");
        }
    }

    fn launch(&mut self) -> Result<(), String> {
        let builder = &self.builder;
        let seen = self.log().len();
        let log = File::options().create(true).append(true).open(self.dir().join("log")).expect("a log");
        let mut words = builder.wrapper.iter().map(PathBuf::from).chain([builder.binary.clone()]);
        let child = Command::new(words.next().expect("a program"))
            .args(words)
            .arg(self.dir().join("redis.conf"))
            .args(builder.sentinel.then_some("--sentinel"))
            .envs(builder.env.iter().cloned())
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("a log"))
            .stdout(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?} ({error}); set REDIS_SERVER", builder.binary));
        let ready = if builder.sentinel { "+monitor" } else { "eady to accept connections" };
        // Ours from now on, so that a server that hangs while starting is killed too.
        self.child = Some(child);
        wait_until("the server starts or exits", || self.has_exited() || self.log()[seen..].contains(ready));
        if self.child.is_some() { Ok(()) } else { Err(self.log()) }
    }

    fn has_exited(&mut self) -> bool {
        self.child.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        self.child.is_none()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A wrapper such as valgrind reports on a clean exit only.
        if !self.builder.wrapper.is_empty() && !std::thread::panicking() {
            self.signal(Signal::TERM);
            self.thaw();
            let deadline = std::time::Instant::now() + crate::PATIENCE / 4;
            wait_until("the server exits", || self.has_exited() || std::time::Instant::now() > deadline);
        }
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- log of the server on port {} ---\n{log}", self.port());
        } else {
            let alarms = &ALARMS[usize::from(self.builder.panics)..];
            assert!(!alarms.iter().any(|alarm| log.contains(alarm)), "the server's log shows a fault:\n{log}");
        }
    }
}
