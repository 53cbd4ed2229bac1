package leaselock;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;

/**
 * A provider for ShedLock, which only this class needs. It uses the keys of ShedLock's Redis providers, and excludes
 * and is excluded by them. The server itself keeps to lockAtLeastFor and lockAtMostFor.
 */
public final class LeaseLockProvider implements LockProvider {
    private final Locks locks;
    private final String keyPrefix;
    private final Duration ttl;

    /** In ShedLock's default environment. */
    public LeaseLockProvider(Locks locks) {
        this(locks, "default");
    }

    /** A dead process keeps its lock for lockAtMostFor, as with any provider. */
    public LeaseLockProvider(Locks locks, String environment) {
        this(locks, "job-lock", environment, ChronoUnit.FOREVER.getDuration());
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
                .ttl(ttl).minHold(job.getLockAtLeastFor()).maxHold(job.getLockAtMostFor()).legacy();
        long until = Time.in(request.terms.maxHold);
        try {
            while (true) {
                try {
                    Hold hold = request.acquire();
                    return Optional.of(() -> unlock(job, hold));
                } catch (LockBusyException busy) {
                    if (!busy.reason().equals("grace")) {
                        return Optional.empty();
                    }
                    if (Time.left(until) <= 0) {
                        throw busy;
                    }
                    // Not in the queue, where each host would run the job in its turn.
                    long pause = Math.max(Time.RETRY, busy.retryAfter().toNanos());
                    TimeUnit.NANOSECONDS.sleep(Math.min(pause, Time.left(until)));
                } catch (RuntimeException failure) {
                    // After a failover, or while a replica is away, every host is refused a long lease alike.
                    if (!String.valueOf(failure.getMessage()).contains("NOREPLICAS") || Time.left(until) <= 0) {
                        throw failure;
                    }
                    TimeUnit.NANOSECONDS.sleep(Time.RETRY);
                }
            }
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            return Optional.empty();
        }
    }

    /** ShedLock unlocks in a finally block, where an exception for an overrun would hide the job's own outcome. */
    private static void unlock(LockConfiguration job, Hold hold) {
        try {
            hold.close();
        } catch (LockLostException lost) {
            Session.LOG.log(System.Logger.Level.WARNING, "the lock may not have covered " + job.getName(), lost);
        }
    }
}
