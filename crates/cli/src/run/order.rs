//! A claim as the command line makes it, and its steps on one connection.
//!
//! Unlike the library's `Locks`, these need no inbox, so that they work with version 0.1 of the module, and
//! for the ACL users that were made for it.

use std::ffi::OsString;
use std::ops::Deref;
use std::time::Duration;

use leaselock::claim::{Claim, Terms};

use super::args::Hold;
use super::lease::{Moment, Pace};
use super::nesting::outer_owners;
use crate::failure::{Kind, Result};
use crate::server::Deployment;

const MAX_META_BYTES: usize = 1024;

pub struct Order {
    claim: Claim,
    pub wait: Duration,
    /// The owners of the runs that we are inside, outermost first.
    pub holding: Vec<String>,
    replicas: u32,
}

pub enum Renewal {
    Until(Moment),
    /// The hold is still there, but drained or at its `MAXHOLD`.
    Capped,
    Gone,
}

impl Deref for Order {
    type Target = Claim;

    fn deref(&self) -> &Claim {
        &self.claim
    }
}

impl Order {
    pub fn new(args: &Hold, pid: u32, program: &[u8]) -> Result<Self> {
        if args.max_hold.is_some() && args.min_hold > args.max_hold {
            return Err(Kind::Usage.because("--max-hold must be at least --min-hold"));
        }
        if !args.shared && args.weight > Some(args.limit.unwrap_or(1)) {
            return Err(Kind::Usage.because("--weight needs a --limit that is at least as large"));
        }
        let terms = Terms {
            ttl: args.ttl,
            shared: args.shared,
            limit: args.limit,
            weight: args.weight,
            seats: args.seats,
            meta: Some(meta(pid, program)),
            min_hold: args.min_hold,
            max_hold: args.max_hold,
            ..Terms::default()
        };
        let claim = claim(&args.keys, terms)?;
        if args.seats && claim.keys.len() > 1 {
            return Err(Kind::Usage.because("--seats takes one key"));
        }
        let wait = if args.nonblock { Duration::ZERO } else { args.wait };
        Ok(Self { claim, wait, holding: outer_owners(), replicas: args.replicas })
    }

    /// For a hold that another process took.
    pub fn resume(keys: &[OsString], owner: &str, ttl: Option<Duration>, replicas: u32) -> Result<Self> {
        let mut claim = claim(keys, Terms { ttl, ..Terms::default() })?;
        claim.owner = owner.into();
        Ok(Self { claim, wait: Duration::ZERO, holding: Vec::new(), replicas })
    }

    pub fn pace(&self) -> Pace {
        Pace::new(self.ttl())
    }

    pub fn is_held(&self, deployment: &mut Deployment) -> Result<bool> {
        for key in &self.keys {
            if deployment.call::<i64>(redis::cmd("LOCK.CHECK").arg(key).arg(&self.owner))? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fails unless enough replicas have the grant or renewal that was just made.
    pub fn confirm(&self, deployment: &mut Deployment) -> Result<()> {
        let wanted = self.replicas;
        let confirmed = if wanted == 0 { 0 } else { deployment.replicas_with_last_write(wanted)? };
        if confirmed < wanted {
            return Err(Kind::Unreachable.because(format!("only {confirmed} of {wanted} replicas confirmed the hold")));
        }
        Ok(())
    }

    pub fn extend(&self, deployment: &mut Deployment) -> Result<Renewal> {
        deployment.follow_sentinel();
        let sent = Moment::now();
        if deployment.call(&self.renew())? {
            self.confirm(deployment)?;
            return Ok(Renewal::Until(sent + self.ttl()));
        }
        Ok(if self.is_held(deployment)? { Renewal::Capped } else { Renewal::Gone })
    }

    /// While a replica is away, a long lease is renewed for only one grace at a time, and only with `UPTO`.
    pub fn extend_as_far_as_possible(&self, deployment: &mut Deployment) -> Result<Renewal> {
        match self.extend(deployment) {
            Err(failure) if failure.detail_of("NOREPLICAS").is_some_and(|text| text.starts_with("a lease above")) => {
                let (sent, ms) = (Moment::now(), deployment.call::<u64>(self.renew().arg("UPTO"))?);
                self.confirm(deployment)?;
                Ok(if ms == 0 { Renewal::Gone } else { Renewal::Until(sent + Duration::from_millis(ms)) })
            }
            renewal => renewal,
        }
    }

    /// Releases, and gives the number of keys that were held. With `now` it gives up `--min-hold`, if the module can.
    pub fn give_back(&self, deployment: &mut Deployment, now: bool) -> Result<usize> {
        let now = now && self.terms.min_hold.is_some();
        match deployment.call(&self.release(now)) {
            Err(failure) if now && failure.kind == Kind::Refused => deployment.call(&self.release(false)),
            released => released,
        }
    }
}

fn claim(keys: &[OsString], terms: Terms) -> Result<Claim> {
    if keys.iter().any(|key| key.is_empty()) {
        return Err(Kind::Usage.because("the key is empty; is a variable not set?"));
    }
    Ok(Claim::new(keys.iter().map(|key| key.as_encoded_bytes().into()).collect(), terms))
}

/// The command's arguments stay out: they may be secret.
fn meta(pid: u32, program: &[u8]) -> Vec<u8> {
    let (system, pid) = (rustix::system::uname(), format!(" pid={pid} program="));
    let mut meta = [b"host=", system.nodename().to_bytes(), pid.as_bytes(), program].concat();
    meta.truncate(MAX_META_BYTES);
    meta
}
