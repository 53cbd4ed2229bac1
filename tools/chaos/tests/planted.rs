//! Each check catches a violation planted in a history, and lets the nearest lawful history pass.

use chaos::check::{Check, gaps, judge, unseen};
use chaos::client::Store;
use chaos::config::{CONFIGS, Config, Cure};
use chaos::evidence::stories;
use chaos::history::{
    Call, Claim, Counter, Failover, History, Injection, Rejection, Renewal, SHARED, Seen, Span, Ticket, TtlSample,
};
use chaos::keys::TAGS;
use chaos::nemesis::schedule;
use chaos::servers::Fault;
use fastrand::Rng;

fn span(from_us: i64, until_us: i64) -> Span {
    Span { from_us, until_us }
}

/// From (limit, fence, from, until).
fn claims(rows: &[(usize, i64, i64, i64)]) -> History {
    let claim = |&(limit, fence, from_us, until_us)| Claim {
        key: "k".into(),
        owner: format!("owner-{fence}"),
        fence: Some(fence),
        limit,
        weight: 1,
        seats: Vec::new(),
        asked_us: from_us,
        span: span(from_us, until_us),
    };
    History { claims: rows.iter().map(claim).collect(), ..History::default() }
}

/// From (number, asked, answered).
fn tickets(rows: &[(i64, i64, i64)]) -> Vec<Ticket> {
    let ticket =
        |&(number, from, until)| Ticket { key: "k".into(), owner: "o".into(), number, span: span(from, until) };
    rows.iter().map(ticket).collect()
}

fn grants(rows: &[(i64, i64, i64)]) -> History {
    History { grants: tickets(rows), ..History::default() }
}

/// Of a hold that was promised until 50.
fn rejected_at(at_us: i64) -> Vec<Rejection> {
    vec![Rejection { key: "k".into(), owner: "o".into(), span: span(0, at_us), promised_until_us: 50 }]
}

fn with_fault(mut history: History, fault: Fault, from_us: i64, until_us: i64) -> History {
    history.injections.push(Injection { fault, span: span(from_us, until_us), ended_us: until_us, took_effect: true });
    history
}

fn broken_under(cure: Cure, history: &History) -> Vec<Check> {
    let mut checks: Vec<_> = judge(history, cure).violations.iter().map(|violation| violation.check).collect();
    checks.dedup();
    checks
}

fn broken(history: History) -> Vec<Check> {
    broken_under(Cure::Aof, &history)
}

#[test]
fn two_holders_of_a_mutex_for_one_microsecond() {
    assert_eq!(broken(claims(&[(1, 1, 0, 11), (1, 2, 10, 20)])), [Check::Limit]);
    assert_eq!(broken(claims(&[(1, 1, 0, 10), (1, 2, 10, 20)])), []);
}

#[test]
fn holders_of_other_keys_do_not_count() {
    let mut history = claims(&[(1, 1, 0, 20), (1, 2, 10, 20)]);
    history.claims[1].key = "other".into();
    assert_eq!(broken(history), []);
}

#[test]
fn a_writer_among_readers() {
    assert_eq!(broken(claims(&[(SHARED, 1, 0, 90), (SHARED, 2, 10, 20), (1, 3, 30, 40)])), [Check::Limit]);
    assert_eq!(broken(claims(&[(1, 1, 0, 90), (SHARED, 2, 10, 20)])), [Check::Limit]);
    assert_eq!(broken(claims(&[(SHARED, 1, 0, 90), (SHARED, 2, 10, 90), (SHARED, 3, 30, 40)])), []);
}

#[test]
fn a_semaphore_past_the_smallest_limit() {
    assert_eq!(broken(claims(&[(2, 1, 0, 90), (3, 2, 10, 90), (3, 3, 20, 90)])), [Check::Limit]);
    assert_eq!(broken(claims(&[(2, 1, 0, 20), (3, 2, 10, 90), (3, 3, 20, 90), (3, 4, 30, 90)])), []);
}

#[test]
fn weights_past_the_smallest_limit() {
    let weighing = |weight| {
        let mut history = claims(&[(4, 1, 0, 90), (8, 2, 10, 90), (8, 3, 20, 30)]);
        history.claims[1].weight = weight;
        history
    };
    assert_eq!(broken(weighing(3)), [Check::Limit]);
    assert_eq!(broken(weighing(2)), []);
}

