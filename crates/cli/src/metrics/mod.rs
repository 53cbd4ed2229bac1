//! `redis-lock metrics`: every node's counters for Prometheus, once or over HTTP.

mod exposition;
mod scrape;
mod serve;

use std::net::SocketAddr;

use crate::deployment::Deployment;
use crate::failure::Result;
use crate::output::{Format, json_line, print, tell};
use scrape::Scraper;

#[derive(clap::Args)]
pub struct Args {
    /// Serve /metrics on this address, such as 127.0.0.1:9479, until interrupted
    #[arg(long, value_name = "IP:PORT", conflicts_with = "json")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    format: Format,
}

pub fn metrics(deployment: Deployment, args: &Args) -> Result<u8> {
    let mut scraper = Scraper::new(deployment);
    if let Some(address) = args.listen {
        return serve::serve(scraper, address);
    }
    let scrape = scraper.scrape();
    print(if args.format.json { json_line(&exposition::json(&scrape)) } else { exposition::text(&scrape) })?;
    scrape.problems().iter().for_each(|problem| tell(problem));
    Ok(scrape.failures().next().map_or(0, |failure| failure.kind as u8))
}
