//! Confirmed grants: whose acknowledgement counts, when beats are streamed, and the graces of slots.

mod beats;
mod quorum;
mod slots;

use lock_engine::safety::Beat;
use lock_engine::{Answer, Micros, Notice, Settings};

use crate::sim::{Sim, report};

const MS: Micros = 1000;
const GRACE: Micros = 5000 * MS;
const CONFIRMING: Settings = Settings { confirm_replicas: 1, failover_grace_ms: GRACE / MS, ..Settings::DEFAULT };

/// A primary with one replica, driven as the module does: it is asked for a report only when it has been woken.
struct Group {
    sim: Sim,
    offset: u64,
    acked: u64,
    is_frozen: bool,
    /// With the steady time.
    beats: Vec<(Micros, Beat)>,
}

impl Group {
    /// Just promoted.
    fn new(settings: Settings) -> Self {
        let mut sim = Sim::new(settings);
        sim.notice(Notice::Link { is_online: true });
        Self { sim, offset: 1, acked: 0, is_frozen: false, beats: Vec::new() }
    }

    fn idle() -> Self {
        let mut group = Self::new(CONFIRMING);
        group.run(GRACE);
        group
    }

    /// A turn ends, and another follows for each acknowledgement.
    fn sleep(&mut self) {
        let (now, may_write) = (self.sim.now, !self.sim.server().paused);
        self.offset += self.sim.replicated.drain(..).count() as u64;
        while self.sim.engine().poll_report(now.steady) {
            let beat = self.sim.engine().handle_report(report(self.offset, Some(self.acked)), may_write, now);
            self.sim.follow_up();
            if let Some(beat) = &beat {
                self.beats.push((now.steady, Beat::decode(&beat.encode()).unwrap()));
                self.offset += 1;
                self.acked = if self.is_frozen { self.acked } else { self.offset };
            }
            match (may_write && !self.is_frozen).then(|| self.sim.answer_roll_call(self.offset)).flatten() {
                Some(offset) => (self.offset, self.acked) = (offset + 1, offset + 1),
                None if beat.is_none() => return,
                None => {}
            }
        }
    }

    /// Lets time pass, and takes the beats so far, with their times in ms from now.
    fn run(&mut self, time: Micros) -> Vec<(u64, Beat)> {
        let start = self.sim.now.steady;
        self.sleep();
        while let Some(delay) = self.sim.next_tick().filter(|delay| self.sim.now.steady + delay <= start + time) {
            self.sim.jump(delay);
            self.sim.tick();
            self.sleep();
        }
        self.sim.jump(start + time - self.sim.now.steady);
        self.beats.drain(..).map(|(steady, beat)| ((steady - start) / MS, beat)).collect()
    }

    fn beat_times(&mut self, time: Micros) -> Vec<u64> {
        self.run(time).into_iter().map(|(ms, _)| ms).collect()
    }

    /// The reply, once it is confirmed.
    fn call(&mut self, line: &str) -> Answer {
        let answer = self.sim.call(1, line);
        self.run(0);
        self.sim.answers.pop().map_or(answer, |(_, answer, _)| answer)
    }
}
