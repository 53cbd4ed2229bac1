//! What a section runs in: one server binary, one size of load, one client thread.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use testkit::{Server, ServerBuilder};

use crate::lua;
use crate::step::raise_grace;

/// Far more than any section takes on a busy machine; a reply that never comes ends the run here.
const SECTION_LIMIT: Duration = Duration::from_secs(900);

/// Rivals run on servers without the module, or they would pay for its listening to keyspace events.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Ours,
    Rival,
}

/// One for each side.
pub struct Sides<T>([T; 2]);

impl<T> Sides<T> {
    pub fn new(make: impl FnMut(Side) -> T) -> Self {
        Self([Side::Ours, Side::Rival].map(make))
    }

    pub fn of(&self, side: Side) -> &T {
        &self.0[side as usize]
    }
}

pub struct Lab {
    /// Such as `Redis 8.8.0`.
    pub name: String,
    pub allocator: String,
    /// Where callgrind's files are kept.
    pub keep: Option<PathBuf>,
    pub binary: PathBuf,
    smoke: bool,
}

impl Lab {
    pub fn new(binary: PathBuf, smoke: bool, keep: Option<PathBuf>) -> Result<Self, String> {
        let banner = version_of(&binary)?;
        let word = |prefix: &str| {
            let found = banner.split(' ').find_map(|word| word.strip_prefix(prefix));
            found.ok_or_else(|| format!("{binary:?} is not a Redis or Valkey server"))
        };
        let (name, allocator) = (format!("{} {}", word("")?, word("v=")?), word("malloc=")?.to_owned());
        Ok(Self { name, allocator, keep, binary, smoke })
    }

    pub fn builder(&self, side: Side) -> ServerBuilder {
        let builder = Server::builder().binary(&self.binary);
        if side == Side::Ours { builder } else { builder.without_module() }
    }

    pub fn start(&self, side: Side, config: &str) -> Server {
        let server = self.builder(side).config(config).start();
        lua::load(&server);
        server
    }

    /// One on which holds of `TTL_MS` do not wait for the disk.
    pub fn start_for_filling(&self, side: Side) -> Server {
        let server = self.start(side, "");
        if side == Side::Ours {
            raise_grace(&server);
        }
        server
    }

    /// How much to do: the first in a real run, the second in a smoke run.
    pub fn size<T>(&self, full: T, smoke: T) -> T {
        if self.smoke { smoke } else { full }
    }
}

pub fn version_of(program: &Path) -> Result<String, String> {
    let output = Command::new(program).arg("--version").output();
    let output = output.map_err(|error| format!("cannot run {program:?}: {error}"))?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Runs every client on this one thread, which leaves the other core to the server.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let bounded = async { tokio::time::timeout(SECTION_LIMIT, work).await };
    tokio::task::LocalSet::new().block_on(&runtime, bounded).expect("the server answers")
}
