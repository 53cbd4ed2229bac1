//! Removing the module, as in docs/backups.md, and a rolling upgrade, as in docs/operations.md.

use std::fs;

use testkit::{Reply, Server, module_path};

use crate::support::{EveryKind, Locks, assert_mirrors, rewrite_aof, wait_for_info, wait_until_it_grants};

fn without_module(config: &str) -> String {
    let ours = |line: &&str| line.starts_with("loadmodule") || line.starts_with("lock.");
    config.lines().filter(|line| !ours(line)).map(|line| format!("{line}\n")).collect()
}

fn delete_locks(server: &Server) {
    let mut client = server.client();
    for db in 0..16 {
        client.ok(format!("SELECT {db}"));
        let mut cursor = String::from("0");
        loop {
            let page = client.call(format!("SCAN {cursor} TYPE leaselock"));
            page.items()[1].items().iter().for_each(|key| drop(client.call_args(&[b"DEL", key.bytes()])));
            cursor = page.items()[0].text();
            if cursor == "0" {
                break;
            }
        }
    }
}

fn remove(config: &str, save: fn(&Server)) {
    let mut server = Server::with(&format!("lock.save-fence yes\n{config}"));
    server.ok("SET data kept");
    EveryKind::take(&server);
    save(&server);

    server.edit_config(|config| config.replace("lock.save-fence yes", "lock.save-fence no"));
    server.restart();
    // A lock that has lapsed, but whose key Redis has not yet collected.
    server.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let mut client = server.client();
    client.transaction(&["SELECT 9", "LOCK.ACQUIRE lapsed 1", "LOCK.ACQUIRE far 600000"]);
    client.let_pass(5);
    delete_locks(&server);
    save(&server);
    server.edit_config(without_module);
    server.restart_without_journal();

    assert_eq!(server.call("KEYS *").items(), ["data"]);
    assert!(matches!(server.call("LOCK.INFO k"), Reply::Error(_)));
}

#[test]
fn the_module_can_be_removed_from_a_server_with_an_rdb() {
    remove("", |server| server.ok("SAVE"));
}

#[test]
fn the_module_can_be_removed_from_a_server_with_an_aof() {
    remove("appendonly yes", rewrite_aof);
    remove("appendonly yes\naof-use-rdb-preamble no", rewrite_aof);
}

#[test]
fn a_server_without_the_module_refuses_files_that_still_need_it() {
    for (config, release) in [("", false), ("lock.save-fence yes", true), ("appendonly yes", true)] {
        let mut server = Server::with(config);
        server.hold("k", "a");
        if release {
            assert_eq!(server.call("LOCK.RELEASE k a"), 1);
        }
        server.ok("SAVE");
        server.edit_config(without_module);
        let log = server.try_restart().unwrap_err().to_lowercase();
        assert!(log.contains("'leaselock'") || log.contains("unknown command 'lock._c'"), "{log}");
    }
}

#[test]
fn a_rolling_upgrade_keeps_every_hold() {
    let mut first = Server::start();
    let mut second = first.replica("");
    let locks = EveryKind::take(&first);
    let upgrade = |server: &mut Server| {
        let new = server.dir().join("new.so");
        fs::copy(module_path(), &new).unwrap();
        server.ok("CONFIG REWRITE");
        server.edit_config(|config| format!("{}loadmodule {new:?}\n", without_module(config)));
        server.shut_down();
        server.restart();
    };
    upgrade(&mut second);
    second.wait_for_sync(&first);
    first.ok("FAILOVER");
    wait_for_info(&second, "role", "master");
    wait_for_info(&first, "master_failover_state", "no-failover");
    wait_until_it_grants(&second);
    upgrade(&mut first);
    assert_mirrors(&first, &second);
    locks.assert_works_on(&second);
}
