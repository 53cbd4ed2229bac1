package leaselock;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** What one {@link Locks} has under way, so that closing can end all of it. */
final class Session {
    static final System.Logger LOG = System.getLogger("leaselock");
    private static final long CLOSE_POLL = 10 * Time.MS;

    final Loop loop;
    final Router router;
    /** Null if nothing observes. */
    final LockObserver observer;
    /** For a fake, this answers each command in the place of a server. It is otherwise null. */
    final Function<Words, Object> standIn;
    /** Each is here for as long as it is renewed. */
    private final Set<Grant> grants = new HashSet<>();
    private final Set<Call> calls = new HashSet<>();
    private long slept = Time.slept();
    private boolean isWatchingSleep;
    private boolean isClosed;

    Session(Loop loop, Router router, LockObserver observer, Function<Words, Object> standIn) {
        this.observer = observer;
        this.standIn = standIn;
        this.loop = loop;
        this.router = router;
    }

    /** From any thread: has the loop begin an operation, which is to complete the future. */
    <T> CompletableFuture<T> submit(Consumer<CompletableFuture<T>> operation) {
        return submitForHolder(result -> {
            if (isClosed) {
                result.completeExceptionally(new LocksClosedException());
            } else {
                operation.accept(result);
            }
        });
    }

    /** As {@link #submit}, for what a holder may still do while the client is closing. */
    <T> CompletableFuture<T> submitForHolder(Consumer<CompletableFuture<T>> operation) {
        CompletableFuture<T> result = new CompletableFuture<>();
        boolean isAccepted = loop.execute(() -> {
            if (!result.isDone()) {
                operation.accept(result);
            }
        });
        return isAccepted ? result : CompletableFuture.failedFuture(new LocksClosedException());
    }

    /** Starts the call, and ends it early if its caller gives up on {@code result}. */
    void startFor(CompletableFuture<?> result, Call call, Consumer<Object> callback) {
        result.whenComplete((value, error) -> {
            if (error instanceof CancellationException) {
                loop.execute(() -> call.finish(error));
            }
        });
        call.start(callback);
    }

    /** From any thread: tells the observer of an operation that ends with the future that it gives. */
    <T> CompletableFuture<T> observed(String operation, List<String> keys, Supplier<CompletableFuture<T>> start) {
        if (observer == null) {
            return start.get();
        }
        Consumer<String> end = observer.begin(operation, keys);
        CompletableFuture<T> result = start.get();
        result.whenComplete((value, error) -> end.accept(outcomeOf(error)));
        return result;
    }

    static String outcomeOf(Throwable error) {
        if (error == null) {
            return "ok";
        }
        return error instanceof LockBusyException ? "busy" : error instanceof LockLostException ? "lost" : "error";
    }

    void began(Call call) {
        calls.add(call);
    }

    void ended(Call call) {
        calls.remove(call);
    }

    void keep(Grant grant) {
        grants.add(grant);
        if (!isWatchingSleep) {
            watchSleep();
        }
    }

    void forget(Grant grant) {
        grants.remove(grant);
    }

    /**
     * Completes {@code result} with whether everything has ended but the {@code own} holds of the caller.
     *
     * @param timeout null gives each hold its ttl
     */
    void close(Long timeout, List<Grant> own, CompletableFuture<Boolean> result) {
        isClosed = true;
        List<Call> waits = calls.stream().filter(Call::endsOnClose).toList();
        waits.forEach(call -> call.finish(new LocksClosedException()));
        List<Grant> held = List.copyOf(grants);
        held.forEach(grant -> grant.close(timeout == null ? grant.terms.ttl() : timeout));
        List<Grant> others = held.stream().filter(grant -> !own.contains(grant)).toList();
        // Without a timeout, each release ends by itself when its lease would have.
        long wait = timeout == null ? Time.FOREVER : Math.max(timeout, waits.isEmpty() ? 0 : Time.SHORT_WAIT);
        awaitEnd(others, Time.in(wait), result);
    }

    /** Stops the loop once nothing is left, and then completes {@code result}; or at once, if that must wait. */
    void stopWhenIdle(CompletableFuture<Void> result) {
        if (grants.isEmpty() && calls.isEmpty()) {
            loop.stop().thenRun(() -> result.complete(null));
        } else {
            result.complete(null);
            loop.at(Time.in(Time.RETRY), () -> stopWhenIdle(result));
        }
    }

    private void awaitEnd(List<Grant> others, long until, CompletableFuture<Boolean> result) {
        boolean isBusy = others.stream().anyMatch(grant -> !grant.lease.isOver())
                || calls.stream().anyMatch(Call::isRelease);
        if (isBusy && Time.left(until) > 0) {
            loop.at(Time.in(CLOSE_POLL), () -> awaitEnd(others, until, result));
            return;
        }
        others.forEach(grant -> grant.close(0));
        result.complete(!isBusy && others.stream().allMatch(grant -> grant.lease.isReleased));
    }

    /** Timers stand still while the machine sleeps. */
    private void watchSleep() {
        if (slept != Time.slept()) {
            slept = Time.slept();
            List.copyOf(grants).forEach(Grant::review);
        }
        isWatchingSleep = !grants.isEmpty();
        if (isWatchingSleep) {
            loop.at(Time.in(Time.SECOND), this::watchSleep);
        }
    }
}
