//! Many clients that want one key.

use std::time::Duration;

use crate::lab::{Lab, Sides};
use crate::mutex::Kind;
#[cfg(target_os = "linux")]
use crate::one_core::OneCore;
use crate::referee::contend;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Table};
use crate::stats::{interleave, median_of_each};

const KINDS: [Kind; 4] = [Kind::Blocking, Kind::OwnInbox, Kind::SharedInbox, Kind::Token];

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (rounds, window) = lab.size((7, Duration::from_millis(250)), (1, Duration::from_millis(20)));
    // Each grant wakes the server and the client in turn. Between virtual cores that takes longer than all their work,
    // and varies severalfold from one minute to the next.
    #[cfg(target_os = "linux")]
    let _core = OneCore::enter();
    let servers = Sides::new(|side| lab.start(side, ""));
    let samples = interleave(rounds, &KINDS, async |kind| {
        let mut rates = Vec::new();
        for clients in lab.size([8, 64, 512], [2, 8, 64]) {
            let clients = kind.clients(servers.of(kind.side()), clients).await;
            rates.push(contend(vec![clients], window).await.grants_per_second);
        }
        rates
    })
    .await;

    let columns = [("8 clients", 0), ("64 clients", 0), ("512 clients", 0)];
    let rows = KINDS.iter().zip(&samples).map(|(kind, rounds)| (kind.name(), median_of_each(rounds)));
    let table = Table::new("Grants a second on one key", &columns, rows);
    for (column, (clients, _)) in columns.iter().enumerate() {
        for (kind, way, least) in [(Kind::Blocking, "blocking", 0.85), (Kind::SharedInbox, "by inbox", 0.65)] {
            let ratio = table.ratio(&kind.name(), &Kind::Token.name(), column);
            report.target(
                format!("Hand-over at {clients}, {way}, to the bare BLPOP token"),
                ratio,
                AtLeast(least),
                "x",
            );
        }
    }
    report.tables.push(table);
}
