package leaselock;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ForkJoinPool;
import java.util.function.Function;

/**
 * Locks on a Redis server that has the redis-lock module. Make one for the application, and share it between threads.
 * It copies the settings of a Lettuce client, and opens up to four connections of its own to each node.
 */
public final class Locks implements AutoCloseable {
    private final Session session;
    private final String prefix;
    private final Executor executor;

    private Locks(Builder builder) {
        Loop loop = new Loop(builder.client);
        session = new Session(loop, builder.router.apply(loop), builder.observer, builder.standIn);
        prefix = builder.prefix;
        executor = builder.executor;
    }

    /** For one server, or for Sentinel. A RedisClient does not reveal its URI, so that is given too. */
    public static Builder builder(RedisClient client, RedisURI uri) {
        Objects.requireNonNull(uri, "uri");
        return new Builder(client, loop -> new Router(loop, uri));
    }

    /**
     * For a cluster. Every node gets the login, TLS, client name and timeout of {@code uri}, which is one that the
     * client was made with. It has the client load the map of the slots, if it has not yet.
     */
    public static Builder builder(RedisClusterClient client, RedisURI uri) {
        Objects.requireNonNull(uri, "uri");
        client.getPartitions();
        return new Builder(client, loop -> new Router(loop, uri, client));
    }

    /** A request for these keys, all or none. In a cluster they must share a slot. */
    public LockRequest on(String... keys) {
        return on(List.of(keys));
    }

    /** As {@link #on(String...)}. */
    public LockRequest on(Collection<String> keys) {
        if (keys.isEmpty()) {
            throw new IllegalArgumentException("a lock needs at least one key");
        }
        return new LockRequest(session, executor, new Terms(keys.stream().distinct().map(prefix::concat).toList()));
    }

    /** The holder of the key whose fence is above {@code afterFence} (0 for any), or empty if none comes in time. */
    public Optional<Leader> leader(String key, long afterFence, Duration wait) throws InterruptedException {
        return Futures.await(findLeader(key, afterFence, wait));
    }

    /** As {@link #leader}, with no thread waiting. */
    public CompletableFuture<Optional<Leader>> leaderAsync(String key, long afterFence, Duration wait) {
        return Futures.handOver(findLeader(key, afterFence, wait), executor);
    }

    /** Who holds the key and who waits for it, or empty if nobody does. */
    public Optional<LockInfo> info(String key) throws InterruptedException {
        return Futures.await(session.submit(watch(key, Duration.ZERO)::info));
    }

    /** Waits, without queueing, until the present holds of the key have ended. Returns whether they have. */
    public boolean waitFree(String key, Duration wait) throws InterruptedException {
        return Futures.<Boolean>await(session.submit(watch(key, wait)::free));
    }

    /**
     * The hold of a token from {@link Hold#handOver}, renewed from now on. Any thread may close it.
     *
     * @throws LockLostException if the hold has lapsed, or the token has been used
     */
    public Hold takeOver(String token) {
        Token parsed = Token.parse(token);
        Grant grant = Futures.join(session.submit(result -> parsed.takeOver(session, result)));
        return new Hold(grant, parsed.terms().limit, executor, null);
    }

    /** As {@link #close(Duration)}, and gives each holder its ttl. */
    @Override
    public void close() {
        close(null);
    }

    /**
     * Fails the waits, tells the holders, and waits until they have released. Work that is still running keeps its
     * lock, which after {@code timeout} is left to lapse. The Lettuce client stays open.
     *
     * @param timeout null gives each holder its ttl
     * @return whether they all have released. Holds that this thread is inside are not waited for
     */
    public boolean close(Duration timeout) {
        Long span = timeout == null ? null : Time.span("timeout", timeout, 0);
        List<Grant> own = Nesting.current().grants();
        // It fails only if an earlier call has stopped the loop, when nothing was left.
        boolean isComplete = session.<Boolean>submitForHolder(result -> session.close(span, own, result))
                .exceptionally(stopped -> true).join();
        session.<Void>submitForHolder(session::stopWhenIdle).exceptionally(stopped -> null).join();
        return isComplete;
    }

    private CompletableFuture<Optional<Leader>> findLeader(String key, long afterFence, Duration wait) {
        Watch watch = watch(key, wait);
        return session.submit(result -> watch.leader(afterFence, result));
    }

    private Watch watch(String key, Duration wait) {
        return new Watch(session, prefix.concat(key), Time.in(Time.span("wait", wait, 0)));
    }

    /** The settings of a {@link Locks}. */
    public static final class Builder {
        private final AbstractRedisClient client;
        private final Function<Loop, Router> router;
        private String prefix = "";
        private LockObserver observer;
        private Function<Words, Object> standIn;
        private Executor executor = ForkJoinPool.commonPool();

        private Builder(AbstractRedisClient client, Function<Loop, Router> router) {
            this.client = Objects.requireNonNull(client, "client");
            this.router = router;
        }

        /** Goes before every lock key, but not before the keys of a guarded write. */
        public Builder prefix(String value) {
            prefix = Objects.requireNonNull(value, "prefix");
            return this;
        }

        /** Where futures complete: by default the common pool. It must not run a task on the thread that gives it. */
        public Builder executor(Executor value) {
            executor = Objects.requireNonNull(value, "executor");
            return this;
        }

        /** Hears of waits, holds, losses and guarded writes. */
        public Builder observer(LockObserver value) {
            observer = Objects.requireNonNull(value, "observer");
            return this;
        }

        Builder standIn(Function<Words, Object> value) {
            standIn = value;
            return this;
        }

        /** Nothing connects before the first request. */
        public Locks build() {
            return new Locks(this);
        }
    }
}
