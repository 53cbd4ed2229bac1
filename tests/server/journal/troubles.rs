//! A disk or a folder that is not as it should be: no crash, no second owner, an error with a cure, and the cure works.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use lock_engine::journal::Record;
use tempfile::TempDir;
use testkit::{Reply, Server, wait_until};

use super::{assert_held, files, wait_until_locks_work};
use crate::support::{EveryKind, Locks, assert_has, assert_in};

#[track_caller]
fn assert_refused(server: &Server, cause: &str, cure: &str) {
    let refusal = server.call("LOCK.ACQUIRE new 1000");
    assert_eq!(refusal.code(), "LOCKUNSAFE");
    let told = server.client().info("lock_journal_error").unwrap();
    for text in [refusal.error(), &told, &server.log()] {
        assert_has(text, cause);
        assert_has(text, cure);
    }
    assert_eq!(server.stat("journal_trouble"), 1);
    server.ok("SET data 1");
}

fn truncate(file: &Path, length: u64) {
    File::options().write(true).open(file).unwrap().set_len(length).unwrap();
}

fn is_named(file: &Path, kind: &str) -> bool {
    file.to_str().unwrap().ends_with(kind)
}

#[test]
fn a_file_that_is_cut_short_while_the_server_is_down_stops_locks_until_an_operator_resumes() {
    for (kind, length) in [("base", 30), ("base", 0), (".log", 100), ("head", 20), ("", 0)] {
        let mut server = Server::start();
        server.hold("first", "a");
        server.hold("k", "a");
        server.kill();
        files(&server.journal()).iter().filter(|file| is_named(file, kind)).for_each(|file| truncate(file, length));
        for _ in 0..2 {
            server.restart();
            assert_refused(&server, "the journal was damaged", "LOCK.RESUME");
        }
        let longest = if matches!(kind, "head" | "") { 604_800_000 } else { 602_000 };
        assert_in(server.stat("grace_ms_left"), longest - 300_000..=longest);
        server.ok("LOCK.RESUME");
        server.hold("new", "a");
        server.restart();
        assert_eq!((server.holders("new"), server.stat("journal_trouble")), (vec!["a".into()], 0));
    }
}

#[test]
fn a_lock_that_passes_its_checksum_but_cannot_be_decoded_counts_as_damage() {
    let mut server = Server::start();
    server.hold("k", "a");
    server.kill();
    let path = server.journal().join("1.log");
    let (mut log, mut offset, mut number) = (fs::read(&path).unwrap(), 0, 1);
    let size = loop {
        match Record::decode(number, &log[offset..]).expect("the grant is in the log") {
            (Record::Batch { .. }, size) => break size,
            (_, size) => (offset, number) = (offset + size, number + 1),
        }
    };
    let garbled = |batch| Record::Batch { db: 0, name: b"k", batch, fence: 1, is_whole: true };
    let batch = vec![99; size - garbled(&[]).size()];
    garbled(&batch).encode(number, &mut log[offset..offset + size]);
    fs::write(path, log).unwrap();
    for _ in 0..2 {
        server.restart();
        assert_refused(&server, "the journal was damaged", "LOCK.RESUME");
    }
    assert_has(&server.log(), "the lock 'k' in the journal cannot be read");
}

#[test]
fn files_that_are_truncated_or_removed_under_a_running_server_are_written_anew() {
    let mut server = Server::with("hz 100");
    server.hold("k", "a");
    let locks = EveryKind::take(&server);
    // This puts Redis's own handler for a truncated mapping back.
    server.ok("CONFIG SET crash-log-enabled no");
    server.ok("CONFIG SET crash-log-enabled yes");
    for kind in [".log", "head", "base", "all"] {
        let failures = server.stat("journal_failures");
        if kind == "all" {
            fs::rename(server.journal(), server.dir().join("removed")).unwrap();
        }
        for file in files(server.dir()).iter().filter(|it| is_named(it, ".journal")).flat_map(|it| files(it)) {
            if is_named(&file, kind) {
                truncate(&file, 0);
            }
        }
        wait_until("it has noticed", || {
            let reply = server.call("LOCK.ACQUIRE k 1000 OWNER b");
            assert!(matches!(reply, Reply::Nil | Reply::Error(_)), "{reply:?}");
            server.call("LOCK.ACQUIRE other 1");
            server.stat("journal_failures") > failures
        });
        wait_until_locks_work(&server);
    }
    server.shut_down();
    server.restart();
    assert_held(&server);
    locks.assert_works_on(&server);
}

#[test]
fn a_journal_that_cannot_be_opened_is_read_once_it_can() {
    let mut server = Server::start();
    server.hold("k", "a");
    server.kill();
    // Permissions do not stop root, but a file in the folder's place stops anybody.
    let away = server.dir().join("away");
    fs::rename(server.journal(), &away).unwrap();
    fs::write(server.journal(), "").unwrap();
    server.restart();
    assert_refused(&server, "Not a directory", "writable for the server's user");
    assert_eq!(server.call("LOCK.RENEW k a 1000").code(), "LOCKUNSAFE", "0 would say that the hold is lost");
    server.freeze();
    fs::remove_file(server.journal()).unwrap();
    fs::rename(away, server.journal()).unwrap();
    server.thaw();
    wait_until_locks_work(&server);
    assert_held(&server);
}

