package leaselock;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import org.junit.jupiter.api.Test;

/** The contracts of java.util.concurrent.locks. */
class LeaseLockTest extends Fixture {
    @Test
    void itIsReentrantAndBelongsToItsThread() throws Exception {
        LeaseLock lock = locks.on("k").asLock();
        lock.lock();
        assertTrue(locks.on("k").asLock().tryLock());
        assertFalse(inThread(() -> lock.tryLock() || lock.tryLock(20, TimeUnit.MILLISECONDS)).get());
        assertFalse(inThread(lock::isHeldByCurrentThread).get());
        assertFails(IllegalMonitorStateException.class, inThread(Executors.callable(lock::unlock)));
        lock.unlock();
        assertTrue(lock.isHeldByCurrentThread());
        assertEquals(1L, lock.currentHold().execute("INCR", "count"));
        locks.on("k").asLock().unlock();
        assertTrue(server.isFree("k"));
        assertThrows(IllegalMonitorStateException.class, lock::unlock);
    }

    @Test
    void onlyLockInterruptiblyYieldsToAnInterrupt() throws Exception {
        Lock lock = locks.on("k").asLock();
        lock.lock();
        Future<Boolean> stubborn = inThread(() -> {
            Thread.currentThread().interrupt();
            lock.lock();
            lock.unlock();
            return Thread.interrupted();
        });
        FutureTask<Object> meek = new FutureTask<>(() -> {
            lock.lockInterruptibly();
            return null;
        });
        Thread thread = new Thread(meek);
        thread.start();
        server.awaitWaiters("k", 2);
        thread.interrupt();
        assertFails(InterruptedException.class, meek);
        server.awaitWaiters("k", 1);
        lock.unlock();
        assertTrue(stubborn.get());
    }

    @Test
    void aLostLockIsNotReenteredAndUnlockingSaysSo() {
        LeaseLock lock = locks.on("k").asLock();
        lock.lock();
        server.call("LOCK.BREAK k ALL");
        assertThrows(LockLostException.class, () -> lock.currentHold().execute("INCR", "count"));
        assertThrows(LockLostException.class, lock::lock);
        assertThrows(LockLostException.class, lock::unlock);
        assertTrue(lock.tryLock(), "the thread can start afresh");
    }

    @Test
    void aWriterCanStepDownToReadButAReaderCannotStepUp() throws Exception {
        ReadWriteLock lock = locks.on("k").asReadWriteLock();
        lock.writeLock().lock();
        lock.readLock().lock();
        lock.readLock().unlock();
        assertNull(server.call("LOCK.ACQUIRE k 60000 SHARED"));
        lock.readLock().lock();
        lock.writeLock().unlock();
        assertNull(server.call("LOCK.ACQUIRE k 60000"));
        assertTrue(inThread(() -> {
            lock.readLock().lock();
            lock.readLock().unlock();
            return true;
        }).get());
        assertFalse(lock.writeLock().tryLock());
        assertThrows(LockDeadlockException.class, lock.writeLock()::lock);
        lock.readLock().unlock();
        assertTrue(server.isFree("k"));
    }

    @Test
    void aTimedTryInOppositeOrdersGivesFalse() throws Exception {
        Lock left = locks.on("left").asLock();
        Lock right = locks.on("right").asLock();
        left.lock();
        Future<Boolean> first = inThread(() -> right.tryLock() && left.tryLock(10, TimeUnit.MINUTES));
        server.awaitWaiters("left", 1);
        assertFalse(right.tryLock(10, TimeUnit.MINUTES));
        left.unlock();
        assertTrue(first.get());
    }

    @Test
    void theLockOfAThreadThatHasDiedLapses() throws Exception {
        inThread(Executors.callable(locks.on("k").ttl(SHORT_TTL).asLock()::lock)).get();
        assertFalse(server.isFree("k"));
        Server.await(() -> server.isFree("k"));
        assertTrue(server.text("LOCK.LOG").contains("event, expired"));
    }

    @Test
    void aReaderReentersPastAWaitingWriter() throws Exception {
        Lock reading = locks.on("k").asReadWriteLock().readLock();
        reading.lock();
        locks.on("k").waitForever().acquireAsync();
        server.awaitWaiters("k", 1);
        assertTrue(reading.tryLock());
        assertFalse(inThread(reading::tryLock).get());
    }
}
