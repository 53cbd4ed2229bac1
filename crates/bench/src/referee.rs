//! Sets clients against each other on one lock, and panics if two hold it at once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use crate::mutex::Mutex;
use crate::stats;
use crate::step::TTL_MS;

/// Time for the queue to form before grants count.
const WARM_UP: Duration = Duration::from_millis(100);

/// Servers count leases in whole milliseconds.
const CLOCK_TICK_MS: f64 = 1.0;

pub struct Outcome {
    pub grants_per_second: f64,
    /// Jain's index of the clients' grants.
    pub fairness: f64,
    pub commands_per_grant: f64,
}

#[derive(Default)]
struct Referee {
    holder: Option<usize>,
    last_fence: Option<i64>,
    /// By client.
    grants: Vec<f64>,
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
        self.grants[client] += 1.0;
    }
}

/// Every client acquires and releases as fast as it can, for `window`.
pub async fn contend<M: Mutex + 'static>(clients: Vec<M>, window: Duration) -> Outcome {
    let referee = Rc::new(RefCell::new(Referee { grants: vec![0.0; clients.len()], ..Referee::default() }));
    let commands = Rc::new(Cell::new(0));
    let mut tasks = JoinSet::new();
    for (number, mutex) in clients.into_iter().enumerate() {
        tasks.spawn_local(take_turns(number, Counted { mutex, total: commands.clone() }, referee.clone()));
    }
    let (grants, elapsed) = tokio::select! {
        Some(Err(failure)) = tasks.join_next() => std::panic::resume_unwind(failure.into_panic()),
        counted = count_grants(&referee, window) => counted,
    };
    tasks.abort_all();
    while let Some(Err(ended)) = tasks.join_next().await {
        if let Ok(failure) = ended.try_into_panic() {
            std::panic::resume_unwind(failure);
        }
    }
    Outcome {
        grants_per_second: grants.iter().sum::<f64>() / elapsed.as_secs_f64(),
        fairness: stats::jain(&grants),
        commands_per_grant: commands.get() as f64 / referee.borrow().grants.iter().sum::<f64>(),
    }
}

/// Adds a client's commands to the total when its task is ended, in the middle of whatever wait.
struct Counted<M: Mutex> {
    mutex: M,
    total: Rc<Cell<u64>>,
}

impl<M: Mutex> Drop for Counted<M> {
    fn drop(&mut self) {
        self.total.update(|total| total + self.mutex.commands());
    }
}

async fn take_turns(number: usize, mut client: Counted<impl Mutex>, referee: Rc<RefCell<Referee>>) {
    loop {
        let fence = client.mutex.acquire(TTL_MS).await;
        referee.borrow_mut().enter(number, fence);
        // The hold lasts while every other client reads what has reached it. Otherwise no second grant could be seen.
        yield_now().await;
        referee.borrow_mut().holder = None;
        client.mutex.release().await;
    }
}

/// Each client's grants in one window, which is drawn out if a busy machine made none.
async fn count_grants(referee: &RefCell<Referee>, window: Duration) -> (Vec<f64>, Duration) {
    sleep(WARM_UP).await;
    let (before, start) = (referee.borrow().grants.clone(), Instant::now());
    while referee.borrow().grants == before {
        assert!(start.elapsed() < testkit::PATIENCE, "the lock is stuck");
        sleep(window).await;
    }
    (referee.borrow().grants.iter().zip(before).map(|(now, before)| now - before).collect(), start.elapsed())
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
