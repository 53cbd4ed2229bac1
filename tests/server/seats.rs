//! `WEIGHT` and `SEATS` last as long as their hold does.

use testkit::{Reply, Server};

use crate::support::{assert_has, assert_mirrors, promote, rewrite_aof};

fn seats(server: &Server, key: &str, owner: &str, weight: u32) -> Vec<i64> {
    let grant = server.call(format!("LOCK.ACQUIRE {key} 600000 OWNER {owner} LIMIT 64 WEIGHT {weight} SEATS"));
    grant.items()[3].items().iter().map(Reply::int).collect()
}

/// Seats 2, 3, 58 and 59 of 64 are free, and so are the last four.
fn fill(server: &Server) {
    (0..30).for_each(|n| assert_eq!(seats(server, "k", &format!("o{n}"), 2), [2 * n, 2 * n + 1]));
    assert_eq!([server.call("LOCK.RELEASE k o1"), server.call("LOCK.RELEASE k o29")], [1, 1]);
}

fn assert_kept(server: &Server, key: &str) {
    assert_eq!(seats(server, key, "o7", 2), [14, 15]);
    assert_eq!(server.call(format!("LOCK.ACQUIRE {key} 1 LIMIT 64 WEIGHT 9")), Reply::Nil);
    assert_eq!(seats(server, key, "new", 5), [2, 3, 58, 59, 60]);
}

#[test]
fn no_seat_is_given_twice_after_a_restart_a_failover_or_a_restore() {
    for (config, rewrites) in
        [("save 3600 1", false), ("appendonly yes", false), ("appendonly yes\naof-use-rdb-preamble no", true)]
    {
        let mut primary = Server::with(config);
        let replica = primary.replica("");
        fill(&primary);
        assert_mirrors(&replica, &primary);
        promote(&replica);
        assert_eq!(replica.client().call_args(&[b"RESTORE", &b"copy"[..], b"0", primary.call("DUMP k").bytes()]), "OK");
        rewrites.then(|| rewrite_aof(&primary));
        primary.shut_down();
        primary.restart_without_journal();
        [(&primary, "k"), (&replica, "k"), (&replica, "copy")]
            .iter()
            .for_each(|(server, key)| assert_kept(server, key));
    }
}

#[test]
fn a_waiter_gets_its_seats_and_info_shows_them() {
    let server = Server::start();
    fill(&server);
    let mut waiter = server.blocked("LOCK.ACQUIRE k 600000 LIMIT 64 WEIGHT 9 SEATS WAIT 600000");
    assert_eq!(*server.call("LOCK.INFO k").field("queue").items()[0].field("weight"), 9);
    assert_eq!(server.call("LOCK.RELEASE k o0"), 1);
    assert_eq!(waiter.read().items()[3].items(), [0, 1, 2, 3, 58, 59, 60, 61, 62]);
    let holder = server.call("LOCK.INFO k").field("holders").items()[0].clone();
    assert!(*holder.field("weight") == 2 && holder.field("seats").items() == [4, 5], "{holder:?}");
    assert_has(server.call("LOCK.CONVERT k o2 SHARED").error(), "LOCKMODE a hold with seats");
}
