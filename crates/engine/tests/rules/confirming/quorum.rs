//! Whose acknowledgement counts, one case a test. `tools/model` searches the orders in which they can come.

use lock_engine::safety::{Beat, Heard, Link, Quorum, Report, Rule};
use lock_engine::{Micros, Now};

use super::{GRACE, MS};
use crate::sim::{START, STEADY_START};

struct Primary {
    quorum: Quorum,
    rule: Rule,
    report: Report,
    now: Now,
}

impl Primary {
    /// Just promoted, with all its memory.
    fn new(replicas: usize) -> Self {
        let (report, now) = (Report { offset: 100, ..Report::default() }, Now { wall: START, steady: STEADY_START });
        Self { quorum: Quorum::default(), rule: Rule { replicas, grace: GRACE }, report, now }
    }

    fn trusting(replicas: usize, ports: &[i64]) -> Self {
        let mut primary = Self::new(replicas);
        primary.quorum.adopt(START);
        ports.iter().for_each(|&port| primary.join(port));
        primary.turn();
        primary
    }

    fn join(&mut self, port: i64) {
        self.report.links.push(Link { address: (Default::default(), port), acked: 0, has_answered: true });
        self.report.arrivals += 1;
    }

    fn leave(&mut self, port: i64) {
        self.report.links.retain(|link| link.address.1 != port);
    }

    /// Takes a report and streams a beat. True if that is a challenge.
    fn turn(&mut self) -> bool {
        self.quorum.observe(self.rule, &self.report, self.now);
        let beat = self.quorum.beat(self.rule, self.report.offset, self.now.steady);
        (self.report.offset, self.report.arrivals) = (self.report.offset + 1, 0);
        beat.is_challenge
    }

    /// The newest link of that port has all that was streamed. Gives that offset.
    fn acknowledge(&mut self, port: i64) -> u64 {
        let offset = self.report.offset;
        self.report.links.iter_mut().rfind(|link| link.address.1 == port).unwrap().acked = offset;
        self.turn();
        offset
    }

    fn pass(&mut self, time: Micros) -> bool {
        self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
        self.turn()
    }

    /// It closes its link when it is challenged, and comes back.
    fn hang_up(&mut self, port: i64) {
        self.leave(port);
        self.turn();
        self.join(port);
        assert!(!self.turn(), "it is challenged twice");
    }

    fn confirmed(&self) -> u64 {
        self.quorum.confirmed(self.rule)
    }

    /// How many replicas count, and the grace that is left.
    fn standing(&self) -> (usize, Micros) {
        (self.quorum.trusted(), self.quorum.grace_left(self.rule, self.now.steady))
    }
}

fn challenge(quorum: &mut Quorum, complete_at: Micros) -> Heard {
    quorum.hear(&Beat { is_challenge: true, complete_at, ..Beat::default() }, Now { wall: START, steady: 0 })
}

#[test]
fn a_new_link_counts_once_it_has_acknowledged_the_challenge_and_a_later_write() {
    let mut primary = Primary::new(1);
    primary.join(1);
    assert_eq!([primary.turn(), primary.turn(), primary.turn()], [true, false, false]);
    primary.acknowledge(1);
    primary.pass(10 * GRACE);
    assert_eq!((primary.standing(), primary.confirmed()), ((0, 0), 0));
    let offset = primary.acknowledge(1);
    assert_eq!((primary.standing(), primary.confirmed()), ((1, 0), offset));
}

#[test]
fn an_acknowledgement_from_before_the_challenge_is_none_of_it() {
    let mut primary = Primary::new(1);
    primary.join(1);
    primary.report.links[0].acked = primary.report.offset;
    assert!(primary.turn());
    primary.turn();
    primary.acknowledge(1);
    assert_eq!(primary.standing(), (0, 0));
}

#[test]
fn one_that_hangs_up_counts_a_grace_after_its_first_acknowledgement() {
    let mut primary = Primary::new(1);
    primary.join(1);
    assert!(primary.turn());
    primary.hang_up(1);
    primary.pass(500 * MS);
    assert_eq!(primary.standing(), (0, GRACE));
    primary.acknowledge(1);
    primary.acknowledge(1);
    primary.pass(GRACE - 1);
    assert_eq!(primary.standing(), (0, 1));
    primary.pass(1);
    assert_eq!(primary.standing(), (1, 0));
}

#[test]
fn one_that_hung_up_is_asked_anew_if_it_stays_away_for_a_grace() {
    for (away, is_asked) in [(GRACE - 1, false), (GRACE, true)] {
        let mut primary = Primary::new(1);
        primary.join(1);
        primary.turn();
        primary.leave(1);
        primary.pass(away);
        assert_eq!(primary.quorum.online_count(), 0);
        primary.join(1);
        assert_eq!(primary.turn(), is_asked);
    }
}

