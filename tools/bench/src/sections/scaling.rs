//! Whether a command gets dearer as a lock's holders or waiters multiply.

use std::collections::VecDeque;

use testkit::Reply;

use crate::callgrind::Callgrind;
use crate::connection::Connection;
use crate::lab::{Lab, Side};
use crate::report::Bound::AtMost;
use crate::report::{Column, Report, Table};
use crate::step::{Step, TTL_MS, fresh_key, owner, raise_grace};

/// Instructions for each thing done.
type Costs = Vec<(&'static str, f64)>;

pub async fn measure(lab: &Lab, report: &mut Report) {
    let callgrind = Callgrind::start(lab, Side::Ours);
    raise_grace(&callgrind.server);

    let ([few, many], repeats) = lab.size(([10, 10_000], 300), ([2, 200], 10));
    let (few, many) = (with_holders(&callgrind, few, repeats).await, with_holders(&callgrind, many, repeats).await);
    let worst = few.iter().zip(&many).map(|(few, many)| many.1 / few.1).reduce(f64::max);
    report.target("Instructions with 1,000 times the holders, worst command", worst, AtMost(3.0), "x");
    report.tables.push(compare([("10 holders", 0), ("10,000 holders", 0)], few, many));

    let ([few, many], repeats) = lab.size(([100, 4000], 300), ([2, 20], 10));
    let (few, many) = (with_waiters(&callgrind, few, repeats).await, with_waiters(&callgrind, many, repeats).await);
    report.tables.push(compare([("100 waiters", 0), ("4,000 waiters", 0)], few, many));
}

fn compare(columns: [Column; 2], few: Costs, many: Costs) -> Table {
    let rows = few.iter().zip(&many).map(|(few, many)| (few.0, vec![few.1, many.1]));
    Table::new("Instructions on one lock", &columns, rows)
}

async fn with_holders(callgrind: &Callgrind, count: usize, repeats: usize) -> Costs {
    let (mut connection, mut other) =
        (Connection::open(&callgrind.server).await, Connection::open(&callgrind.server).await);
    let mut readers = Holders::fill(&mut connection, count, "SHARED".into()).await;
    let mut heavy = Holders::fill(&mut connection, count, format!("LIMIT {} WEIGHT 3", 3 * count)).await;
    let mut seated = Holders::fill(&mut connection, count, format!("LIMIT {count} SEATS")).await;

    let key = readers.key.clone();
    let check = |_| Step::positive(format!("LOCK.CHECK {key} {}", readers.any()));
    let renew = |repeat| Step::one(format!("LOCK.RENEW {key} {} {}", readers.any(), TTL_MS + 1 + repeat as u64));
    let why = |_| Step::error(Step::acquire(&key, &owner(), TTL_MS, "WHY").line, "LOCKBUSY held");
    let mut costs = Vec::new();
    for (name, steps) in [
        ("CHECK", Vec::from_iter((0..repeats).map(check))),
        ("RENEW", (0..repeats).map(renew).collect()),
        ("a refusal, with WHY", (0..repeats).map(why).collect()),
        ("RELEASE + ACQUIRE, SHARED", readers.changes(repeats)),
        ("RELEASE + ACQUIRE, with WEIGHT", heavy.changes(repeats)),
        ("RELEASE + ACQUIRE, with SEATS", seated.changes(repeats)),
    ] {
        let total = callgrind.count(&format!("{name} {count} holders"), connection.pipeline(steps)).await;
        costs.push((name, total / repeats as f64));
    }

    let conversions = async {
        for _ in 0..repeats {
            let convert = format!("LOCK.CONVERT {key} {}", readers.any());
            let wait = Step::exactly(format!("{convert} EXCLUSIVE WAIT {TTL_MS}"), Reply::Nil);
            connection.block_on(&wait).await;
            other.run(&Step::positive(format!("{convert} SHARED"))).await;
            wait.check(&connection.read().await);
        }
    };
    let total = callgrind.count(&format!("CONVERT {count} holders"), conversions).await;
    costs.push(("a CONVERT waits, and is withdrawn", total / repeats as f64));
    costs
}

/// One lock's holders. They are picked at random, since the oldest and the newest are the easiest to find.
struct Holders {
    key: String,
    options: String,
    owners: Vec<String>,
}

impl Holders {
    async fn fill(connection: &mut Connection, count: usize, options: String) -> Self {
        let holders = Self { key: fresh_key(), options, owners: (0..count).map(|_| owner()).collect() };
        connection.pipeline((0..count).map(|place| holders.acquire(place))).await;
        holders
    }

    fn acquire(&self, place: usize) -> Step {
        Step::acquire(&self.key, &self.owners[place], TTL_MS, &self.options)
    }

    fn any(&self) -> &str {
        &self.owners[fastrand::usize(..self.owners.len())]
    }

    /// A holder leaves and another comes, `repeats` times.
    fn changes(&mut self, repeats: usize) -> Vec<Step> {
        let change = |_| {
            let place = fastrand::usize(..self.owners.len());
            [Step::release(&self.key, &std::mem::replace(&mut self.owners[place], owner())), self.acquire(place)]
        };
        (0..repeats).flat_map(change).collect()
    }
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
