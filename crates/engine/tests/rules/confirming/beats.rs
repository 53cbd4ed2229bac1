//! When a primary streams a beat, and what becomes of open promises when it stops confirming.

use lock_engine::safety::{Beat, Heard, JournalState};
use lock_engine::{Error, Notice, Reply, Settings};

use super::{CONFIRMING, GRACE, Group, MS};
use crate::sim::caller;

fn has_lost_its_memory(group: &mut Group) -> bool {
    let (challenge, now) = (Beat { is_challenge: true, ..Beat::default() }.encode(), group.sim.now);
    group.sim.engine().handle_beat(&challenge, now) == Some(Heard::HangUp)
}

#[test]
fn a_new_primary_proves_itself_within_milliseconds_and_falls_silent_after_two_seconds() {
    let mut group = Group::new(CONFIRMING);
    let beats = group.run(10 * MS);
    assert!(beats[0].1.is_challenge && beats[0].1.complete_at == 0);
    assert_eq!(group.sim.statistics()["confirming_replicas"], 1);
    let beats = group.run(GRACE);
    assert!(beats.iter().all(|(_, beat)| beat.complete_at > 0 && !beat.is_challenge));
    assert_eq!((beats.len(), group.sim.next_tick()), (19, None));
}

#[test]
fn a_link_that_is_replaced_between_two_reports_is_challenged() {
    let mut group = Group::idle();
    [false, true].into_iter().for_each(|is_online| group.sim.notice(Notice::Link { is_online }));
    group.is_frozen = true;
    assert!(group.run(0)[0].1.is_challenge);
    assert_eq!(group.sim.statistics()["confirming_replicas"], 0);
}

#[test]
fn a_replica_that_does_not_answer_is_asked_quickly_for_half_a_second_only() {
    let mut group = Group::new(CONFIRMING);
    group.is_frozen = true;
    assert_eq!(group.beat_times(5 * MS), [0, 2, 4]);
    group.run(GRACE);
    assert_eq!(group.beat_times(1000 * MS).len(), 10);
}

#[test]
fn the_promises_of_one_turn_share_one_beat_which_waits_for_the_end_of_a_pause() {
    let mut group = Group::idle();
    for client in 1..=3 {
        assert_eq!(group.sim.call(client, &format!("LOCK.ACQUIRE k{client} 1000")), Ok(Reply::Blocked));
    }
    group.sim.server().paused = true;
    assert_eq!((group.beat_times(7 * MS), group.sim.answers.len()), (vec![], 0));
    group.sim.server().paused = false;
    assert_eq!((group.beat_times(GRACE), group.sim.answers.len()), (vec![0], 3));
    assert_eq!(["confirmations", "confirm_ms_p50"].map(|name| group.sim.statistics()[name]), [3, 7]);
}

#[test]
fn beats_go_on_while_a_hold_is_kept_alive_so_that_check_can_vouch_for_it() {
    let mut group = Group::idle();
    group.call("LOCK.ACQUIRE k 1000 OWNER a MAXHOLD 60000 KEEPALIVE").unwrap();
    assert_eq!(group.beat_times(3000 * MS).len(), 30);
    assert!(matches!(group.call("LOCK.CHECK k a"), Ok(Reply::Number(700..=1000))));
    group.is_frozen = true;
    group.run(1000 * MS);
    assert_eq!(group.call("LOCK.CHECK k a"), Ok(Reply::Number(0)));
}

#[test]
fn beats_go_on_after_a_renewal_has_timed_out_until_it_is_confirmed_after_all() {
    let mut group = Group::idle();
    group.call("LOCK.ACQUIRE k 3000 OWNER a").unwrap();
    group.is_frozen = true;
    assert_eq!(group.call("LOCK.RENEW k a 5000"), Ok(Reply::Blocked));
    group.run(2000 * MS);
    assert_eq!(group.sim.answers.pop().unwrap().1, Err(Error::NotConfirmed));
    assert_eq!(group.sim.statistics()["confirm_timeouts"], 1);
    group.is_frozen = false;
    group.run(500 * MS);
    assert_eq!(group.call("LOCK.CHECK k a"), Ok(Reply::Number(2500)));
    assert_eq!(group.beat_times(GRACE), []);
}

#[test]
fn a_primary_that_has_restarted_promises_nothing_for_a_grace_and_then_serves_its_waiter() {
    let mut group = Group::idle();
    group.call("LOCK.ACQUIRE held 5000 OWNER a").unwrap();
    group.sim.notice(Notice::Loading);
    group.sim.notice(Notice::Promoted);
    group.run(0);
    for line in ["LOCK.ACQUIRE held 5000 OWNER a", "LOCK.RENEW held a 5000", "LOCK.CONVERT held a SHARED"] {
        assert_eq!(group.call(line), Err(Error::InGrace(5000)), "{line}");
    }
    assert_eq!(group.call("LOCK.CHECK held a"), Ok(Reply::Number(0)));
    assert_eq!(group.call("LOCK.ACQUIRE k 5000 WAIT 9000"), Ok(Reply::Blocked));
    group.run(GRACE - 1);
    assert!(group.sim.answers.is_empty());
    group.run(200 * MS);
    assert!(matches!(group.sim.answers[..], [(1, Ok(Reply::Grant(_)), _)]), "{:?}", group.sim.answers);
}

#[test]
fn a_demotion_fails_the_open_promises() {
    let mut group = Group::idle();
    let now = group.sim.now;
    group.sim.call(1, "LOCK.ACQUIRE k 1000").unwrap();
    group.sim.engine().handle_write(caller(2).client, b"+OK\r\n", now);
    group.sim.blocked.insert(2);
    group.sim.notice(Notice::Demoted);
    let answers: Vec<_> = group.sim.answers.drain(..).map(|(_, answer, _)| answer).collect();
    assert!(matches!(answers[..], [Err(Error::Unserved(_)), Err(Error::WriteNotConfirmed)]), "{answers:?}");
    assert_eq!((group.beat_times(GRACE), group.sim.statistics()["confirming_replicas"]), (vec![], 0));
    assert!(!has_lost_its_memory(&mut group));
}

#[test]
fn switching_off_answers_the_open_promises_and_tells_the_replicas_once_writes_allow() {
    let mut group = Group::idle();
    group.sim.call(1, "LOCK.ACQUIRE k 1000").unwrap();
    group.sim.configure(|settings| settings.confirm_replicas = 0);
    assert!(matches!(group.sim.answers[..], [(1, Ok(Reply::Grant(_)), _)]));
    group.sim.server().paused = true;
    assert_eq!(group.run(MS), []);
    group.sim.server().paused = false;
    assert_eq!(group.run(GRACE), [(0, Beat { is_last: true, ..Beat::default() })]);
    assert!(has_lost_its_memory(&mut group));
}

#[test]
fn a_primary_that_did_not_confirm_has_lost_its_memory_as_a_replica() {
    let mut group = Group::new(Settings::DEFAULT);
    group.sim.notice(Notice::Journal(JournalState::Sound));
    group.run(GRACE);
    group.sim.notice(Notice::Demoted);
    assert!(has_lost_its_memory(&mut group));
}

#[test]
fn switching_on_starts_no_grace_unless_one_is_running() {
    for (since_promotion, left_ms) in [(GRACE, 0), (GRACE - 1, 5000)] {
        let mut group = Group::new(Settings { confirm_replicas: 0, ..CONFIRMING });
        group.run(since_promotion);
        group.sim.configure(|settings| settings.confirm_replicas = 1);
        assert_eq!((group.beat_times(0), group.sim.statistics()["grace_ms_left"]), (vec![0], left_ms));
    }
}
