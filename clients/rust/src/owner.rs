//! A hold that another process took.

use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::driver::client::Client;
use crate::driver::runtime::finish;
use crate::protocol::claim::{Claim, Terms};
use crate::protocol::reply::decode;
use crate::protocol::resend::Lane;

/// Single commands on a hold, by the name of its owner. Nothing renews it in between.
pub struct Owner {
    pub(crate) client: Arc<Client>,
    pub(crate) keys: Vec<Vec<u8>>,
    pub(crate) name: String,
}

impl Owner {
    /// Makes the hold last at least `ttl` from now. False if it is gone or drained, or would pass its `max_hold`.
    pub fn renew(&self, ttl: Duration) -> Result<bool> {
        let claim = self.claim(Some(ttl));
        let mut wait = self.client.wait(claim.key(), Lane::Ordinary, Duration::ZERO);
        wait.is_confirmed = true;
        Ok(decode(finish(wait.send(&claim.renew()))?)?)
    }

    /// Asks the server whether the owner holds every key.
    pub fn is_held(&self) -> Result<bool> {
        for key in &self.keys {
            // It takes the releases' lane, since it does not wait for an outage to end.
            let mut wait = self.client.wait(key, Lane::Releases, Duration::ZERO);
            if decode::<u64>(finish(wait.send(redis::cmd("LOCK.CHECK").arg(key).arg(&self.name)))?)? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Ends the hold, and with `now` its `min_hold` too. False if the owner did not hold every key.
    ///
    /// It is never sent twice, since a resend could not tell a lost hold from one that the first send ended.
    pub fn release(&self, now: bool) -> Result<bool> {
        let claim = self.claim(None);
        let reply = finish(self.client.wait(claim.key(), Lane::Once, Duration::ZERO).send(&claim.release(now)))?;
        Ok(decode::<usize>(reply)? == claim.keys.len())
    }

    fn claim(&self, ttl: Option<Duration>) -> Claim {
        let mut claim = Claim::new(self.keys.clone(), Terms { ttl, ..Terms::default() });
        claim.owner = self.name.clone();
        claim
    }
}
