//! What the conformance suite cannot see: guards, threads, and the routing that other clients leave to their library.

use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use leaselock::{Config, Error, FOREVER, Locks, Loss, Mode, Obstacle};
use testkit::{Cluster, Server, wait_until};

fn open(server: &Server) -> Locks {
    Locks::open(&server.url()).unwrap()
}

fn await_renewal(server: &Server, key: &str, ms: i64) {
    let mut client = server.client();
    let goal = client.call(format!("PEXPIRETIME {key}")).int() + ms;
    wait_until("the hold is renewed", || client.call(format!("PEXPIRETIME {key}")).int() >= goal);
}

fn await_waiter(server: &Server, key: &str) {
    wait_until("it waits", || server.call(format!("LOCK.INFO {key}")).field("waiters").int() == 1);
}

#[test]
fn a_panic_releases() {
    let server = Server::start();
    let locks = open(&server);
    let work = panic::AssertUnwindSafe(|| {
        let _guard = locks.lock("job").acquire().unwrap();
        panic::resume_unwind(Box::new(server.call("EXISTS job").int()));
    });
    assert_eq!(panic::catch_unwind(work).unwrap_err().downcast_ref(), Some(&1_i64));
    assert_eq!(server.call("EXISTS job"), 0);
}

#[test]
fn a_dropped_guard_reports_what_it_cannot_return() {
    let mut server = Server::start();
    let (sender, reports) = mpsc::channel();
    let report = move |keys: &str, error: &Error| sender.send((keys.to_owned(), error.clone())).unwrap();
    let locks = Config::from_url(&server.url()).unwrap().on_release_error(report).build().unwrap();
    let [fine, broken, stranded] = ["fine", "broken", "stranded"].map(|key| locks.lock(key).acquire().unwrap());
    server.call("LOCK.BREAK broken ALL");
    drop((fine, broken));
    server.kill();
    drop(stranded);
    let reports: Vec<_> = reports.try_iter().collect();
    assert!(
        matches!(&reports[..], [(a, Error::Lost(Loss::Gone)), (b, Error::Release(_))] if a == "broken" && b == "stranded"),
        "{reports:?}"
    );
}

#[test]
fn a_detached_guard_is_no_deadlock_and_cannot_be_reentered() {
    let server = Server::start();
    let locks = open(&server);
    let guard = locks.lock("job").acquire().unwrap();
    assert!(matches!(locks.lock("job").wait(FOREVER).acquire(), Err(Error::Deadlock(_))));
    let guard = guard.detach();
    let again = locks.lock("job").reentrant().wait(Duration::from_millis(1200)).acquire();
    assert!(matches!(again, Err(Error::Busy(Obstacle::Held))), "{again:?}");
    thread::spawn(|| guard.release()).join().unwrap().unwrap();
    assert_eq!(server.call("EXISTS job"), 0);
}

#[test]
fn reentry_never_promises_more_than_the_outer_hold_has() {
    let server = Server::start();
    let locks = open(&server);
    let outer = locks.lock("doc").shared().acquire().unwrap();
    let write = locks.lock("doc").reentrant();
    assert!(matches!(write.acquire(), Err(Error::Other(_))));
    assert!(matches!(open(&server).lock("doc").reentrant().acquire(), Err(Error::Busy(_))));
    outer.convert(Mode::Exclusive, Duration::ZERO).unwrap();
    let inner = write.acquire().unwrap();
    outer.release().unwrap();
    assert_eq!(server.call("EXISTS doc"), 1);
    let hold = inner.clone();
    inner.release().unwrap();
    assert_eq!((server.call("EXISTS doc").int(), hold.wait_lost()), (0, Loss::Released));
}

#[test]
fn a_thousand_confirmed_holds_are_renewed_on_five_connections_that_close_with_the_client() {
    let settings = "lock.confirm-replicas 1";
    let server = Server::with(settings);
    let _replica = server.replica(settings);
    let mut observer = server.client();
    let locks = open(&server);
    let take = |i| locks.lock(format!("k{i}")).ttl(Duration::from_secs(9)).wait(FOREVER).acquire().unwrap();
    let guards: Vec<_> = (0..1000).map(take).collect();
    await_renewal(&server, "k999", 1);
    await_renewal(&server, "k0", 1);
    wait_until("the helpers have gone", || observer.info_number("connected_clients") <= 6);
    guards.iter().for_each(|guard| guard.check().unwrap());
    drop((guards, locks));
    assert_eq!(observer.call("DBSIZE"), 0);
    wait_until("its connections have closed", || observer.info_number("connected_clients") == 1);
}

#[test]
fn a_guarded_write_survives_a_connection_that_closed_while_idle() {
    let server = Server::with("timeout 1");
    let guard = open(&server).lock("job").ttl(Duration::from_secs(600)).acquire().unwrap();
    let mut observer = server.client();
    wait_until("the server has closed it", || observer.info_number("connected_clients") == 1);
    assert_eq!(guard.execute::<i64>(redis::cmd("INCR").arg("count")).unwrap(), 1);
}