#[test]
fn one_seat_for_two_holders() {
    let seated = |from_us, seats: [i64; 2]| {
        let mut history = claims(&[(8, 1, 0, 20), (8, 2, 5, 90), (8, 3, from_us, 90)]);
        history.claims.iter_mut().zip([[0, 1], [2, 3], seats]).for_each(|(claim, seats)| claim.seats = seats.into());
        history
    };
    assert_eq!(broken(seated(19, [1, 4])), [Check::Seats]);
    assert_eq!(broken(seated(20, [1, 4])), []);
    assert_eq!(broken(seated(19, [4, 5])), []);
    let across_a_split = with_fault(seated(19, [1, 4]), Fault::CutOffPrimary, 10, 15);
    assert_eq!(broken_under(Cure::Confirm, &across_a_split), [Check::Seats]);
    assert_eq!(broken_under(Cure::None, &across_a_split), []);
}

#[test]
fn a_fence_that_falls() {
    assert_eq!(broken(grants(&[(7, 0, 10), (1, 0, 15), (6, 20, 30)])), [Check::FenceOrder]);
    assert_eq!(broken(grants(&[(7, 0, 25), (1, 0, 15), (6, 20, 30)])), []);
}

#[test]
fn a_fence_given_twice() {
    assert_eq!(broken(grants(&[(7, 0, 30), (7, 10, 20)])), [Check::Succession]);
    assert_eq!(broken(grants(&[(7, 0, 10), (7, 20, 30)])), [Check::FenceOrder, Check::Succession]);
}

#[test]
fn holders_out_of_the_order_of_their_fences() {
    assert_eq!(broken(claims(&[(1, 2, 0, 10), (SHARED, 1, 20, 30)])), [Check::Succession]);
    assert_eq!(broken(claims(&[(SHARED, 2, 0, 10), (1, 1, 20, 30)])), [Check::Succession]);
    assert_eq!(broken(claims(&[(SHARED, 2, 0, 10), (SHARED, 1, 20, 30), (1, 3, 40, 50), (2, 3, 50, 60)])), []);
}

#[test]
fn a_holder_turned_away_within_its_time() {
    let histories = |at_us| {
        [
            (Check::Lease, History { lapses: rejected_at(at_us), ..History::default() }),
            (Check::KeepAlive, History { tied_lapses: rejected_at(at_us), ..History::default() }),
            (Check::Succession, History { fenced_off: rejected_at(at_us), ..History::default() }),
        ]
    };
    histories(49).into_iter().for_each(|(check, history)| assert_eq!(broken(history), [check]));
    histories(50).into_iter().for_each(|(_, history)| assert_eq!(broken(history), []));
}

#[test]
fn a_lost_update() {
    let both = |increments: &[_], total| {
        let counter = || Counter { increments: tickets(increments), totals: tickets(&[(total, 90, 99)]) };
        broken(History { store_counter: counter(), redis_counter: counter(), ..History::default() })
    };
    let lost = [Check::StoreCounter, Check::RedisCounter];
    assert_eq!(both(&[(1, 0, 30), (1, 10, 20)], 1), lost, "written twice");
    assert_eq!(both(&[(5, 0, 10), (3, 20, 30)], 5), lost, "gone back on");
    assert_eq!(both(&[(1, 0, 10), (2, 20, 30)], 1), lost, "missing from the total");
    assert_eq!(both(&[(1, 0, 10), (3, 20, 30)], 3), [], "one increment was not acknowledged");
}

#[test]
fn only_the_fences_keep_a_stale_holder_from_the_store() {
    for unfenced in [false, true] {
        let mut store = Store::default();
        store.unfenced = unfenced;
        assert_eq!([store.stamp_and_read("k", 1), store.stamp_and_read("k", 2)], [Some(0), Some(0)]);
        assert_eq!([store.write("k", 1, 1), store.write("k", 2, 1)], [unfenced, true]);
        assert_eq!(store.stamp_and_read("k", 2).is_some(), unfenced);
    }
}

#[test]
fn an_expiry_that_was_stripped_or_moved() {
    let sample = |ttl_ms| vec![TtlSample { at_us: 0, port: 1, key: "k".into(), ttl_ms }];
    for (ttl_ms, expected) in [(-1, &[Check::Ttl][..]), (86_400_000, &[Check::Ttl]), (0, &[]), (1200, &[])] {
        assert_eq!(broken(History { ttls: sample(ttl_ms), ..History::default() }), expected);
    }
}

