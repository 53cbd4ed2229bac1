//! What a held lock costs in `used_memory`.

use std::time::{Duration, Instant};

use testkit::wait_until;

use crate::connection::Connection;
use crate::figure::number;
use crate::lab::{Lab, Side};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::step::{Step, TTL_MS, key, owner};

const OURS: &str = "redis-lock";
const STRING: &str = "a string with a TTL";

pub async fn measure(lab: &Lab, report: &mut Report) {
    let locks = lab.size(1_000_000, 1000);
    let rows = [
        (
            OURS,
            bytes_per_lock(lab, Side::Ours, locks, |key, owner, ttl_ms| Step::acquire(key, owner, ttl_ms, "")).await,
        ),
        (STRING, bytes_per_lock(lab, Side::Rival, locks, Step::set_nx).await),
    ];
    let title = format!("Memory with {} locks held", number(locks as f64, 0));
    let table = Table::new(title, &[("bytes a lock", 0)], rows.map(|(label, bytes)| (label, vec![bytes])));
    report.target("Memory for a held lock, to a string with a TTL", table.ratio(OURS, STRING, 0), AtMost(1.6), "x");
    report.tables.push(table);
}

async fn bytes_per_lock(lab: &Lab, side: Side, locks: usize, acquire: fn(&str, &str, u64) -> Step) -> f64 {
    let server = lab.start_for_filling(side);
    let (mut connection, mut observer) = (Connection::open(&server).await, server.client());
    let before = observer.info_number("used_memory");
    connection.pipeline((0..locks).map(|number| acquire(&key(number), &owner(), TTL_MS))).await;
    // A compaction has memory of its own while it runs.
    let mut last = (0, Instant::now());
    wait_until("the server is at rest", || {
        let size = observer.info_number("used_memory") >> 20;
        last = if size == last.0 { last } else { (size, Instant::now()) };
        last.1.elapsed() > Duration::from_millis(lab.size(2000, 0))
    });
    let used = observer.info_number("used_memory") - before;
    let keyspace = observer.info("db0").expect("keys");
    assert!(keyspace.contains(&format!(",expires={locks},")), "not every lock is held with a TTL: {keyspace}");
    used as f64 / locks as f64
}
