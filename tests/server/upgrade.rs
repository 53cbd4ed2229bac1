//! Each release and this build, side by side as in a rolling upgrade or its rollback.
//!
//! `make test-matrix` builds the releases from git history and runs these.

use std::fs;
use std::path::Path;

use testkit::{Client, Reply, Server, module_path, released_module, wait_until};

use crate::support::crowd::Crowd;
use crate::support::{EveryKind, Locks, assert_in, assert_mirrors, contents, rewrite_aof, wait_for_info};

/// Runs `test` with a release first and this build second, and then the other way round.
fn both_ways(test: impl Fn(&Path, &Path)) {
    for released in ["0.1.0", "0.2.0"].map(released_module) {
        assert!(fs::read(&released).unwrap() != fs::read(module_path()).unwrap(), "the two modules are one");
        for (first, second) in [(&*released, module_path()), (module_path(), &*released)] {
            eprintln!("from {first:?} to {second:?}");
            test(first, second);
        }
    }
}

fn start(module: &Path, config: &str) -> Server {
    Server::builder().without_module().config(format!("loadmodule {module:?}\nlock.save-fence yes\n{config}")).start()
}

fn replica(module: &Path, primary: &Server) -> Server {
    let replica = start(module, &format!("replicaof 127.0.0.1 {}", primary.port()));
    replica.wait_for_sync(primary);
    replica
}

fn restart_with(server: &mut Server, old: &Path, new: &Path) {
    server.edit_config(|config| config.replace(old.to_str().unwrap(), new.to_str().unwrap()));
    server.restart();
    let is_new = |module: &Reply| *module.field("path") == new.to_str().unwrap();
    assert!(server.call("MODULE LIST").items().iter().any(is_new));
}

/// A replica that has this build as its `module` takes over with no grace once it knows that its primary is a release.
fn await_older_primary(replica: &Server, primary: &Server, module: &Path) {
    wait_until("it knows that its primary is old", || {
        // In place of the ping that would come within 10 s.
        primary.call("PUBLISH testkit ping");
        module != module_path() || replica.log().contains("its primary has an older version")
    });
}

/// What `EveryKind` leaves out, because it needs connections or time. Gives the holder of `alive`.
fn take_passing_kinds(server: &Server) -> Client {
    let (mut alive, mut closed) = (server.client(), server.client());
    alive.call("LOCK.ACQUIRE alive 300000 OWNER a MAXHOLD 900000 KEEPALIVE").grant();
    closed.call("LOCK.ACQUIRE closed 300000 OWNER a MAXHOLD 900000 KEEPALIVE").grant();
    let cap = server.expiry("closed");
    drop(closed);
    wait_until("the keep-alive has ended", || server.expiry("closed") < cap);

    server.call("LOCK.ACQUIRE swept 600000 OWNER long LIMIT 2").grant();
    server.call("LOCK.ACQUIRE swept 1 OWNER short LIMIT 2").grant();
    server.call("LOCK.ACQUIRE swept 600000 OWNER next LIMIT 2 WAIT 600000").grant();

    server.hold("handed", "a");
    let mut waiter = server.wait("handed", "b");
    assert_eq!(server.call("LOCK.EXEC handed a RELEASE INCR count"), 1);
    waiter.read().grant();
    server.hold("released", "a");
    assert_eq!(server.call("LOCK.RELEASE released a"), 1);
    alive
}

/// On a primary that did not grant them, where `alive` has only its `ttl` left.
fn assert_passing_kinds_work_on(server: &Server) {
    for key in ["alive", "closed"] {
        assert_in(server.call(format!("LOCK.CHECK {key} a")).int(), 1..=300_000);
        assert_eq!(server.call(format!("LOCK.RENEW {key} a 900001")), 0);
        assert_eq!(server.holder(key, "state"), "held");
    }
    assert_eq!(["swept", "handed", "released"].map(|key| server.holders(key).join(" ")), ["long next", "b", ""]);
}

#[test]
#[ignore = "needs the released modules"]
fn every_kind_of_lock_crosses_by_stream_and_by_full_sync() {
    both_ways(|first, second| {
        let primary = start(first, "");
        let streamed = replica(second, &primary);
        let _alive = take_passing_kinds(&primary);
        let locks = EveryKind::take(&primary);
        for replica in [streamed, replica(second, &primary)] {
            assert_mirrors(&replica, &primary);
            await_older_primary(&replica, &primary, second);
            replica.ok("REPLICAOF NO ONE");
            locks.assert_works_on(&replica);
            assert_passing_kinds_work_on(&replica);
        }
    });
}

