//! Bringing a lock up to date, a slice at a time: grants that nobody was told of are taken back, orphans get
//! their deadlines, and what has lapsed is swept.

use super::plan::{Moment, Write};
use crate::bytes::Key;
use crate::server::Event;
use crate::value::{Change, ClientId, Hold, Lock, Order, Serial};

#[derive(Default)]
pub struct Upkeep {
    /// How many holds it looked at.
    pub work: usize,
    /// More has lapsed than this slice sweeps, so there is no point in serving the queue yet.
    pub is_partial: bool,
    /// Where the foreign holds that are left begin.
    pub foreign_from: Option<Serial>,
    /// The failed grants that it deals with.
    pub revoked: Vec<(Serial, &'static str)>,
    /// Bindings whose hold is not in this lock.
    pub unknown: Vec<(ClientId, Serial)>,
}

/// Adds the changes for up to `count` holds to `write`.
pub fn decide(moment: &Moment<'_>, key: &Key, lock: &Lock, count: usize, write: &mut Write) -> Upkeep {
    let (keepalive, wall, mut upkeep) = (&moment.state.keepalive, moment.now.wall, Upkeep::default());
    let orphan = |hold: &Hold, gone| Change::Update { serial: hold.serial(), lease: hold.orphaned(gone) };
    upkeep.revoked = moment.state.unconfirmed.revoked(key).take(count).collect();
    if !upkeep.revoked.is_empty() {
        // As a break, so that `MINHOLD` keeps nothing and the log says why.
        write.changes.extend(upkeep.revoked.iter().filter_map(|&(serial, reason)| {
            let order = Order::because(reason.as_bytes().into());
            Some(Change::Break { fence: Some(lock.by_serial(serial)?.fence), time: wall, order })
        }));
        write.events.extend(write.changes.first().map(|_| Event::Break));
        (upkeep.work, upkeep.foreign_from) = (upkeep.revoked.len(), keepalive.foreign_from(key));
        return upkeep;
    } else if let Some(from) = keepalive.foreign_from(key) {
        let mut holds = lock.holds_from(from);
        let looked_at = holds.by_ref().take(count).inspect(|_| upkeep.work += 1);
        // Its old server may have made promises up to the moment that this one could write the key.
        let gone = moment.state.safety.inherited_connection_end(wall);
        write.changes.extend(looked_at.filter(|hold| hold.is_bound()).map(|hold| orphan(hold, gone)));
        upkeep.foreign_from = holds.next().map(Hold::serial);
        return upkeep;
    }
    for (client, serial) in keepalive.orphans(key).take(count) {
        upkeep.work += 1;
        let hold = lock.by_serial(serial).filter(|hold| hold.connection() == Some(client));
        match hold.and_then(|hold| Some(orphan(hold, keepalive.gone(hold)?))) {
            Some(change) => write.changes.push(change),
            None => upkeep.unknown.push((client, serial)),
        }
    }
    if upkeep.work == 0 {
        let lapsed = lock.lapsed(wall).take(count.saturating_add(1)).count();
        (upkeep.work, upkeep.is_partial) = (lapsed, lapsed > count);
        if upkeep.is_partial {
            let end = |hold: &Hold| Change::Release { serial: hold.serial(), time: wall };
            write.changes.extend(lock.lapsed(wall).take(count).map(end));
        } else if lapsed > 0 {
            write.changes.push(Change::Sweep { time: wall });
        }
    }
    upkeep
}
