package leaselock;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.lettuce.core.RedisCommandExecutionException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.IntStream;
import leaselock.LockLostException.Reason;
import org.junit.jupiter.api.Test;

/** What the conformance suite cannot see from outside the process. */
class HoldTest extends Fixture {
    @Test
    void sixtyFuturesAreServedInOrder() throws Exception {
        Hold gate = locks.on("k").acquire();
        List<Integer> order = new CopyOnWriteArrayList<>();
        List<Future<?>> tasks = new ArrayList<>();
        for (int i = 0; i < 60; i++) {
            int task = i;
            tasks.add(locks.on("k").waitForever().acquireAsync().thenCompose(hold -> {
                order.add(task);
                return hold.closeAsync();
            }));
            server.awaitWaiters("k", i + 1);
        }
        gate.close();
        for (Future<?> task : tasks) {
            task.get();
        }
        assertEquals(IntStream.range(0, 60).boxed().toList(), order);
    }

    @Test
    void aThousandHoldsAndFourHundredWaitsTakeTwoThreadsAndFourConnections() throws Exception {
        Set<Thread> before = Thread.getAllStackTraces().keySet();
        Locks own = open(Locks.builder(Server.CLIENT, server.uri));
        List<Hold> holds = new ArrayList<>();
        for (int i = 0; i < 1000; i++) {
            holds.add(own.on("{k}" + i).ttl(Duration.ofSeconds(6)).acquire());
            holds.get(i).execute("INCR", "{k}count");
        }
        for (int i = 0; i < 400; i++) {
            own.on("{k}0").waitForever().acquireAsync();
        }
        server.awaitWaiters("{k}0", 400);
        server.awaitRenewal("{k}999");
        List<Thread> added = Thread.getAllStackTraces().keySet().stream().filter(t -> !before.contains(t)).toList();
        assertTrue(added.size() <= 2, added::toString);
        assertTrue(server.connections() <= 1 + 4);

        Future<Boolean> closing = inThread(() -> own.close(PATIENCE));
        holds.get(0).lost().get();
        holds.forEach(Hold::close);
        assertTrue(closing.get());
        assertEquals(List.of("{k}count"), server.call("KEYS *"));
        Server.await(() -> server.connections() == 1 && added.stream().noneMatch(Thread::isAlive));
    }

    @Test
    void threadsOnOneKeyNeverOverlap() throws Exception {
        LockRequest request = locks.on("k").waitUpTo(PATIENCE);
        List<Future<?>> workers = new ArrayList<>();
        for (int i = 0; i < 64; i++) {
            workers.add(inThread(() -> {
                for (int turn = 0; turn < 10; turn++) {
                    try (Hold hold = request.hold()) {
                        Object count = hold.execute("GET", "count");
                        hold.execute("SET", "count", count == null ? 1 : Long.parseLong((String) count) + 1);
                    }
                }
                return null;
            }));
        }
        for (Future<?> worker : workers) {
            worker.get();
        }
        assertEquals("640", server.call("GET count"));
    }

    @Test
    void checkReadsTheClockWhenNoTimerRuns() throws Exception {
        Hold hold = locks.on("k").ttl(SHORT_TTL).acquire();
        CompletableFuture<Void> thaw = new CompletableFuture<>();
        locks.on("k").session.loop.execute(thaw::join);
        try {
            Server.await(() -> server.call("LOCK.ACQUIRE k 60000") != null);
            assertEquals(Reason.EXPIRED, assertThrows(LockLostException.class, hold::check).reason());
            assertEquals(Reason.EXPIRED, hold.lost().get());
        } finally {
            thaw.complete(null);
        }
    }

    @Test
    void aCallbackThatBlocksStopsNoRenewalAndNoNotice() throws Exception {
        ExecutorService one = Executors.newSingleThreadExecutor();
        Locks own = open(Locks.builder(Server.CLIENT, server.uri).executor(one));
        Hold gate = locks.on("k").acquire();
        Future<Reason> reason = own.on("k").ttl(SHORT_TTL).waitForever().acquireAsync()
                .thenApply(hold -> hold.lost().join());
        gate.close();
        Server.await(() -> !server.isFree("k"));
        server.awaitRenewal("k");
        server.call("LOCK.BREAK k ALL");
        assertEquals(Reason.GONE, reason.get());
        one.shutdown();
    }

    @Test
    void aFutureThatTimesOutLeavesTheQueue() throws Exception {
        locks.on("k").acquire();
        CompletableFuture<Hold> waiter = locks.on("k").waitForever().acquireAsync();
        server.awaitWaiters("k", 1);
        assertFails(TimeoutException.class, waiter.orTimeout(1, TimeUnit.MILLISECONDS));
        server.awaitWaiters("k", 0);
    }

