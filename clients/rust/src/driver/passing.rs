//! Passing a hold to another process.

use std::sync::Arc;
use std::time::Duration;

use super::client::{Client, Ending};
use super::grant::Grant;
use crate::protocol::claim::{Claim, Granted};
use crate::protocol::reply::decode;
use crate::protocol::resend::{Lane, SHORT_WAIT};
use crate::protocol::token::Token;
use crate::{Error, Hold, Loss, Moment, Result};

pub async fn hand_over(hold: &Hold) -> Result<String> {
    let (client, grant) = (&hold.client, &hold.grant);
    let token = {
        let tenure = &grant.state().tenure;
        if tenure.guards > 1 || grant.claim.terms.keepalive || !tenure.is_settled() {
            let why = "a hold that is re-entered, is being converted or has keep-alive cannot be handed over";
            return Err(Error::Other(why.into()));
        }
        Token::new(&grant.claim, tenure.limit, tenure.fence, &grant.seats)
    };
    let mut wait = client.wait(grant.claim.key(), Lane::Ordinary, SHORT_WAIT);
    wait.is_confirmed = true;
    let is_ours = match wait.send(&token.issue()).await {
        Err(failure) if failure.code() == Some("LOCKBUSY") => false,
        reply => Granted::read(reply?, Moment::now())?.fence == token.fence,
    };
    hold.end(if is_ours { Loss::HandedOver } else { Loss::Gone });
    let ending = grant.state().lease.ended.unwrap_or(Loss::Gone);
    if ending != Loss::HandedOver {
        // Under another fence, the server has taken this for a new request.
        give_back(client, grant.claim.clone());
        return Err(Error::Lost(ending));
    }
    client.forget(grant);
    if let Some(observation) = grant.state().observation.take() {
        observation.end(ending);
    }
    Ok(token.to_string())
}

pub async fn take_over(client: &Arc<Client>, text: &str) -> Result<Hold> {
    let token = Token::parse(text).ok_or_else(|| Error::Other("this is not a token from a hand-over".into()))?;
    let (_acquiring, redeem) = (client.begin_acquiring(), token.redeem());
    let Token { claim, fence, seats, .. } = token;
    let claim = Arc::new(claim);
    let mut wait = client.wait(claim.key(), Lane::Ordinary, SHORT_WAIT);
    wait.closing = Some(&client.closing);
    wait.go_on()?;
    if decode::<usize>(wait.send(&redeem).await?)? != claim.keys.len() {
        return Err(Error::Lost(Loss::Gone));
    }
    wait.is_confirmed = true;
    let sent = Moment::now();
    match wait.send(&claim.renew_up_to(Some(fence))).await.and_then(decode::<u64>) {
        Ok(0) => Err(Error::Lost(Loss::Gone)),
        Ok(ms) => {
            let granted = Granted { fence, lease_end: sent + Duration::from_millis(ms), seats };
            let grant = Arc::new(Grant::new(claim.clone(), granted, false, None));
            client.keep(&grant, None);
            Ok(Hold { client: client.clone(), grant })
        }
        Err(failure) => {
            // The ticket is used, so nobody else can take the hold over.
            give_back(client, claim.clone());
            Err(failure.into())
        }
    }
}

fn give_back(client: &Client, claim: Arc<Claim>) {
    let until = Moment::now() + claim.ttl();
    client.release_later(Ending { claim, skips_min_hold: false, until, has_stray: false, ticket: None });
}
