//! Loading the module, and its settings.

use std::fs;
use std::process::Command;

use testkit::{Reply, Server, module_path, project_root};

use crate::support::{Locks, assert_has};

const DEFAULTS: [(&str, &str); 11] = [
    ("lock.allow-eviction", "no"),
    ("lock.confirm-replicas", "0"),
    ("lock.confirm-timeout", "1500"),
    ("lock.failover-grace", "0"),
    ("lock.log-length", "1024"),
    ("lock.max-holds", "100000"),
    ("lock.max-queued", "1000000"),
    ("lock.max-ttl", "604800000"),
    ("lock.max-waiters", "100000"),
    ("lock.prefer-availability", "no"),
    ("lock.save-fence", "no"),
];

fn load(server: &Server, verb: &str, rest: &str) -> Reply {
    let start = ["MODULE", verb, module_path().to_str().unwrap()];
    server.client().call_args(&start.into_iter().chain(rest.split_whitespace()).collect::<Vec<_>>())
}

#[track_caller]
fn assert_settings(server: &Server, changed: &[(&str, &str)]) {
    let settings = server.call("CONFIG GET lock.*");
    assert_eq!(settings.items().len(), 2 * DEFAULTS.len());
    for (name, default) in DEFAULTS {
        let value = changed.iter().find(|setting| setting.0 == name).map_or(default, |setting| setting.1);
        assert_eq!(*settings.field(name), value, "{name}");
    }
}

#[test]
fn it_loads_into_a_running_server_and_serves_connections_that_were_already_open() {
    let server = Server::builder().without_module().start();
    let mut early = server.client();
    early.ok("SET data 1");
    assert_eq!(load(&server, "LOAD", ""), "OK");
    early.call("LOCK.ACQUIRE k 1 MAXHOLD 600000 KEEPALIVE").grant();
    let mut waiter = server.wait("k", "b");
    drop(early);
    assert_eq!(waiter.read().grant().owner, "b");
    assert_eq!(server.call("GET data"), "1");
    assert_settings(&server, &[]);
}

#[test]
fn loadex_takes_settings() {
    let server = Server::builder().without_module().start();
    assert_eq!(load(&server, "LOADEX", "CONFIG lock.max-ttl 5000 CONFIG lock.save-fence yes"), "OK");
    assert_settings(&server, &[("lock.max-ttl", "5000"), ("lock.save-fence", "yes")]);
    assert_has(server.call("LOCK.ACQUIRE k 5001").error(), "from 1 to 5000");
}

#[test]
fn a_failed_load_names_its_cause_and_leaves_nothing_behind() {
    let server = Server::builder().without_module().start();
    load(&server, "LOAD", "max-ttl 5").error();
    assert_has(&server.log(), "it takes no arguments");
    load(&server, "LOADEX", "CONFIG lock.max-ttl 5 CONFIG lock.log-length -1").error();
    assert_has(&server.log(), "a lock.* setting is wrong");
    assert_has(server.call("LOCK.ACQUIRE k 1").error(), "unknown command");
    assert_eq!(load(&server, "LOAD", ""), "OK");
    assert_settings(&server, &[]);
    server.hold("k", "a");
}

#[test]
fn loading_twice_or_unloading_is_refused_and_harms_nothing() {
    let server = Server::start();
    server.hold("k", "a");
    let mut waiter = server.wait("k", "b");
    load(&server, "LOAD", "").error();
    assert_has(server.call("MODULE UNLOAD lock").error(), "data types");
    assert_eq!(server.call("LOCK.RELEASE k a"), 1);
    waiter.read().grant();
}

fn start_with_example(example: &str) -> Server {
    let installed = "loadmodule /usr/local/lib/redis-lock/libredis_lock.so";
    let config = example.replace(installed, &format!("loadmodule {:?}", module_path()));
    let server = Server::builder().without_module().config(config).start();
    server.hold("k", "a");
    server
}

