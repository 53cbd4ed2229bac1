//! From a command's arguments to a typed request. Where there is a `MANY`, it picks the multi-key form.

mod args;
mod plain;

use std::slice;

pub use args::{Args, quoted};
use args::{choose, syntax};
pub use plain::PlainAcquire;

use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::fences::Fence;
use crate::request::{Acquire, Incident, Keys, Renew, Request, Until};
use crate::settings::{MAX_ENTRY_BYTES, MAX_SEATS, MAX_TEXT_BYTES, MAX_WAITED_KEY_BYTES};
use crate::value::{Cause, Limit};

pub type Parser = fn(Args<'_>) -> Result<Request, Error>;

/// The parser of each command that makes one request, by the name after `LOCK.`.
pub const PARSERS: [(&str, Parser); 16] = [
    ("ACQUIRE", acquire::<false>),
    ("MACQUIRE", acquire::<true>),
    ("RENEW", renew::<false>),
    ("MRENEW", renew::<true>),
    ("RELEASE", release::<false>),
    ("MRELEASE", release::<true>),
    ("CHECK", check),
    ("CONVERT", convert),
    ("AWAIT", await_change),
    ("INFO", info),
    ("BREAK", break_holds),
    ("LOG", log),
    ("TOP", top),
    ("INBOX", inbox),
    ("RESUME", resume),
    ("REPORT", report),
];

pub fn acquire<const MANY: bool>(mut args: Args<'_>) -> Result<Request, Error> {
    #[rustfmt::skip]
    const OPTIONS: [&str; 17] = [
        "OWNER", "WAIT", "META", "WHY", "REPLYTO", "SHARED", "LIMIT", "WEIGHT", "SEATS", "ENTRY", "MINHOLD", "MAXHOLD",
        "KEEPALIVE", "LEGACY", "HEAL", "NX", "HOLDING",
    ];
    let mut request = Acquire::new(args.keys(MANY)?, args.time("ttl", 1)?);
    let mut limit = None;
    while let Some(name) = args.option(&OPTIONS)? {
        match name {
            "OWNER" => request.owner = Some(args.owner(name)?),
            "WAIT" => request.wait = args.time(name, 0)?,
            "META" => request.meta = args.text(name, 0..=MAX_TEXT_BYTES)?,
            "ENTRY" => request.entry = args.text(name, 0..=MAX_ENTRY_BYTES)?,
            "MINHOLD" => request.min_hold = args.time(name, 0)?,
            "MAXHOLD" => request.max_hold = Some(args.time(name, 1)?),
            "KEEPALIVE" => request.keepalive = true,
            "LEGACY" => request.legacy = true,
            "HEAL" => request.heal = Some(args.time(name, 1)?),
            "WEIGHT" => request.weight = args.weight()?,
            "SEATS" => request.seats = true,
            "WHY" => request.why = true,
            "NX" => request.nx = true,
            "HOLDING" => request.holding = args.holding()?,
            "REPLYTO" => request.reply_to = Some(args.reply_to()?),
            _ => choose(&mut limit, args.limit(name)?, "SHARED and LIMIT")?,
        }
    }
    request.limit = limit.unwrap_or(Limit::EXCLUSIVE);
    let conflict = match request.max_hold {
        Some(max_hold) if max_hold < request.ttl => "MAXHOLD must be at least ttl",
        Some(max_hold) if max_hold < request.min_hold => "MAXHOLD must be at least MINHOLD",
        None if request.keepalive => "KEEPALIVE needs MAXHOLD",
        _ if request.heal.is_some() && !request.legacy => "HEAL needs LEGACY",
        _ if !request.limit.tolerates(request.weight.into()) => "WEIGHT must be at most LIMIT, which is 1 by default",
        _ if request.seats && MANY => "SEATS is for one key: use LOCK.ACQUIRE",
        _ if request.seats && limit.and_then(Limit::number).is_none() => "SEATS needs LIMIT",
        _ if request.seats && request.weight > MAX_SEATS => &format!("with SEATS, WEIGHT must be at most {MAX_SEATS}"),
        _ => {
            let is_remembered = request.wait > 0 || request.keepalive || request.reply_to.is_some();
            return check_keys(&request.keys, is_remembered).map(|()| Request::Acquire(request));
        }
    };
    Err(Error::Syntax(conflict.into()))
}

/// `remembered` is for a request whose keys a timer will have to look up, in a slice of time that they must fit.
fn check_keys(keys: &[Key], remembered: bool) -> Result<(), Error> {
    match keys.iter().map(|key| key.name.len()).sum::<usize>() {
        length if remembered && length > MAX_WAITED_KEY_BYTES => Err(syntax(format_args!(
            "the keys of a wait, a KEEPALIVE or a REPLYTO must be at most {MAX_WAITED_KEY_BYTES} bytes long in all, not {length}"
        ))),
        _ => Ok(()),
    }
}

pub fn renew<const MANY: bool>(mut args: Args<'_>) -> Result<Request, Error> {
    let (keys, owner, ttl) = (args.keys(MANY)?, args.owner("owner")?, args.time("ttl", 1)?);
    let mut request =
        Renew { keys, owner, ttl, keepalive: false, exact: false, upto: false, fence: None, reply_to: None };
    while let Some(name) = args.option(&["KEEPALIVE", "EXACT", "UPTO", "FENCE", "REPLYTO"])? {
        match name {
            "KEEPALIVE" => request.keepalive = true,
            "EXACT" => request.exact = true,
            "UPTO" => request.upto = true,
            "FENCE" => request.fence = Some(args.fence(name, 1)?),
            _ => request.reply_to = Some(args.reply_to()?),
        }
    }
    check_keys(&request.keys, request.keepalive || request.reply_to.is_some())?;
    Ok(Request::Renew(request))
}

pub fn release<const MANY: bool>(mut args: Args<'_>) -> Result<Request, Error> {
    let (keys, owner, mut entry, mut now) = (args.keys(MANY)?, args.owner("owner")?, None, false);
    while let Some(name) = args.option(&["ENTRY", "NOW"])? {
        match name {
            "ENTRY" => entry = Some(args.text(name, 0..=MAX_ENTRY_BYTES)?),
            _ => now = true,
        }
    }
    Ok(Request::Release { keys, owner, entry, now })
}

pub fn check(mut args: Args<'_>) -> Result<Request, Error> {
    let (key, owner, mut fence) = (args.key()?, args.owner("owner")?, None);
    while let Some(name) = args.option(&["FENCE"])? {
        fence = Some(args.fence(name, 1)?);
    }
    Ok(Request::Check { key, owner, fence })
}

pub fn convert(mut args: Args<'_>) -> Result<Request, Error> {
    const CHOICES: &str = "EXCLUSIVE, SHARED and LIMIT";
    let (mut request, mut limit) = (Acquire::new(args.keys(false)?, 0), None);
    request.owner = Some(args.owner("owner")?);
    while let Some(name) = args.option(&["EXCLUSIVE", "SHARED", "LIMIT", "WAIT", "HOLDING", "REPLYTO"])? {
        match name {
            "WAIT" => request.wait = args.time(name, 0)?,
            "HOLDING" => request.holding = args.holding()?,
            "REPLYTO" => request.reply_to = Some(args.reply_to()?),
            _ => choose(&mut limit, args.limit(name)?, CHOICES)?,
        }
    }
    request.limit = limit.ok_or_else(|| syntax(format_args!("give one of {CHOICES}")))?;
    check_keys(&request.keys, request.wait > 0 || request.reply_to.is_some())?;
    Ok(Request::Convert(request))
}

pub fn await_change(mut args: Args<'_>) -> Result<Request, Error> {
    const CHOICES: &str = "ENDED and AFTER";
    let (key, wait, mut until, mut reply_to) = (args.key()?, args.time("ms", 0)?, None, None);
    while let Some(name) = args.option(&["ENDED", "AFTER", "REPLYTO"])? {
        match name {
            "ENDED" => choose(&mut until, Until::Ended(args.fence(name, 0)?), CHOICES)?,
            "AFTER" => choose(&mut until, Until::After(args.fence(name, 0)?), CHOICES)?,
            _ => reply_to = Some(args.reply_to()?),
        }
    }
    check_keys(slice::from_ref(&key), wait > 0 || reply_to.is_some())?;
    Ok(Request::Await { key, wait, until: until.unwrap_or(Until::PresentHoldsEnd), reply_to })
}

pub fn info(mut args: Args<'_>) -> Result<Request, Error> {
    let (key, mut count) = (args.key()?, 100);
    while args.option(&["COUNT"])?.is_some() {
        count = args.count()?;
    }
    Ok(Request::Info { key, count })
}

pub fn break_holds(mut args: Args<'_>) -> Result<Request, Error> {
    const CHOICES: &str = "FENCE and ALL";
    let (key, mut target, mut drain, mut reason) = (args.key()?, None, false, Bytes::EMPTY);
    while let Some(name) = args.option(&["FENCE", "ALL", "DRAIN", "REASON"])? {
        match name {
            "FENCE" => choose(&mut target, Some(args.fence(name, 1)?), CHOICES)?,
            "ALL" => choose(&mut target, None, CHOICES)?,
            "DRAIN" => drain = true,
            _ => reason = args.text(name, 0..=MAX_TEXT_BYTES)?,
        }
    }
    let fence = target.ok_or_else(|| syntax(format_args!("give one of {CHOICES}")))?;
    Ok(Request::Break { key, fence, drain, reason })
}

pub fn log(mut args: Args<'_>) -> Result<Request, Error> {
    let (mut count, mut pattern) = (10, None);
    while let Some(name) = args.option(&["COUNT", "MATCH"])? {
        match name {
            "COUNT" => count = args.count()?,
            _ => pattern = Some(args.text(name, 0..=MAX_TEXT_BYTES)?),
        }
    }
    Ok(Request::Log { count, pattern })
}

pub fn top(mut args: Args<'_>) -> Result<Request, Error> {
    let (mut count, mut reset) = (10, false);
    while let Some(name) = args.option(&["COUNT", "RESET"])? {
        match name {
            "COUNT" => count = args.count()?,
            _ => reset = true,
        }
    }
    Ok(Request::Top { count, reset })
}

pub fn inbox(mut args: Args<'_>) -> Result<Request, Error> {
    let wait = args.time("ms", 0)?;
    args.end()?;
    Ok(Request::Inbox { wait })
}

pub fn resume(mut args: Args<'_>) -> Result<Request, Error> {
    args.end()?;
    Ok(Request::Resume)
}

pub fn report(mut args: Args<'_>) -> Result<Request, Error> {
    const CHOICES: &str = "KILLED and SKIPPED";
    let (mut incident, mut cause) = (Incident::new(args.key()?, args.owner("owner")?, Cause::Killed), None);
    while let Some(name) = args.option(&["KILLED", "SKIPPED", "FENCE", "META", "REASON"])? {
        match name {
            "KILLED" => choose(&mut cause, Cause::Killed, CHOICES)?,
            "SKIPPED" => choose(&mut cause, Cause::Skipped, CHOICES)?,
            "FENCE" => incident.fence = args.fence(name, 1)?,
            "META" => incident.meta = args.text(name, 0..=MAX_TEXT_BYTES)?,
            _ => incident.reason = args.text(name, 0..=MAX_TEXT_BYTES)?,
        }
    }
    incident.cause = cause.ok_or_else(|| syntax(format_args!("give one of {CHOICES}")))?;
    Ok(Request::Report(Box::new(incident)))
}

/// `LOCK.EXEC`: a guard, a command, and perhaps a release.
pub struct Exec {
    key: Key,
    owner: Bytes,
    fence: Option<Fence>,
    releases: bool,
    /// Among the arguments.
    pub command_start: usize,
}

impl Exec {
    /// Lock commands are refused, since nesting could overflow the stack.
    pub fn parse(mut args: Args<'_>) -> Result<Self, Error> {
        const OPTIONS: [&str; 2] = ["FENCE", "RELEASE"];
        let count = args.rest().len();
        let (key, owner, mut fence, mut releases) = (args.key()?, args.owner("owner")?, None, false);
        let is_option = |word: &&[u8]| OPTIONS.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()));
        while args.rest().first().is_some_and(is_option) {
            match args.option(&OPTIONS)? {
                Some(name @ "FENCE") => fence = Some(args.fence(name, 1)?),
                _ => releases = true,
            }
        }
        match args.rest().first() {
            None => Err(syntax(format_args!("LOCK.EXEC needs a command to run"))),
            Some(name) if name.get(..5).is_some_and(|prefix| prefix.eq_ignore_ascii_case(b"LOCK.")) => {
                Err(syntax(format_args!("LOCK.EXEC cannot run the lock command {}", quoted(name))))
            }
            Some(_) => Ok(Self { key, owner, fence, releases, command_start: count - args.rest().len() }),
        }
    }

    pub fn guard(&self) -> Request {
        Request::Guard { key: self.key.clone(), owner: self.owner.clone(), fence: self.fence }
    }

    pub fn release(self) -> Option<Request> {
        self.releases.then(|| Request::Release {
            keys: Keys::from_buf([self.key]),
            owner: self.owner,
            entry: None,
            now: false,
        })
    }
}
