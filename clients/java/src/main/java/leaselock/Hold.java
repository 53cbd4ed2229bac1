package leaselock;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import leaselock.LockLostException.Reason;

/** A lock that is held, and is renewed until it is closed. All methods are safe to call from any thread. */
public final class Hold implements AutoCloseable {
    /** Not the user's executor, which may be full of the very work that has to be told. */
    private static final Executor NOTICES = Executors.newCachedThreadPool(task -> {
        Thread thread = new Thread(task, "leaselock-lost");
        thread.setDaemon(true);
        return thread;
    });

    private final Grant grant;
    private final Executor executor;
    private final Nesting nesting;
    private volatile long limit;
    private volatile boolean isClosed;
    /** The only thread that can release it, if there is one. */
    private volatile Thread keeper;

    /** {@code nesting} is null for a hold that belongs to no thread. */
    Hold(Grant grant, long limit, Executor executor, Nesting nesting) {
        this.grant = grant;
        this.limit = limit;
        this.executor = executor;
        this.nesting = nesting;
        synchronized (grant.holds) {
            grant.holds.add(this);
        }
        if (grant.session.observer != null && grant.observeEnd == null) {
            grant.observe();
        }
    }

    /** The name of this hold in LOCK.INFO and LOCK.LOG. */
    public String owner() {
        return grant.claim.owner;
    }

    /** A number that rises with every grant. Pass it to any store that the lock guards. */
    public long fence() {
        return grant.fence;
    }

    /** The numbers that no other hold has. Empty without {@link LockRequest#seats}. */
    public List<Integer> seats() {
        return grant.seats;
    }

    /** Throws {@link LockLostException} if the work must stop. It reads the clock, and costs no round trip. */
    public void check() {
        if (isClosed) {
            throw new LockLostException(grant.loss.getNow(Reason.GONE));
        }
        grant.check();
    }

    /**
     * Completes when the hold is gone or has a fifth of its ttl left, even if the server hangs, or when its
     * {@link Locks} is closing. It does so on a thread of its own, and never for a hold that was released in time.
     */
    public CompletableFuture<Reason> lost() {
        return grant.loss.thenApplyAsync(reason -> reason, NOTICES);
    }

    /**
     * Runs one Redis command, only if the first key is held at that instant. It never runs twice.
     *
     * @param command its name and arguments, as strings, numbers or byte arrays. The prefix is not applied to them
     * @return a String, Long, Double, Boolean, List or null. A map comes as a flat list
     */
    public Object execute(Object... command) {
        return Futures.join(write(command));
    }

    /** As {@link #execute}. Cancelling the future does not call the command back. */
    public CompletableFuture<Object> executeAsync(Object... command) {
        return Futures.handOver(write(command), executor);
    }

    /** Makes this a write lock with no gap, once the other holds have left, and returns the new fence. */
    public long convertToExclusive(Duration wait) throws InterruptedException {
        return convertToLimit(1, wait);
    }

    /** Makes this a read lock with no gap, and returns the fence, which stays. */
    public long convertToShared() {
        return Futures.join(convert(Terms.SHARED, Time.SHORT_WAIT));
    }

    /** Changes the limit with no gap, and returns the fence. If that fails, the hold is kept. */
    public long convertToLimit(int newLimit, Duration wait) throws InterruptedException {
        return Futures.await(convert(LockRequest.positive("limit", newLimit), Time.span("wait", wait, 0)));
    }

    /**
     * Stops renewing, and gives a token with which one other process can {@link Locks#takeOver take the hold over}, in
     * any language. The hold lasts its ttl more, and closing this does nothing.
     */
    public String handOver() {
        check();
        synchronized (grant.holds) {
            if (grant.holds.size() > 1 || grant.terms.keepAlive) {
                throw new IllegalStateException("a hold that is re-entered or has keep-alive cannot be handed over");
            }
        }
        String token = Futures.join(grant.session.submitForHolder(result -> Token.handOver(grant, result)));
        observeEnd("handed_over");
        return token;
    }

    /**
     * Releases the lock. A second call does nothing, and an interrupt does not stop it.
     *
     * @throws LockLostException if the hold may not have covered the work
     * @throws LockReleaseException if the server did not answer in 2 s. The release is then retried in the background
     */
    @Override
    public void close() {
        Futures.join(end(false));
    }

    /** As {@link #close}, and also ends the {@link LockRequest#minHold}, so that a failed run can be retried. */
    public void closeNow() {
        Futures.join(end(true));
    }

