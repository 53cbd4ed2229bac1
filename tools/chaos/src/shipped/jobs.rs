//! A job that holds one lock for the whole run, beside a record of how long the servers would have kept it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use testkit::Reply;

use super::workers::Tenure;
use super::{Ask, FREEZE, Holder};
use crate::client::World;
use crate::config::Cure;
use crate::history::{Rejection, Renewal, Seen, Span, now_us};
use crate::wire::Connection;

const PAUSE: Duration = Duration::from_millis(250);

pub fn run(world: &World, holder: &dyn Holder, ask: &Ask, ports: &[u16]) {
    while !world.stopping.load(Relaxed) {
        thread::sleep(PAUSE);
        let Ok(mut tenure) = Tenure::begin(world, holder, ask) else { continue };
        let spare_us = holder.notice_ms(ask.ttl_ms) * 1000 + FREEZE.as_micros() as i64;
        let has_ended = AtomicBool::new(false);
        let (lost_us, last) = thread::scope(|scope| {
            let watcher = scope.spawn(|| watch_renewals(world, &ask.keys[0], spare_us, ports, &has_ended));
            // A driver that has died panics here, and the watcher must end even then.
            let _ending = Ending(&has_ended);
            while !world.stopping.load(Relaxed) && tenure.check() {
                thread::sleep(PAUSE);
            }
            let lost_us = (!world.stopping.load(Relaxed)).then(now_us);
            has_ended.store(true, Relaxed);
            (lost_us, watcher.join().expect("the watcher does not panic"))
        });
        if let Some(lost_us) = lost_us {
            let mut history = world.recorder.lock();
            history.notes.push((lost_us, format!("{} lost {} as {}", holder.name(), last.key, tenure.owner())));
            if world.cure == Cure::Defaults {
                history.lost_jobs.push(Renewal { deadline_us: last.deadline_us.max(lost_us), ..last });
            } else {
                let span = Span { from_us: lost_us - ask.ttl_ms * 1000, until_us: lost_us };
                history.lapses.push(Rejection {
                    key: last.key,
                    owner: holder.name().into(),
                    span,
                    promised_until_us: i64::MAX,
                });
            }
        }
        tenure.end();
    }
}

struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Records each renewal that every node with the key has, and gives the last. The client tells no deadline, so that is
/// the key's expiry, less the time that the client keeps in hand.
fn watch_renewals(world: &World, key: &str, spare_us: i64, ports: &[u16], has_ended: &AtomicBool) -> Renewal {
    let mut connections: Vec<Option<Connection>> = ports.iter().map(|_| None).collect();
    let mut last = Renewal { key: key.into(), at_us: now_us(), deadline_us: 0 };
    while !has_ended.load(Relaxed) {
        let expiries =
            connections.iter_mut().zip(ports).filter_map(|(connection, &port)| expiry_ms(connection, port, key));
        if let Some(deadline_us) = expiries.min().map(|ms| ms * 1000 - spare_us).filter(|us| *us > last.deadline_us) {
            let mut history = world.recorder.lock();
            if last.deadline_us > 0 {
                history.saw(Seen::Renewal);
            }
            last = Renewal { key: key.into(), at_us: now_us(), deadline_us };
            history.renewals.push(last.clone());
        }
        thread::sleep(PAUSE * 2);
    }
    last
}

fn expiry_ms(connection: &mut Option<Connection>, port: u16, key: &str) -> Option<i64> {
    let mut open = connection.take().or_else(|| Connection::open(port).ok())?;
    let replies = open.pipeline(&["READONLY".into(), format!("PEXPIRETIME {key}")], PAUSE).ok()?;
    *connection = Some(open);
    if let Reply::Int(ms @ 1..) = replies[1] { Some(ms) } else { None }
}
