//! What the journal costs where a user can feel it: long leases, compacting, and a restart.

use std::cell::Cell;
use std::time::{Duration, Instant};

use testkit::Server;
use tokio::task::JoinSet;

use super::pauses::longest_pause_ms;
use crate::connection::Connection;
use crate::figure::number;
use crate::lab::{Lab, Side};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_of_each, ms};
use crate::step::{LEASE_MS, Step, TTL_MS, key, owner};

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (rounds, window) = lab.size((5, Duration::from_millis(250)), (1, Duration::from_millis(20)));
    let server = lab.start(Side::Ours, "");
    let rates = interleave(rounds, &[LEASE_MS, TTL_MS], async |&ttl_ms| {
        vec![pairs_per_second(&server, 1, ttl_ms, window).await, pairs_per_second(&server, 64, ttl_ms, window).await]
    })
    .await;
    let names = ["a ttl of 30 s", "a ttl of 30 min, which waits for the disk"];
    let rows = names.into_iter().zip(rates.iter().map(|rounds| median_of_each(rounds)));
    report.tables.push(Table::new("Long leases: pairs a second", &[("1 client", 0), ("64 clients", 0)], rows));
    drop(server);

    let (locks, mut server) = (lab.size(1_000_000, 1000), lab.start_for_filling(Side::Ours));
    let holder = owner();
    let holds = (0..locks).map(|number| Step::acquire(&key(number), &holder, TTL_MS, ""));
    Connection::open(&server).await.pipeline(holds).await;
    let pause_ms = pause_in_a_compaction(&server, locks).await;
    let megabytes = server.client().info_number("lock_journal_bytes") as f64 / 1e6;
    let restart_ms = restart(&mut server, locks, &holder).await;
    report.target("A restart with a million live locks", Some(restart_ms / 1000.0), AtMost(5.0), " s");
    report.target("The longest pause while the journal compacts", Some(pause_ms), AtMost(10.0), " ms");
    let rows = [
        ("from the start after kill -9 to the first renewal, ms", vec![restart_ms]),
        ("the longest pause under pipelined pairs and a compaction, ms", vec![pause_ms]),
        ("the journal's files after that, MB", vec![megabytes]),
    ];
    report.tables.push(Table::new(format!("{} locks held", number(locks as f64, 0)), &[("", 1)], rows));
}

fn pair(key: &str, ttl_ms: u64) -> [Step; 2] {
    let owner = owner();
    [Step::acquire(key, &owner, ttl_ms, ""), Step::release(key, &owner)]
}

/// Each client has a key of its own, and waits for each reply.
async fn pairs_per_second(server: &Server, clients: usize, ttl_ms: u64, window: Duration) -> f64 {
    let mut connections = Vec::new();
    for _ in 0..clients {
        connections.push(Connection::open(server).await);
    }
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for (number, mut connection) in connections.into_iter().enumerate() {
        tasks.spawn_local(async move {
            let mut pairs = 0;
            while pairs == 0 || start.elapsed() < window {
                for step in pair(&key(number), ttl_ms) {
                    connection.run(&step).await;
                }
                pairs += 1;
            }
            pairs
        });
    }
    tasks.join_all().await.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
}

/// One compaction may be under way already, so this lasts until two have ended.
async fn pause_in_a_compaction(server: &Server, locks: usize) -> f64 {
    let (mut worker, mut probe) = (Connection::open(server).await, Connection::open(server).await);
    let last = format!("\nlock_journal_compactions:{}\r", server.client().info_number("lock_journal_compactions") + 2);
    let is_done = Cell::new(false);
    let pairs = (0..).take_while(|_| !is_done.get()).flat_map(|number| pair(&key(locks + number % 100), LEASE_MS));
    let watch = async {
        let pause_ms = longest_pause_ms(&mut probe, |info| info.contains(&last)).await;
        is_done.set(true);
        pause_ms
    };
    tokio::join!(worker.pipeline(pairs), watch).1
}

async fn restart(server: &mut Server, locks: usize, holder: &str) -> f64 {
    server.kill();
    let start = Instant::now();
    server.restart();
    let mut connection = Connection::open(server).await;
    connection.run(&Step::one(format!("LOCK.RENEW {} {holder} {LEASE_MS}", key(locks - 1)))).await;
    let restart_ms = ms(start.elapsed());
    assert_eq!(connection.call("DBSIZE").await.int(), locks as i64, "not every lock is back");
    restart_ms
}
