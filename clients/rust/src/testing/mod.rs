//! Locks for unit tests: the real client, on a model of the server in memory.

mod model;
mod request;

use std::sync::{Arc, Mutex};

use redis::{Cmd, RedisResult, Value};

use crate::protocol::failure::{self, Failure};
use crate::{Config, Moment, lock};
use model::Model;
use request::Request;

type OnExecute = dyn Fn(&Cmd) -> RedisResult<Value> + Send + Sync;

/// It has every kind of lock, with fair waits, and needs no server. Its clones are the same fake.
#[derive(Clone)]
pub struct FakeLocks {
    model: Arc<Mutex<Model>>,
    writes: Arc<Mutex<Vec<Vec<String>>>>,
    on_execute: Arc<OnExecute>,
}

/// A guarded write is recorded, and gives `OK`.
impl Default for FakeLocks {
    fn default() -> Self {
        Self::executing(|_| Ok(Value::Okay))
    }
}

impl FakeLocks {
    /// `on_execute` runs each guarded write whose hold is intact.
    pub fn executing(on_execute: impl Fn(&Cmd) -> RedisResult<Value> + Send + Sync + 'static) -> Self {
        Self { model: Arc::default(), writes: Arc::default(), on_execute: Arc::new(on_execute) }
    }

    /// Each client that is built from one fake sees the same locks, as processes on one server would.
    pub fn config(&self) -> Config {
        let (mut config, fake) = (Config::from_url("redis://fake").expect("the URL is well formed"), self.clone());
        config.manner.stand_in = Some(Arc::new(move |command| fake.answer(command)));
        config
    }

    /// Ends every hold of `key`, with its prefix, as a fault would. A holder finds out at its next guarded write, renewal
    /// or release.
    pub fn lose(&self, key: impl AsRef<[u8]>) {
        lock(&self.model).lose(key.as_ref());
    }

    /// The guarded writes that have run.
    pub fn writes(&self) -> Vec<Vec<String>> {
        lock(&self.writes).clone()
    }

    fn answer(&self, command: &Cmd) -> failure::Result<Value> {
        let request = Request::parse(command);
        let refusal = |error: String| {
            let (code, detail) = error.split_once(' ').unwrap_or((&error, ""));
            Failure::refusal("the fake", code, detail.as_bytes())
        };
        let reply = lock(&self.model).run(&request, Moment::now().ns as i64 / 1_000_000).map_err(refusal)?;
        if request.verb != "EXEC" {
            return Ok(reply);
        }
        lock(&self.writes).push(request.write.iter().map(|word| String::from_utf8_lossy(word).into()).collect());
        (self.on_execute)(Cmd::new().arg(&request.write)).map_err(|error| refusal(format!("ERR {error}")))
    }
}
