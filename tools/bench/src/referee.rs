//! Sets clients against each other on a lock, and panics if two hold it at once.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use crate::mutex::Mutex;
use crate::stats;
use crate::step::LEASE_MS;

/// Time for the queue to form before grants count.
const WARM_UP: Duration = Duration::from_millis(100);

/// Servers count leases in whole milliseconds.
const CLOCK_TICK_MS: f64 = 1.0;

pub struct Outcome {
    pub grants_per_second: f64,
    /// Jain's index of the clients' grants.
    pub fairness: f64,
}

impl Outcome {
    fn of(grants_by_client: &[f64], window: Duration) -> Self {
        let grants_per_second = grants_by_client.iter().sum::<f64>() / window.as_secs_f64();
        Self { grants_per_second, fairness: stats::jain(grants_by_client) }
    }
}

/// A hold that a driver reports, in microseconds from the start of its round.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub client: usize,
    pub asked: f64,
    pub entered: f64,
    pub left: f64,
}

/// Two holds that overlap.
pub fn two_holders(holds: &[Hold]) -> Option<[Hold; 2]> {
    let mut holds = holds.to_vec();
    holds.sort_by(|one, other| one.entered.total_cmp(&other.entered).then(one.left.total_cmp(&other.left)));
    holds.windows(2).find(|pair| pair[1].entered < pair[0].left).map(|pair| [pair[0], pair[1]])
}

/// Judges a driver's round on one lock. Those who still waited at the end of `window` do not count.
pub fn judge(holds: &[Hold], clients: usize, window: Duration) -> Outcome {
    if let Some(both) = two_holders(holds) {
        panic!("two holders at once: {both:?}");
    }
    let mut grants = vec![0.0; clients];
    for hold in holds.iter().filter(|hold| hold.entered < window.as_micros() as f64) {
        grants[hold.client] += 1.0;
    }
    Outcome::of(&grants, window)
}

/// The state of one lock.
#[derive(Default)]
struct Referee {
    holder: Option<usize>,
    last_fence: Option<i64>,
}

impl Referee {
    fn enter(&mut self, client: usize, fence: Option<i64>) {
        if let Some(holder) = self.holder.replace(client) {
            panic!("two holders at once: clients {holder} and {client}");
        }
        if let (Some(last), Some(fence)) = (self.last_fence, fence) {
            assert!(fence > last, "the fence did not rise: {fence} came after {last}");
        }
        self.last_fence = fence;
    }
}

/// By client.
type Grants = RefCell<Vec<f64>>;

/// Every client of each lock acquires and releases as fast as it can, for `window`.
pub async fn contend<M: Mutex + 'static>(locks: Vec<Vec<M>>, window: Duration) -> Outcome {
    let grants = Rc::new(Grants::new(vec![0.0; locks.iter().map(Vec::len).sum()]));
    let mut tasks = JoinSet::new();
    for clients in locks {
        let referee = Rc::default();
        for mutex in clients {
            tasks.spawn_local(take_turns(tasks.len(), mutex, Rc::clone(&referee), grants.clone()));
        }
    }
    let outcome = tokio::select! {
        Some(Err(failure)) = tasks.join_next() => std::panic::resume_unwind(failure.into_panic()),
        outcome = count_grants(&grants, window) => outcome,
    };
    tasks.abort_all();
    while let Some(Err(ended)) = tasks.join_next().await {
        if let Ok(failure) = ended.try_into_panic() {
            std::panic::resume_unwind(failure);
        }
    }
    outcome
}

async fn take_turns(client: usize, mut mutex: impl Mutex, referee: Rc<RefCell<Referee>>, grants: Rc<Grants>) {
    loop {
        let fence = mutex.acquire(LEASE_MS).await;
        referee.borrow_mut().enter(client, fence);
        grants.borrow_mut()[client] += 1.0;
        // The hold lasts while every other client reads what has reached it. Otherwise no second grant could be seen.
        yield_now().await;
        referee.borrow_mut().holder = None;
        mutex.release().await;
    }
}

/// The window is drawn out if a busy machine made no grant in it.
async fn count_grants(grants: &Grants, window: Duration) -> Outcome {
    sleep(WARM_UP).await;
    let (before, start) = (grants.borrow().clone(), Instant::now());
    while *grants.borrow() == before {
        assert!(start.elapsed() < testkit::PATIENCE, "the lock is stuck");
        sleep(window).await;
    }
    let grants: Vec<_> = grants.borrow().iter().zip(before).map(|(now, before)| now - before).collect();
    Outcome::of(&grants, start.elapsed())
}

/// Milliseconds from the end of a lease that is never released until the waiter knows that it holds.
pub async fn take_over(holder: &mut impl Mutex, waiter: &mut impl Mutex, ttl_ms: u64) -> f64 {
    let sent = Instant::now();
    holder.acquire(ttl_ms).await;
    waiter.acquire(ttl_ms).await;
    let late_ms = stats::ms(sent.elapsed()) - ttl_ms as f64;
    assert!(late_ms > -CLOCK_TICK_MS, "two holders at once: a lease had {:.1} ms to run", -late_ms);
    late_ms
}
