//! The driver: its connections, its timer, and each caller's wait. The blocking client and the async one share it.

pub mod client;
pub mod connection;
pub mod grant;
pub mod inbox;
mod locator;
pub mod looking;
pub mod manner;
pub mod observation;
pub mod passing;
pub mod pool;
mod renewer;
pub mod router;
pub mod runtime;
mod single_flight;
pub mod wait;
