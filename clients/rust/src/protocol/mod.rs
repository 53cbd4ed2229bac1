//! What docs/client-protocol.md says of commands, errors and leases. Nothing here does I/O or reads the clock.

pub mod claim;
pub mod failure;
pub mod info;
pub mod lease;
pub mod reply;
pub mod resend;
pub mod tenure;
pub mod token;
