package leaselock;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.metrics.CommandLatencyRecorder;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.DefaultEventLoopGroupProvider;
import io.lettuce.core.resource.EventLoopGroupProvider;
import io.lettuce.core.resource.ThreadFactoryProvider;
import io.lettuce.core.resource.Transports;
import io.netty.channel.EventLoop;
import io.netty.util.concurrent.DefaultThreadFactory;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;

/**
 * The one thread of a {@link Locks}. It does the I/O and runs the timers, and all state below the public classes is
 * confined to it. So nothing needs a mutex, and a request changes threads no more often than any Lettuce command.
 * It runs no code of the user's, and outlives the user's client, so that neither can stop a renewal or a release.
 */
final class Loop {
    private static final ThreadFactoryProvider THREADS = name -> new DefaultThreadFactory("leaselock", true);

    /** Whether the user's own commands wait for a server that is away, and do not fail at once. */
    final boolean waitsForServer;
    private final EventLoopGroupProvider provider = new DefaultEventLoopGroupProvider(1, THREADS);
    private final EventLoop thread = provider.allocate(Transports.eventLoopGroupClass()).next();
    private final ClientResources resources;
    private final RedisClient client;
    private volatile boolean isStopping;

    Loop(AbstractRedisClient model) {
        waitsForServer = model.getOptions().isAutoReconnect()
                && model.getOptions().getDisconnectedBehavior() != ClientOptions.DisconnectedBehavior.REJECT_COMMANDS;
        resources = ClientResources.builder()
                .eventLoopGroupProvider(provider)
                .eventExecutorGroup(thread)
                .threadFactoryProvider(THREADS)
                .commandLatencyRecorder(CommandLatencyRecorder.disabled())
                .addressResolverGroup(model.getResources().addressResolverGroup())
                .socketAddressResolver(model.getResources().socketAddressResolver())
                .nettyCustomizer(model.getResources().nettyCustomizer())
                .build();
        client = RedisClient.create(resources);
        // Reconnecting by itself, Lettuce would replay a guarded write, or a request that was cancelled long ago.
        client.setOptions(model.getOptions().mutate()
                .autoReconnect(false)
                .disconnectedBehavior(ClientOptions.DisconnectedBehavior.REJECT_COMMANDS)
                .timeoutOptions(TimeoutOptions.create())
                .requestQueueSize(Integer.MAX_VALUE)
                .build());
    }

    /** The future completes on this thread. */
    CompletableFuture<StatefulRedisConnection<String, String>> connect(RedisURI uri) {
        return CompletableFuture.supplyAsync(() -> client.connectAsync(StringCodec.UTF8, uri), this::execute)
                .thenCompose(connecting -> connecting)
                .whenCompleteAsync((connection, error) -> { }, thread);
    }

    /** Returns false, and drops the task, once the thread is stopping. */
    boolean execute(Runnable task) {
        if (isStopping) {
            return false;
        }
        try {
            thread.execute(task);
            return true;
        } catch (RejectedExecutionException stopped) {
            return false;
        }
    }

    /** {@code time} is on the clock of {@link Time#now}. */
    Future<?> at(long time, Runnable task) {
        return thread.schedule(task, time - Time.now(), NANOSECONDS);
    }

    /** It takes another thread, which can wait for this one to end. */
    CompletableFuture<Void> stop() {
        isStopping = true;
        return CompletableFuture.runAsync(() -> {
            client.shutdownAsync(0, 2, SECONDS).exceptionally(error -> null).join();
            resources.shutdown(0, 2, SECONDS).awaitUninterruptibly();
            provider.shutdown(0, 2, SECONDS).awaitUninterruptibly();
        }, task -> THREADS.getThreadFactory("").newThread(task).start()).exceptionally(twice -> null);
    }
}
