//! Any bytes, as a journal's files: reading never panics, and a journal that goes on from them has the same locks.
//!
//! The input is the head, the base and the log, with `|||` between them. Random bytes seldom pass a checksum, so each
//! input is also read with its checksums mended.
#![no_main]

#[allow(dead_code, reason = "the rule tests use the rest")]
#[path = "../crates/engine/tests/rules/journal/disk.rs"]
mod disk;

use std::collections::BTreeMap;

use disk::{Disk, Image};
use lock_engine::journal::{BASE, Beginning, Found, HEAD, Record, Recovered, log_name};
use lock_engine::{Lock, encoding};
use twox_hash::XxHash3_64;

const MAGIC_SIZE: usize = 16;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((head, rest)) = cut(data) else { return };
    let Some((base, log)) = cut(rest) else { return };
    let (mut base, mut log) = (base.to_vec(), log.to_vec());
    check(head, &base, &log, 2, None);
    let Some(records) = base.get_mut(MAGIC_SIZE..) else { return };
    mend(records, 0);
    if let Some((Record::BaseStart { boot, through, first_log, .. }, _)) = Record::decode(0, records)
        // No server counts this far. A journal that goes on from the largest number is reported as damaged.
        && through.max(first_log) < 1 << 47
    {
        mend(&mut log, through);
        check(head, &base, &log, first_log, Some(boot));
        check(head, &base, &log, first_log, None);
    }
});

fn cut(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = data.windows(3).position(|it| it == b"|||")?;
    Some((&data[..at], &data[at + 3..]))
}

fn mend(mut records: &mut [u8], first: u64) {
    for number in first.. {
        let Some((frame, rest)) = records.split_first_chunk_mut::<8>() else { return };
        let length = u32::from_le_bytes(*frame.first_chunk().unwrap());
        let Some((body, rest)) = rest.split_at_mut_checked(length as usize) else { return };
        frame[4..].copy_from_slice(&(XxHash3_64::oneshot_with_seed(number, body) as u32).to_le_bytes());
        records = rest;
    }
}

/// `None` for a lock that the server would report as damaged, now or once it has been compacted.
fn locks(recovered: &Recovered<Disk>) -> BTreeMap<(u32, Vec<u8>), Option<Vec<u8>>> {
    let left = recovered.fold.locks().filter(|(.., lock)| !lock.as_ref().is_ok_and(Lock::is_empty));
    let whole = |lock: Lock| Some(encoding::whole(&lock)).filter(|batch| encoding::decode(batch).is_ok());
    left.map(|(db, name, lock)| ((db, name.to_vec()), lock.ok().and_then(whole))).collect()
}

fn check(head: &[u8], base: &[u8], log: &[u8], number: u64, boot: Option<u64>) {
    let mut image = Image::default();
    for (name, content) in [(HEAD, head), (BASE, base), (&log_name(number), log)] {
        image.put(name, content.to_vec());
    }
    let disk = Disk::of(image);
    // A later format is refused.
    let Ok(mut first) = Recovered::read(&disk, boot) else { return };
    let (before, facts) = (locks(&first), first.fold.facts);
    let beginning = Beginning { boot: Some(1), facts, fence: 0, horizon_ms: 0, log_size: 64 };
    if let Err(error) = first.go_on(&disk, beginning) {
        return assert!(first.fold.locks().any(|(.., lock)| lock.is_err()), "{error}");
    }
    let second = Recovered::read(&disk, Some(1)).unwrap();
    assert_eq!((second.found, locks(&second)), (Found::Everything, before));
}
