//! How long a lock lies idle after a dead holder's lease has ended.

use crate::lab::{Lab, Sides};
use crate::mutex::Kind;
use crate::referee::take_over;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_and_p99};

const LEASE_MS: u64 = 10;

pub async fn measure(lab: &Lab, report: &mut Report) {
    let servers = Sides::new(|side| lab.start(side, ""));
    // A token that its holder takes to the grave is never taken over.
    let kinds: Vec<_> = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Token).collect();
    let samples = interleave(lab.size(200, 2), &kinds, async |kind| {
        let [holder, waiter] = &mut kind.clients(servers.of(kind.side()), 2).await[..] else { unreachable!() };
        take_over(holder, waiter, LEASE_MS).await
    })
    .await;

    let rows = kinds.iter().zip(&samples).map(|(kind, samples)| (kind.name(), median_and_p99(samples)));
    let mut table = Table::new("Takeover after a lease lapses, ms: median / p99", &[1, 1], rows);
    table.chart = Some("Takeover after a lease lapses: median ms, less is better");
    report.target("Takeover, median", table.value(&Kind::Ours.name()), AtMost(2.5), " ms");
    report.tables.push(table);
}
