//! Format 1, byte for byte as docs/design.md lays it out, and what the decoder and `RESTORE` refuse.

use lock_engine::encoding::{Malformed, append, decode, load_place};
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

/// The fields of a place that has every term.
fn full() -> Vec<Vec<u8>> {
    let place = [vec![1, 2], at(5), at(0), at(105), text("a")];
    let terms = [vec![1, 0, 0, 0], vec![1], number(100_000), at(0), at(300), at(900), vec![0], vec![1], text("why")];
    [&place[..], &terms, &[text("m"), vec![2, 0], text("x"), text("z")]].concat()
}

fn load(batches: &[Vec<u8>]) -> Result<Lock, Malformed> {
    let mut lock = Lock::EMPTY;
    batches.iter().try_for_each(|batch| load_place(&mut lock, batch)).map(|()| lock)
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

    let (shared, exclusive, tie) = (vec![255; 4], vec![1, 0, 0, 0], [vec![1], number(100_000)].concat());
    let put = [vec![1, 2], at(0), at(0), at(100), text("a"), shared, tie.clone(), number(0), at(300), at(900)];
    let expected = [
        [put.concat(), vec![0, 0], text("m"), vec![1, 0], text("x")].concat(),
        [vec![1, 3], at(0), at(5), at(100), exclusive.clone(), tie.clone()].concat(),
        [vec![1, 3], at(0), at(5), at(105), exclusive.clone(), tie, vec![4], at(0), text("z")].concat(),
        [vec![1, 9], number(0), text("why")].concat(),
        [vec![1, 5], at(0), text("x")].concat(),
        [vec![1, 3], at(0), at(5), at(105), exclusive, vec![2]].concat(),
        [vec![1, 7], at(200), vec![8], at(5), at(200), text("")].concat(),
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
fn a_place_cut_short_anywhere_is_refused() {
    let whole = full().concat();
    assert!(load(std::slice::from_ref(&whole)).is_ok());
    for length in 0..whole.len() {
        assert!(load(&[whole[..length].into()]).is_err(), "{length} bytes");
    }
}

#[test]
fn each_bad_field_is_named() {
    let cases = [
        (0, vec![2, 2], Malformed::Version(2)),
        (0, vec![1, 10], Malformed::Field("kind of change")),
        (1, number(0), Malformed::Field("fence")),
        (1, number(1 << 53), Malformed::Field("fence")),
        (3, number((1 << 60) + 1), Malformed::Field("time")),
        (4, text(""), Malformed::Field("owner")),
        (4, text(&"o".repeat(257)), Malformed::Field("length")),
        (5, vec![0; 4], Malformed::Field("limit")),
        (6, vec![3], Malformed::Field("tie")),
        (10, number(0), Malformed::Field("tie: only a hold with MAXHOLD has one")),
        (11, vec![1], Malformed::Field("tie: only a hold with MAXHOLD has one")),
        (11, vec![2], Malformed::Field("flag")),
        (15, 1025u16.to_le_bytes().into(), Malformed::Field("length")),
        (17, text("x"), Malformed::Field("order of entries")),
        (17, text("a"), Malformed::Field("order of entries")),
        (17, [text("z"), vec![7], at(0)].concat(), Malformed::Field("place")),
    ];
    for (index, bytes, error) in cases {
        let mut fields = full();
        fields[index] = bytes;
        assert_eq!(load(&[fields.concat()]).err(), Some(error));
    }
}

#[test]
fn no_owner_or_fence_may_occur_twice() {
    let twice = Malformed::Field("place: its owner or fence occurs twice");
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
fn a_restored_lock_raises_the_fence_counter() {
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.set(&key("k"), Some(Value::Lock(load(&[plain(START * 2, START * 2, "a")]).unwrap())));
    assert!(matches!(sim.call(1, "LOCK.ACQUIRE j 9"), Ok(Reply::Grant(grant)) if grant.fence == START * 2 + 1));
}

/// Only a replica that has diverged meets these.
#[test]
fn a_change_to_an_absent_place_does_nothing_and_a_new_place_replaces_its_double() {
    let mut lock = load(&[plain(1, START, "a"), plain(2, START, "b")]).unwrap();
    let release = [vec![1, 6], number(9), at(0)].concat();
    for batch in [release, plain(1, START, "b")] {
        decode(&batch).unwrap().into_iter().for_each(|change| lock.apply(change, |_| panic!("nothing ends")));
    }
    assert_eq!(snapshot(&lock), [plain(1, START, "b")]);
}
