//! What clients make of `NOREPLICAS`, which Redis's own `min-replicas-to-write` gives too.

use std::thread;

use chaos::check::Check;
use chaos::client::{Request, World};
use chaos::config::Cure;
use chaos::history::Seen;
use testkit::{Server, wait_until};

use crate::{broken, client};

#[test]
fn a_refusal_for_want_of_replicas_is_no_operation_and_no_surprise_where_grants_are_confirmed() {
    let server = Server::with("min-replicas-to-write 1");
    for (cure, operations, expected) in [(Cure::Confirm, 0, &[][..]), (Cure::None, 1, &[Check::Reply])] {
        let world = World::new(cure);
        client(&world, &server).squat_all(&[Request::mutex("job", "o", 600_000)]);
        assert_eq!(world.recorder.lock().operations, operations);
        assert_eq!(broken(&world), expected);
    }
}

#[test]
fn a_renewal_that_is_not_confirmed_promises_no_time() {
    let (world, server) = (World::new(Cure::Confirm), Server::start());
    let mut holder = client(&world, &server);
    let mut hold = holder.acquire(Request::mutex("job", "o", 600_000)).expect("a free lock");
    server.client().ok("CONFIG SET min-replicas-to-write 1");
    assert_eq!(holder.renew(&mut hold), None);
    holder.abandon(hold);
    let history = world.recorder.take();
    assert_eq!(history.claims[0].span.until_us, history.calls[0].span.from_us + 600_000_000);
}

#[test]
fn a_request_is_sent_again_until_it_is_confirmed() {
    let (world, server) = (World::new(Cure::Confirm), Server::with("min-replicas-to-write 1"));
    thread::scope(|scope| {
        scope.spawn(|| client(&world, &server).wait_patiently(Request::mutex("job", "o", 600_000)));
        wait_until("it is refused", || world.recorder.lock().count(Seen::Unconfirmed) > 0);
        server.client().ok("CONFIG SET min-replicas-to-write 0");
    });
    assert_eq!(world.recorder.lock().grants.len(), 1);
    assert_eq!(broken(&world), []);
}

#[test]
fn a_pipeline_claims_what_it_is_granted_and_no_more() {
    let (world, server) = (World::new(Cure::Confirm), Server::start());
    server.call("LOCK.ACQUIRE {a}taken 600000").grant();
    client(&world, &server).squat_all(&["{a}taken", "{a}free"].map(|key| Request::mutex(key, "o", 600_000)));
    let history = world.recorder.take();
    assert_eq!(history.claims.iter().map(|claim| claim.key.as_str()).collect::<Vec<_>>(), ["{a}free"]);
    assert_eq!(history.operations, 2);
}
