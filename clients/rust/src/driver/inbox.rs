//! A node's inbox: one connection and one thread that receive the replies of any number of waits.
//!
//! It is opened by the first ticket, and closed after a second in which there was none.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use redis::{Cmd, Value};

use super::connection::Connection;
use super::pool::NodePool;
use super::single_flight::SingleFlight;
use crate::clock::Moment;
use crate::lock;
use crate::protocol::failure::{Failure, Result};
use crate::protocol::reply::decode;

/// Short enough that no proxy takes the connection for idle, and that a dead one is noticed.
const READ: Duration = Duration::from_secs(1);
const READ_PATIENCE: Duration = Duration::from_millis(2500);
const HURRIED_TICKS: u32 = 13;
const TICK: Duration = Duration::from_millis(100);

/// Gets the reply, and a failure if the inbox closes while its ticket lives. It must not block.
pub type Listener = Arc<dyn Fn(Result<Value>) + Send + Sync>;

/// A tag, a reply and an error.
type Letter = (u64, Value, Option<Vec<u8>>);

#[derive(Default)]
pub struct Inbox {
    open: Mutex<Option<Open>>,
    opening: SingleFlight,
}

struct Open {
    id: String,
    listeners: HashMap<u64, Listener>,
    next_tag: u64,
    /// How many reads have been answered, and the last one that was hurried.
    reads: u64,
    hurried: Option<u64>,
}

/// The right to one tag's reply. It keeps the inbox open, and with it any keep-alive binding.
pub struct Ticket {
    pool: Arc<NodePool>,
    id: String,
    tag: u64,
}

impl Inbox {
    pub fn is_open(&self) -> bool {
        lock(&self.open).is_some()
    }

    /// `None` if the inbox with that id has closed.
    fn with<T>(&self, id: &str, work: impl FnOnce(&mut Open) -> T) -> Option<T> {
        lock(&self.open).as_mut().filter(|open| open.id == id).map(work)
    }

    /// Tells the listeners of that inbox, or of whichever is open. Its thread ends after the read that it is in.
    pub fn close(&self, id: Option<&str>, why: &str) {
        let closed = lock(&self.open).take_if(|open| id.is_none_or(|id| id == open.id));
        for listener in closed.into_iter().flat_map(|open| open.listeners.into_values()) {
            listener(Err(Failure::broken(why)));
        }
    }
}

impl Ticket {
    pub fn new(pool: &Arc<NodePool>, listener: &Listener, patience: Duration) -> Result<Self> {
        let inbox = &pool.inbox;
        let register = || {
            let mut open = lock(&inbox.open);
            let open = open.as_mut()?;
            open.next_tag += 1;
            open.listeners.insert(open.next_tag, listener.clone());
            Some(Self { pool: pool.clone(), id: open.id.clone(), tag: open.next_tag })
        };
        let asked = Moment::now();
        if let Some(ticket) = register() {
            return Ok(ticket);
        }
        let opened = inbox.opening.run(asked, || open(pool, patience));
        opened.inspect_err(|_| pool.is_suspect.store(true, Relaxed))?;
        register().ok_or_else(|| closed(pool))
    }

    pub fn address(&self, command: &mut Cmd) {
        command.arg("REPLYTO").arg(&self.id).arg(self.tag);
    }

    /// False if the inbox has closed.
    pub fn hand_to(&self, listener: Listener) -> bool {
        self.pool.inbox.with(&self.id, |open| open.listeners.insert(self.tag, listener)).is_some()
    }

    /// Ends the keep-alive bindings. Holds that want theirs bind again.
    pub fn close_inbox(self) {
        self.pool.inbox.close(Some(&self.id), "a hold is left to lapse");
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool.inbox.with(&self.id, |open| open.listeners.remove(&self.tag));
    }
}

fn closed(pool: &NodePool) -> Failure {
    Failure::unreachable(format!("the inbox on {} has closed", pool.address))
}

fn open(pool: &Arc<NodePool>, patience: Duration) -> Result<()> {
    let mut connection = pool.connect(patience)?;
    connection.require_current_module()?;
    let (id, _) = read(pool, &mut connection, Duration::ZERO).map_err(Failure::unsent)?;
    connection.set_timeout(READ_PATIENCE)?;
    let mut slot = lock(&pool.inbox.open);
    let (pool, own_id) = (pool.clone(), id.clone());
    thread::Builder::new().name("leaselock-inbox".into()).spawn(move || {
        if let Err(failure) = deliver(&pool, connection, &own_id) {
            give_up(&pool, &own_id, &failure.message);
        }
    })?;
    *slot = Some(Open { id, listeners: HashMap::new(), next_tag: 0, reads: 0, hurried: None });
    Ok(())
}

fn give_up(pool: &NodePool, id: &str, why: &str) {
    pool.is_suspect.store(true, Relaxed);
    pool.drop_connections();
    pool.inbox.close(Some(id), why);
}

/// For a pending renewal that could not afford to wait until a dead connection is noticed as usual.
pub fn hurry(pool: &Arc<NodePool>, patience: Duration) {
    let mut open = lock(&pool.inbox.open);
    let Some(open) = open.as_mut().filter(|open| patience < READ_PATIENCE && open.hurried != Some(open.reads)) else {
        return;
    };
    let (pool, id, read) = (pool.clone(), open.id.clone(), open.reads);
    let watcher = thread::Builder::new().name("leaselock-inbox".into()).spawn(move || {
        // It counts turns of a timer, so that a pause of this process is not taken for a dead server.
        let is_silent = (0..HURRIED_TICKS).all(|_| {
            thread::sleep(TICK);
            pool.inbox.with(&id, |open| open.reads) == Some(read)
        });
        if is_silent {
            give_up(&pool, &id, &format!("{} did not answer in time", pool.address));
        }
    });
    open.hurried = watcher.is_ok().then_some(read);
}

fn read(pool: &NodePool, connection: &mut Connection, wait: Duration) -> Result<(String, Vec<Letter>)> {
    let sent = Moment::now();
    let reply = connection.pipeline(&[redis::cmd("LOCK.INBOX").arg(wait.as_millis()).clone()])?.remove(0);
    let (id, letters): (String, Vec<Value>) = decode(pool.accept(reply, sent)?)?;
    Ok((id, letters.into_iter().map(decode).collect::<Result<_>>()?))
}

fn deliver(pool: &NodePool, mut connection: Connection, id: &str) -> Result<()> {
    let inbox = &pool.inbox;
    while inbox.with(id, |_| ()).is_some() {
        let sent = Moment::now();
        let (current, letters) = read(pool, &mut connection, READ)?;
        if current != id {
            return Err(closed(pool));
        }
        inbox.with(id, |open| open.reads += 1);
        if letters.is_empty() {
            lock(&inbox.open).take_if(|open| open.id == id && open.listeners.is_empty());
        }
        for (tag, reply, error) in letters {
            let Some(listener) = inbox.with(id, |open| open.listeners.get(&tag).cloned()).flatten() else { continue };
            let Some(text) = error else {
                listener(Ok(reply));
                continue;
            };
            let mut parts = text.splitn(2, |byte| *byte == b' ');
            let code = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let failure = Failure::refusal(&pool.address, &code, parts.next().unwrap_or_default());
            listener(Err(failure.clone()));
            pool.heed(&failure, sent);
        }
    }
    Ok(())
}
