//! The built module in real servers, each test on servers of its own. The rules themselves are tested in the engine.
//!
//! Ten minutes (600000) stands for "longer than the test". No test depends on the machine being quick.

mod acl;
mod awaiting;
mod bad_input;
mod clients;
mod clock;
mod cluster;
mod confirm;
mod connections;
mod deadlocks;
mod eviction;
mod exec;
mod expiry;
mod failover;
mod fixtures;
mod handover;
mod holding;
mod inbox;
mod incidents;
mod io_threads;
mod journal;
mod keepalive;
mod legacy;
mod loading;
mod memory;
mod metadata;
mod migration;
mod neighbours;
mod operators;
mod panics;
mod persistence;
mod protocol;
mod removal;
mod replication;
mod restore;
mod scale;
mod seats;
mod soak;
mod support;
mod upgrade;
mod waiting;
mod write_probe;