#[test]
fn each_cure_answers_for_its_own_checks_across_a_loss() {
    let mut history = with_fault(claims(&[(1, 2, 0, 90), (1, 1, 40, 90)]), Fault::LagAndFailOver, 20, 30);
    history.grants = tickets(&[(2, 0, 10), (1, 40, 50)]);
    history.lapses = rejected_at(40);
    history.store_counter.increments = tickets(&[(1, 0, 10), (1, 40, 50)]);
    history.redis_counter.increments = tickets(&[(1, 0, 10), (1, 40, 50)]);
    use Check::*;
    assert_eq!(broken_under(Cure::Aof, &history), [Limit, FenceOrder, Succession, StoreCounter, RedisCounter, Lease]);
    assert_eq!(broken_under(Cure::Defaults, &history), [Limit, FenceOrder, Succession, StoreCounter]);
    assert_eq!(broken_under(Cure::None, &history), [FenceOrder, StoreCounter]);
    assert_eq!(judge(&history, Cure::None).unpromised_double_grants(), 1);
}

#[test]
fn only_a_loss_during_the_holds_excuses_a_double_grant() {
    let double_grant = |fault, from_us, until_us| {
        broken_under(Cure::None, &with_fault(claims(&[(1, 1, 20, 50), (1, 2, 40, 60)]), fault, from_us, until_us))
    };
    assert_eq!(double_grant(Fault::KillAndFailOver, 25, 30), []);
    assert_eq!(double_grant(Fault::KillAndFailOver, 0, 10), [Check::Limit]);
    assert_eq!(double_grant(Fault::KillAndFailOver, 70, 80), [Check::Limit]);
    assert_eq!(double_grant(Fault::Reshard, 25, 30), [Check::Limit]);
    assert_eq!(double_grant(Fault::FreezePrimary, 25, 30), [Check::Limit]);
}

#[test]
fn a_refusal_that_outlasts_its_fault() {
    let refused_at = |fault, seconds: i64| {
        let history = History { refusals: vec![(20 + seconds * 1_000_000, "grace".into())], ..History::default() };
        broken_under(Cure::Defaults, &with_fault(history, fault, 10, 20))
    };
    for (fault, longest) in [(Fault::HandOver, 5), (Fault::PowerLoss, 15), (Fault::KillAndFailOver, 25)] {
        assert_eq!((refused_at(fault, longest), refused_at(fault, longest + 1)), (vec![], vec![Check::Resume]));
    }
    assert_eq!(refused_at(Fault::KillReplica, 0), [Check::Resume]);
}

#[test]
fn a_job_that_is_lost_with_time_to_spare() {
    let lost = |fault, deadline_us| {
        let last = vec![Renewal { key: "k".into(), at_us: 0, deadline_us }];
        let history = History { renewals: last.clone(), lost_jobs: last, ..History::default() };
        broken_under(Cure::Defaults, &with_fault(history, fault, 1_000_000, 3_000_000))
    };
    assert_eq!(lost(Fault::KillAndFailOver, 14_000_000), [Check::Jobs]);
    assert_eq!(lost(Fault::KillAndFailOver, 13_999_999), []);
    assert_eq!(lost(Fault::KillPrimary, 13_999_999), [Check::Jobs]);
}

#[test]
fn a_tie_must_last_through_a_stall_but_not_a_move() {
    let cut = |fault| broken(with_fault(History { tied_lapses: rejected_at(40), ..History::default() }, fault, 10, 20));
    assert_eq!(cut(Fault::PauseWrites), [Check::KeepAlive]);
    assert_eq!(cut(Fault::HandOver), []);
}

#[test]
fn no_fault_excuses_a_double_grant_with_the_defaults_or_confirmed_grants() {
    for config in ["cluster", "cluster-confirm"].map(config) {
        for fault in config.faults(true).into_iter().chain([Fault::UnplannedFailover]) {
            let history = with_fault(claims(&[(1, 1, 20, 50), (1, 2, 40, 60)]), fault, 25, 30);
            assert_eq!(broken_under(config.cure, &history), [Check::Limit], "{fault:?}");
        }
    }
}

#[test]
fn confirmed_holds_and_writes_must_survive_an_ordinary_failover() {
    let lost_in = |cure, fault, took_effect| {
        let mut history = with_fault(History { lapses: rejected_at(40), ..History::default() }, fault, 20, 30);
        history.injections[0].took_effect = took_effect;
        history.redis_counter.increments = tickets(&[(1, 0, 10), (1, 40, 50)]);
        broken_under(cure, &history)
    };
    let lost = [Check::RedisCounter, Check::Lease];
    assert_eq!(lost_in(Cure::Confirm, Fault::OrdinaryFailover, true), lost);
    assert_eq!(lost_in(Cure::Confirm, Fault::RestartReplicaEmpty, true), lost);
    assert_eq!(lost_in(Cure::Confirm, Fault::OrdinaryFailover, false), [], "the replica that was behind won");
    assert_eq!(lost_in(Cure::Confirm, Fault::PromoteLaggard, true), []);
    assert_eq!(lost_in(Cure::None, Fault::OrdinaryFailover, true), []);
}

