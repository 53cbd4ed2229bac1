package leaselock;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import net.javacrumbs.shedlock.core.AbstractSimpleLock;
import net.javacrumbs.shedlock.core.ClockProvider;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.SimpleLock;

/**
 * A provider for ShedLock, which only this class needs. It uses the keys of ShedLock's Redis providers, and excludes
 * and is excluded by them.
 */
public class LeaseLockProvider implements ExtensibleLockProvider {
    /** The longest lease that a server grants by default. A longer lockAtMostFor is renewed. */
    private static final Duration LONGEST_TTL = Duration.ofDays(7);

    private final Locks locks;
    private final String keyPrefix;
    private final Duration ttl;

    /** In ShedLock's default environment. */
    public LeaseLockProvider(Locks locks) {
        this(locks, "default");
    }

    /** A dead process keeps its lock for lockAtMostFor, as with any provider. */
    public LeaseLockProvider(Locks locks, String environment) {
        this(locks, "job-lock", environment, LONGEST_TTL);
    }

    /** A lock is a lease of {@code ttl}, renewed up to lockAtMostFor, so that a dead process frees it sooner. */
    public LeaseLockProvider(Locks locks, String keyPrefix, String environment, Duration ttl) {
        this.locks = locks;
        this.keyPrefix = keyPrefix + ":" + environment + ":";
        this.ttl = ttl;
    }

    /** Waits out a failover or a missing replica, for up to lockAtMostFor, since every host would skip the job. */
    @Override
    public Optional<SimpleLock> lock(LockConfiguration job) {
        LockRequest request = locks.on(keyPrefix + job.getName())
                .ttl(ttl).minHold(job.getLockAtLeastFor()).renewFor(job.getLockAtMostFor()).legacy();
        long until = Time.in(request.terms.renewFor);
        Runnable endWait = null;
        try {
            while (true) {
                try {
                    return Optional.of(new JobLock(job, request.acquire(), false));
                } catch (LockLostException lapsed) {
                    // It was granted, for so short a time that this is over. Any provider lets the job run then.
                    if (request.terms.renewFor > Time.RETRY) {
                        throw lapsed;
                    }
                    return Optional.of(new JobLock(job, null, false));
                } catch (RuntimeException failure) {
                    if (failure instanceof LockBusyException busy && !busy.reason().equals("grace")) {
                        return Optional.empty();
                    }
                    if (!refusesEveryHost(failure) || Time.left(until) <= 0) {
                        throw failure;
                    }
                }
                endWait = endWait == null ? beginWait() : endWait;
                // Not in the queue, where each host would run the job in its turn.
                TimeUnit.NANOSECONDS.sleep(Time.RETRY);
            }
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            return Optional.empty();
        } finally {
            if (endWait != null) {
                endWait.run();
            }
        }
    }

    /**
     * Hears that the calling thread is about to wait out a failover, so that a scheduler can make up for it.
     *
     * @return what to run when the wait is over
     */
    protected Runnable beginWait() {
        return () -> { };
    }

    private static boolean refusesEveryHost(RuntimeException failure) {
        return failure instanceof LockBusyException || String.valueOf(failure.getMessage()).contains("NOREPLICAS");
    }

    /** ShedLock's base class makes it good for one unlock or one extension. */
    private static final class JobLock extends AbstractSimpleLock {
        /** Null if it had lapsed by the time that it was granted. */
        private final Hold hold;
        /** The server knows only the first lockAtLeastFor. */
        private final boolean wasExtended;

        JobLock(LockConfiguration job, Hold hold, boolean wasExtended) {
            super(job);
            this.hold = hold;
            this.wasExtended = wasExtended;
        }

        @Override
        protected Optional<SimpleLock> doExtend(LockConfiguration next) {
            boolean isHeld = hold != null && hold.extend(Time.span("lockAtMostFor", next.getLockAtMostFor(), 1));
            return isHeld ? Optional.of(new JobLock(next, hold, true)) : Optional.empty();
        }

        /** ShedLock unlocks in a finally block, where an exception for an overrun would hide the job's own outcome. */
        @Override
        protected void doUnlock() {
            Duration keep = Duration.between(ClockProvider.now(), lockConfiguration.getLockAtLeastUntil());
            try {
                if (wasExtended && keep.toMillis() > 0) {
                    hold.leaveFor(keep.toNanos());
                } else if (wasExtended) {
                    hold.closeNow();
                } else if (hold != null) {
                    hold.close();
                }
            } catch (LockLostException lost) {
                String job = lockConfiguration.getName();
                Session.LOG.log(System.Logger.Level.WARNING, "the lock may not have covered " + job, lost);
            }
        }
    }
}
