//! Which servers there are, and which of them has a key. Nothing here does I/O.

pub mod members;
pub mod slots;
pub mod target;