    /** As {@link #close}. Cancelling the future does not stop the release. */
    public CompletableFuture<Void> closeAsync() {
        return Futures.handOver(end(false), executor);
    }

    /** See {@link Grant#extend}. */
    boolean extend(long time) {
        return !grant.lease.isOver()
                && Futures.<Boolean>join(grant.session.submitForHolder(result -> grant.extend(Time.in(time), result)));
    }

    /** See {@link Grant#leaveFor}. */
    void leaveFor(long time) {
        isClosed = true;
        observeEnd("ok");
        Futures.<Boolean>join(grant.session.submitForHolder(result -> grant.leaveFor(time, result)));
    }

    void belongToThisThread() {
        keeper = Thread.currentThread();
    }

    /** Whether nobody is left who could release it. */
    boolean isOrphaned() {
        return keeper != null && !keeper.isAlive();
    }

    /** For a hold that never reached its caller. */
    void discard() {
        end(true).whenComplete((nothing, error) -> {
            if (error instanceof LockReleaseException) {
                Session.LOG.log(System.Logger.Level.WARNING, "could not release an unwanted hold", error);
            }
        });
    }

    private CompletableFuture<Object> write(Object[] command) {
        GuardedWrite write = GuardedWrite.of(grant, command);
        if (isClosed || grant.lease.ended != null) {
            return CompletableFuture.failedFuture(new LockLostException(grant.loss.getNow(Reason.GONE)));
        }
        return grant.session.observed("execute", grant.terms.keys, () -> grant.session.submitForHolder(write::start));
    }

    private CompletableFuture<Long> convert(long newLimit, long wait) {
        check();
        synchronized (grant.holds) {
            if (grant.holds.size() > 1 || grant.terms.keys.size() > 1) {
                throw new IllegalStateException("a hold that is re-entered, or has several keys, cannot be converted");
            }
        }
        // Closing a hold inside this one must never loosen the lease beyond what this one may rely on.
        limit = Math.min(limit, newLimit);
        List<String> holding = Nesting.current().owners();
        return grant.session.submit(new Conversion(grant, newLimit, Time.in(wait), holding)::start);
    }

    private CompletableFuture<Void> end(boolean now) {
        long needed = Terms.SHARED;
        boolean isLast;
        synchronized (grant.holds) {
            if (!grant.holds.remove(this)) {
                return CompletableFuture.completedFuture(null);
            }
            isClosed = true;
            isLast = grant.holds.isEmpty();
            for (Hold other : grant.holds) {
                needed = Math.min(needed, other.limit);
            }
        }
        if (isLast && nesting != null) {
            nesting.leave(grant);
        }
        if (grant.lease.ended == Reason.HANDED_OVER) {
            return CompletableFuture.completedFuture(null);
        }
        CompletableFuture<?> step;
        if (isLast) {
            step = grant.session.<Void>submitForHolder(result -> grant.release(now, error -> settle(result, error)));
        } else if (needed > grant.limit && grant.terms.keys.size() == 1 && !grant.terms.seats) {
            // A write lock has ended before the read lock inside it.
            Conversion loosening = new Conversion(grant, needed, Time.in(Time.SHORT_WAIT), List.of());
            step = grant.session.submitForHolder(loosening::start);
        } else {
            step = CompletableFuture.completedFuture(null);
        }
        CompletableFuture<Void> ended = new CompletableFuture<>();
        step.whenComplete((value, failure) -> {
            boolean isJudged = isLast && !(failure instanceof LocksClosedException);
            Throwable verdict = isJudged ? failure : byTheClock(failure);
            if (isLast) {
                observeEnd(Session.outcomeOf(verdict));
            }
            settle(ended, verdict);
        });
        return ended;
    }

    private void observeEnd(String outcome) {
        if (grant.observeEnd != null) {
            grant.observeEnd.accept(outcome);
        }
    }

    /** The server has not been asked, so the clock must vouch for this caller's work. */
    private Throwable byTheClock(Throwable failure) {
        Lease lease = grant.lease;
        if (lease.ended == null && Time.left(lease.deadline) > 0) {
            return failure;
        }
        return new LockLostException(lease.told == null ? Reason.EXPIRED : lease.told);
    }

    private static void settle(CompletableFuture<Void> future, Throwable failure) {
        if (failure == null) {
            future.complete(null);
        } else {
            future.completeExceptionally(failure);
        }
    }
}
