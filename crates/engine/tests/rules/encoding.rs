//! The formats, byte for byte as docs/formats.md lays it out, and what the decoder and `RESTORE` refuse.

use lock_engine::encoding::{Malformed, append, decode, load_hold};
use lock_engine::{Lock, Reply, Settings};

use crate::sim::{START, Sim, Value, key, snapshot};

fn number(value: u64) -> Vec<u8> {
    value.to_le_bytes().into()
}

fn text(value: &str) -> Vec<u8> {
    [&(value.len() as u16).to_le_bytes(), value.as_bytes()].concat()
}

/// A time, or the fence that it gives.
fn at(ms: u64) -> Vec<u8> {
    number(START + ms * 1000)
}

fn plain(fence: u64, deadline: u64, owner: &str) -> Vec<u8> {
    [vec![1, 1], number(fence), at(0), number(deadline), text(owner)].concat()
}

/// The fields of a hold that has every term.
fn full() -> Vec<Vec<u8>> {
    let hold = [vec![1, 2], at(5), at(0), at(105), text("a")];
    let terms = [vec![1, 0, 0, 0], vec![1], number(100_000), at(0), at(300), at(900), vec![0], vec![1], text("why")];
    [&hold[..], &terms, &[text("m"), vec![2, 0], text("x"), text("z")]].concat()
}

fn load(batches: &[Vec<u8>]) -> Result<Lock, Malformed> {
    let mut lock = Lock::EMPTY;
    batches.iter().try_for_each(|batch| load_hold(&mut lock, batch)).map(|()| lock)
}

#[test]
fn every_change_has_its_documented_bytes() {
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.call(1, "LOCK.ACQUIRE k 100 OWNER a SHARED ENTRY x META m MINHOLD 300 MAXHOLD 900 KEEPALIVE").unwrap();
    sim.advance(5000);
    for line in ["CONVERT k a EXCLUSIVE", "ACQUIRE k 100 OWNER a ENTRY z", "BREAK k ALL DRAIN REASON why"] {
        sim.call(1, &format!("LOCK.{line}")).unwrap();
    }
    assert_eq!(snapshot(&sim.lock(&key("k")).unwrap()), [full().concat()]);
    sim.call(1, "LOCK.RELEASE k a ENTRY x").unwrap();
    sim.disconnect(1);
    sim.advance(195_000);
    sim.call(2, &format!("LOCK.BREAK k FENCE {}", START + 5000)).unwrap();
    sim.call(2, "LOCK.ACQUIRE k 100 OWNER b").unwrap();
    sim.call(2, "LOCK.MRELEASE 1 k b").unwrap();

    let (shared, exclusive, binding) = (vec![255; 4], vec![1, 0, 0, 0], [vec![1], number(100_000)].concat());
    let put = [vec![1, 2], at(0), at(0), at(100), text("a"), shared, binding.clone(), number(0), at(300), at(900)];
    let expected = [
        [put.concat(), vec![0, 0], text("m"), vec![1, 0], text("x")].concat(),
        [vec![1, 3], at(0), at(5), at(100), exclusive.clone(), binding.clone()].concat(),
        [vec![1, 3], at(0), at(5), at(105), exclusive.clone(), binding, vec![4], at(0), text("z")].concat(),
        [vec![1, 9], number(0), text("why")].concat(),
        [vec![1, 5], at(0), text("x")].concat(),
        [vec![1, 3], at(0), at(5), at(105), exclusive, vec![2]].concat(),
        [vec![1, 7], at(200)].concat(),
        [vec![1, 8], at(5), at(200), text("")].concat(),
        [vec![1, 1], at(200), at(200), at(300), text("b")].concat(),
        [vec![1, 6], at(200), at(200)].concat(),
    ];
    assert_eq!(sim.replicated, expected);
    for batch in expected {
        let mut again = Vec::new();
        decode(&batch).unwrap().iter().for_each(|change| append(&mut again, change));
        assert_eq!(again, batch);
    }
}

