//! A job that is killed or skipped reaches the server's log, its metrics and `doctor`.

use testkit::{Cluster, Server, wait_until};

use crate::support::{Job, at, call, hold, incidents, problems, run_script, series};

#[test]
fn a_job_that_is_killed_is_reported_with_its_host_and_the_reason() {
    let server = Server::start();
    let url = server.url();
    call(&url, "run job --max-hold 3s --meta nightly -- sleep 600").exits(76);
    let entry = &call(&url, "log --json").json(0)[0];
    assert_eq!((&entry["event"], &entry["key"]), (&"killed".into(), &"job".into()));
    assert!(entry["reason"].as_str().unwrap().contains("--max-hold"), "{entry}");
    assert!(entry["meta"].as_str().unwrap().starts_with("nightly host="), "{entry}");
    assert_eq!(entry["fence"], server.client().info_number("lock_last_fence"));

    let metrics = series(call(&url, "metrics").exits(0));
    let find = |start: &str| metrics.iter().find(|(name, _)| name.starts_with(start)).map(|(_, value)| *value);
    assert_eq!(find("redis_lock_killed_total"), Some(1.0));
    assert!(find("redis_lock_incident_age_seconds{event=\"killed\"").is_some());
    assert_eq!(problems(&url, "--strict", 1), [at(&server, "incidents warning")]);
}

#[test]
fn a_server_that_refuses_every_write_still_hears_of_what_that_did() {
    let server = Server::start();
    let (_job, wrapper) = Job::start(&server.url(), "job --ttl 4s --timeout 500ms");
    server.client().ok("CONFIG SET min-replicas-to-write 1");
    call(&server.url(), "run other --timeout 500ms -- true").exits(69);
    wrapper.finish().exits(76);
    for event in ["killed", "skipped"] {
        let log = incidents(&server.url());
        assert!(log.iter().any(|entry| entry.starts_with(event) && entry.contains("NOREPLICAS")), "{log:?}");
    }
}

#[test]
fn a_busy_lock_is_an_incident_only_for_a_job_that_waited_and_fails() {
    let cluster = Cluster::start(2, false, "");
    let url = cluster.nodes[0].url();
    let _holder = hold(&url, "a");
    call(&url, "run a -- true").exits(75);
    call(&url, "run a --wait 10ms --busy-exit 0 -- true").exits(0);
    call(&url, "run b -- false").exits(1);
    assert_eq!(incidents(&url), [""; 0]);
    call(&url, "run a --wait 10ms -- true").exits(75);
    let log = incidents(&url);
    assert!(log.len() == 1 && log[0].starts_with("skipped: its wait ran out: a is held by host="), "{log:?}");
}

#[test]
fn a_job_that_is_killed_while_the_server_is_down_shows_once_it_is_back() {
    let mut server = Server::start();
    let (_job, wrapper) = Job::start(&server.url(), "job --ttl 3s --timeout 500ms");
    server.kill();
    wrapper.finish().exits(76);
    server.restart();
    wait_until("the lapse is logged", || incidents(&server.url()).len() == 2);
    let mut log = incidents(&server.url());
    log.sort();
    assert_eq!(log, ["expired: ", "restarted: the journal has every hold"]);
}

#[test]
fn a_user_that_may_not_report_is_told_so() {
    let server = Server::with("user old on >pw ~* +lock.acquire +lock.renew +lock.release +lock.check");
    let _holder = hold(&server.url(), "job");
    call(&server.url().replace("//", "//old:pw@"), "run job --wait 10ms -- true").fails(75, "needs +lock.report");
}

#[test]
fn a_drain_says_on_both_sides_when_the_job_will_stop() {
    let server = Server::start();
    let mut holder = run_script(&server.url(), "job --ttl 10m", "echo held; cat");
    holder.await_stdout("held");
    let said = call(&server.url(), "break job --drain");
    assert!(said.exits(0).starts_with("job: draining 1 hold; the time that was promised runs out in "), "{said:?}");
    wait_until("the job is told", || holder.output("stderr").contains("job is drained: the command gets TERM in 9m"));
    holder.finish().exits(0);
    assert_eq!(incidents(&server.url()), ["drained: "]);
}
