package leaselock;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.RejectedExecutionException;
import java.util.function.Consumer;
import java.util.function.Function;

/** Carries the loop's results to the user's threads. */
final class Futures {
    private Futures() { }

    /** An interrupt cancels the operation, unless its result has come: that must not be dropped. */
    static <T> T await(CompletableFuture<T> future) throws InterruptedException {
        Parking.begin(future);
        try {
            return future.get();
        } catch (ExecutionException failed) {
            throw forCaller(failed.getCause());
        } catch (InterruptedException interrupted) {
            if (future.cancel(false)) {
                throw interrupted;
            }
            Thread.currentThread().interrupt();
            return join(future);
        } finally {
            Parking.end();
        }
    }

    static <T> T join(CompletableFuture<T> future) {
        Parking.begin(future);
        try {
            return future.join();
        } catch (CompletionException failed) {
            throw forCaller(failed.getCause());
        } finally {
            Parking.end();
        }
    }

    /**
     * Gives a future for the user, which completes on the executor. Completing it in any other way, as cancel and
     * orTimeout do, cancels the operation; a result that comes too late for that goes to {@code unwanted}.
     */
    static <T, U> CompletableFuture<U> handOver(CompletableFuture<T> inner, Executor executor, Function<T, U> wrap,
            Consumer<U> unwanted) {
        CompletableFuture<U> outer = new CompletableFuture<>();
        outer.whenComplete((value, error) -> inner.cancel(false));
        inner.whenComplete((result, error) -> {
            U value = error == null ? wrap.apply(result) : null;
            Consumer<Throwable> finish = failure -> {
                boolean isTaken = failure == null ? outer.complete(value) : outer.completeExceptionally(failure);
                if (error == null && (failure != null || !isTaken)) {
                    unwanted.accept(value);
                }
            };
            try {
                executor.execute(() -> finish.accept(error));
            } catch (RejectedExecutionException rejected) {
                CompletableFuture.runAsync(() -> finish.accept(rejected));
            }
        });
        return outer;
    }

    static <T> CompletableFuture<T> handOver(CompletableFuture<T> inner, Executor executor) {
        return handOver(inner, executor, value -> value, value -> { });
    }

    /** The exception was made on the loop, whose stack says nothing about the call. */
    private static RuntimeException forCaller(Throwable error) {
        return (RuntimeException) error.fillInStackTrace();
    }
}
