package leaselock;

import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Assertions;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test a new server and a Locks, and ends whatever it starts. */
abstract class Fixture {
    static final Duration PATIENCE = Duration.ofSeconds(60);
    static final Duration SHORT_TTL = Duration.ofMillis(2400);

    @TempDir
    Path folder;
    Server server;
    Locks locks;
    private final Deque<Executable> endings = new ArrayDeque<>();

    @BeforeEach
    void setUp() throws IOException {
        server = start("", false);
        locks = open(Locks.builder(Server.CLIENT, server.uri));
    }

    @AfterEach
    void tearDown() {
        Assertions.assertAll(endings);
    }

    Server start(String config, boolean isSentinel) throws IOException {
        Server started = new Server(folder, config, isSentinel);
        endings.addLast(started::kill);
        return started;
    }

    Locks open(Locks.Builder builder) {
        Locks opened = builder.build();
        endings.addFirst(() -> opened.close(Duration.ZERO));
        return opened;
    }

    /** The first node has all the slots. */
    Server[] startCluster(int size, String config) throws IOException {
        Server[] nodes = new Server[size];
        for (int i = 0; i < size; i++) {
            nodes[i] = start("cluster-enabled yes\n" + config, false);
            nodes[i].call("CLUSTER SET-CONFIG-EPOCH " + (i + 1));
            nodes[i].call(i == 0 ? "CLUSTER ADDSLOTSRANGE 0 16383"
                    : "CLUSTER MEET %s %d %d".formatted(Server.HOST, nodes[0].port, nodes[0].busPort));
        }
        for (Server node : nodes) {
            Server.await(() -> node.text("CLUSTER INFO").contains("cluster_state:ok")
                    && node.text("CLUSTER NODES").lines().filter(line -> !line.contains("handshake")).count() == size);
        }
        return nodes;
    }

    Locks openCluster(Server seed) {
        return openCluster(seed.uri, ClientOptions.create());
    }

    Locks openCluster(RedisURI seed, ClientOptions options) {
        RedisClusterClient client = RedisClusterClient.create(Server.CLIENT.getResources(), seed);
        client.setOptions(ClusterClientOptions.builder(options).build());
        endings.addLast(client::shutdown);
        return open(Locks.builder(client, seed));
    }

    static <T> Future<T> inThread(Callable<T> work) {
        FutureTask<T> task = new FutureTask<>(work);
        new Thread(task).start();
        return task;
    }

    static <T extends Throwable> T assertFails(Class<T> type, Future<?> future) {
        return assertInstanceOf(type, assertThrows(ExecutionException.class, future::get).getCause());
    }
}
