//! The commit phase, and the only place outside the fast path where a lock is altered. It decides nothing.

use std::mem;
use std::panic::{self, AssertUnwindSafe};

use smallvec::SmallVec;

use crate::bytes::{Bytes, Key};
use crate::fences::Fence;
use crate::invariants::{Phase, checkpoint};
use crate::safety::Cut;
use crate::server::OpenKey;
use crate::state::State;
use crate::time::Micros;
use crate::value::encoding::{self, Malformed};
use crate::value::{Binding, Change, Hold, Lease, Lock};

/// A batch buffer above this size is not kept for the next command.
const SPARE_BATCH_BYTES: usize = 4096;

/// What the later phases need to know of the lock, which is out of reach once it is stored.
#[derive(Default)]
pub struct Committed {
    pub next_lapse: Option<Micros>,
    pub ended: SmallVec<[Fence; 2]>,
    pub has_orphans: bool,
}

/// Applies the changes, sets the key's expiry, and replicates.
pub fn commit(
    state: &mut State,
    mut open: impl OpenKey,
    key: &Key,
    changes: impl IntoIterator<Item = Change>,
    wall: Micros,
) -> Committed {
    let (mut batch, mut committed) = (mem::take(&mut state.spare_batch), Committed::default());
    let applied = panic::catch_unwind(AssertUnwindSafe(|| {
        for change in changes {
            encoding::append(&mut batch, &change);
            checkpoint(Phase::Commit);
            apply(state, open.lock_mut(), key, change, wall, &mut committed);
            checkpoint(Phase::Commit);
        }
        committed.next_lapse = open.lock().next_lapse().map(|(time, _)| time);
    }));
    if let Err(cause) = applied {
        // Nobody knows how far the changes got, so the replicas are sent the whole lock.
        let batch = encoding::replacement(open.lock_mut());
        open.store(&batch);
        panic::resume_unwind(cause);
    }
    if !batch.is_empty() {
        open.store(&batch);
    }
    if batch.capacity() <= SPARE_BATCH_BYTES {
        batch.clear();
        state.spare_batch = batch;
    }
    committed
}

/// Alters the lock, and keeps the fence counter, the log, the keep-alive bindings and safety in step with it.
fn apply(state: &mut State, lock: &mut Lock, key: &Key, change: Change, wall: Micros, committed: &mut Committed) {
    let Committed { ended, has_orphans, .. } = committed;
    let State { fences, history, keepalive, settings, safety, outbox, .. } = state;
    fences.raise(change.fence());
    let leased = match &change {
        Change::Put(hold) => hold.is_bound().then(|| hold.serial()),
        Change::Update { serial, lease } => lock.by_serial(*serial).map(|old| {
            keepalive.unbind_hold(key, old);
            let is_tightened = old.fence != lease.fence;
            let is_orphaned = old.is_bound() && lease.binding == Binding::Orphaned;
            let shortened = (lease.deadline < old.deadline).then_some(old.deadline);
            *has_orphans |= is_orphaned;
            if is_tightened {
                ended.push(old.fence);
            }
            if is_tightened || is_orphaned || shortened.is_some() {
                safety.cut(outbox.new_ticket(), shortened);
            }
            for cut in cuts(old, lease, wall) {
                safety.cut_on_key(key, outbox.new_ticket(), cut);
            }
            *serial
        }),
        Change::Break { .. } => {
            safety.cut(outbox.new_ticket(), None);
            None
        }
        _ => None,
    };
    lock.apply(change, |ending| {
        history.ended(key, &ending, settings.log_length);
        keepalive.unbind_hold(key, ending.hold);
        ended.push(ending.hold.fence);
    });
    if let Some(hold) = leased.and_then(|serial| lock.by_serial(serial))
        && let Some(client) = hold.connection()
    {
        keepalive.bind(key, client, hold.serial(), hold.next_lapse());
    }
}

/// What a new lease takes from a hold that a successor would otherwise renew.
fn cuts(old: &Hold, lease: &Lease, wall: Micros) -> impl Iterator<Item = Cut> + use<> {
    // A successor allows for a keep-alive connection that has closed, but not for one with a shorter `ttl`.
    let is_rebound = matches!((old.terms().binding, lease.binding), (Binding::Open(a), Binding::Open(b)) if b < a);
    let shortening = (is_rebound || lease.deadline < old.deadline).then(|| Cut::shortening(old.next_lapse(), wall));
    shortening.into_iter().chain((old.fence != lease.fence).then(|| Cut::tightening(wall)))
}

/// Applies a batch from the primary or the AOF. `news_at` is the wall time, unless it is history that is only being loaded.
pub fn replay(
    state: &mut State,
    mut open: impl OpenKey,
    key: &Key,
    batch: &[u8],
    news_at: Option<Micros>,
) -> Result<(), Malformed> {
    let changes = encoding::decode(batch)?;
    if open.content().check(false).is_err() {
        return Err(Malformed::Field("key: it holds something else"));
    }
    let State { fences, history, settings, safety, outbox, .. } = state;
    let lock = open.lock_mut();
    for change in changes {
        fences.raise(change.fence());
        if let (Change::Update { serial, lease }, Some(wall), true) = (&change, news_at, safety.has_siblings()) {
            for cut in lock.by_serial(*serial).into_iter().flat_map(|old| cuts(old, lease, wall)) {
                safety.cut_on_key(key, outbox.new_ticket(), cut);
            }
        }
        lock.apply(change, |ending| {
            // What a replacement clears away at time 0 has not ended: it is put again, or its end was told of before.
            if news_at.is_some() && ending.time > 0 {
                history.ended(key, &ending, settings.log_length);
            }
        });
    }
    match lock.end().filter(|_| lock.has_bindings()) {
        Some(end) => state.mark_foreign(key.clone(), end),
        None => state.keepalive.set_foreign_from(key, None),
    }
    open.store(batch);
    Ok(())
}

/// Applies a release that the primary sent as it came, which it does only if that removed the lock's one hold.
pub fn replay_last_release(state: &mut State, mut open: impl OpenKey, owner: &Bytes, news_at: Option<Micros>) {
    let Some((serial, granted)) = open.lock().by_owner(owner).map(|hold| (hold.serial(), hold.granted)) else { return };
    open.lock_mut().take(serial);
    if let Some(wall) = news_at {
        state.history.holds.add(wall.saturating_sub(granted));
    }
    open.store(&[]);
}
