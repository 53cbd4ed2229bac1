//! The built `redis-lock`, against real servers.

mod connection;
mod doctor;
mod failover;
mod operate;
mod run;
mod run_loss;
mod support;
mod terminal;
mod usage;
