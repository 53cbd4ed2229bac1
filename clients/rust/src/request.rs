//! Asking for a lock.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use crate::driver::client::{Client, Ending};
use crate::driver::grant::{Grant, RenewalHook};
use crate::driver::inbox::Ticket;
use crate::driver::observation::{Observation, Operation};
use crate::driver::runtime::finish;
use crate::driver::wait::{Approach, Wait, WaitHook};
use crate::guard::holding;
use crate::protocol::claim::{Claim, Granted, Terms, waiting};
use crate::protocol::failure::Failure;
use crate::protocol::resend::Lane;
use crate::{Cancel, Error, Guard, Hold, Moment, Obstacle, Result};

/// The terms on which to take a lock. By default it is exclusive, has a `ttl` of 30 s, and is tried once.
///
/// `G` is the guard that it gives.
#[must_use = "nothing is locked until `acquire`"]
pub struct Request<G = Guard> {
    guard: PhantomData<fn() -> G>,
    /// The holds that an async caller has said it is inside, outermost first.
    pub(crate) within: Vec<Hold>,
    client: Arc<Client>,
    keys: Vec<Vec<u8>>,
    terms: Terms,
    wait: Duration,
    reentrant: bool,
    pub(crate) cancel: Option<Cancel>,
    outer_owners: Vec<String>,
    on_wait: Option<WaitHook>,
    on_renewal: Option<RenewalHook>,
}

impl<G> Clone for Request<G> {
    fn clone(&self) -> Self {
        Self {
            within: self.within.clone(),
            client: self.client.clone(),
            keys: self.keys.clone(),
            terms: self.terms.clone(),
            cancel: self.cancel.clone(),
            outer_owners: self.outer_owners.clone(),
            on_wait: self.on_wait.clone(),
            on_renewal: self.on_renewal.clone(),
            ..*self
        }
    }
}

impl Request {
    /// Gives up when `cancel` is cancelled.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = Some(cancel.clone());
        self
    }

    /// Blocks until the lock is held. After an error nothing is left held or queued.
    pub fn acquire(&self) -> Result<Guard> {
        let hold = finish(self.take(&holding()))?;
        let guard = Guard::new(hold);
        if self.reentrant {
            guard.check()?;
        }
        Ok(guard)
    }
}

impl<G> Request<G> {
    pub(crate) fn new(client: Arc<Client>, keys: Vec<Vec<u8>>) -> Self {
        let (terms, wait, reentrant, cancel, outer_owners, on_wait, on_renewal) = Default::default();
        Self {
            guard: PhantomData,
            within: Vec::new(),
            client,
            keys,
            terms,
            wait,
            reentrant,
            cancel,
            outer_owners,
            on_wait,
            on_renewal,
        }
    }

