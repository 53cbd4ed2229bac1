//! Many clients that want one key.

use std::time::Duration;

use crate::lab::{Lab, Sides};
use crate::mutex::Kind;
#[cfg(target_os = "linux")]
use crate::one_core::OneCore;
use crate::referee::{Outcome, contend};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Table};
use crate::stats::{interleave, median};

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (rounds, window) = lab.size((11, Duration::from_millis(400)), (1, Duration::from_millis(20)));
    // Each grant wakes the server and the client in turn. Between virtual cores that takes longer than all their work,
    // and varies severalfold from one minute to the next.
    #[cfg(target_os = "linux")]
    let _core = OneCore::enter();
    let servers = Sides::new(|side| lab.start(side, ""));
    for &clients in lab.size(&[8, 64, 512][..], &[8, 64]) {
        let sample = async |kind: &Kind| contend(kind.clients(servers.of(kind.side()), clients).await, window).await;
        let samples = interleave(rounds, &Kind::ALL, sample).await;
        let title = format!("{clients} clients: grants a second / fairness / commands per grant");
        let rows = Kind::ALL.iter().zip(&samples).map(|(kind, rounds)| (kind.name(), medians(rounds).into()));
        let mut table = Table::new(title, &[0, 2, 1], rows);

        let mut to = |rival: Kind, limit| {
            let label = format!("Grants a second, {clients} clients, to the {}", rival.name());
            report.target(label, table.ratio(&Kind::Ours.name(), &rival.name()), AtLeast(limit), "x");
        };
        to(Kind::Token, 0.85);
        to(Kind::Blpop, 1.5);
        if clients == 64 {
            to(Kind::PubSub, 8.0);
            table.chart = Some("64 clients on one key: grants a second, more is better");
        }
        let [_, fairness, commands] = medians(&samples[0]);
        report.target(format!("Fairness, {clients} clients"), Some(fairness), AtLeast(0.99), "");
        report.target(format!("Commands per grant, {clients} clients"), Some(commands), AtMost(2.0), "");
        report.tables.push(table);
    }
}

fn medians(rounds: &[Outcome]) -> [f64; 3] {
    let of = |figure: fn(&Outcome) -> f64| median(rounds.iter().map(figure));
    [of(|round| round.grants_per_second), of(|round| round.fairness), of(|round| round.commands_per_grant)]
}
