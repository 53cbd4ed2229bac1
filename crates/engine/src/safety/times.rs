//! The fixed times of a failover. Every node of a group must agree on them, so none is a setting.

use crate::time::{Micros, SECOND};

/// A primary promises for this long after a majority of its witnesses has named it.
pub const LEAD: Micros = 5 * SECOND;

/// A primary that has been replaced may go on promising for this long after its successor is named: its lead, and 2 s
/// for a Sentinel's hello that was already on its way.
pub const OLD_LEAD: Micros = LEAD + 2 * SECOND;

/// Long promises wait for a replica until it has been gone for this long.
pub const WRITE_OFF: Micros = 60 * SECOND;
