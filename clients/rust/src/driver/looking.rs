//! Looking at a lock, and waiting for a change in it, without joining its queue.

use std::time::Duration;

use super::client::Client;
use super::wait::{Approach, Wait};
use crate::error::Result;
use crate::protocol::info::{Info, Leader};
use crate::protocol::reply::{Fields, decode};
use crate::protocol::resend::Lane;

pub struct Watch<'a> {
    key: &'a [u8],
    wait: Wait<'a>,
}

impl<'a> Watch<'a> {
    /// `key` has its prefix.
    pub fn new(client: &'a Client, key: &'a [u8], time: Duration) -> Self {
        let mut wait = client.wait(key, Lane::Ordinary, time);
        wait.closing = Some(&client.closing);
        Self { key, wait }
    }

    pub async fn info(&mut self) -> Result<Option<Info>> {
        let mut count: u64 = 100;
        loop {
            self.wait.go_on()?;
            let reply = self.wait.send(redis::cmd("LOCK.INFO").arg(self.key).arg("COUNT").arg(count)).await;
            self.wait.go_on()?;
            let Some(fields) = decode::<Option<Fields>>(reply?)? else { return Ok(None) };
            let most = fields.get::<u64>("holds")?.max(fields.get("waiters")?);
            if most <= count {
                return Ok(Some(Info::read(&fields)?));
            }
            count = most * 2;
        }
    }

    pub async fn leader(&mut self, after: i64) -> Result<Option<Leader>> {
        loop {
            let holders = self.info().await?.map(|info| info.holders).unwrap_or_default();
            let leader = holders.into_iter().find(|it| it.fence > after && it.state != "minhold");
            if leader.is_some() || self.wait.is_over() {
                return Ok(leader.map(|it| Leader { meta: it.meta, fence: it.fence }));
            }
            self.comes_true(Some(("AFTER", after))).await?;
        }
    }

    pub async fn is_free(&mut self) -> Result<bool> {
        let holders = self.info().await?.map(|info| info.holders).unwrap_or_default();
        for holder in &holders {
            if !self.comes_true(Some(("ENDED", holder.fence))).await? {
                return Ok(false);
            }
        }
        // With nobody there, a plain wait sees out a grace, in which a hold that a failover has lost may still be running.
        Ok(!holders.is_empty() || self.comes_true(None).await?)
    }

    async fn comes_true(&mut self, condition: Option<(&'static str, i64)>) -> Result<bool> {
        let (key, mut approach) = (self.key, Approach::Try);
        let command = move |turn: Duration| {
            redis::cmd("LOCK.AWAIT").arg(key).arg(turn.as_micros().div_ceil(1000)).arg(condition).clone()
        };
        loop {
            let is_true = decode(self.wait.ask(approach, command).await?.reply)?;
            if is_true || self.wait.is_over() {
                return Ok(is_true);
            }
            approach = Approach::Queue;
        }
    }
}
