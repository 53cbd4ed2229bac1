//! The journal's files, through a kill or a loss of power at every step, and with any byte of them damaged.

mod disk;
mod server;

use fastrand::Rng;
use lock_engine::journal::{Found, Record, Recovered, log_name};

use disk::{Disk, Image};
use server::{HORIZON_MS, Locks, Server, beginning, locks_of};

const BOOT: u64 = 1;
const NEXT_BOOT: u64 = 2;

fn read(image: &Image, boot: u64) -> (Found, Locks) {
    let recovered = Recovered::read(&Disk::of(image.clone()), Some(boot)).unwrap();
    (recovered.found, locks_of(&recovered.fold))
}

/// Runs random commands, syncs, compactions and restarts. `check` is given the disk after each step of each of those,
/// with the states that the server has been in since its last sync and the one that it is coming to.
fn at_every_step(seed: u64, mut check: impl FnMut(&Image, &[Locks], &mut Rng)) {
    let (mut rng, disk) = (Rng::with_seed(seed), Disk::default());
    let mut server = Server::start(&disk, BOOT);
    let mut states = vec![Locks::new()];
    for _ in 0..60 {
        disk.0.borrow_mut().steps = Some(Vec::new());
        let has_synced = server.do_anything(&mut rng);
        states.push(server.locks.clone());
        let steps = disk.0.borrow_mut().steps.take().unwrap();
        steps.iter().for_each(|image| check(image, &states, &mut rng));
        if has_synced {
            states = vec![server.locks.clone()];
        }
        assert_eq!(read(&disk.0.borrow().image, BOOT), (Found::Everything, server.locks.clone()), "seed {seed}");
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..u64::from(crate::seeded().cases).div_ceil(16)
}

#[test]
fn a_kill_at_any_step_leaves_all_of_a_command_or_none_and_a_journal_that_goes_on() {
    for seed in seeds() {
        at_every_step(seed, |image, states, rng| {
            let (found, locks) = read(image, BOOT);
            assert!(
                found == Found::Everything && states[states.len() - 2..].contains(&locks),
                "seed {seed}: {found:?}"
            );
            if rng.u8(..8) == 0 {
                let disk = Disk::of(image.clone());
                let mut server = Server::start(&disk, BOOT);
                server.command(rng);
                assert_eq!(read(&disk.0.borrow().image, BOOT), (Found::Everything, server.locks), "seed {seed}");
            }
        });
    }
}

#[test]
fn a_loss_of_power_at_any_step_leaves_a_state_no_older_than_the_last_sync() {
    let mut losses = 0;
    for seed in seeds() {
        at_every_step(seed, |image, states, rng| {
            let (found, locks) = read(&image.after_power_loss(rng), NEXT_BOOT);
            // It may end in the middle of a command, which was never answered.
            let is_between = |pair: &[Locks]| {
                let keys = || pair.iter().chain([&locks]).flat_map(Locks::keys);
                keys().all(|key| pair.iter().any(|state| state.get(key) == locks.get(key)))
            };
            assert!(states.windows(2).any(is_between), "seed {seed}: a state that never was");
            match found {
                Found::Everything => assert_eq!(Some(&locks), states.last(), "seed {seed}"),
                found => assert_eq!(found, Found::WhatWasSynced, "seed {seed}"),
            }
            losses += usize::from(!states[states.len() - 2..].contains(&locks));
        });
    }
    assert!(losses > 100, "only {losses} images had lost a command");
}

#[test]
fn a_first_start_that_is_cut_short_leaves_a_new_server_or_an_empty_journal() {
    let (disk, mut rng) = (Disk::default(), Rng::with_seed(1));
    disk.0.borrow_mut().steps = Some(Vec::new());
    Server::start(&disk, BOOT);
    for image in disk.0.borrow_mut().steps.take().unwrap() {
        assert!(matches!(read(&image, BOOT).0, Found::Nothing | Found::Everything));
        for _ in 0..20 {
            let found = read(&image.after_power_loss(&mut rng), NEXT_BOOT).0;
            assert!(matches!(found, Found::Nothing | Found::WhatWasSynced), "{found:?}");
        }
    }
}

/// A base with locks, and two logs.
fn busy_server() -> (Disk, Server) {
    let (disk, mut rng) = (Disk::default(), Rng::with_seed(3));
    let mut server = Server::start(&disk, BOOT);
    for round in 0..3 {
        (0..4).for_each(|_| server.take_lock(&mut rng));
        server.roll(0);
        if round == 1 {
            server.compact().unwrap();
        }
    }
    server.take_lock(&mut rng);
    (disk, server)
}

#[test]
fn no_flipped_bit_truncation_or_missing_file_passes_for_a_whole_journal() {
    for (boot, stops) in [(BOOT, false), (NEXT_BOOT, true)] {
        let (disk, mut server) = busy_server();
        if stops {
            server.stop();
        }
        let (files, mut damages) = (disk.0.borrow().image.contents(), 0);
        for (name, content) in &files {
            let flipped =
                (0..content.len()).map(|at| [&content[..at], &[content[at] ^ 1], &content[at + 1..]].concat());
            let cut = (0..content.len()).map(|length| content[..length].to_vec());
            for damaged in flipped.chain(cut).map(Some).chain([None]) {
                let mut image = Image::default();
                files
                    .iter()
                    .filter(|file| file.0 != *name)
                    .for_each(|(name, content)| image.put(name, content.clone()));
                damaged.into_iter().for_each(|content| image.put(name, content));
                match read(&image, boot) {
                    (Found::Damage { horizon }, _) => {
                        assert_eq!(horizon, (name != "head").then_some(HORIZON_MS * 1000), "{name}");
                        damages += 1;
                    }
                    // It was in the unused end of a log.
                    found => assert_eq!(found, (Found::Everything, server.locks.clone()), "{name}"),
                }
            }
        }
        assert!(damages > 1000, "{damages}");
    }
}

#[test]
fn compacting_a_damaged_journal_is_refused() {
    let (disk, mut server) = busy_server();
    let name = log_name(server.writer.log_number() - 1);
    disk.0.borrow_mut().image.put(&name, vec![0; 400]);
    assert_eq!(server.compact().unwrap_err().kind(), std::io::ErrorKind::InvalidData, "{name}");
}

#[test]
fn a_full_disk_at_any_step_of_a_start_or_a_compaction_loses_nothing_and_leaves_little() {
    for room in 0..2 {
        let (disk, mut server) = busy_server();
        disk.0.borrow_mut().room = Some(0);
        server.compact().unwrap_err();
        let files = disk.0.borrow().image.contents().len();
        for _ in 0..5 {
            disk.0.borrow_mut().room = Some(room);
            assert!(Recovered::read(&disk, Some(BOOT)).unwrap().go_on(&disk, beginning(BOOT)).is_err());
        }
        assert!(disk.0.borrow().image.contents().len() <= files + 1);
        assert_eq!(read(&disk.0.borrow().image, BOOT), (Found::Everything, server.locks));
    }
}

#[test]
fn a_journal_that_missed_a_lock_or_is_begun_anew_is_damaged_until_it_is_complete() {
    let ((disk, mut server), mut rng) = (busy_server(), Rng::with_seed(1));
    server.writer.miss(HORIZON_MS);
    disk.0.borrow_mut().steps = Some(Vec::new());
    let (mut writer, _) = Recovered::start_over(&disk, beginning(BOOT)).unwrap();
    writer.commit(0);
    for image in disk.0.borrow_mut().steps.take().unwrap() {
        assert_eq!(read(&image, BOOT).0, Found::Damage { horizon: Some(HORIZON_MS * 1000) });
        assert_ne!(read(&image.after_power_loss(&mut rng), NEXT_BOOT).0, Found::Everything);
    }
    writer.append(&Record::Complete).unwrap();
    writer.commit(0);
    assert_eq!(read(&disk.0.borrow().image, BOOT), (Found::Everything, Locks::new()));
}

#[test]
fn a_later_format_is_refused_and_not_taken_for_damage() {
    let (disk, _) = busy_server();
    disk.0.borrow_mut().image.put("head", b"redis-lock jrnl\x02".to_vec());
    let error = Recovered::read(&disk, Some(BOOT)).err().unwrap();
    assert_eq!(error.to_string(), "its format, 2, is that of a later version of redis-lock");
    assert!(Recovered::start_over(&disk, beginning(BOOT)).is_err());
}
