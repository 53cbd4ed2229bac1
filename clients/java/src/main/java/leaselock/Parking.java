package leaselock;

import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Keeps a thread awake for a reply that is about to come. Waking it can take longer than a round trip to a near server.
 * That is worth processor time only to a lone thread that locks back to back, so every other caller parks at once.
 */
final class Parking {
    private static final long BACK_TO_BACK = 100_000;
    private static final long LONGEST_DELAY = 250_000;
    /** After a delay in vain, as for a far server or on a busy machine, there is none for this many times as long. */
    private static final long REST = 40;

    private static final AtomicInteger WAITING = new AtomicInteger();
    private static volatile long endedAt = System.nanoTime();
    private static volatile long restsUntil = System.nanoTime();

    private Parking() { }

    /** The caller then waits for the future as usual, and calls {@link #end} whatever comes of that. */
    static void begin(Future<?> future) {
        long start = System.nanoTime();
        if (WAITING.incrementAndGet() > 1 || start - endedAt > BACK_TO_BACK || start - restsUntil < 0) {
            return;
        }
        long delay = 0;
        while (!future.isDone() && delay < LONGEST_DELAY) {
            Thread.yield();
            delay = System.nanoTime() - start;
        }
        if (delay >= LONGEST_DELAY) {
            restsUntil = start + REST * delay;
        }
    }

    static void end() {
        endedAt = System.nanoTime();
        WAITING.decrementAndGet();
    }
}
