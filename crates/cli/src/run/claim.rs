//! The hold that we ask for, and the commands that concern it.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use redis::Cmd;

use super::lease::Pace;
use crate::args;
use crate::failure::{Kind, Result};
use crate::output::escape;
use crate::server::Deployment;

const MAX_META_BYTES: usize = 1024;

pub struct Claim {
    /// Each once, in the order given.
    pub keys: Vec<Vec<u8>>,
    pub owner: String,
    pub ttl: Duration,
    pub wait: Duration,
    pub has_min_hold: bool,
    pub has_max_hold: bool,
    pub pace: Pace,
    replicas: u32,
    options: Vec<Vec<u8>>,
}

impl Claim {
    pub fn new(args: &args::Run) -> Result<Self> {
        if args.max_hold.is_some() && args.min_hold > args.max_hold {
            return Err(Kind::Usage.because("--max-hold must be at least --min-hold"));
        }
        let mut seen = std::collections::HashSet::new();
        let ttl = args.ttl.min(args.max_hold.unwrap_or(args.ttl));
        Ok(Self {
            keys: args.keys.iter().filter(|key| seen.insert(*key)).map(|key| key.as_bytes().into()).collect(),
            owner: uuid::Uuid::new_v4().to_string(),
            ttl,
            wait: args.wait,
            has_min_hold: args.min_hold.is_some_and(|time| !time.is_zero()),
            has_max_hold: args.max_hold.is_some(),
            pace: Pace::new(ttl),
            replicas: args.replicas,
            options: options(args),
        })
    }

    /// The keys, for a message.
    pub fn name(&self) -> String {
        self.keys.iter().map(escape).collect::<Vec<_>>().join(", ")
    }

    pub fn acquire(&self, wait: Duration) -> Cmd {
        let mut command = self.command("ACQUIRE");
        command.arg(self.ttl.as_millis()).arg("OWNER").arg(&self.owner);
        command.arg("WAIT").arg(wait.as_micros().div_ceil(1000)).arg(&self.options);
        command
    }

    pub fn renew(&self) -> Cmd {
        self.command("RENEW").arg(&self.owner).arg(self.ttl.as_millis()).clone()
    }

    pub fn release(&self) -> Cmd {
        self.command("RELEASE").arg(&self.owner).clone()
    }

    fn command(&self, verb: &str) -> Cmd {
        match self.keys.as_slice() {
            [key] => redis::cmd(&format!("LOCK.{verb}")).arg(key).clone(),
            keys => redis::cmd(&format!("LOCK.M{verb}")).arg(keys.len()).arg(keys).clone(),
        }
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
}

fn options(args: &args::Run) -> Vec<Vec<u8>> {
    let ms = |time: Option<Duration>| time.map(|time| time.as_millis()).filter(|ms| *ms > 0);
    let numbers =
        [("LIMIT", args.limit.map(u128::from)), ("MINHOLD", ms(args.min_hold)), ("MAXHOLD", ms(args.max_hold))];
    let mut options = vec!["META".into(), meta(args.command[0].as_bytes())];
    options.extend(args.shared.then(|| "SHARED".into()));
    for (name, number) in numbers {
        options.extend(number.into_iter().flat_map(|number| [name.into(), number.to_string().into()]));
    }
    options
}

/// The command's arguments stay out: they may be secret.
fn meta(program: &[u8]) -> Vec<u8> {
    let (system, pid) = (rustix::system::uname(), format!(" pid={} program=", std::process::id()));
    let mut meta = [b"host=", system.nodename().to_bytes(), pid.as_bytes(), program].concat();
    meta.truncate(MAX_META_BYTES);
    meta
}
