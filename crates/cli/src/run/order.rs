//! The hold that the command line asks for, as a request to the client library.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use leaselock::{Locks, Request};

use super::args::Hold;
use super::lease::Pace;
use super::nesting::outer_owners;
use crate::connection::Connection;
use crate::failure::{Kind, Result};
use crate::output::escape;

pub const DEFAULT_TTL: Duration = Duration::from_secs(30);

/// The most that the server takes as a `META` or a `REASON`.
pub const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Order {
    pub locks: Locks,
    /// Every term is set but the wait.
    pub request: Request,
    pub keys: Vec<Vec<u8>>,
    pub meta: Vec<u8>,
    pub wait: Duration,
    pub ttl: Duration,
    pub pace: Pace,
    /// How long to go on trying to release.
    pub patience: Duration,
    pub is_exclusive: bool,
    pub has_max_hold: bool,
}

impl Order {
    pub fn new(connection: &Connection, args: &Hold, pid: u32, program: &[u8]) -> Result<Self> {
        let (locks, keys) = (locks(connection, args.replicas)?, keys(&args.keys)?);
        if args.max_hold.is_some() && args.min_hold > args.max_hold {
            return Err(Kind::Usage.because("--max-hold must be at least --min-hold"));
        }
        if !args.shared && args.weight > Some(args.limit.unwrap_or(1)) {
            return Err(Kind::Usage.because("--weight needs a --limit that is at least as large"));
        }
        if args.seats && keys.len() > 1 {
            return Err(Kind::Usage.because("--seats takes one key"));
        }
        let ttl = args.ttl.unwrap_or(DEFAULT_TTL).min(args.max_hold.unwrap_or(Duration::MAX));
        let pace = Pace::new(ttl);
        let request = locks.lock_all(&keys).ttl(ttl).renew_every(pace.renewal).inside(outer_owners());
        let meta = meta(args.meta.as_deref(), pid, program);
        Ok(Self {
            request: with_terms(request.meta(meta.clone()), args),
            locks,
            keys,
            meta,
            wait: if args.nonblock { Duration::ZERO } else { args.wait },
            ttl,
            pace,
            patience: connection.timeout.min(ttl),
            is_exclusive: !args.shared && args.limit.is_none_or(|limit| limit == 1),
            has_max_hold: args.max_hold.is_some(),
        })
    }
}

fn with_terms(mut request: Request, args: &Hold) -> Request {
    if args.shared {
        request = request.shared();
    }
    if args.seats {
        request = request.seats();
    }
    if let Some(limit) = args.limit {
        request = request.limit(limit);
    }
    if let Some(weight) = args.weight {
        request = request.weight(weight);
    }
    if let Some(time) = args.min_hold {
        request = request.min_hold(time);
    }
    if let Some(time) = args.max_hold {
        request = request.max_hold(time);
    }
    request
}

/// The documented ACL user for jobs may not send `LOCK.INBOX`, and one hold has no need of it.
pub fn locks(connection: &Connection, replicas: u32) -> Result<Locks> {
    let config = connection.config()?.without_inbox().replicas(replicas).retry_for(connection.timeout);
    // Such a release follows a request that failed, whose own error is the one to report. The lease bounds the harm.
    Ok(config.on_release_error(|_, _| {}).build()?)
}

/// Each key once, in the order given.
pub fn keys(words: &[OsString]) -> Result<Vec<Vec<u8>>> {
    if words.iter().any(|word| word.is_empty()) {
        return Err(Kind::Usage.because("the key is empty; is a variable not set?"));
    }
    let mut seen = std::collections::HashSet::new();
    Ok(words.iter().filter(|word| seen.insert(*word)).map(|word| word.as_encoded_bytes().into()).collect())
}

/// The keys, for a message.
pub fn name(keys: &[Vec<u8>]) -> String {
    keys.iter().map(escape).collect::<Vec<_>>().join(", ")
}

/// The command's arguments stay out, since they may be secret.
fn meta(label: Option<&OsStr>, pid: u32, program: &[u8]) -> Vec<u8> {
    let (system, pid) = (rustix::system::uname(), format!(" pid={pid} program="));
    let label = label.map_or(Vec::new(), |text| [text.as_encoded_bytes(), b" "].concat());
    let mut meta = [&label[..], b"host=", system.nodename().to_bytes(), pid.as_bytes(), program].concat();
    meta.truncate(MAX_TEXT_BYTES);
    meta
}
