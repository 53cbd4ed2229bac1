//! The benchmark's checks must be able to fail, and its rivals must be real locks.

use std::time::Duration;

use bench::connection::Connection;
use bench::lab::{Lab, Side, block_on};
use bench::lua;
use bench::mutex::{Contender, Kind, Mutex};
use bench::referee::{Hold, contend, judge, take_over};
use bench::step::{Step, TTL_MS};
use testkit::{PATIENCE, Reply, Server};

const KINDS: [Kind; 5] =
    [Kind::Blocking, Kind::OwnInbox, Kind::SharedInbox, Kind::Token, Kind::Polling { period_ms: 1 }];

fn lab() -> Lab {
    Lab::new(testkit::server_binary(), true, None).unwrap()
}

fn server() -> Server {
    lab().start(Side::Ours, "")
}

fn pipeline(steps: impl IntoIterator<Item = Step>) {
    let server = server();
    block_on(async { Connection::open(&server).await.pipeline(steps).await });
}

#[test]
#[should_panic(expected = "wrong reply to `LOCK.ACQUIRE job 1800000 OWNER b `: (nil)")]
fn a_refusal_is_no_grant() {
    pipeline(["a", "b"].map(|owner| Step::acquire("job", owner, TTL_MS, "")));
}

#[test]
#[should_panic(expected = "wrong reply to `LOCK.RELEASE job b`: 0")]
fn the_last_reply_of_a_long_pipeline_is_checked() {
    pipeline((0..250).map(|_| Step::ok("SET other 1")).chain([Step::release("job", "b")]));
}

#[test]
fn only_a_whole_grant_to_the_right_owner_passes() {
    let grant = |owner: &str, fence, valid| Reply::Array(vec![Reply::Text(owner.into()), Reply::Int(fence), valid]);
    let step = Step::acquire("job", "a", 100, "");
    assert_eq!(step.check(&grant("a", 7, Reply::Int(100))), Some(7));
    for wrong in [
        grant("b", 7, Reply::Int(100)),
        grant("a", 0, Reply::Int(100)),
        grant("a", 7, Reply::Int(0)),
        grant("a", 7, Reply::Nil),
        Reply::Error("ERR unknown command".into()),
    ] {
        assert!(std::panic::catch_unwind(|| step.check(&wrong)).is_err(), "{wrong:?} passed");
    }
}

#[test]
#[should_panic(expected = "two holders at once")]
fn two_holders_are_caught() {
    let server = server();
    block_on(async {
        // Each pair has a key of its own, so every reply is right and only the referee can tell.
        let mut clients = Kind::Blocking.clients(&server, 2).await;
        clients.extend(Kind::Blocking.clients(&server, 2).await);
        let clients = clients.into_iter().map(|inner| Forged { inner, fence: None }).collect();
        contend(vec![clients], PATIENCE).await
    });
}

#[test]
#[should_panic(expected = "the fence did not rise")]
fn a_repeated_fence_is_caught() {
    let server = server();
    block_on(async {
        let clients = Kind::Blocking.clients(&server, 2).await.into_iter();
        contend(vec![clients.map(|inner| Forged { inner, fence: Some(7) }).collect()], PATIENCE).await
    });
}

#[test]
#[should_panic(expected = "two holders at once: a lease had")]
fn a_takeover_within_the_lease_is_caught() {
    let server = server();
    block_on(async {
        let (mut one, mut other) = (Kind::Blocking.clients(&server, 1).await, Kind::Blocking.clients(&server, 1).await);
        take_over(&mut one[0], &mut other[0], TTL_MS).await
    });
}

#[test]
fn every_contender_passes_the_referee_on_each_of_its_locks() {
    let server = server();
    for kind in KINDS {
        let outcome = block_on(async {
            contend(vec![kind.clients(&server, 4).await, kind.clients(&server, 2).await], Duration::from_millis(20))
                .await
        });
        assert!(outcome.grants_per_second > 0.0, "{kind:?}");
    }
}

#[test]
#[should_panic(expected = "two holders at once")]
fn a_hold_within_another_is_caught_in_a_drivers_round() {
    judge(&[hold(1, 40.0, 40.0), hold(0, 0.0, 10.0), hold(0, 20.0, 50.0)], 2, Duration::from_secs(1));
}

#[test]
fn a_drivers_round_counts_the_grants_within_its_window() {
    let holds = [hold(0, 10.0, 20.0), hold(0, 10.0, 10.0), hold(1, 500_001.0, 500_002.0)];
    let outcome = judge(&holds, 2, Duration::from_millis(500));
    assert_eq!((outcome.grants_per_second, outcome.fairness), (4.0, 0.5));
}

fn hold(client: usize, entered: f64, left: f64) -> Hold {
    Hold { client, asked: 0.0, entered, left }
}

#[test]
fn rivals_do_not_pay_for_the_module() {
    for (kind, is_ours) in KINDS.into_iter().zip([true, true, true, false, false]) {
        let known = lab().start(kind.side(), "").client().call("COMMAND INFO LOCK.ACQUIRE").items() != [Reply::Nil];
        assert_eq!(known, is_ours, "{kind:?}");
    }
}

#[test]
fn no_rival_lets_a_stranger_release() {
    let refused = |step: Step| Step::exactly(step.line, Reply::Int(0));
    pipeline([
        Step::set_nx("plain", "a", TTL_MS),
        refused(lua::compare_and_delete("plain", "b")),
        refused(lua::write_and_delete("plain", "b", "data", 1)),
        Step::one("EXISTS plain"),
        Step::exactly("EXISTS data", Reply::Int(0)),
    ]);
}

/// A real lock that reports a made-up fence.
struct Forged {
    inner: Contender,
    fence: Option<i64>,
}

impl Mutex for Forged {
    async fn acquire(&mut self, ttl_ms: u64) -> Option<i64> {
        self.inner.acquire(ttl_ms).await;
        self.fence
    }

    async fn release(&mut self) {
        self.inner.release().await;
    }
}
