package leaselock;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Spans are nanoseconds, and instants are readings of {@link #now}, which only differences can compare. */
final class Time {
    static final long MS = 1_000_000;
    static final long SECOND = 1000 * MS;
    static final long RETRY = 100 * MS;
    /** How long a request that has no wait of its own is sent again. */
    static final long SHORT_WAIT = 2 * SECOND;
    /** 73 years, which leaves room for sums. */
    static final long FOREVER = Long.MAX_VALUE / 4;

    static final long LEAST_PATIENCE = 500 * MS;
    /** A smaller difference between the two clocks is rounding or drift. */
    private static final long LEAST_SLEEP = 100 * MS;

    private static volatile long wallLead = System.currentTimeMillis() * MS - System.nanoTime();
    private static volatile long slept;

    private Time() { }

    /** Java's monotonic clock stops while the machine sleeps, and a lease does not. The wall clock shows the gap. */
    static long now() {
        long steady = System.nanoTime();
        if (Math.abs(System.currentTimeMillis() * MS - steady - wallLead) > LEAST_SLEEP) {
            noteJump();
        }
        return steady + slept;
    }

    /** For how long the machine has slept, as far as {@link #now} has seen. */
    static long slept() {
        now();
        return slept;
    }

    /** How long a request may go unanswered, so that there is time left to send it again. */
    static long patience(long left, long timeout) {
        return Math.min(timeout, Math.max(LEAST_PATIENCE, left / 2));
    }

    private static synchronized void noteJump() {
        while (true) {
            long before = System.nanoTime();
            long lead = System.currentTimeMillis() * MS - before;
            // A pause between the readings would pass for a jump.
            if (System.nanoTime() - before < MS) {
                slept += lead - wallLead > LEAST_SLEEP ? lead - wallLead : 0;
                wallLead = lead;
                return;
            }
        }
    }

    static long span(String name, Duration duration, long atLeastMs) {
        long span = Math.min(TimeUnit.NANOSECONDS.convert(duration), FOREVER);
        if (span < atLeastMs * MS) {
            throw new IllegalArgumentException(name + " must be at least " + atLeastMs + " ms, not " + duration);
        }
        return span;
    }

    static long in(long span) {
        return Time.now() + span;
    }

    static long left(long instant) {
        return instant - Time.now();
    }

    static long earlier(long one, long other) {
        return one - other < 0 ? one : other;
    }
}
