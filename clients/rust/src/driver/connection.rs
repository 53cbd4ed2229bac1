//! One connection to one server.

use std::slice;
use std::time::Duration;

use redis::{Cmd, ErrorKind, FromRedisValue, ProtocolVersion, RedisConnectionInfo, RedisError, Value, cmd};

use crate::protocol::failure::{Cause, Failure, Result, escape};
use crate::protocol::reply::{Fields, decode};
use crate::topology::target::{Address, Target};

/// What to tell somebody whose server lacks the module.
pub const HOW_TO_LOAD: &str = "add `loadmodule /usr/local/lib/redis-lock/libredis_lock.so` to redis.conf and restart, \
    or, where enable-module-command allows, run `MODULE LOAD` with that path (from the .deb it is in /usr/lib/redis-lock)";

/// Version 0.3.0, which has `FENCE`.
const OLDEST_MODULE: i64 = 300;

/// One connection to one server. It follows no redirection, and never sends again. Drop it after any failure but the
/// server's own error.
pub struct Connection {
    /// Where it leads.
    pub address: Address,
    /// `standalone`, `cluster` or `sentinel`.
    pub mode: String,
    /// Whether the server was a primary when the connection was made.
    pub is_primary: bool,
    /// Such as 300 for 0.3.0. `None` if the module is not loaded.
    pub module_version: Option<i64>,
    socket: redis::Connection,
    /// The limit on each reply.
    timeout: Duration,
}

impl Connection {
    pub(crate) fn to_node(target: &Target, address: &Address, timeout: Duration) -> Result<Self> {
        Self::open(target.way_to(address, false), address, &target.login, timeout)
    }

    pub(crate) fn open(
        way: redis::ConnectionInfo,
        address: &Address,
        login: &RedisConnectionInfo,
        timeout: Duration,
    ) -> Result<Self> {
        let socket = redis::Client::open(way).and_then(|client| client.get_connection_with_timeout(timeout));
        let socket = socket.map_err(|error| explain(address, &error).unsent())?;
        let (address, mode) = (address.clone(), String::new());
        let mut connection =
            Self { address, mode, is_primary: false, module_version: None, socket, timeout: Duration::ZERO };
        let hello = connection.set_timeout(timeout).and_then(|()| connection.greet(login));
        let hello = hello.map_err(|failure| connection.explain_hang_up(failure).unsent())?;
        if hello.bytes("server")?.starts_with(b"envoy") {
            let why = "shares connections between clients, so it cannot carry locks; use Envoy's tcp_proxy";
            let message = format!("{} is Envoy's redis_proxy, which {why}", connection.address);
            return Err(Failure::lasting(Cause::Settings, message));
        }
        connection.mode = hello.get("mode")?;
        connection.is_primary = hello.bytes("role")? == b"master";
        for module in hello.maps("modules")? {
            if module.bytes("name")? == b"lock" {
                connection.module_version = Some(module.get("ver")?);
            }
        }
        Ok(connection)
    }

    /// The redis crate's own login takes every error for a wrong password, even that of a server with no room.
    fn greet(&mut self, login: &RedisConnectionInfo) -> Result<Fields> {
        if let Some(password) = login.password() {
            match self.call::<()>(cmd("AUTH").arg(login.username()).arg(password)) {
                // The server's own words are left out: they may quote the password.
                Err(failure) if failure.reply.is_some() && !failure.is_transient() => {
                    let message = format!("{} refused the user name or password", self.address);
                    return Err(Failure::lasting(Cause::Denied, message));
                }
                outcome => outcome?,
            }
        }
        if login.db() != 0 {
            self.call::<()>(cmd("SELECT").arg(login.db()))?;
        }
        // HELLO is the one description of a server that no ACL withholds.
        self.call(cmd("HELLO").arg(if login.protocol() == ProtocolVersion::RESP2 { 2 } else { 3 }))
    }

    /// A server that dies at this moment looks the same as a proxy, so the failure stays one that may pass.
    fn explain_hang_up(&self, failure: Failure) -> Failure {
        let unreachable = format!("cannot reach {}: ", self.address);
        let Some(cause) = failure.message.strip_prefix(&unreachable).filter(|_| failure.is_stale()) else {
            return failure;
        };
        let hint = "a proxy does so if it has no server, or if, like twemproxy, it cannot carry locks";
        let message = format!("{} took the connection, and closed it unanswered ({cause}); {hint}", self.address);
        Failure { message, ..failure }
    }

    /// Fails if the server has no version of the module.
    pub fn require_module(&self) -> Result<()> {
        if self.module_version.is_some() {
            return Ok(());
        }
        let message = format!("the lock module is not loaded on {}: {HOW_TO_LOAD}", self.address);
        Err(Failure::lasting(Cause::NoModule, message))
    }

    /// Holding a lock takes more than looking at one.
    pub(crate) fn require_current_module(&self) -> Result<()> {
        self.require_module()?;
        if self.module_version >= Some(OLDEST_MODULE) {
            return Ok(());
        }
        let message = format!("the lock module on {} is older than this client, which needs 0.3.0", self.address);
        Err(Failure::lasting(Cause::NoModule, message))
    }

    /// Sends a command, and reads its reply as that type.
    pub fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let reply = self.pipeline(slice::from_ref(command))?.remove(0);
        self.accept(reply)
    }

    /// Sends all the commands, then reads all the replies, errors included.
    pub fn pipeline(&mut self, commands: &[Cmd]) -> Result<Vec<Value>> {
        let mut packed = Vec::new();
        for command in commands {
            command.write_packed_command(&mut packed);
        }
        let mut exchange = || {
            self.socket.send_packed_command(&packed)?;
            commands.iter().map(|_| self.socket.recv_response()).collect::<redis::RedisResult<_>>()
        };
        exchange().map_err(|error| explain(&self.address, &error))
    }

    /// Reads one of a pipeline's replies as that type, or as the server's error.
    pub fn accept<T: FromRedisValue>(&self, reply: Value) -> Result<T> {
        decode(accept(&self.address, reply)?)
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        // A small difference is not worth two system calls.
        if timeout.abs_diff(self.timeout) > self.timeout / 8 {
            let set = self.socket.set_write_timeout(Some(timeout)).and(self.socket.set_read_timeout(Some(timeout)));
            set.map_err(|error| explain(&self.address, &error).unsent())?;
            self.timeout = timeout;
        }
        Ok(())
    }

    /// Fails unless `wanted` replicas have this connection's last write within half its timeout.
    pub(crate) fn await_replicas(&mut self, wanted: u32) -> Result<()> {
        let confirmed: u32 = self.call(cmd("WAIT").arg(wanted).arg((self.timeout / 2).as_millis().max(1)))?;
        if confirmed >= wanted {
            return Ok(());
        }
        Err(Failure::silence(format!("only {confirmed} of {wanted} replicas confirmed the hold")))
    }
}

/// Turns the server's error into a failure.
pub(crate) fn accept(address: &Address, reply: Value) -> Result<Value> {
    match reply {
        Value::ServerError(error) => {
            Err(Failure::refusal(address, error.code(), error.details().unwrap_or_default().as_bytes()))
        }
        reply => Ok(reply),
    }
}

fn explain(address: &Address, error: &RedisError) -> Failure {
    let message = format!("cannot reach {address}: {}", escape(error.to_string()));
    if error.kind() == ErrorKind::InvalidClientConfig || message.contains("certificate") {
        Failure::lasting(Cause::Unreachable, message)
    } else if error.is_timeout() {
        Failure::silence(format!("{address} did not answer in time"))
    } else {
        Failure::broken(message)
    }
}
