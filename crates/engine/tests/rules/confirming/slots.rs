//! Graces that belong to slots.

use lock_engine::safety::{Beat, ClusterView};
use lock_engine::{Error, Notice, Reply, Settings, Slots, slot_of};

use super::{CONFIRMING, GRACE, Group, MS};
use crate::sim::{Sim, key};

const KEYS: [&str; 3] = ["a", "b", "c"];

fn slots(keys: &[&str]) -> Slots {
    Slots::of(|slot| keys.iter().any(|key| slot_of(key.as_bytes()) == slot))
}

/// The periodic tick of a node that owns the slots of these keys. Gives its message for the others.
fn tick(sim: &mut Sim, owned: &[&str], leaving: &[&str]) -> Option<Vec<u8>> {
    sim.notice(Notice::Tick);
    let (now, engine) = (sim.now, sim.engine());
    let view = ClusterView {
        owned: slots(owned),
        leaving: slots(leaving),
        arriving: slots(&[]),
        shard_size: 2,
        others: vec![],
    };
    engine.poll_view(now.steady).then(|| engine.handle_view(&view, |_| false, now))?.pop().map(|(_, message)| message)
}

/// The keys that cannot be had, though nobody holds them.
fn barred(group: &mut Group) -> Vec<&'static str> {
    let is_barred = |key: &&str| match group.call(&format!("LOCK.ACQUIRE {key} 1 OWNER o")) {
        Ok(Reply::Nil) => true,
        _ => group.call(&format!("LOCK.RELEASE {key} o")) != Ok(Reply::Number(1)),
    };
    KEYS.into_iter().filter(is_barred).collect()
}

fn tell(group: &mut Group, message: Option<Vec<u8>>) {
    group.sim.notice(Notice::Told([b'1'; 40], message.expect("a message")));
}

/// A replica that heard this list from its primary, and then took over.
fn successor(listed: Option<Slots>) -> Group {
    let mut group = Group::new(CONFIRMING);
    group.sim.notice(Notice::Demoted);
    for slots in [listed, None] {
        let now = group.sim.now;
        group.sim.engine().handle_beat(&Beat { slots, ..Beat::default() }.encode(), now);
    }
    group.sim.notice(Notice::Promoted);
    group.run(10 * MS);
    group
}

#[test]
fn a_node_honours_the_grace_of_every_slot_that_another_has_had_during_it() {
    let (mut old, mut other) =
        (Sim::new(Settings { confirm_replicas: 0, ..CONFIRMING }), Group::new(Settings::DEFAULT));
    tell(&mut other, tick(&mut old, &["a"], &[]));
    assert_eq!(barred(&mut other), ["a"]);
    old.advance(1000 * MS);
    tell(&mut other, tick(&mut old, &["b"], &[]));
    other.run(GRACE - 1000 * MS - 1);
    assert_eq!(barred(&mut other), ["a", "b"]);
    other.run(1);
    assert_eq!(barred(&mut other), [""; 0]);
}

#[test]
fn a_grace_that_ends_early_is_called_off_for_a_second() {
    let (mut new, mut other) = (Group::new(CONFIRMING), Group::new(Settings::DEFAULT));
    tell(&mut other, tick(&mut new.sim, &["a"], &[]));
    assert_eq!(barred(&mut other), ["a"]);
    for time in [100 * MS, 899 * MS, MS] {
        new.run(time);
        tell(&mut other, tick(&mut new.sim, &["a"], &[]));
        assert_eq!(barred(&mut other), [""; 0]);
    }
    assert_eq!(tick(&mut new.sim, &["a"], &[]), None);
}

#[test]
fn beats_list_the_owned_slots_each_time_that_those_change() {
    let mut group = Group::idle();
    let mut listed = |owned, leaving| {
        assert_eq!(tick(&mut group.sim, owned, leaving), None);
        group.run(GRACE).pop().map(|(_, beat)| beat.slots.expect("a list"))
    };
    assert_eq!(listed(&["a", "b"], &[]), Some(slots(&["a", "b"])));
    assert_eq!(listed(&["a", "b"], &[]), None);
    assert_eq!(listed(&["a", "b"], &["b"]), None);
    assert_eq!(listed(&["a"], &[]), Some(slots(&["a"])));
}

#[test]
fn after_a_promotion_only_the_slots_that_no_beat_listed_have_a_grace() {
    let (mut new, mut other) = (successor(Some(slots(&["a"]))), Group::new(Settings::DEFAULT));
    tell(&mut other, tick(&mut new.sim, &["a", "b"], &[]));
    assert_eq!((barred(&mut new), barred(&mut other)), (vec!["b"], vec!["b"]));
    assert_eq!(new.run(GRACE - 10 * MS - 1).pop().unwrap().1.slots, Some(slots(&["a"])));
    tell(&mut other, tick(&mut new.sim, &["a"], &[]));
    assert_eq!((barred(&mut new), barred(&mut other)), (vec!["b"], vec!["b"]));
    new.run(1000 * MS);
    tick(&mut new.sim, &["a", "b"], &[]);
    assert_eq!(new.run(GRACE).pop().unwrap().1.slots, Some(slots(&["a", "b"])));
    assert_eq!((barred(&mut new), barred(&mut successor(None))), (vec![], vec![]));
}

#[test]
fn a_primary_that_is_promoted_again_is_sure_of_the_slots_that_it_had() {
    let mut group = Group::idle();
    tick(&mut group.sim, &["c"], &[]);
    group.sim.notice(Notice::Demoted);
    group.sim.notice(Notice::Promoted);
    group.run(10 * MS);
    assert_eq!(barred(&mut group), ["a", "b"]);
}

#[test]
fn in_a_slots_grace_a_confirming_node_vouches_for_no_hold_there() {
    let (mut new, mut other) = (Group::new(CONFIRMING), Group::idle());
    other.call("LOCK.ACQUIRE a 5000 OWNER o").unwrap();
    tell(&mut other, tick(&mut new.sim, &["a"], &[]));
    assert_eq!(other.call("LOCK.RENEW a o 5000"), Err(Error::InGrace(5000)));
    assert_eq!(other.call("LOCK.CHECK a o"), Ok(Reply::Number(0)));
    other.run(GRACE - 1);
    other.sim.set(&key("a"), None);
    assert_eq!(other.call("LOCK.AWAIT a 0"), Ok(Reply::Number(0)));
}
