//! The steps of docs/managed.md and docs/backups.md, as they are written.

use std::fs;

use tempfile::TempDir;
use testkit::{Server, module_path, server_binary};

use crate::support::{Process, await_renewals, call, code_blocks, hold, page, shell};

#[test]
fn a_server_for_locks_alone_passes_doctor_and_keeps_a_job_through_a_crash() {
    let config = code_blocks(&page("managed"), "conf").remove(0);
    let config = config.replace("/usr/local/lib/redis-lock/libredis_lock.so", module_path().to_str().unwrap());
    let config = config.replace("10.0.0.5", "127.0.0.1").replace("/var/lib/redis", ".");
    let mut server = Server::builder().bare().without_module().config(config).start();
    let url = server.url().replace("//", "//:PASSWORD@");
    call(&url, "doctor --strict").exits(0);
    let holder = hold(&url, "job");
    server.restart();
    let mut client = server.client();
    client.ok("AUTH PASSWORD");
    await_renewals(&mut client, "job", 1);
    holder.finish().exits(0);
}

#[test]
fn the_locks_can_be_taken_out_of_an_rdb_and_of_an_aof() {
    for (config, source, option) in [("", "dump.rdb", ""), ("appendonly yes", "appendonlydir", "--appendonly yes")] {
        let mut server = Server::with(&format!("lock.save-fence yes\n{config}"));
        let mut client = server.client();
        client.pipeline((0..3000).map(|index| format!("LOCK.ACQUIRE {index} 30000")));
        client.pipeline(["SELECT 15", "LOCK.ACQUIRE far 600000", "SET data kept", "SAVE"].map(String::from));
        server.shut_down();
        let plain = |rdb: Vec<u8>| Server::builder().without_module().file("dump.rdb", rdb).try_start();
        assert!(plain(fs::read(server.dir().join("dump.rdb")).unwrap()).is_err());

        let dir = TempDir::new().unwrap();
        fs::rename(server.dir().join(source), dir.path().join(source)).unwrap();
        let steps = code_blocks(&page("backups"), "sh").remove(0).replace(">log", &format!("{option} >log"));
        let steps = steps.replacen("redis-server", server_binary().to_str().unwrap(), 1);
        Process::start(shell("", &steps).env("MODULE", module_path()).current_dir(&dir)).finish().exits(0);

        let restored = plain(fs::read(dir.path().join("dump.rdb")).unwrap()).unwrap();
        let replies = restored.client().pipeline(["DBSIZE", "SELECT 15", "KEYS *"].map(String::from));
        assert!(replies[0] == 0 && replies[2].items() == ["data"], "{replies:?}");
    }
}
