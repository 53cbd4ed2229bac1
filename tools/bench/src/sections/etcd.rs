//! Locks that outlive a node: three nodes under Sentinel, with the defaults and with confirmed grants, beside three nodes of etcd.

use std::time::Duration;

use crate::etcd::Etcd;
use crate::group::Group;
use crate::lab::Lab;
use crate::mutex::{Kind, Mutex};
use crate::referee::contend;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_of_each};
use crate::step::LEASE_MS;

const CLIENTS: usize = 64;
const SYNCED: &str = "appendonly yes\nappendfsync always\nauto-aof-rewrite-percentage 0";
const NAMES: [&str; 4] = ["redis-lock, the defaults", "redis-lock, confirmed", "redis-lock, confirmed, synced", "etcd"];

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (rounds, window) = lab.size((3, Duration::from_millis(750)), (1, Duration::from_millis(20)));
    let start = |config| Group::start(lab, config).watched(lab);
    let mut groups = [start(""), start("").confirming(), start(SYNCED).confirming()];
    let samples = interleave(rounds, &[0, 1, 2, 3], async |&at| match groups.get(at) {
        Some(group) => {
            group.round(at > 0, rates(window, async |n| Kind::Blocking.clients(group.primary(), n).await)).await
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
    let [defaults, confirmed, _, etcd] = NAMES;
    speed.headline("Three nodes, 64 keys: grants a second", 1, [defaults, etcd]);
    for (ours, set_up, least) in [(defaults, "The defaults", 15.0), (confirmed, "Confirmed grants", 10.0)] {
        for (column, (keys, _)) in columns.iter().enumerate() {
            let label = format!("{set_up}, 64 clients {keys}, to etcd");
            report.target(label, speed.ratio(ours, etcd, column), AtLeast(least), "x");
        }
    }

    // They run side by side, since each mostly waits for a lease or a grace.
    let (lease_ms, mut rival, [one, two, _]) = (lab.size(LEASE_MS, 2000), Etcd::start(), &mut groups);
    // Its start must be over before any primary is killed, or it would slow those failovers down.
    rival.leader().await;
    let times = tokio::join!(one.fail_over(lab, lease_ms), two.fail_over(lab, lease_ms), rival.fail_over(lease_ms));
    let columns = [("to a free lock", 0), ("to one whose holder died too", 0), ("to Sentinel's choice", 0)];
    let rows = [defaults, confirmed, etcd].into_iter().zip(<[_; 3]>::from(times));
    let mut failover = Table::new("From a killed leader, ms", &columns, rows);
    failover.headline("From a killed leader to a free lock: ms, less is better", 0, [defaults, etcd]);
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
