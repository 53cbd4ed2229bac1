//! Whether a command gets dearer as a lock's holders or waiters multiply.

use std::collections::VecDeque;

use testkit::Reply;

use crate::callgrind::Callgrind;
use crate::connection::Connection;
use crate::lab::{Lab, Side};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table, number};
use crate::step::{Step, TTL_MS, owner};

/// Instructions for each thing done.
type Costs = Vec<(&'static str, f64)>;

pub async fn measure(lab: &Lab, report: &mut Report) {
    let callgrind = Callgrind::start(lab, Side::Ours);

    let (counts, repeats) = lab.size(([10, 10_000], 1000), ([2, 200], 20));
    let few = with_holders(&callgrind, counts[0], repeats).await;
    compare(report, "holders", counts, few, with_holders(&callgrind, counts[1], repeats).await);

    let (counts, repeats) = lab.size(([100, 4000], 300), ([2, 20], 10));
    let few = with_waiters(&callgrind, counts[0], repeats).await;
    compare(report, "waiters", counts, few, with_waiters(&callgrind, counts[1], repeats).await);
}

fn compare(report: &mut Report, what: &str, counts: [usize; 2], few: Costs, many: Costs) {
    let worst = few.iter().zip(&many).map(|(few, many)| many.1 / few.1).reduce(f64::max);
    let label = format!("Instructions with {}x the {what}, worst command", counts[1] / counts[0]);
    report.target(label, worst, AtMost(3.0), "x");
    let title = format!("Instructions with {} / {} {what}", counts[0], number(counts[1] as f64, 0));
    let rows = few.iter().zip(&many).map(|(few, many)| (few.0, vec![few.1, many.1]));
    report.tables.push(Table::new(title, &[0, 0], rows));
}

async fn with_holders(callgrind: &Callgrind, count: usize, repeats: usize) -> Costs {
    let (key, mut connection) = (&format!("holders:{count}"), Connection::open(&callgrind.server).await);
    let acquire = |owner: &String| Step::acquire(key, owner, TTL_MS, "SHARED");
    let mut owners: Vec<_> = (0..count).map(|_| owner()).collect();
    connection.pipeline(owners.iter().map(acquire)).await;

    // Holders are picked at random, since the oldest and the newest are the easiest to find.
    let (mut checks, mut renewals, mut changes) = (Vec::new(), Vec::new(), Vec::new());
    for repeat in 1..=repeats as u64 {
        let owner = &owners[fastrand::usize(..count)];
        checks.push(Step::positive(format!("LOCK.CHECK {key} {owner}")));
        renewals.push(Step::one(format!("LOCK.RENEW {key} {owner} {}", TTL_MS + repeat)));
    }
    for _ in 0..repeats {
        let place = &mut owners[fastrand::usize(..count)];
        changes.extend([Step::release(key, &std::mem::replace(place, owner())), acquire(place)]);
    }
    let mut costs = Vec::new();
    for (name, steps) in [("CHECK", checks), ("RENEW", renewals), ("RELEASE + ACQUIRE", changes)] {
        let total = callgrind.count(&format!("{name} {count} holders"), connection.pipeline(steps)).await;
        costs.push((name, total / repeats as f64));
    }
    costs
}

async fn with_waiters(callgrind: &Callgrind, count: usize, repeats: usize) -> Costs {
    let mut queue = Queue {
        key: format!("waiters:{count}"),
        holder: (Connection::open(&callgrind.server).await, owner()),
        waiters: VecDeque::new(),
    };
    queue.holder.0.run(&Step::acquire(&queue.key, &queue.holder.1, TTL_MS, "")).await;
    for _ in 0..count {
        queue.join(Connection::open(&callgrind.server).await).await;
    }
    let mut costs = Vec::new();
    for (name, from_within) in [("hand over, and queue again", false), ("leave the queue, and queue again", true)] {
        let work = async {
            for _ in 0..repeats {
                let connection = if from_within { queue.leave().await } else { queue.hand_over().await };
                queue.join(connection).await;
            }
        };
        costs.push((name, callgrind.count(&format!("{name} {count} waiters"), work).await / repeats as f64));
    }
    costs
}

/// A mutex's clients with their owners, in the order that the server must keep.
struct Queue {
    key: String,
    holder: (Connection, String),
    waiters: VecDeque<(Connection, String)>,
}

impl Queue {
    async fn join(&mut self, mut connection: Connection) {
        let owner = owner();
        connection.block_on(&Step::queue(&self.key, &owner, TTL_MS, "")).await;
        self.waiters.push_back((connection, owner));
    }

    /// Gives the old holder's connection.
    async fn hand_over(&mut self) -> Connection {
        let next = self.waiters.pop_front().expect("a waiter");
        let (mut connection, owner) = std::mem::replace(&mut self.holder, next);
        connection.run(&Step::release(&self.key, &owner)).await;
        Step::queue(&self.key, &self.holder.1, TTL_MS, "").check(&self.holder.0.read().await);
        connection
    }

    /// Withdraws any one waiter's request, and gives its connection.
    async fn leave(&mut self) -> Connection {
        let (mut connection, owner) = self.waiters.remove(fastrand::usize(..self.waiters.len())).expect("a waiter");
        self.holder.0.run(&Step::exactly(Step::release(&self.key, &owner).line, Reply::Int(0))).await;
        Step::exactly("a withdrawn LOCK.ACQUIRE", Reply::Nil).check(&connection.read().await);
        connection
    }
}
