//! What one client sees when it waits for each reply.

use std::time::Instant;

use crate::connection::Connection;
use crate::lab::{Lab, Sides};
use crate::recipe::{PAIRS, UPDATES};
use crate::report::{Report, Table};
use crate::stats::{interleave, median_and_p99};

pub async fn measure(lab: &Lab, report: &mut Report) {
    let (rounds, uses) = lab.size((10, 250), (1, 20));
    let servers = Sides::new(|side| lab.start(side, ""));
    let recipes = [&PAIRS[..], &UPDATES].concat();
    let samples = interleave(rounds, &recipes, async |recipe| {
        let (server, mut times_us) = (servers.of(recipe.side()), Vec::new());
        if recipe.runs_on(server) {
            let mut connection = Connection::open(server).await;
            for steps in recipe.prepare(&mut connection, uses).await {
                let start = Instant::now();
                for step in &steps {
                    connection.run(step).await;
                }
                times_us.push(start.elapsed().as_secs_f64() * 1e6);
            }
        }
        times_us
    })
    .await;

    let summary = |times_us: Vec<f64>| if times_us.is_empty() { times_us } else { median_and_p99(&times_us) };
    let rows = recipes.iter().zip(samples).map(|(recipe, rounds)| (recipe.name(), summary(rounds.concat())));
    report.tables.push(Table::new("One client, no pipelining", &[("median, µs", 0), ("p99, µs", 0)], rows));
}
