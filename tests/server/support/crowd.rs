//! Clients that take one lock in turn, on whichever of two servers is the primary, and count under it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use redis::{Connection, FromRedisValue};
use testkit::{PATIENCE, wait_until};

#[derive(Default)]
struct Shared {
    must_stop: AtomicBool,
    is_held: AtomicBool,
    last_fence: AtomicI64,
    grants: AtomicI64,
}

pub struct Crowd(Arc<Shared>, Vec<JoinHandle<()>>);

/// Sends each command until a primary answers it.
struct Seeker {
    ports: [u16; 2],
    connection: Option<Connection>,
}

impl Seeker {
    fn call<T: FromRedisValue>(&mut self, line: &str) -> T {
        let (start, mut command) = (Instant::now(), redis::Cmd::new());
        command.arg(Vec::from_iter(line.split(' ')));
        loop {
            let connect = || redis::Client::open(("127.0.0.1", self.ports[0]))?.get_connection();
            let sent =
                self.connection.take().map_or_else(connect, Ok).and_then(|mut it| Ok((command.query(&mut it)?, it)));
            match sent {
                Ok((reply, connection)) => {
                    self.connection = Some(connection);
                    return reply;
                }
                Err(error) => assert!(start.elapsed() < PATIENCE, "{line}: {error}"),
            }
            self.ports.reverse();
        }
    }
}

impl Shared {
    fn work(&self, name: usize, mut seeker: Seeker) {
        for round in (0..1_000_000).take_while(|_| !self.must_stop.load(SeqCst)) {
            let owner = format!("{name}-{round}");
            let (_, fence, _): (String, i64, i64) =
                seeker.call(&format!("LOCK.ACQUIRE crowded 30000 OWNER {owner} WAIT 60000"));
            assert!(!self.is_held.swap(true, SeqCst), "two owners");
            assert!(self.last_fence.swap(fence, SeqCst) < fence, "a fence fell");
            assert_eq!(seeker.call::<i64>(&format!("LOCK.RENEW crowded {owner} 30000")), 1, "the hold was lost");
            let count = self.grants.fetch_add(1, SeqCst) + 1;
            seeker.call::<()>(&format!("LOCK.EXEC crowded {owner} SET count {count}"));
            self.is_held.store(false, SeqCst);
            seeker.call::<()>(&format!("LOCK.RELEASE crowded {owner}"));
        }
    }
}

impl Crowd {
    pub fn start(ports: [u16; 2]) -> Self {
        let shared = Arc::<Shared>::default();
        let spawn = |name| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || shared.work(name, Seeker { ports, connection: None }))
        };
        Self(Arc::clone(&shared), (0..4).map(spawn).collect())
    }

    pub fn wait_for_grants(&self) {
        let before = self.0.grants.load(SeqCst);
        wait_until("the crowd gets grants", || self.0.grants.load(SeqCst) > before + 100);
    }

    /// Gives the number of grants, which is also the value of the key `count`. Fails if any client has seen a fault.
    pub fn stop(self) -> i64 {
        self.0.must_stop.store(true, SeqCst);
        self.1.into_iter().for_each(|thread| thread.join().unwrap());
        self.0.grants.load(SeqCst)
    }
}