#[test]
fn the_example_configuration_boots_and_shows_every_setting_with_its_default() {
    let example = fs::read_to_string(project_root().join("redis.conf.example")).unwrap();
    assert_settings(&start_with_example(&example), &[]);
    DEFAULTS.iter().for_each(|(name, _)| assert_has(&example, &format!("\n{name} ")));
}

#[test]
fn every_released_example_configuration_still_boots() {
    for example in [include_str!("../fixtures/format-1/redis.conf"), include_str!("../fixtures/format-2/redis.conf")] {
        assert_settings(&start_with_example(example), &[("lock.save-fence", "yes")]);
    }
}

#[test]
fn info_tells_whether_the_next_start_will_load_the_module() {
    let mut server = Server::builder().without_module().start();
    assert_eq!(load(&server, "LOAD", ""), "OK");
    server.hold("k", "a");
    assert_eq!(server.stat("loads_at_start"), 0);
    server.ok("CONFIG REWRITE");
    assert_eq!(server.stat("loads_at_start"), 1);
    server.ok("SAVE");
    server.restart();
    assert_eq!((server.holders("k"), server.stat("loads_at_start")), (vec!["a".into()], 1));
}

#[test]
fn the_manual_gives_every_setting_with_its_default() {
    let manual = fs::read_to_string(project_root().join("docs/operations.md")).unwrap();
    DEFAULTS.iter().for_each(|(name, default)| assert_has(&manual, &format!("| `{name}` | {default}")));
}

#[test]
fn a_wrong_setting_stops_the_server_from_starting() {
    let log = Server::builder().config("lock.max-ttl 0").try_start().err().unwrap();
    assert_has(&log, "lock.max-ttl");
    assert!(!log.contains("BUG REPORT"), "{log}");
}

#[test]
fn settings_take_effect_at_once_and_survive_config_rewrite() {
    let mut server = Server::start();
    server.ok("CONFIG SET lock.max-holds 1 lock.max-waiters 1");
    server.call("LOCK.ACQUIRE k 600000 SHARED").grant();
    assert_eq!(server.call("LOCK.ACQUIRE k 600000 SHARED").code(), "LOCKFULL");
    let _waiter = server.wait("k", "b");
    assert_eq!(server.call("LOCK.ACQUIRE k 1000 WAIT 600000").code(), "LOCKFULL");
    for wrong in ["max-ttl 0", "max-holds 0", "max-waiters -1", "allow-eviction maybe", "save-fence yes"] {
        server.call(format!("CONFIG SET lock.{wrong}")).error();
    }
    server.ok("CONFIG REWRITE");
    server.restart();
    assert_settings(&server, &[("lock.max-holds", "1"), ("lock.max-waiters", "1")]);
}

#[test]
fn raising_max_holds_admits_a_waiter() {
    let server = Server::with("lock.max-holds 1");
    server.hold("k", "writer");
    let mut readers = [(); 2].map(|()| server.blocked("LOCK.ACQUIRE k 600000 SHARED WAIT 600000"));
    assert_eq!(server.call("LOCK.RELEASE k writer"), 1);
    readers[0].read().grant();
    assert_eq!(server.queue("k").len(), 1);
    server.ok("CONFIG SET lock.max-holds 2");
    readers[1].read().grant();
}

#[test]
#[ignore = "installs servers from conda-forge"]
fn a_server_that_is_not_safe_gets_a_log_line_that_names_the_first_good_release_and_runs_on() {
    for (version, first_good) in [("6.2", "7.0.12"), ("7.0.4", "7.0.12"), ("7.0.11", "7.0.12"), ("8.6.0", "8.6.1")] {
        let installed =
            Command::new(project_root().join("scripts/server")).arg(format!("redis-server-{version}")).output();
        let binary = String::from_utf8(installed.unwrap().stdout).unwrap();
        let builder = if version == "6.2" { Server::builder().bare() } else { Server::builder() };
        let server = builder.binary(binary.trim()).without_module().start();
        load(&server, "LOAD", "").error();
        assert_has(&server.log(), &format!("{first_good} or newer"));
        assert_has(server.call("LOCK.ACQUIRE k 200").error(), "unknown command");
    }
}
