//! The double grant of an asynchronous failover, and the default that prevents it.

use chaos::check::Check;
use chaos::client::{Request, World};
use chaos::config::Cure;
use testkit::Server;

use crate::{broken, client};

/// Who believes that it holds, of one client before a failover and one after, and what the checker says.
fn grant_on_both_sides(cure: Cure, config: &str) -> ([bool; 2], Vec<Check>) {
    let (world, mut primary) = (World::new(cure), Server::with(config));
    let replica = primary.replica(config);
    let take = |server: &Server, owner| {
        let mut client = client(&world, server);
        client.acquire(Request::mutex("job", owner, 30_000)).map(|hold| client.abandon(hold)).is_some()
    };
    replica.freeze();
    assert_eq!(primary.client().call("CLIENT KILL TYPE replica"), 1);
    let before = take(&primary, "before");
    primary.kill();
    replica.thaw();
    replica.client().ok("REPLICAOF NO ONE");
    ([before, take(&replica, "after")], broken(&world))
}

#[test]
fn with_no_cure_the_lock_is_granted_twice() {
    assert_eq!(grant_on_both_sides(Cure::None, &Cure::None.server_settings()), ([true, true], vec![Check::Limit]));
}

#[test]
fn the_defaults_keep_the_second_client_out() {
    assert_eq!(grant_on_both_sides(Cure::Defaults, ""), ([true, false], vec![]));
}
