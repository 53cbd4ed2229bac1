//! Locks that outlive a node: confirmed grants on three nodes, beside three nodes of etcd.

use std::time::Duration;

use crate::etcd::Etcd;
use crate::group::Group;
use crate::lab::Lab;
use crate::mutex::{Kind, Mutex};
use crate::referee::contend;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_of_each};

const CLIENTS: usize = 64;
const SYNCED: &str = "appendonly yes\nappendfsync always\nauto-aof-rewrite-percentage 0";
const NAMES: [&str; 3] = ["redis-lock, no AOF", "redis-lock, appendfsync always", "etcd"];

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (rounds, window) = lab.size((3, Duration::from_millis(750)), (1, Duration::from_millis(20)));
    let groups = ["", SYNCED].map(|config| Group::start(lab, config).confirming());
    let samples = interleave(rounds, &[Some(&groups[0]), Some(&groups[1]), None], async |group| match group {
        Some(group) => {
            group.round(true, rates(window, async |n| Kind::Blocking.clients(group.primary(), n).await)).await
        }
        None => {
            // Waits that are abandoned together, as at the end of a round, can hang etcd's lock service for good.
            let etcd = Etcd::start();
            rates(window, async |count| etcd.clients(count).await).await
        }
    })
    .await;
    let columns = [("on one key", 0), ("on 64 keys", 0)];
    let rows = NAMES.into_iter().zip(samples.iter().map(|rounds| median_of_each(rounds)));
    let mut speed = Table::new("Three nodes, 64 clients: grants a second", &columns, rows);
    speed.headline("Three nodes, 64 keys: grants a second", 1, [NAMES[1], NAMES[2]]);
    for (ours, set_up) in [(NAMES[0], "no AOF"), (NAMES[1], "appendfsync always")] {
        for (column, (keys, _)) in columns.iter().enumerate() {
            let label = format!("Confirmed grants, {set_up}, 64 clients {keys}, to etcd");
            report.target(label, speed.ratio(ours, NAMES[2], column), AtLeast(10.0), "x");
        }
    }

    let mut times = Vec::new();
    for mut group in groups {
        times.push(group.fail_over(lab).await);
    }
    times.push(vec![Etcd::start().fail_over().await]);
    let columns = [("to the next grant", 0), ("to Sentinel's choice", 0)];
    let mut failover = Table::new("From a killed leader, ms", &columns, NAMES.into_iter().zip(times));
    failover.headline("From a killed leader to the next grant: ms, less is better", 0, [NAMES[1], NAMES[2]]);
    report.tables.extend([speed, failover]);
}

/// Grants a second on one key, and on a key each. `lock` connects so many clients to a new lock.
async fn rates<M: Mutex + 'static>(window: Duration, lock: impl AsyncFn(usize) -> Vec<M>) -> Vec<f64> {
    let mut rates = Vec::new();
    // The one key comes last, since it leaves waits behind.
    for keys in [CLIENTS, 1] {
        let mut locks = Vec::new();
        for _ in 0..keys {
            locks.push(lock(CLIENTS / keys).await);
        }
        rates.insert(0, contend(locks, window).await.grants_per_second);
    }
    rates
}
