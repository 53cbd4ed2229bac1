//! Acquires that one replica of two has: confirmed by the server, or by a client that pipelines `WAIT`.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::group::Group;
use crate::inbox::Inbox;
use crate::lab::Lab;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Table};
use crate::stats::{interleave, median, median_of_each};
use crate::step::{LEASE_MS, Step, key, owner};

const PIPELINED: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Confirmed,
    Wait,
    Pipeline,
    PipelineByInbox,
}

use Way::*;

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (rounds, window) = lab.size((7, Duration::from_millis(200)), (1, Duration::from_millis(20)));
    // The client that sends WAIT needs the module too, but pays nothing for confirmation.
    let (confirming, plain) = (Group::start(lab, "").confirming(), Group::start(lab, ""));
    let rate = async |way: Way, clients: usize| {
        let group = if way == Wait { &plain } else { &confirming };
        group.round(way != Wait, acquires_per_second(way, group, clients, window)).await
    };

    let sample = async |&way: &Way| vec![rate(way, 1).await, rate(way, 16).await, rate(way, 64).await];
    let rates = interleave(rounds, &[Confirmed, Wait], sample).await;
    let [ours, rival] = ["lock.confirm-replicas 1", "LOCK.ACQUIRE + WAIT 1, pipelined"];
    let rows = [ours, rival].into_iter().zip(rates.iter().map(|rounds| median_of_each(rounds)));
    let columns = [("1 client", 0), ("16 clients", 0), ("64 clients", 0)];
    let table = Table::new("Confirmed acquires a second", &columns, rows);
    for (column, least) in [0.75, 1.0, 1.0].into_iter().enumerate() {
        let label = format!("Confirmed acquires, {}, to pipelined WAIT", columns[column].0);
        report.target(label, table.ratio(ours, rival, column), AtLeast(least), "x");
    }

    let rates = interleave(rounds, &[PipelineByInbox, Pipeline], async |&way| rate(way, 1).await).await;
    let rows = ["with REPLYTO", "without"].into_iter().zip(rates.into_iter().map(|rounds| vec![median(rounds)]));
    let title = format!("One connection pipelines {PIPELINED} confirmed acquires");
    report.tables.extend([table, Table::new(title, &[("acquires a second", 0)], rows)]);
}

async fn acquires_per_second(way: Way, group: &Group, clients: usize, window: Duration) -> f64 {
    let mut senders = Vec::new();
    for _ in 0..clients {
        let inbox = if way == PipelineByInbox { Some(Inbox::open(group.primary()).await) } else { None };
        senders.push((Connection::open(group.primary()).await, inbox));
    }
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for (number, (mut connection, inbox)) in senders.into_iter().enumerate() {
        let mut acquires = (number..).step_by(clients).map(|at| Step::acquire(&key(at), &owner(), LEASE_MS, ""));
        let batch = if matches!(way, Pipeline | PipelineByInbox) { PIPELINED } else { 1 };
        tasks.spawn_local(async move {
            let mut grants = 0;
            while grants == 0 || start.elapsed() < window {
                let wait = (way == Wait).then(|| Step::positive(format!("WAIT 1 {LEASE_MS}")));
                let steps: Vec<_> = acquires.by_ref().take(batch).chain(wait).collect();
                match &inbox {
                    Some(inbox) => _ = inbox.run(&mut connection, &steps).await,
                    None => connection.pipeline(steps).await,
                }
                grants += batch;
            }
            grants
        });
    }
    tasks.join_all().await.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
}