#[test]
fn a_hold_cut_short_anywhere_is_refused() {
    let whole = full().concat();
    assert!(load(std::slice::from_ref(&whole)).is_ok());
    for length in 0..whole.len() {
        assert!(load(&[whole[..length].into()]).is_err(), "{length} bytes");
    }
}

#[test]
fn each_bad_field_is_named() {
    let cases = [
        (0, vec![3, 2], Malformed::Version(3)),
        (0, vec![2, 2], Malformed::Field("version: it is 2 exactly when a hold has fields")),
        (0, vec![1, 11], Malformed::Field("kind of change")),
        (1, number(0), Malformed::Field("fence")),
        (1, number(1 << 53), Malformed::Field("fence")),
        (3, number((1 << 60) + 1), Malformed::Field("time")),
        (4, text(""), Malformed::Field("owner")),
        (4, text(&"o".repeat(257)), Malformed::Field("length")),
        (5, vec![0; 4], Malformed::Field("limit")),
        (6, vec![3], Malformed::Field("binding")),
        (10, number(0), Malformed::Field("binding: only a hold with MAXHOLD has one")),
        (11, vec![1], Malformed::Field("binding: only a hold with MAXHOLD has one")),
        (11, vec![2], Malformed::Field("flag")),
        (15, 1025u16.to_le_bytes().into(), Malformed::Field("length")),
        (17, text("x"), Malformed::Field("order of entries")),
        (17, text("a"), Malformed::Field("order of entries")),
        (17, [text("z"), vec![7], at(0)].concat(), Malformed::Field("hold")),
    ];
    for (index, bytes, error) in cases {
        let mut fields = full();
        fields[index] = bytes;
        assert_eq!(load(&[fields.concat()]).err(), Some(error));
    }
}

/// `full`, as format 2 has it with these fields.
fn with_fields(fields: &[(u8, &str)]) -> Vec<u8> {
    let tagged = fields.iter().flat_map(|&(tag, value)| [vec![tag], text(value)]);
    [vec![2, 10], full().concat()[2..].into(), vec![fields.len() as u8, 0]]
        .into_iter()
        .chain(tagged)
        .flatten()
        .collect()
}

#[test]
fn fields_of_a_later_version_are_kept_through_use_replication_and_a_restart() {
    let (mut sim, stored) = (Sim::new(Settings::DEFAULT), with_fields(&[(77, "later"), (200, "")]));
    sim.set(&key("k"), Some(Value::Lock(load(std::slice::from_ref(&stored)).unwrap())));
    assert_eq!(snapshot(&sim.lock(&key("k")).unwrap()), [&*stored]);
    assert_eq!(sim.call(1, "LOCK.RELEASE k a ENTRY x"), Ok(Reply::Number(1)));
    sim.restart();
    let after = snapshot(&sim.lock(&key("k")).unwrap()).concat();
    assert!(after.starts_with(&[2, 10]) && after.ends_with(&stored[stored.len() - 13..]));
    (0..stored.len()).for_each(|length| assert!(load(&[stored[..length].into()]).is_err(), "{length} bytes"));
}

#[test]
fn a_weight_and_seats_have_their_documented_bytes_and_are_checked() {
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.call(1, "LOCK.ACQUIRE k 100 LIMIT 9 WEIGHT 1").unwrap();
    sim.call(1, "LOCK.ACQUIRE k 100 LIMIT 9 WEIGHT 2 SEATS").unwrap();
    assert_eq!([&sim.replicated[0][..2], &sim.replicated[1][..2]], [[1, 2], [2, 10]]);
    assert!(sim.replicated[1].ends_with(&[2, 0, 1, 4, 0, 2, 0, 0, 0, 2, 8, 0, 0, 0, 0, 0, 1, 0, 0, 0]));
    let (one, two) = ("\x01\0\0\0", "\x02\0\0\0");
    for (fields, fault) in [
        (&[(1, one)][..], "weight"),
        (&[(1, "\x02")], "weight"),
        (&[(2, "")], "seats"),
        (&[(1, two), (2, one)], "seats"),
        (&[(1, two), (2, &[two, one].concat())], "seats"),
    ] {
        assert_eq!(load(&[with_fields(fields)]).err(), Some(Malformed::Field(fault)));
    }
    sim.call(1, "LOCK.ACQUIRE j 100 LIMIT 9 SEATS").unwrap();
    let now = sim.now;
    for batches in [sim.replicated[1..].to_vec(), vec![with_fields(&[(2, one)])]] {
        assert!(sim.engine().vet(&load(&batches).unwrap(), now).unwrap_err().to_string().starts_with("bad seats"));
    }
}

