//! Which node serves a key, and getting a command there.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{Cmd, Value};

use super::inbox::{Listener, Ticket};
use super::locator::{Found, Locator};
use super::pool::{NodePool, Sending, talk};
use super::single_flight::SingleFlight;
use crate::clock::Moment;
use crate::lock;
use crate::protocol::failure::{Failure, Result};
use crate::protocol::resend::RETRY_PAUSE;
use crate::topology::slots::{MAX_REDIRECTS, SLOT_COUNT, redirection, slot};
use crate::topology::target::{Address, Target};

pub struct Router {
    pub timeout: Duration,
    pub target: Arc<Target>,
    locator: Mutex<Locator>,
    was_reached: AtomicBool,
    search: SingleFlight,
    map: Mutex<Map>,
}

#[derive(Default)]
struct Map {
    pools: HashMap<Address, Arc<NodePool>>,
    /// The primary, or in a cluster the node to ask about a slot that we do not know.
    home: Option<Arc<NodePool>>,
    /// Empty outside a cluster.
    slots: Vec<Option<Arc<NodePool>>>,
    /// There is one address, and nobody to ask for another.
    is_fixed: bool,
}

/// How the reply to a command comes back.
#[derive(Clone, Copy)]
pub enum Via<'a> {
    /// On one of the pool's connections.
    Pool,
    /// At once, or else as `PENDING` and then to the listener.
    Inbox(&'a Listener),
    /// On a connection that is opened for it, and that it may block for this long.
    OwnConnection(Duration),
}

impl Router {
    pub fn new(target: Target, timeout: Duration) -> Self {
        let target = Arc::new(target);
        let (was_reached, search, map) = Default::default();
        Self { timeout, locator: Mutex::new(Locator::new(target.clone())), target, was_reached, search, map }
    }

    /// Whether any server has ever answered.
    pub fn was_reached(&self) -> bool {
        self.was_reached.load(Relaxed)
    }

    pub fn with_locator<T>(&self, work: impl FnOnce(&mut Locator) -> T) -> T {
        let mut locator = lock(&self.locator);
        let outcome = work(&mut locator);
        self.was_reached.store(locator.was_reached, Relaxed);
        outcome
    }

    /// By what we know now. It never blocks.
    pub fn known(&self, key: &[u8]) -> Option<Arc<NodePool>> {
        let map = lock(&self.map);
        let of_slot = if map.slots.is_empty() { None } else { map.slots[slot(key)].clone() };
        of_slot.or_else(|| map.home.clone())
    }

    /// Has the next request for this key look for the primary first.
    pub fn doubt(&self, key: &[u8]) {
        if let Some(pool) = self.known(key) {
            pool.is_suspect.store(true, Relaxed);
        }
    }

    /// Looks for the primary again if there is reason to.
    pub fn find(&self, key: &[u8], patience: Duration) -> Result<Arc<NodePool>> {
        let is_trusted = |pool: &Arc<NodePool>| !pool.is_suspect.load(Relaxed) || lock(&self.map).is_fixed;
        if let Some(pool) = self.known(key).filter(is_trusted) {
            return Ok(pool);
        }
        let searched = self.search.run(Moment::now() - RETRY_PAUSE, || self.locate(patience));
        // The node may be well though its Sentinels are not.
        self.known(key).ok_or_else(|| searched.err().unwrap_or(Failure::unreachable("no node is known")))
    }

    fn locate(&self, patience: Duration) -> Result<()> {
        let Found { connection, members } = self.with_locator(|locator| locator.locate(patience))?;
        connection.require_module()?;
        let is_cluster = connection.mode == "cluster";
        let mut map = lock(&self.map);
        map.is_fixed = !is_cluster && self.target.sentinel.is_none();
        map.slots = vec![None; if is_cluster { SLOT_COUNT } else { 0 }];
        for member in members.unwrap_or_default().into_iter().filter(|member| member.is_serving) {
            let pool = self.pool(&mut map, &member.address);
            for range in member.slots {
                map.slots.get_mut(range).unwrap_or_default().fill(Some(pool.clone()));
            }
        }
        let home = self.pool(&mut map, &connection.address);
        home.adopt(connection);
        map.home = Some(home);
        map.pools.retain(|_, pool| Arc::strong_count(pool) > 1);
        Ok(())
    }

    fn pool(&self, map: &mut Map, address: &Address) -> Arc<NodePool> {
        let new = || Arc::new(NodePool::new(address.clone(), self.target.clone()));
        map.pools.entry(address.clone()).or_insert_with(new).clone()
    }

    /// Whether the reply is one that `send` would follow.
    pub fn is_redirection(&self, pool: &NodePool, reply: &Value) -> bool {
        redirection(&pool.address, reply).is_some() && !lock(&self.map).slots.is_empty()
    }

    /// Follows redirections, and never resends otherwise.
    pub fn send(&self, key: &[u8], command: &Cmd, sending: Sending, via: Via<'_>) -> Result<(Value, Option<Ticket>)> {
        let (mut pool, mut is_asking) = (self.find(key, sending.patience)?, false);
        for _ in 0..=MAX_REDIRECTS {
            let (mut command, mut ticket) = (command.clone(), None);
            if let Via::Inbox(listener) = via {
                ticket.insert(Ticket::new(&pool, listener, sending.patience)?).address(&mut command);
            }
            let commands = if is_asking { vec![redis::cmd("ASKING"), command] } else { vec![command] };
            let sent = Moment::now();
            let mut replies = match via {
                Via::OwnConnection(wait) => on_own_connection(&pool, &commands, sending, wait)?,
                _ => pool.exchange(&commands, sending)?,
            };
            let reply = replies.pop().expect("a reply for each command");
            let Some(to) = redirection(&pool.address, &reply).filter(|_| self.is_redirection(&pool, &reply)) else {
                return Ok((pool.accept(reply, sent)?, ticket));
            };
            let mut map = lock(&self.map);
            pool = self.pool(&mut map, &to.address);
            is_asking = to.is_ask;
            if !to.is_ask
                && let Some(owner) = map.slots.get_mut(slot(key))
            {
                *owner = Some(pool.clone());
            }
        }
        Err(Failure::unreachable("the cluster's nodes disagree on who serves the key"))
    }

    /// The connections are opened again on demand.
    pub fn disconnect(&self) {
        let pools: Vec<_> = lock(&self.map).pools.values().cloned().collect();
        for pool in pools {
            pool.disconnect("the client is closed");
        }
        if let Ok(mut locator) = self.locator.try_lock() {
            locator.disconnect();
        }
    }
}

fn on_own_connection(pool: &NodePool, commands: &[Cmd], sending: Sending, wait: Duration) -> Result<Vec<Value>> {
    let exchange = || {
        let mut connection = pool.connect(sending.patience)?;
        connection.set_timeout(wait + sending.patience)?;
        let replies = talk(&mut connection, commands, Sending { replicas: 0, ..sending })?;
        if sending.replicas > 0 && matches!(replies.last(), Some(Value::Array(_))) {
            connection.set_timeout(sending.patience)?;
            connection.await_replicas(sending.replicas)?;
        }
        Ok(replies)
    };
    exchange().inspect_err(|_| pool.is_suspect.store(true, Relaxed))
}
