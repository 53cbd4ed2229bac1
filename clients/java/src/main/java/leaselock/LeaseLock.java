package leaselock;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;

/**
 * A fair, re-entrant lock that belongs to the thread that took it. Two of them from one {@link Locks}, with the same
 * keys and limit, are the same lock. Where a local lock would hang, it throws {@link LockDeadlockException};
 * {@code tryLock} gives false. If its thread dies without unlocking, it lapses.
 */
public final class LeaseLock implements Lock {
    private record Name(Session session, List<String> keys, long limit) { }

    private static final ThreadLocal<Map<Name, Deque<Hold>>> HELD = ThreadLocal.withInitial(HashMap::new);

    private final LockRequest patient;
    private final Name name;

    LeaseLock(LockRequest request) {
        patient = request.waitForever();
        name = new Name(request.session, request.terms.keys, request.terms.limit);
    }

    @Override
    public void lock() {
        push(patient.holdUninterruptibly());
    }

    @Override
    public void lockInterruptibly() throws InterruptedException {
        push(patient.hold());
    }

    @Override
    public boolean tryLock() {
        try {
            push(patient.waitUpTo(Duration.ZERO).holdUninterruptibly());
            return true;
        } catch (LockBusyException busy) {
            return false;
        }
    }

    @Override
    public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
        try {
            push(patient.waitUpTo(Duration.ofNanos(Math.max(0, unit.toNanos(time)))).hold());
            return true;
        } catch (LockBusyException | LockDeadlockException refused) {
            return false;
        }
    }

    /** Throws as {@link Hold#close} does, or IllegalMonitorStateException if this thread has not locked it. */
    @Override
    public void unlock() {
        Deque<Hold> holds = holds();
        Hold hold = holds.pop();
        if (holds.isEmpty()) {
            HELD.get().remove(name);
        }
        hold.close();
    }

    /** Not supported. */
    @Override
    public Condition newCondition() {
        throw new UnsupportedOperationException("a lock in Redis has no conditions");
    }

    /** Whether this thread owes an {@link #unlock}. Only {@link Hold#check} tells whether the hold is still good. */
    public boolean isHeldByCurrentThread() {
        return HELD.get().containsKey(name);
    }

    /** This thread's hold, for its fence, its checks and guarded writes. */
    public Hold currentHold() {
        return holds().peek();
    }

    private Deque<Hold> holds() {
        Deque<Hold> holds = HELD.get().get(name);
        if (holds == null) {
            throw new IllegalMonitorStateException("this thread has not locked this lock");
        }
        return holds;
    }

    private void push(Hold hold) {
        hold.belongToThisThread();
        HELD.get().computeIfAbsent(name, absent -> new ArrayDeque<>(2)).push(hold);
    }
}