    /// How long the lock outlives a holder that has died. It is renewed every third of that.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.ttl = Some(ttl);
        self
    }

    /// How long to queue, and to try again through a failover. It can be [`FOREVER`](crate::FOREVER).
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// A read lock: any number of shared holders, and no other.
    pub fn shared(mut self) -> Self {
        self.terms.shared = true;
        self
    }

    /// A semaphore: the holders' weights sum to at most `limit`.
    pub fn limit(mut self, limit: u32) -> Self {
        self.terms.limit = Some(limit);
        self
    }

    /// Counts as this many holders.
    pub fn weight(mut self, weight: u32) -> Self {
        self.terms.weight = Some(weight);
        self
    }

    /// Asks for `weight` numbers below `limit` that no other holder has: see [`Hold::seats`].
    pub fn seats(mut self) -> Self {
        self.terms.seats = true;
        self
    }

    /// Text for whoever inspects the lock, such as a leader's address.
    pub fn meta(mut self, meta: impl AsRef<[u8]>) -> Self {
        self.terms.meta = Some(meta.as_ref().into());
        self
    }

    /// Keeps the lock taken for this long after the grant, even once it is released.
    pub fn min_hold(mut self, time: Duration) -> Self {
        self.terms.min_hold = Some(time);
        self
    }

    /// Nothing renews the hold past this long after the grant. It also caps `ttl`.
    pub fn max_hold(mut self, time: Duration) -> Self {
        self.terms.max_hold = Some(time);
        self
    }

    /// Keeps the hold, up to `max_hold`, through a pause of this process in which its connection stays open.
    pub fn keepalive(mut self) -> Self {
        self.terms.keepalive = true;
        self
    }

    /// Takes a string under the key for somebody's `SET NX` lock, and waits for it.
    pub fn legacy(mut self) -> Self {
        self.terms.legacy = true;
        self
    }

    /// Shares this thread's hold of the same keys, if it has one. The lock stays until the last guard goes.
    pub fn reentrant(mut self) -> Self {
        self.reentrant = true;
        self
    }

    /// Renews at least this often, so as to learn of a break sooner than after a third of `ttl`.
    pub fn renew_every(mut self, time: Duration) -> Self {
        self.terms.renew_every = Some(time.max(Duration::from_millis(1)));
        self
    }

    /// The owners of holds in other processes, outermost first, that will not be released while this request waits. With
    /// them the server can find a deadlock.
    pub fn inside(mut self, owners: impl IntoIterator<Item = String>) -> Self {
        self.outer_owners = owners.into_iter().collect();
        self
    }

    /// Hears why the request goes on waiting: a busy lock, or an outage. It is called on the waiting thread.
    pub fn on_wait(mut self, hook: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.on_wait = Some(Arc::new(hook));
        self
    }

    /// Hears of each renewal: the hold's new deadline, or why it has none. It must not block, or other holds would wait.
    pub fn on_renewal(mut self, hook: impl Fn(Result<Moment>) + Send + Sync + 'static) -> Self {
        self.on_renewal = Some(Arc::new(hook));
        self
    }

    /// `outer` are the holds that the caller is inside. The caller makes one guard for the result.
    pub(crate) async fn take(&self, outer: &[Hold]) -> Result<Hold> {
        let client = &self.client;
        let key = self.keys.first().ok_or_else(|| Error::Other("a lock needs at least one key".into()))?;
        if self.terms.keepalive && !client.manner.uses_inbox {
            return Err(Error::Other("keep-alive needs the inbox, which this client does without".into()));
        }
        let _acquiring = client.begin_acquiring();
        let mut wait = client.wait(key, Lane::Ordinary, self.wait);
        wait.closing = Some(&client.closing);
        wait.cancel = self.cancel.as_ref();
        wait.hook = self.on_wait.as_ref();
        wait.is_confirmed = true;
        wait.go_on()?;
        let covers = |hold: &Hold| {
            Arc::ptr_eq(&hold.client, client) && self.keys.iter().all(|key| hold.grant.claim.keys.contains(key))
        };
        if let Some(outer) = outer.iter().rfind(|hold| self.reentrant && covers(hold)) {
            return self.reenter(outer);
        }
        let (claim, mut was_granted) = (Arc::new(Claim::new(self.keys.clone(), self.terms.clone())), false);
        let observation = Observation::begin(Operation::Wait, &claim);
        let outcome = self.obtain(&claim, outer, &mut wait, &mut was_granted).await;
        observation.end_with(&outcome);
        match outcome {
            Ok((granted, ticket)) => {
                let grant = Arc::new(Grant::new(claim, granted, wait.is_unsure(), self.on_renewal.clone()));
                client.keep(&grant, ticket);
                Ok(Hold { client: client.clone(), grant })
            }
            Err(error) => {
                if was_granted || wait.was_queued || wait.is_unsure() {
                    self.withdraw(&claim, &wait, &error).await;
                }
                Err(error)
            }
        }
    }

    fn reenter(&self, outer: &Hold) -> Result<Hold> {
        let (wanted, had) = (&self.terms, &outer.grant.claim.terms);
        let mut state = outer.grant.state();
        if let Some(loss) = state.lease.told {
            return Err(Error::Lost(loss));
        }
        if state.tenure.limit > wanted.limit()
            || had.weight.unwrap_or(1) < wanted.weight.unwrap_or(1)
            || (wanted.seats && !had.seats)
        {
            return Err(Error::Other("the outer hold has a higher limit, a lower weight or no seats".into()));
        }
        state.tenure.guards += 1;
        Ok(outer.clone())
    }

    /// The ticket is that of the request that is known to have bound a keep-alive hold.
    async fn obtain(
        &self,
        claim: &Claim,
        outer: &[Hold],
        wait: &mut Wait<'_>,
        was_granted: &mut bool,
    ) -> Result<(Granted, Option<Ticket>)> {
        let owners: Vec<_> =
            self.outer_owners.iter().cloned().chain(outer.iter().map(|hold| hold.owner().into())).collect();
        let command = |turn| waiting(claim.acquire(), turn, &owners);
        let queue = if claim.terms.keepalive { Approach::Bind } else { Approach::Queue };
        let mut approach = if claim.terms.keepalive { queue } else { Approach::Try };
        loop {
            let answer = match wait.ask_once(approach, command).await? {
                Ok(answer) => answer,
                Err(failure) => {
                    match Error::from(failure.clone()) {
                        Error::Busy(Obstacle::Owner) if !wait.is_over() => wait.pause().await?,
                        busy @ Error::Busy(_) if !wait.is_over() => {
                            wait.tell(&busy);
                            approach = queue;
                        }
                        _ => self.wait_out(claim, wait, &failure).await?,
                    }
                    continue;
                }
            };
            let is_resend = std::mem::replace(was_granted, true);
            wait.go_on()?;
            let granted = Granted::read(answer.reply, answer.sent)?;
            let (left, ttl) = (granted.lease_end.time_left(), claim.ttl());
            if left > if is_resend { ttl / 2 } else { ttl / 3 * 2 } {
                // A resend keeps the binding of the request that was granted.
                return Ok((granted, answer.ticket.filter(|_| !is_resend && !wait.is_unsure())));
            }
            // A slow reply vouches for little of the lease. Asking again renews it.
            if is_resend {
                wait.pause_after(&Failure::silence("the grant took more than half of its ttl to arrive").unsent())
                    .await?;
            }
        }
    }

    async fn wait_out(&self, claim: &Claim, wait: &mut Wait<'_>, failure: &Failure) -> Result<()> {
        // Each resend would renew a grant that too few replicas have, and keep everybody else out for the whole wait.
        if self.client.manner.replicas > 0 && failure.may_have_run() {
            // If this fails, the next attempt or the withdrawal meets the same fault.
            let _ = self.client.wait(claim.key(), Lane::Releases, Duration::ZERO).send(&claim.release(true)).await;
        }
        wait.pause_after(failure).await
    }

    /// No work was done, so `min_hold` has nothing to protect.
    async fn withdraw(&self, claim: &Arc<Claim>, wait: &Wait<'_>, error: &Error) {
        let until = Moment::now() + claim.ttl();
        let ending =
            Ending { claim: claim.clone(), skips_min_hold: true, until, has_stray: wait.is_unsure(), ticket: None };
        if matches!(error, Error::Unavailable(_)) {
            // The caller has waited for this server long enough.
            self.client.release_later(ending);
        } else if let Err(failed) = self.client.release(ending).await {
            (self.client.manner.report)(&claim.name(), &failed);
        }
    }
}