#[test]
fn trust_ends_with_its_link_however_the_new_one_shows() {
    let seen_gone = |primary: &mut Primary| {
        primary.leave(1);
        primary.turn();
        primary.join(1);
    };
    let between_two_reports = |primary: &mut Primary| {
        primary.leave(1);
        primary.join(1);
    };
    let beside_the_old = |primary: &mut Primary| primary.join(1);
    for reconnect in [seen_gone, between_two_reports, beside_the_old] {
        let mut primary = Primary::trusting(1, &[1]);
        primary.acknowledge(1);
        reconnect(&mut primary);
        assert!(primary.turn());
        assert_eq!((primary.standing(), primary.confirmed()), ((0, 0), 0));
        primary.acknowledge(1);
        let offset = primary.acknowledge(1);
        assert_eq!((primary.standing(), primary.confirmed()), ((1, 0), offset));
    }
}

#[test]
fn an_old_link_that_lingers_is_no_second_replica_and_its_offset_does_not_count() {
    let mut primary = Primary::new(1);
    primary.join(1);
    primary.join(1);
    primary.report.links[0].acked = u64::MAX;
    (0..3).for_each(|_| _ = primary.turn());
    assert_eq!((primary.quorum.online_count(), primary.standing()), (1, (0, 0)));
}

#[test]
fn a_majority_clears_a_newcomer_with_no_challenge() {
    let mut primary = Primary::trusting(1, &[1]);
    primary.acknowledge(1);
    primary.join(2);
    assert!(!primary.turn());
    primary.acknowledge(2);
    assert_eq!(primary.standing(), (1, 0));
    assert!(primary.quorum.newcomer().is_some());
    primary.acknowledge(1);
    assert_eq!((primary.standing(), primary.quorum.newcomer()), ((2, 0), None));
}

#[test]
fn beside_a_silent_majority_a_newcomer_is_challenged_after_200_ms_and_may_cost_a_grace() {
    let mut primary = Primary::trusting(1, &[1]);
    primary.join(2);
    assert_eq!([primary.turn(), primary.pass(200 * MS - 1), primary.pass(1)], [false, false, true]);
    primary.hang_up(2);
    primary.acknowledge(2);
    assert_eq!(primary.standing(), (1, 0));
    primary.pass(200 * MS);
    assert_eq!(primary.standing(), (1, GRACE));
    primary.acknowledge(1);
    assert_eq!(primary.standing(), (2, 0));
}

#[test]
fn a_primary_that_has_lost_its_memory_asks_nobody_and_waits_for_enough_graces() {
    let mut primary = Primary::new(2);
    primary.quorum.forget(primary.now);
    primary.quorum.change_role();
    assert_eq!(primary.standing(), (0, GRACE));
    (1..=3).for_each(|port| primary.join(port));
    assert!(!primary.turn());
    for port in [3, 1, 2] {
        primary.acknowledge(port);
        primary.pass(MS);
    }
    assert_eq!(primary.standing(), (0, GRACE - 2 * MS));
    primary.pass(GRACE - 3 * MS);
    assert_eq!(primary.standing(), (1, MS));
    assert_eq!(challenge(&mut primary.quorum.clone(), 0), Heard::HangUp);
    primary.pass(MS);
    assert_eq!(primary.standing(), (3, 0));
    assert_eq!(challenge(&mut primary.quorum, 0), Heard::Acknowledge);
}

#[test]
fn a_change_of_role_ends_all_trust() {
    let mut primary = Primary::trusting(1, &[1]);
    primary.quorum.change_role();
    assert_eq!((primary.turn(), primary.standing(), primary.quorum.complete_at()), (true, (0, 0), 0));
}

#[test]
fn a_write_is_confirmed_once_enough_trusted_replicas_have_it() {
    let mut primary = Primary::trusting(2, &[1, 2, 3]);
    let [_, second, _] = [3, 1, 2].map(|port| primary.acknowledge(port));
    assert_eq!(primary.confirmed(), second);
    primary.join(4);
    primary.turn();
    primary.acknowledge(4);
    assert_eq!(primary.confirmed(), second);
}

#[test]
fn a_primary_vouches_for_a_time_only_when_a_later_write_is_confirmed() {
    let mut primary = Primary::trusting(1, &[1]);
    primary.pass(MS);
    primary.acknowledge(1);
    primary.pass(MS);
    assert_eq!(primary.quorum.complete_at(), START);
    primary.acknowledge(1);
    assert_eq!(primary.quorum.complete_at(), START + MS);
}

#[test]
fn a_replica_that_has_lost_its_memory_hangs_up_until_a_later_majority_vouches_for_it() {
    let (mut quorum, now) = (Quorum::default(), Now { wall: START, steady: 0 });
    assert_eq!(challenge(&mut quorum, 0), Heard::Acknowledge);
    assert_eq!(quorum.hear(&Beat { is_last: true, ..Beat::default() }, now), Heard::Acknowledge);
    let answers = [START, START + 1, 0].map(|complete_at| challenge(&mut quorum, complete_at));
    assert_eq!(answers, [Heard::HangUp, Heard::Acknowledge, Heard::Acknowledge]);
}