#[test]
fn a_dir_in_which_no_file_can_be_made_is_named_and_either_cure_works() {
    for cure in ["CONFIG SET lock.prefer-availability yes", "CONFIG SET dir"] {
        let server = Server::with("dir /proc\nenable-protected-configs yes");
        assert_refused(&server, "/proc/redis-lock.journal", "lock.prefer-availability");
        server.ok(if cure.ends_with("dir") { format!("{cure} {}", server.dir().display()) } else { cure.into() });
        wait_until_locks_work(&server);
    }
}

#[test]
fn a_second_server_in_one_dir_is_refused_and_harms_nothing_until_the_first_has_gone() {
    let mut first = Server::start();
    // The second server loads this stale hold.
    first.hold("k", "released");
    first.ok("SAVE");
    assert_eq!(first.call("LOCK.RELEASE k released"), 1);
    first.hold("k", "a");
    let in_firsts_dir = format!("dir {}", first.dir().display());
    let second = Server::with(&in_firsts_dir);
    assert_refused(&second, "another server uses it", "a dir of its own");
    let replica = first.replica(&in_firsts_dir);
    Server::with(&format!("{in_firsts_dir}\nlock.prefer-availability yes")).hold("own", "a");
    drop(replica);
    first.restart();
    assert_held(&first);
    first.kill();
    wait_until_locks_work(&second);
    assert_held(&second);
}

#[test]
fn a_child_that_outlives_a_killed_server_does_not_keep_the_next_one_out() {
    let mut server = Server::with("rdb-key-save-delay 3000000");
    server.hold("k", "a");
    server.call("BGSAVE");
    server.restart();
    assert_held(&server);
}

#[test]
fn after_config_set_dir_a_start_in_either_folder_finds_the_locks() {
    let (mut server, other) = (Server::with("enable-protected-configs yes"), TempDir::new().unwrap());
    server.hold("before", "a");
    server.ok(format!("CONFIG SET dir {}", other.path().display()));
    server.hold("k", "a");
    server.restart();
    assert_held(&server);
    server.edit_config(|config| format!("{config}dir {}\n", other.path().display()));
    server.restart();
    assert_held(&server);

    // The old folder is given up while the server runs, so the journal is written anew in the new one.
    fs::rename(server.journal(), server.dir().join("removed")).unwrap();
    wait_until("it has noticed", || server.stat("journal_failures") > 0);
    wait_until_locks_work(&server);
    server.shut_down();
    server.restart();
    assert!(!other.path().join("redis-lock.journal").is_symlink());
    assert_eq!(server.holders("before"), ["a"]);
}

#[test]
fn config_set_dir_to_another_servers_folder_stops_locks_until_it_is_set_back() {
    let (server, other) = (Server::with("enable-protected-configs yes"), Server::start());
    server.hold("k", "a");
    other.hold("k", "a");
    server.ok(format!("CONFIG SET dir {}", other.dir().display()));
    assert_refused(&server, "the new dir has another journal", "set dir back");
    server.ok(format!("CONFIG SET dir {}", server.dir().display()));
    wait_until_locks_work(&server);
    assert_held(&server);
    assert_held(&other);
}

#[test]
#[ignore = "mounts a small file system, which needs user namespaces"]
fn a_full_disk_refuses_promises_until_there_is_room_and_loses_none() {
    let mount = "mkdir disk && mount -t tmpfs -o size=12m small disk && exec \"$@\"";
    let builder = Server::builder().file("mount", mount).wrapper("unshare --map-root-user --mount sh mount");
    let server = builder.config("dir disk").start();
    server.hold("k", "a");
    let disk = PathBuf::from(format!("/proc/{}/cwd", server.pid().unwrap()));
    fs::write(disk.join("ballast"), vec![1; 12 << 20]).unwrap_err();

    let (mut client, meta, mut granted) = (server.client(), "m".repeat(1000), 0);
    while let Reply::Array(_) =
        client.call(format!("LOCK.ACQUIRE k{granted} 30000 META {meta} MAXHOLD 600000 KEEPALIVE"))
    {
        granted += 1;
        assert!(granted < 12_000, "more was granted than the disk holds");
    }
    assert_refused(&server, "No space left on device", "make room on its disk");
    assert_in(server.call("LOCK.CHECK k a").int(), 1..);
    let copy_of_disk = || {
        let files = files(&disk.join("redis-lock.journal")).into_iter().filter_map(|file| {
            Some((format!("redis-lock.journal/{}", file.file_name()?.to_str()?), fs::read(&file).ok()?))
        });
        files.fold(Server::builder(), |builder, (name, content)| builder.file(&name, content))
    };
    assert_eq!(copy_of_disk().start().call("DBSIZE"), granted + 1);

    fs::remove_file(disk.join("ballast")).unwrap();
    wait_until_locks_work(&server);
    assert_held(&server);
    assert_eq!(server.call("LOCK.INFO k0").field("holds").int(), 1);
}
