package leaselock;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;

/**
 * Keys, and how to hold them. It is immutable: each option returns a new request, and one request can be used by any
 * number of threads, any number of times. By default it tries once for a mutex, with a lease of 30 s.
 */
public final class LockRequest {
    final Session session;
    final Terms terms;
    private final Executor executor;

    LockRequest(Session session, Executor executor, Terms terms) {
        this.session = session;
        this.executor = executor;
        this.terms = terms;
    }

    /** The lease, which is renewed every third of it: how long the lock outlives a dead process. */
    public LockRequest ttl(Duration ttl) {
        return with(next -> next.wantedTtl = Time.span("ttl", ttl, 1));
    }

    /** How long to queue, and to retry through a failover. */
    public LockRequest waitUpTo(Duration wait) {
        return with(next -> next.wait = Time.span("wait", wait, 0));
    }

    /** Queues and retries until it is granted, interrupted or cancelled. */
    public LockRequest waitForever() {
        return with(next -> next.wait = Time.FOREVER);
    }

    /** A read lock. */
    public LockRequest shared() {
        refuseTwoModes(terms.hasLimit);
        return withLimit(Terms.SHARED);
    }

    /** A semaphore: the most weight, its own included, that the hold tolerates. */
    public LockRequest limit(int limit) {
        refuseTwoModes(terms.limit == Terms.SHARED);
        return withLimit(positive("limit", limit)).with(next -> next.hasLimit = true);
    }

    /** How much of the limit the hold takes. */
    public LockRequest weight(int weight) {
        return with(next -> next.weight = positive("weight", weight));
    }

    /** Asks for {@link Hold#seats}: as many numbers below the limit as the hold weighs. */
    public LockRequest seats() {
        return with(next -> next.seats = true);
    }

    /** Text that LOCK.INFO and {@link Locks#leader} show. */
    public LockRequest meta(String meta) {
        return with(next -> next.meta = Objects.requireNonNull(meta, "meta"));
    }

    /** The lock stays taken for at least this long after the grant, even once it is released. */
    public LockRequest minHold(Duration minHold) {
        return with(next -> next.minHold = Time.span("minHold", minHold, 0));
    }

    /** No renewal keeps the hold for longer than this after the grant. A longer ttl is cut to it. */
    public LockRequest maxHold(Duration maxHold) {
        return with(next -> next.maxHold = Time.span("maxHold", maxHold, 1));
    }

    /** The hold outlasts a pause of the process, such as a long garbage collection. It needs {@link #maxHold}. */
    public LockRequest keepAlive() {
        return with(next -> next.keepAlive = true);
    }

    /** A SET NX lock under the key counts as a holder. */
    public LockRequest legacy() {
        return with(next -> next.legacy = true);
    }

    /** {@link #hold} shares a hold that the thread is inside, if that has these keys and is at least as strict. */
    public LockRequest reentrant() {
        return with(next -> next.reentrant = true);
    }

    /**
     * Takes the lock for a try-with-resources block. This thread must be the one that closes the hold: its later waits
     * tell the server so, which can then find deadlocks.
     *
     * @throws LockBusyException if there is no grant within the wait
     */
    public Hold hold() throws InterruptedException {
        checkInterrupt();
        return unlessInterrupted(enter(Futures.await(findGrant())));
    }

    /** As {@link #hold}, for a hold that any thread may close. It is never re-entered. */
    public Hold acquire() throws InterruptedException {
        checkInterrupt();
        return unlessInterrupted(detached(Futures.await(newGrant(Nesting.current().owners()))));
    }

    /** As {@link #acquire}, with no thread waiting. Cancelling the future, or orTimeout on it, leaves the queue. */
    public CompletableFuture<Hold> acquireAsync() {
        return Futures.handOver(newGrant(List.of()), executor, this::detached, Hold::discard);
    }

    /** This request as a re-entrant {@link java.util.concurrent.locks.Lock}, whose methods set the wait. */
    public LeaseLock asLock() {
        return new LeaseLock(reentrant());
    }

    /** This request as a read lock and a write lock. */
    public LeaseReadWriteLock asReadWriteLock() {
        return new LeaseReadWriteLock(withLimit(Terms.SHARED).asLock(), withLimit(1).asLock());
    }

    /** See {@link Terms#renewFor}. A longer ttl is cut to it. */
    LockRequest renewFor(Duration time) {
        return with(next -> {
            next.renewFor = Time.span("lockAtMostFor", time, 1);
            next.wantedTtl = Math.min(next.wantedTtl, next.renewFor);
        });
    }

    Hold holdUninterruptibly() {
        return enter(Futures.join(findGrant()));
    }

    static int positive(String name, int value) {
        if (value < 1) {
            throw new IllegalArgumentException(name + " must be at least 1, not " + value);
        }
        return value;
    }

    private CompletableFuture<Grant> findGrant() {
        Nesting nesting = Nesting.current();
        Grant outer = terms.reentrant ? nesting.covering(session, terms) : null;
        if (outer == null) {
            return newGrant(nesting.owners());
        }
        outer.check();
        return CompletableFuture.completedFuture(outer);
    }

    private CompletableFuture<Grant> newGrant(List<String> holding) {
        if (terms.keepAlive && terms.maxHold == 0) {
            throw new IllegalArgumentException("keepAlive needs maxHold");
        }
        return session.observed("wait", terms.keys, new Acquisition(session, terms, holding)::start);
    }

    private Hold enter(Grant grant) {
        Nesting nesting = Nesting.current();
        nesting.enter(grant);
        return new Hold(grant, terms.limit, executor, nesting);
    }

    private Hold detached(Grant grant) {
        return new Hold(grant, terms.limit, executor, null);
    }

    private LockRequest withLimit(long limit) {
        return with(next -> next.limit = limit);
    }

    private static void refuseTwoModes(boolean hasOther) {
        if (hasOther) {
            throw new IllegalArgumentException("a lock is shared or has a limit, not both");
        }
    }

    private LockRequest with(Consumer<Terms> change) {
        Terms next = terms.clone();
        change.accept(next);
        return new LockRequest(session, executor, next);
    }

    /** A grant can arrive between an interrupt and the moment at which the thread wakes. */
    private static Hold unlessInterrupted(Hold hold) throws InterruptedException {
        if (Thread.interrupted()) {
            hold.discard();
            throw new InterruptedException();
        }
        return hold;
    }

    private static void checkInterrupt() throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
    }
}