    @Test
    void aGrantThatCannotReachItsCallerIsReleased() throws Exception {
        BlockingQueue<Runnable> tasks = new LinkedBlockingQueue<>();
        Locks slow = open(Locks.builder(Server.CLIENT, server.uri).executor(tasks::add));
        Future<Hold> late = slow.on("k").minHold(Duration.ofHours(1)).acquireAsync();
        Runnable handOver = tasks.take();
        assertFalse(server.isFree("k"));
        late.cancel(false);
        handOver.run();
        Server.await(() -> server.isFree("k"));

        Locks full = open(Locks.builder(Server.CLIENT, server.uri).executor(task -> {
            throw new RejectedExecutionException();
        }));
        assertFails(RejectedExecutionException.class, full.on("k").acquireAsync());
        Server.await(() -> server.isFree("k"));
    }

    @Test
    void cancellingAtAnyMomentLeavesNothing() throws Exception {
        LockRequest request = locks.on("k").ttl(Duration.ofHours(1)).waitForever();
        for (int i = 0; i < 500; i++) {
            CompletableFuture<Hold> attempt = request.acquireAsync();
            for (long end = Time.in(i * 2000L); Time.left(end) > 0;) {
                Thread.onSpinWait();
            }
            if (!attempt.cancel(false)) {
                attempt.get().close();
            }
        }
        request.acquire().close();
        assertTrue(server.isFree("k"));
    }

    @Test
    void anInterruptedThreadStillReleasesAndTakesNothingNew() throws Exception {
        Hold hold = locks.on("k").hold();
        Thread.currentThread().interrupt();
        hold.close();
        hold.close();
        assertThrows(InterruptedException.class, locks.on("k")::hold);
        assertTrue(server.isFree("k"));
        assertThrows(LockLostException.class, hold::check);
    }

    @Test
    void anInterruptedConversionKeepsItsHoldAndBarsNobody() throws Exception {
        Hold reader = locks.on("k").shared().acquire();
        locks.on("k").shared().acquire();
        Future<Long> upgrade = inThread(() -> reader.convertToExclusive(Duration.ofHours(1)));
        server.awaitWaiters("k", 1);
        upgrade.cancel(true);
        locks.on("k").shared().waitUpTo(Duration.ofSeconds(20)).acquire();
        assertEquals(1L, reader.execute("INCR", "count"));
    }

    @Test
    void onlyABlockCountsAsNested() throws Exception {
        Duration pastDetection = Duration.ofMillis(1200);
        locks.on("detached").acquire();
        assertThrows(LockBusyException.class, locks.on("detached").reentrant().waitUpTo(pastDetection)::hold);
        locks.on("k").hold();
        assertFails(LockBusyException.class, locks.on("k").waitUpTo(pastDetection).acquireAsync());
        assertThrows(LockDeadlockException.class, locks.on("k").waitForever()::hold);
    }

    @Test
    void reentryNeverGivesMoreThanTheOuterHoldHas() throws Exception {
        Hold outer = locks.on("k").limit(2).hold();
        assertThrows(LockBusyException.class, locks.on("k").reentrant()::hold);
        assertThrows(LockBusyException.class, locks.on("k").limit(2).weight(2).reentrant()::hold);
        Hold inner = locks.on("k").shared().reentrant().hold();
        assertEquals(outer.owner(), inner.owner());
        assertThrows(IllegalStateException.class, inner::convertToShared);
    }

    @Test
    void textAndRepliesKeepTheirShape() throws Exception {
        Hold hold = locks.on("ключ\r\n🔒").meta("é").hold();
        assertEquals(List.of("ключ\r\n🔒"), server.call("KEYS *"));
        assertEquals("é", locks.leaderAsync("ключ\r\n🔒", 0, Duration.ZERO).get().orElseThrow().meta());
        hold.execute("HSET", "h", "PENDING", new byte[] {'v'});
        assertEquals(List.of("PENDING", "v"), hold.execute("HGETALL", "h"));
        assertEquals(Arrays.asList(null, "v"), hold.executeAsync("HMGET", "h", "none", "PENDING").get());
        assertEquals("PENDING", hold.execute("HRANDFIELD", "h"));
        assertEquals(List.of(), hold.execute("SMEMBERS", "none"));
    }

    @Test
    void badInputNamesItsCauseAndChangesNothing() throws Exception {
        LockRequest request = locks.on("k");
        assertTrue(assertThrows(IllegalArgumentException.class, () -> request.maxHold(Duration.ofNanos(5)))
                .getMessage().contains("maxHold"));
        assertThrows(IllegalArgumentException.class, () -> request.waitUpTo(Duration.ofSeconds(-1)));
        assertThrows(IllegalArgumentException.class, () -> request.limit(0));
        assertThrows(RedisCommandExecutionException.class, request.ttl(Duration.ofSeconds(Long.MAX_VALUE))::hold);
        Hold hold = request.waitUpTo(Duration.ofSeconds(Long.MAX_VALUE)).hold();
        assertThrows(IllegalArgumentException.class, hold::execute);
        assertThrows(IllegalArgumentException.class, () -> hold.execute("release", "SET", "a", "b"));
        assertThrows(IllegalArgumentException.class, () -> hold.execute("SET", "a", List.of()));
        assertEquals(List.of("k"), server.call("KEYS *"));
    }
}
