//! What one `Locks` has under way, so that closing can end all of it.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::grant::Grant;
use super::inbox::Ticket;
use super::manner::Manner;
use super::renewer::{LateRelease, Renewer};
use super::router::Router;
use super::wait::Wait;
use crate::cancel::Cancel;
use crate::clock::Moment;
use crate::error::{Error, Loss, Result};
use crate::lock;
use crate::protocol::claim::Claim;
use crate::protocol::reply::decode;
use crate::protocol::resend::{Lane, SHORT_WAIT};

const CLOSE_POLL: Duration = Duration::from_millis(10);

pub struct Client {
    pub router: Arc<Router>,
    pub manner: Manner,
    pub closing: Cancel,
    pub renewer: Arc<Renewer>,
    /// By owner, until their release has been answered or handed to the renewer.
    grants: Mutex<HashMap<String, Arc<Grant>>>,
    late_releases: Mutex<Vec<Arc<LateRelease>>>,
    /// How many acquires are under way.
    acquiring: AtomicUsize,
}

/// Counts an acquire as under way for as long as it lives.
pub struct Acquiring<'a>(&'a AtomicUsize);

impl Drop for Acquiring<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// A release, and what to do if the server does not answer it.
pub struct Ending {
    pub claim: Arc<Claim>,
    pub skips_min_hold: bool,
    /// When the lease would have ended.
    pub until: Moment,
    pub has_stray: bool,
    pub ticket: Option<Ticket>,
}

impl Client {
    pub fn start(router: Router, manner: Manner) -> Result<Self> {
        let router = Arc::new(router);
        let renewer = Renewer::start(router.clone(), &manner)?;
        let (closing, grants, late_releases, acquiring) = Default::default();
        Ok(Self { router, manner, closing, renewer, grants, late_releases, acquiring })
    }

    pub fn prefixed(&self, key: impl AsRef<[u8]>) -> Vec<u8> {
        [&self.manner.prefix, key.as_ref()].concat()
    }

    pub fn wait<'a>(&'a self, key: &'a [u8], lane: Lane, wait: Duration) -> Wait<'a> {
        Wait::new(&self.router, &self.manner, key, lane, wait)
    }

    pub fn begin_acquiring(&self) -> Acquiring<'_> {
        self.acquiring.fetch_add(1, SeqCst);
        Acquiring(&self.acquiring)
    }

    pub fn keep(&self, grant: &Arc<Grant>, binding: Option<Ticket>) {
        lock(&self.grants).insert(grant.claim.owner.clone(), grant.clone());
        self.renewer.add(grant, binding);
    }

    pub fn forget(&self, grant: &Grant) {
        lock(&self.grants).remove(&grant.claim.owner);
    }

    /// Whether every key was still held, or `None` if an earlier send may have released them.
    pub async fn release(&self, ending: Ending) -> Result<Option<bool>> {
        let claim = ending.claim.clone();
        let mut wait = self.wait(claim.key(), Lane::Releases, SHORT_WAIT);
        match wait.send(&claim.release(ending.skips_min_hold)).await.and_then(decode::<usize>) {
            Ok(count) => {
                if ending.has_stray {
                    self.renewer.release_stray(&claim, ending.skips_min_hold);
                }
                Ok(if count == claim.keys.len() { Some(true) } else { (!wait.is_unsure()).then_some(false) })
            }
            Err(failure) if failure.is_transient() => {
                self.release_later(ending);
                Err(Error::Release(failure.message))
            }
            Err(failure) => {
                self.release_later(Ending { until: Moment::now(), ..ending });
                Err(Error::Release(failure.message))
            }
        }
    }

    pub fn release_later(&self, ending: Ending) {
        let release = late(ending);
        let mut releases = lock(&self.late_releases);
        // Sweeping only when the list is full keeps it short at a constant cost for each.
        if releases.len() == releases.capacity() {
            releases.retain(|release| lock(&release.outcome).is_none());
        }
        releases.push(release.clone());
        self.renewer.add_release(release);
    }

    /// `is_own` says which holds the caller is inside. Without a timeout, each hold has its `ttl`.
    pub fn close(&self, timeout: Option<Duration>, is_own: impl Fn(&Arc<Grant>) -> bool) -> Result<()> {
        let start = Moment::now();
        self.closing.cancel();
        poll_until(start + SHORT_WAIT, || self.acquiring.load(SeqCst) == 0);
        let mut grants: Vec<_> = lock(&self.grants).values().cloned().collect();
        for grant in &grants {
            let abandon_at = start + timeout.unwrap_or(grant.claim.ttl());
            grant.change(|state| {
                state.lease.told.get_or_insert(Loss::Closed);
                state.lease.abandon_at = state.lease.abandon_at.min(abandon_at);
            });
            self.renewer.follow(grant);
        }
        let mut lapsing = 0;
        grants.retain(|grant| !is_own(grant));
        for grant in grants {
            let abandon_at = grant.state().lease.abandon_at;
            if !poll_until(abandon_at, || !lock(&self.grants).contains_key(&grant.claim.owner)) {
                grant.change(|state| state.lease.end(Loss::Closed));
                self.renewer.follow(&grant);
                lapsing += 1;
            }
        }
        let releases = std::mem::take(&mut *lock(&self.late_releases));
        for release in releases {
            poll_until(timeout.map_or(Moment::NEVER, |time| start + time), || lock(&release.outcome).is_some());
            lapsing += usize::from(*lock(&release.outcome) != Some(true));
        }
        if lock(&self.grants).values().all(|grant| grant.state().lease.ended.is_some()) {
            self.router.disconnect();
        }
        match lapsing {
            0 => Ok(()),
            _ => Err(Error::Release(format!("{lapsing} of this client's holds did not end before it closed"))),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.renewer.stop_when_idle();
    }
}

fn late(Ending { claim, skips_min_hold, until, has_stray, ticket }: Ending) -> Arc<LateRelease> {
    Arc::new(LateRelease {
        claim,
        skips_min_hold,
        until,
        has_stray,
        ticket: Mutex::new(ticket),
        outcome: Mutex::default(),
    })
}

/// Whether it came true in time.
fn poll_until(end: Moment, condition: impl Fn() -> bool) -> bool {
    while !condition() {
        if end.has_come() {
            return false;
        }
        thread::sleep(CLOSE_POLL);
    }
    true
}