/// The steps in docs/operations.md.
#[test]
#[ignore = "needs the released modules"]
fn a_rolling_upgrade_keeps_every_lock() {
    both_ways(|old, new| {
        let mut first = start(old, "");
        let mut second = replica(old, &first);
        let _alive = take_passing_kinds(&first);
        let locks = EveryKind::take(&first);

        restart_with(&mut second, old, new);
        assert_mirrors(&second, &first);
        await_older_primary(&second, &first, new);
        first.ok("FAILOVER");
        wait_for_info(&second, "role", "master");
        wait_for_info(&first, "master_failover_state", "no-failover");
        locks.assert_works_on(&second);
        assert_passing_kinds_work_on(&second);
        assert_mirrors(&first, &second);

        first.ok("CONFIG REWRITE");
        restart_with(&mut first, old, new);
        assert_mirrors(&first, &second);
    });
}

/// One half of the way: the replica takes the other module and the lead, and then the old primary takes it too.
fn roll(primary: &mut Server, replica: &mut Server, [old, new]: [&Path; 2], crowd: &Crowd) {
    restart_with(replica, old, new);
    replica.wait_for_sync(primary);
    crowd.wait_for_grants();
    await_older_primary(replica, primary, new);
    primary.ok("FAILOVER");
    wait_for_info(replica, "role", "master");
    wait_for_info(primary, "master_failover_state", "no-failover");
    crowd.wait_for_grants();
    [&*primary, replica].iter().for_each(|node| node.ok("CONFIG REWRITE"));
    restart_with(primary, old, new);
    primary.wait_for_sync(replica);
    crowd.wait_for_grants();
}

#[test]
#[ignore = "needs the released modules"]
fn a_rolling_upgrade_and_its_rollback_work_under_load() {
    let (old, new) = (&*released_module("0.2.0"), module_path());
    let mut first = start(old, "");
    let mut second = replica(old, &first);
    let locks = EveryKind::take(&first);
    let crowd = Crowd::start([first.port(), second.port()]);
    roll(&mut first, &mut second, [old, new], &crowd);
    roll(&mut second, &mut first, [new, old], &crowd);
    let grants = crowd.stop();
    assert_eq!(first.call("GET count"), &*grants.to_string());
    assert_mirrors(&second, &first);
    locks.assert_works_on(&first);
}

/// Nobody has deleted the journal, as a rollback should, so it is older than the RDB.
#[test]
#[ignore = "needs the released modules"]
fn locks_from_a_spell_on_the_last_release_win_over_the_journal() {
    let (old, new) = (&*released_module("0.2.0"), module_path());
    let mut server = start(new, "");
    for key in ["renewed", "taken-over"] {
        server.call(format!("LOCK.ACQUIRE {key} 600000 OWNER a")).grant();
    }
    server.ok("SAVE");
    restart_with(&mut server, new, old);
    assert_eq!(["RENEW renewed a 900000", "RELEASE taken-over a"].map(|it| server.call(format!("LOCK.{it}"))), [1, 1]);
    let fence = ["taken-over", "new"].map(|key| server.hold(key, "b"))[1];
    server.ok("SAVE");
    restart_with(&mut server, old, new);
    assert_eq!(["renewed", "taken-over", "new"].map(|key| server.holders(key).join(" ")), ["a", "b", "b"]);
    assert!(server.call("LOCK.CHECK renewed a").int() > 600_000 && server.hold("next", "c") > fence);
}

#[test]
#[ignore = "needs the released modules"]
fn each_reads_the_others_files() {
    let rdb: fn(&Server) = |server| server.ok("SAVE");
    both_ways(|old, new| {
        for (config, save) in
            [("", rdb), ("appendonly yes", |_| ()), ("appendonly yes\naof-use-rdb-preamble no", rewrite_aof)]
        {
            let mut server = start(old, config);
            let _alive = take_passing_kinds(&server);
            let locks = EveryKind::take(&server);
            save(&server);
            restart_with(&mut server, old, new);
            locks.assert_works_on(&server);
            assert_passing_kinds_work_on(&server);
        }
    });
}

#[test]
#[ignore = "needs the released modules"]
fn each_restores_the_others_dumps() {
    both_ways(|first, second| {
        let (source, target) = (start(first, ""), start(second, ""));
        let copy = |pattern: &str| {
            for key in source.call(format!("KEYS {pattern}")).items().iter().map(Reply::text) {
                let dump = source.call(format!("DUMP {key}"));
                assert_eq!(target.client().call_args(&[b"RESTORE", key.as_bytes(), b"0", dump.bytes()]), "OK");
            }
        };
        let locks = EveryKind::take(&source);
        copy("*");
        assert_eq!(contents(&target), contents(&source));
        locks.assert_works_on(&target);

        let _alive = take_passing_kinds(&source);
        copy("[^{]*");
        assert_passing_kinds_work_on(&target);
    });
}
