//! The driver for threads: its connections, its timer, and each caller's wait.

pub mod client;
pub mod connection;
pub mod grant;
pub mod inbox;
mod locator;
pub mod manner;
pub mod pool;
mod renewer;
pub mod router;
mod single_flight;
pub mod wait;
