//! Making the keyspace agree with the journal, whatever locks an RDB or an AOF has put there.

use lock_engine::journal::{Fold, Record};
use lock_engine::parse::quoted;
use lock_engine::{Key, Lock, Micros, Notice, encoding, slot_of};

use crate::cluster::OwnNode;
use crate::host::{self, Context, Mapping};
use crate::keyspace::{Keyspace, Running};
use crate::walk::Walk;
use crate::{aside, journal, notices, removals, state};

/// `keeps_loaded` is for a journal that has been another server's, and so knows nothing of the locks that this one
/// has had as a replica. Gives false if a lock in the journal could not be decoded, and so is lost.
pub fn restore(ctx: &Context, fold: &mut Fold<Mapping>, node: Option<&OwnNode>, keeps_loaded: bool) -> bool {
    // A node that has been a replica may not have seen every shortening, so a later deadline proves nothing there.
    let latest_shortened = if fold.facts.has_peers { Micros::MAX } else { fold.facts.latest_shortened };
    let (fence, wall) = (fold.fence, host::wall_micros());
    let (mut stale, mut adopted, mut is_whole) = (Vec::new(), 0, true);
    let mut compare = |db: u32, name: &[u8], loaded: &Lock| {
        let journalled = fold.take(db, name).unwrap_or(Ok(Lock::EMPTY));
        is_whole &= journalled.is_ok();
        let journalled = journalled.unwrap_or_default();
        let is_own = keeps_loaded && loaded.highest_fence() >= journalled.highest_fence();
        if is_own || loaded.is_later_than(&journalled, fence, latest_shortened) {
            // With no fence: should only some of these reach the disk, the others must still look later next time.
            let batch = &encoding::whole(loaded);
            journal::get().append(&Record::Batch { db, name, batch, fence: 0, is_whole: true });
            adopted += 1;
        } else if encoding::whole(loaded) != encoding::whole(&journalled) {
            stale.push((Key::new(db, name), encoding::replacement(&journalled)));
        }
    };
    Walk::new(None).go_on(ctx, usize::MAX, &mut compare);
    aside::for_each(|key, entry| compare(key.db, &key.name, &entry.lock));

    let is_served = |name: &[u8]| {
        node.is_none_or(|node| [&node.view.owned, &node.view.arriving].iter().any(|it| it.has(slot_of(name))))
    };
    let mut restored = stale.len();
    removals::ignore_during(|| {
        state::with_engine(|engine, _| {
            let mut apply = |key: &Key, batch: &[u8]| {
                let mut keyspace = Keyspace::new(ctx, None);
                keyspace.running = Running::Restore;
                engine.handle_batch(&mut keyspace, key, batch, None).expect("a batch that was just encoded applies");
            };
            stale.iter().for_each(|(key, batch)| apply(key, batch));
            for (db, name, lock) in fold.locks() {
                match lock {
                    Ok(_) if !is_served(name) => {}
                    // Its holds have lapsed while the server was away, which the log must tell.
                    Ok(lock) if removals::has_ended(&lock, wall) => {
                        notices::leave(Notice::removed(Key::new(db, name), &lock, wall));
                    }
                    Ok(lock) if ctx.select(db) => {
                        apply(&Key::new(db, name), &encoding::whole(&lock));
                        restored += 1;
                        continue;
                    }
                    Ok(_) => host::log(&format!("the lock {} is dropped: there is no database {db}", quoted(name))),
                    Err(error) => {
                        host::log(&format!("the lock {} in the journal cannot be read: {error}", quoted(name)));
                        is_whole = false;
                    }
                }
                journal::get().append(&Record::Gone { db, name });
            }
        });
    });
    if adopted > 0 {
        let (facts, fence) =
            state::with_engine(|engine, now| (engine.facts(now.steady), engine.last_fence())).unwrap_or_default();
        let mut journal = journal::get();
        journal.append(&Record::Facts(&facts.encode(fence)));
        journal.sync_now();
    }
    if restored + adopted > 0 {
        host::log(&format!(
            "{restored} locks are set as the journal has them, and {adopted} loaded ones are added to it"
        ));
    }
    is_whole
}
