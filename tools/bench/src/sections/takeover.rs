//! How long a lock lies idle after a dead holder's lease has ended.

use crate::lab::{Lab, Sides};
use crate::mutex::Kind;
use crate::referee::take_over;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_and_p99};

const LEASE_MS: u64 = 10;

pub async fn measure(lab: &Lab, report: &mut Report) {
    let servers = Sides::new(|side| lab.start(side, ""));
    let kinds = [Kind::Blocking, Kind::OwnInbox, Kind::Polling { period_ms: 1 }, Kind::Polling { period_ms: 100 }];
    let samples = interleave(lab.size(100, 2), &kinds, async |kind| {
        let [holder, waiter] = &mut kind.clients(servers.of(kind.side()), 2).await[..] else { unreachable!() };
        take_over(holder, waiter, LEASE_MS).await
    })
    .await;

    let rows = kinds.iter().zip(&samples).map(|(kind, samples)| (kind.name(), median_and_p99(samples)));
    report.tables.push(Table::new("Takeover after a lease lapses", &[("median, ms", 1), ("p99, ms", 1)], rows));
}