#[test]
fn an_ordinary_failover_with_a_grace_or_a_lost_hold() {
    let after = |refused_us, hold_kept| {
        let failover = Failover { online_us: 5, refused_us, hold_kept, ..Failover::default() };
        broken_under(Cure::Confirm, &History { failovers: vec![failover], ..History::default() })
    };
    assert_eq!(after(1_000_006, Some(true)), [Check::Failover]);
    assert_eq!(after(0, Some(false)), [Check::Failover]);
    assert_eq!(after(1_000_005, Some(true)), []);
    assert_eq!(after(0, None), []);
}

#[test]
fn a_double_grant_is_told_with_its_own_commands_and_faults() {
    let mut history = with_fault(claims(&[(1, 1, 20, 50), (1, 2, 40, 60)]), Fault::PromoteTwice, 25, 30);
    history.notes = vec![(26, "killed 7".into()), (70, "killed 8".into())];
    let call = |line: &str| Call { span: span(10, 20), port: 7, connection: 0, line: line.into(), reply: None };
    history.calls =
        ["LOCK.RENEW k owner-1 5", "LOCK.RENEW k owner-11 5", "LOCK.RENEW other owner-2 5"].map(call).into();
    let story = stories(&history);
    let events: Vec<_> = story.trim_end().lines().skip(3).collect();
    let renewal = "10 20 port 7 connection 0: LOCK.RENEW k owner-1 5 -> no reply";
    assert_eq!(events, [renewal, "25 30 FAULT PromoteTwice -> true", "26 26 STEP killed 7"]);
}

fn config(name: &str) -> Config {
    CONFIGS.into_iter().find(|config| config.name == name).expect("a configuration")
}

#[test]
fn a_twin_meets_the_same_faults_for_as_long_as_it_runs() {
    let blows = |name: &str, seed, rounds| {
        schedule(&config(name).faults(true), rounds, &mut Rng::with_seed(config(name).seed(seed)))
    };
    for name in ["sentinel", "cluster", "sentinel-confirm", "cluster-confirm"] {
        let twin = format!("{name}-off");
        assert_eq!(config(&twin).cure, Cure::None);
        assert!(blows(name, 1, 3).starts_with(&blows(&twin, 1, 1)));
        assert_ne!(blows(name, 1, 1), blows(&twin, 2, 1));
    }
}

fn gaps_in(history: &History, cure: Cure) -> Vec<String> {
    gaps(history, Config { cure, ..config("cluster") }, &[Fault::Reshard], &judge(history, cure))
}

fn complete_history() -> History {
    let mut history = with_fault(grants(&[(1, 2, 3), (2, 4, 5), (3, 6, 7)]), Fault::Reshard, 0, 1);
    history.grants.iter_mut().zip(TAGS).for_each(|(grant, tag)| grant.key = format!("{tag}k"));
    unseen(&history, config("sentinel-off"), &[]).into_iter().for_each(|what| history.saw(what));
    assert!(gaps_in(&history, Cure::Defaults).is_empty());
    history
}

#[test]
fn a_run_that_grants_too_little_is_vacuous() {
    let gaps_with = |operations| gaps_in(&History { operations, ..complete_history() }, Cure::Confirm);
    assert_eq!(gaps_with(151), ["only 3 grants in 151 operations"]);
    assert!(gaps_with(150).is_empty());
}

#[test]
fn grants_must_resume_on_every_shard_after_each_fault() {
    let history = with_fault(complete_history(), Fault::PromoteTwice, 6, 6);
    let first = r#"nothing was granted on ["{c}"] after Reshard at 0"#;
    let second = r#"nothing was granted on ["{a}", "{b}"] after PromoteTwice at 6"#;
    assert_eq!(gaps_in(&history, Cure::Confirm), [first, second]);
}

#[test]
fn a_run_without_one_kind_of_grant_is_vacuous() {
    let mut history = complete_history();
    history.seen.remove(&Seen::SemaphoreGrant);
    assert_eq!(gaps_in(&history, Cure::Defaults), ["SemaphoreGrant never happened"]);
}

#[test]
fn a_run_whose_fault_did_nothing_is_vacuous() {
    let mut history = complete_history();
    history.injections[0].took_effect = false;
    assert_eq!(gaps_in(&history, Cure::Defaults), ["Reshard never took effect"]);
}

#[test]
fn a_run_with_no_cure_must_show_a_double_grant() {
    assert!(CONFIGS.iter().any(|config| config.cure == Cure::None));
    assert_eq!(
        gaps_in(&complete_history(), Cure::None),
        ["no double grant was caught, though nothing prevents one here"]
    );
}