#[test]
fn fields_come_once_each_in_order() {
    for (fields, fault) in
        [(&[][..], "count"), (&[(0, "")], "order"), (&[(9, ""), (9, "")], "order"), (&[(9, ""), (8, "")], "order")]
    {
        assert_eq!(load(&[with_fields(fields)]).err().unwrap().to_string(), format!("bad {fault} of fields"));
    }
}

#[test]
fn no_owner_or_fence_may_occur_twice() {
    let twice = Malformed::Field("hold: its owner or fence occurs twice");
    for other in [plain(7, START, "a"), plain(START, START, "b"), plain(START + 5000, START, "b")] {
        assert_eq!(load(&[full().concat(), other]).err().as_ref(), Some(&twice));
    }
}

#[test]
fn a_restored_lock_must_obey_the_rule_and_stay_within_reach() {
    let (mut sim, year, week) = (Sim::new(Settings::DEFAULT), 31_536_000_000_000, 604_800_000_000);
    let now = sim.now;
    let mut fault = |batches: &[Vec<u8>]| {
        let error = sim.engine().vet(&load(batches).unwrap(), now).err()?.to_string();
        error.split(':').next().map(String::from)
    };
    assert_eq!(fault(&[plain(START + year, START + year + week, "a")]), None);
    assert_eq!(fault(&[plain(START + year + 1, START, "a")]).as_deref(), Some("bad fence"));
    assert_eq!(fault(&[plain(1, START + year + week + 1, "a")]).as_deref(), Some("bad deadline"));
    assert_eq!(fault(&[plain(1, START, "a"), plain(2, START, "b")]).as_deref(), Some("bad limit"));
}

#[test]
fn the_allowance_for_a_restored_fence_does_not_add_up() {
    let (mut sim, most) = (Sim::new(Settings::DEFAULT), 364 * 86_400_000_000);
    let lock = |fence| load(&[plain(fence, START + 9000, "a")]).unwrap();
    sim.set(&key("k"), Some(Value::Lock(lock(START + most))));
    let now = sim.now;
    assert!(
        sim.engine().vet(&lock(START + most), now).is_ok() && sim.engine().vet(&lock(START + 2 * most), now).is_err()
    );
}

#[test]
fn a_restored_lock_raises_the_fence_counter() {
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.set(&key("k"), Some(Value::Lock(load(&[plain(START * 2, START * 2, "a")]).unwrap())));
    assert!(matches!(sim.call(1, "LOCK.ACQUIRE j 9"), Ok(Reply::Grant(grant)) if grant.fence == START * 2 + 1));
}

/// Only a replica that has diverged meets these.
#[test]
fn a_change_to_an_absent_hold_does_nothing_and_a_new_hold_replaces_its_double() {
    let mut lock = load(&[plain(1, START, "a"), plain(2, START, "b")]).unwrap();
    let release = [vec![1, 6], number(9), at(0)].concat();
    for batch in [release, plain(1, START, "b")] {
        decode(&batch).unwrap().into_iter().for_each(|change| lock.apply(change, |_| panic!("nothing ends")));
    }
    assert_eq!(snapshot(&lock), [plain(1, START, "b")]);
}
