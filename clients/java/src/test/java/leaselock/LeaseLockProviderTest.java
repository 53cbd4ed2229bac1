package leaselock;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;
import org.junit.jupiter.api.Test;

/** The provider for ShedLock. */
class LeaseLockProviderTest extends Fixture {
    private static final String KEY = "job-lock:default:job";

    private static LockConfiguration job(long atMostMs, long atLeastMs) {
        return new LockConfiguration(Instant.now(), "job", Duration.ofMillis(atMostMs), Duration.ofMillis(atLeastMs));
    }

    @Test
    void itExcludesItselfAndTheSetNxOfTheRedisProviders() throws Exception {
        LockProvider provider = new LeaseLockProvider(locks);
        server.call("SET " + KEY + " old NX PX 60000");
        assertTrue(provider.lock(job(600_000, 0)).isEmpty());
        server.call("DEL " + KEY);
        SimpleLock lock = provider.lock(job(600_000, 0)).orElseThrow();
        assertTrue((Long) server.call("PTTL " + KEY) > 500_000);
        assertNull(server.call("SET " + KEY + " old NX PX 60000"));
        assertTrue(provider.lock(job(600_000, 0)).isEmpty());
        inThread(Executors.callable(lock::unlock)).get();
        assertTrue(server.isFree(KEY));
    }

    @Test
    void lockAtLeastForOutlastsTheUnlock() {
        LockProvider provider = new LeaseLockProvider(locks);
        provider.lock(job(600_000, 300_000)).orElseThrow().unlock();
        assertTrue(provider.lock(job(600_000, 0)).isEmpty());
        assertTrue((Long) server.call("PTTL " + KEY) <= 300_001);
    }

    @Test
    void aShortLeaseIsRenewedUntilLockAtMostFor() {
        SimpleLock hung = new LeaseLockProvider(locks, "job-lock", "default", SHORT_TTL).lock(job(3000, 0)).get();
        assertTrue((Long) server.call("PTTL " + KEY) <= SHORT_TTL.toMillis() + 1);
        server.awaitRenewal(KEY);
        Server.await(() -> server.call("LOCK.ACQUIRE " + KEY + " 60000") != null);
        hung.unlock();
        assertFalse(server.isFree(KEY));
    }

    @Test
    void aGraceSkipsNoJob() throws Exception {
        locks.on("warm").hold().close();
        server.call("CONFIG SET lock.failover-grace 1500");
        server.call("REPLICAOF " + Server.HOST + " " + server.port);
        server.call("REPLICAOF NO ONE");
        assertNull(server.call("LOCK.ACQUIRE " + KEY + " 1000"));
        var lock = CompletableFuture.supplyAsync(() -> new LeaseLockProvider(locks).lock(job(600_000, 0)));
        // The grace is followed by the longer wait for long leases, which the operator cuts short.
        while (!lock.isDone() && server.call("INFO lock").toString().contains("lock_noreplicas:0")) {
            Thread.sleep(20);
        }
        server.call("LOCK.RESUME");
        assertTrue(lock.get().isPresent());
    }
}
