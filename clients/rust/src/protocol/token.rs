//! A hold on its way to another process, in any language.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use redis::Cmd;

use super::claim::{Claim, Terms};

pub struct Token {
    pub claim: Claim,
    /// An entry of the hold. Whoever releases it first has taken the hold over.
    pub ticket: String,
    pub fence: i64,
    pub seats: Vec<u32>,
}

impl Token {
    /// For the hold of that claim, whose limit a conversion may have changed.
    pub fn new(claim: &Claim, limit: u32, fence: i64, seats: &[u32]) -> Self {
        let terms = terms(claim.ttl(), limit, claim.terms.weight.unwrap_or(1), seats);
        let mut own = Claim::new(claim.keys.clone(), terms);
        own.owner = claim.owner.clone();
        Self { claim: own, ticket: uuid::Uuid::new_v4().to_string(), fence, seats: seats.into() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.trim().split('.').collect();
        let ["lock1", owner, ticket, fence, ttl_ms, limit, weight, seats, keys @ ..] = parts.as_slice() else {
            return None;
        };
        let seats: Vec<u32> = seats.split_terminator('-').map(|seat| seat.parse().ok()).collect::<Option<_>>()?;
        let keys: Vec<_> = keys.iter().map(|key| URL_SAFE_NO_PAD.decode(key).ok()).collect::<Option<_>>()?;
        let limit = if *limit == "0" { u32::MAX } else { limit.parse().ok()? };
        let mut claim =
            Claim::new(keys, terms(Duration::from_millis(ttl_ms.parse().ok()?), limit, weight.parse().ok()?, &seats));
        claim.owner = (*owner).into();
        let token = Self { claim, ticket: (*ticket).into(), fence: fence.parse().ok()?, seats };
        (!token.claim.keys.is_empty()).then_some(token)
    }

    /// Adds the ticket to the hold, and renews that.
    pub fn issue(&self) -> Cmd {
        self.claim.acquire().arg("ENTRY").arg(&self.ticket).clone()
    }

    /// Takes the ticket out of the hold.
    pub fn redeem(&self) -> Cmd {
        self.claim.release(false).arg("ENTRY").arg(&self.ticket).clone()
    }
}

fn terms(ttl: Duration, limit: u32, weight: u32, seats: &[u32]) -> Terms {
    let shared = limit == u32::MAX;
    let limit = (!shared).then_some(limit);
    Terms { ttl: Some(ttl), shared, limit, weight: Some(weight), seats: !seats.is_empty(), ..Terms::default() }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { claim, ticket, fence, seats } = self;
        let (ttl_ms, limit, weight) =
            (claim.ttl().as_millis(), claim.terms.limit.unwrap_or(0), claim.terms.weight.unwrap_or(1));
        let seats: Vec<_> = seats.iter().map(u32::to_string).collect();
        write!(f, "lock1.{}.{ticket}.{fence}.{ttl_ms}.{limit}.{weight}.{}", claim.owner, seats.join("-"))?;
        claim.keys.iter().try_for_each(|key| write!(f, ".{}", URL_SAFE_NO_PAD.encode(key)))
    }
}
