//! A connection that can send now and read later, as a waiter must.

use crate::{PATIENCE, Reply, wait_until};

pub struct Client {
    connection: redis::Connection,
    port: u16,
    id: i64,
}

impl Client {
    pub(crate) fn connect(port: u16, resp: u8) -> Self {
        let url = format!("redis://127.0.0.1:{port}/?protocol=resp{resp}");
        let connection = redis::Client::open(url).and_then(|client| client.get_connection_with_timeout(PATIENCE));
        let connection = connection.expect("the server takes connections");
        connection.set_read_timeout(Some(PATIENCE)).expect("a read timeout");
        let mut client = Self { connection, port, id: 0 };
        // A server that is running a busy script will not tell.
        if let Reply::Int(id) = client.call("CLIENT ID") {
            client.id = id;
        }
        client
    }

    /// The server's id for this connection.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Runs a command given as words separated by spaces.
    #[track_caller]
    pub fn call(&mut self, line: impl AsRef<str>) -> Reply {
        self.send(line);
        self.read()
    }

    #[track_caller]
    pub fn call_args(&mut self, args: &[impl AsRef<[u8]>]) -> Reply {
        self.send_args(args);
        self.read()
    }

    /// Runs a command that must answer `OK`.
    #[track_caller]
    pub fn ok(&mut self, line: impl AsRef<str>) {
        assert_eq!(self.call(&line), "OK", "{}", line.as_ref());
    }

    /// Sends all the commands, then reads all the replies.
    #[track_caller]
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = String>) -> Vec<Reply> {
        let packed: Vec<_> = lines.into_iter().map(|line| pack(&words(&line))).collect();
        self.connection.send_packed_command(&packed.concat()).expect("the commands are sent");
        packed.iter().map(|_| self.read()).collect()
    }

    /// Runs the commands between `MULTI` and `EXEC`, and gives their replies.
    #[track_caller]
    pub fn transaction(&mut self, lines: &[&str]) -> Vec<Reply> {
        let all = [&["MULTI"], lines, &["EXEC"]].concat();
        self.pipeline(all.into_iter().map(Into::into)).pop().expect("EXEC's reply").items().to_vec()
    }

    /// Runs a Lua script that declares no keys.
    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Reply {
        self.call_args(&["EVAL", script, "0"])
    }

    #[track_caller]
    pub fn send(&mut self, line: impl AsRef<str>) {
        self.send_args(&words(line.as_ref()));
    }

    #[track_caller]
    pub fn send_args(&mut self, args: &[impl AsRef<[u8]>]) {
        self.connection.send_packed_command(&pack(args)).expect("the command is sent");
    }

    /// Sends a command and returns once the server has blocked it, which fixes its place in a queue.
    #[track_caller]
    pub fn block_on(&mut self, line: impl AsRef<str>) {
        self.send(&line);
        let mut observer = Self::connect(self.port, 2);
        wait_until(&format!("`{}` blocks", line.as_ref()), || observer.sees_blocked(self));
    }

    #[track_caller]
    pub fn sees_blocked(&mut self, other: &Self) -> bool {
        self.call(format!("CLIENT LIST ID {}", other.id)).text().contains(" flags=b")
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("a reply")
    }

    /// The next reply, or why the connection gave none.
    pub fn try_read(&mut self) -> redis::RedisResult<Reply> {
        self.connection.recv_response().map(Reply::from)
    }

    /// A field of `INFO everything`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        let text = self.call("INFO everything").text();
        text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).map(str::to_owned)
    }

    #[track_caller]
    pub fn info_number(&mut self, field: &str) -> i64 {
        let Some(Ok(number)) = self.info(field).map(|text| text.parse()) else { panic!("INFO has no number {field}") };
        number
    }

    /// Waits until this replica has what `primary` has written so far. It only reads, so it works during a pause.
    #[track_caller]
    pub fn catch_up_with(&mut self, primary: &mut Self) {
        let offset = primary.info_number("master_repl_offset");
        wait_until("the replica catches up", || self.info_number("slave_repl_offset") >= offset);
    }

    /// The server's clock, in milliseconds since 1970.
    pub fn time_ms(&mut self) -> i64 {
        let time = self.call("TIME");
        let part = |i: usize| time.items()[i].text().parse::<i64>().expect("TIME gives numbers");
        part(0) * 1000 + part(1) / 1000
    }

    /// Returns once the server's clock has moved on by more than `ms`.
    pub fn let_pass(&mut self, ms: i64) {
        let end = self.time_ms() + ms;
        wait_until("the time has passed", || self.time_ms() > end);
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn pack(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut command = redis::Cmd::new();
    for arg in args {
        command.arg(arg.as_ref());
    }
    command.get_packed_command()
}
