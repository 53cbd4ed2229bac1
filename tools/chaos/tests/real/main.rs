//! The checker catches what really happens on servers that have the module loaded.

mod audits;
mod failover;
mod network;
mod unconfirmed;

use chaos::check::{Check, judge};
use chaos::client::{Client, Route, World};
use chaos::config::Cure;
use testkit::Server;

fn client<'a>(world: &'a World, server: &Server) -> Client<'a> {
    Client::new(world, Route::Servers(vec![server.port()]), 0)
}

/// Judges by every promise what has been recorded since the last call.
fn broken(world: &World) -> Vec<Check> {
    judge(&world.recorder.take(), Cure::Aof).violations.iter().map(|violation| violation.check).collect()
}
