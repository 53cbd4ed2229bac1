//! The operator's commands.

mod break_lock;
mod info;
mod list;
mod log;

pub use break_lock::break_lock;
pub use info::info;
pub use list::list;
pub use log::log;