#[test]
fn keys_go_straight_to_their_node_and_one_that_hangs_costs_only_its_own_holds() {
    let cluster = Cluster::start(3, false, "cluster-node-timeout 600000");
    let locks = Config::from_url(&cluster.nodes[0].url()).unwrap().timeout(FOREVER).build().unwrap();
    for key in ["a", "b", "c", "{a}b", "x{b}{c}", "{}a", "{a", "}{c}", "{{a}}", "{}{b}"] {
        locks.lock(key).acquire().unwrap().release().unwrap();
    }
    assert!(cluster.nodes.iter().all(|node| node.client().info("errorstat_MOVED").is_none()));

    let node = |key| &cluster.nodes[cluster.owner(cluster.slot(key), 0)];
    let [hung, well] = ["a", "b"].map(|key| locks.lock(key).ttl(Duration::from_secs(3)).acquire().unwrap());
    let (hung_node, well_node) = (node("a"), node("b"));
    hung_node.freeze();
    assert_eq!(hung.wait_lost(), Loss::Expired);
    await_renewal(well_node, "b", 1500);
    well.release().unwrap();
    hung_node.thaw();
    assert!(matches!(hung.release(), Err(Error::Lost(Loss::Expired))));
}

#[test]
fn a_lock_in_a_slot_that_is_half_moved_is_renewed_waited_for_and_released() {
    let cluster = Cluster::start(2, false, "");
    let locks = open(&cluster.nodes[0]);
    let guard = locks.lock("job").ttl(Duration::from_secs(3)).acquire().unwrap();
    let slot = cluster.slot("job");
    let from = cluster.owner(slot, 0);
    cluster.begin_migration(slot, from, 1 - from);
    cluster.migrate_key("job", from, 1 - from);
    let mut target = cluster.nodes[1 - from].client();
    let mut ask = |line: &str| target.pipeline(["ASKING".into(), line.into()]).remove(1);
    let expiry = ask("PEXPIRETIME job").int();
    wait_until("the hold is renewed", || ask("PEXPIRETIME job").int() > expiry);
    let waiter = thread::spawn(move || locks.lock("job").wait(FOREVER).acquire()?.release());
    cluster.finish_migration(slot, from, 1 - from);
    await_waiter(&cluster.nodes[1 - from], "job");
    guard.release().unwrap();
    waiter.join().unwrap().unwrap();
}

#[test]
fn holds_and_waits_follow_a_cluster_whose_only_named_node_dies() {
    let mut cluster = Cluster::start(1, true, "cluster-node-timeout 3000");
    let locks = open(&cluster.nodes[0]);
    let guard = locks.lock("job").ttl(Duration::from_secs(120)).acquire().unwrap();
    let waiter = thread::spawn(move || locks.lock("job").wait(FOREVER).acquire()?.release());
    await_waiter(&cluster.nodes[0], "job");
    wait_until("the replica has the hold", || cluster.nodes[1].call("DBSIZE") == 1);
    cluster.nodes[0].kill();
    cluster.nodes[1].client().ok("CLUSTER FAILOVER TAKEOVER");
    await_waiter(&cluster.nodes[1], "job");
    guard.release().unwrap();
    waiter.join().unwrap().unwrap();
}

#[test]
fn a_full_server_is_waited_for_and_a_wrong_password_is_not() {
    let server = Server::start();
    let mut admin = server.client();
    admin.ok("CONFIG SET requirepass secret maxclients 1");
    let as_user = |password| Locks::open(&format!("redis://:{password}@127.0.0.1:{}", server.port())).unwrap();
    let request = as_user("secret").lock("job").wait(FOREVER);
    let waiter = thread::spawn(move || request.acquire()?.release());
    wait_until("it is turned away", || admin.info_number("rejected_connections") >= 3);
    admin.ok("CONFIG SET maxclients 100");
    waiter.join().unwrap().unwrap();
    let error = as_user("wrong").lock("job").wait(FOREVER).acquire().unwrap_err();
    assert!(matches!(&error, Error::Denied(text) if text.contains("refused the user name or password")), "{error}");
}

#[test]
fn a_signal_during_a_guarded_write_costs_it_no_reply() {
    use nix::sys::pthread::{pthread_kill, pthread_self};
    use nix::sys::signal::Signal::SIGUSR1;
    let was_handled = std::sync::Arc::default();
    signal_hook::flag::register(SIGUSR1 as i32, std::sync::Arc::clone(&was_handled)).unwrap();
    let (server, writer) = (Server::start(), pthread_self());
    let guard = open(&server).lock("job").acquire().unwrap();
    let mut operator = server.client();
    operator.ok("CLIENT PAUSE 60000 WRITE");
    thread::scope(|scope| {
        scope.spawn(move || {
            wait_until("the write is held up", || operator.info_number("blocked_clients") == 1);
            pthread_kill(writer, SIGUSR1).unwrap();
            operator.ok("CLIENT UNPAUSE");
        });
        assert_eq!(guard.execute::<i64>(redis::cmd("INCR").arg("count")).unwrap(), 1);
    });
    assert!(was_handled.load(std::sync::atomic::Ordering::SeqCst));
}
