package driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonSerializer;
import com.google.gson.annotations.SerializedName;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.SslOptions;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.protocol.ProtocolVersion;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import leaselock.FakeLocks;
import leaselock.Hold;
import leaselock.Leader;
import leaselock.LockBusyException;
import leaselock.LockDeadlockException;
import leaselock.LockInfo;
import leaselock.LockLostException;
import leaselock.LockReleaseException;
import leaselock.LockRequest;
import leaselock.LockUnsafeException;
import leaselock.Locks;
import leaselock.LocksClosedException;
import leaselock.ModuleNotLoadedException;

/** The driver of the conformance suite. */
public final class Driver {
    private static final Gson JSON = new GsonBuilder().serializeNulls()
            .registerTypeAdapter(Duration.class,
                    (JsonSerializer<Duration>) (time, type, context) -> context.serialize(time.toMillis()))
            .registerTypeAdapter(OptionalLong.class, (JsonSerializer<OptionalLong>) (limit, type, context) ->
                    context.serialize(limit.isPresent() ? limit.getAsLong() : null))
            .create();
    private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);
    private static final ExecutorService POOL = Executors.newCachedThreadPool();
    private static final Map<String, AbstractRedisClient> CLIENTS = new ConcurrentHashMap<>();
    private static final RedisClient REAL = RedisClient.create();
    private static final Map<String, Locks> LOCKS = new ConcurrentHashMap<>();
    private static final Map<String, Hold> HOLDS = new ConcurrentHashMap<>();
    private static final Map<String, StatefulRedisClusterConnection<String, String>> READERS =
            new ConcurrentHashMap<>();
    private static final Map<String, FakeLocks> FAKES = new ConcurrentHashMap<>();
    private static final Map<String, FakeLocks> FAKE_OF = new ConcurrentHashMap<>();
    /** Each outermost hold has a thread, on which the holds inside it are taken too. */
    private static final Map<String, ExecutorService> CALLERS = new ConcurrentHashMap<>();

    private record Request(long id, String op, String client, String hold, String mode, String host, int port,
            int protocol, String service, int db, String username, String password, String ca, String prefix,
            List<String> keys, Long ttl, @SerializedName("wait") long waitMs, boolean shared, Integer limit,
            Integer weight, boolean seats, String meta, @SerializedName("min_hold") Long minHold,
            @SerializedName("max_hold") Long maxHold, boolean keepalive, boolean legacy, boolean reentrant,
            String inside, boolean now, List<String> command, String key, long after, Long timeout,
            String token, String fake, boolean detached, @SerializedName("plain_sentinels") boolean plainSentinels,
            @SerializedName("spare_port") int sparePort) { }

    private Driver() { }

    public static void main(String[] args) {
        new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(line -> {
            Request request = JSON.fromJson(line, Request.class);
            ExecutorService thread = POOL;
            if (request.op.equals("acquire") && !request.detached) {
                thread = request.inside == null ? Executors.newSingleThreadExecutor() : CALLERS.get(request.inside);
                CALLERS.put(request.hold, thread);
            }
            thread.execute(() -> answer(request));
        });
        System.exit(0);
    }

    private static void answer(Request request) {
        try {
            OUT.println(JSON.toJson(Map.of("id", request.id, "ok", run(request))));
        } catch (InterruptedException | RuntimeException error) {
            OUT.println(JSON.toJson(Map.of("id", request.id, "error", describe(error))));
        }
    }

    private static Map<String, ?> run(Request request) throws InterruptedException {
        Hold hold = request.hold == null ? null : HOLDS.get(request.hold);
        Duration wait = Duration.ofMillis(request.waitMs);
        switch (request.op) {
            case "connect" -> connect(request);
            case "acquire" -> {
                LockRequest terms = terms(request).waitUpTo(wait);
                return keep(request, request.detached ? terms.acquire() : terms.hold());
            }
            case "take_over" -> {
                return keep(request, LOCKS.get(request.client).takeOver(request.token));
            }
            case "hand_over" -> {
                return Map.of("token", hold.handOver());
            }
            case "inspect" -> {
                Optional<LockInfo> info = LOCKS.get(request.client).info(request.key);
                return Collections.singletonMap("info",
                        info.map(it -> Map.of("holders", it.holders(), "queue", it.waiters())).orElse(null));
            }
            case "wait_free" -> {
                return Map.of("free", LOCKS.get(request.client).waitFree(request.key, wait));
            }
            case "lose" -> FAKE_OF.get(request.client).lose(request.key);
            case "cancel" -> CALLERS.get(request.hold).shutdownNow();
            case "release" -> {
                Runnable release = request.now ? hold::closeNow : hold::close;
                if (!CALLERS.containsKey(request.hold)) {
                    HOLDS.remove(request.hold);
                }
                release.run();
            }
            case "forget" -> {
                CALLERS.remove(request.hold).shutdown();
                HOLDS.remove(request.hold);
            }
            case "convert" -> {
                return Map.of("fence",
                        request.shared ? hold.convertToShared() : hold.convertToLimit(request.limit, wait));
            }
            case "execute" -> {
                return Collections.singletonMap("reply", hold.execute(request.command.toArray()));
            }
            case "check" -> hold.check();
            case "lost" -> {
                return Map.of("reason", word(hold.lost().join()));
            }
            case "leader" -> {
                Optional<Leader> leader = LOCKS.get(request.client).leader(request.key, request.after, wait);
                Map<String, Object> fields = new HashMap<>();
                fields.put("meta", leader.map(Leader::meta).orElse(null));
                fields.put("fence", leader.map(Leader::fence).orElse(null));
                return fields;
            }
            case "use" -> {
                RedisClusterClient cluster = (RedisClusterClient) CLIENTS.get(request.client);
                READERS.computeIfAbsent(request.client, name -> cluster.connect()).sync().get(request.key);
                // After a redirect Lettuce learns of the new node in the background. The next step needs that.
                cluster.refreshPartitions();
            }
            case "close" -> {
                return Map.of("complete", close(request));
            }
            default -> throw new IllegalArgumentException(request.op);
        }
        return Map.of();
    }

    private static Map<String, ?> keep(Request request, Hold hold) {
        HOLDS.put(request.hold, hold);
        return Map.of("owner", hold.owner(), "fence", hold.fence(), "seats", hold.seats());
    }

    /** The fake's guarded writes go to the real server, inside a script. */
    private static FakeLocks fakeOn(RedisURI uri) {
        // A first connection loads so many classes that, on the fake's own thread, it could use up a short lease.
        REAL.connect(uri).close();
        return new FakeLocks(command -> {
            try (StatefulRedisConnection<String, String> real = REAL.connect(uri)) {
                List<Object> reply = real.sync().eval("return {redis.call(unpack(ARGV))}", ScriptOutputType.MULTI,
                        new String[0], command.toArray(String[]::new));
                return reply.get(0);
            }
        });
    }

    private static boolean close(Request request) {
        Locks locks = LOCKS.get(request.client);
        boolean isComplete = locks.close(request.timeout == null ? null : Duration.ofMillis(request.timeout));
        CLIENTS.get(request.client).shutdownAsync();
        return isComplete;
    }

    private static void connect(Request request) {
        RedisURI.Builder address = request.mode.equals("sentinel")
                ? RedisURI.Builder.sentinel(request.host, request.port, request.service)
                : RedisURI.Builder.redis(request.host, request.port);
        if (request.sparePort != 0) {
            address.withSentinel(request.host, request.sparePort);
        }
        if (request.password != null) {
            address.withAuthentication(request.username, request.password);
        }
        RedisURI uri = address.withDatabase(request.db).withSsl(request.ca != null).build();
        uri.getSentinels().forEach(sentinel -> sentinel.setSsl(request.ca != null && !request.plainSentinels));
        ClientOptions.Builder options = ClientOptions.builder()
                .protocolVersion(request.protocol == 3 ? ProtocolVersion.RESP3 : ProtocolVersion.RESP2);
        if (request.ca != null) {
            options.sslOptions(SslOptions.builder().trustManager(new File(request.ca)).build());
        }
        Locks.Builder builder;
        if (request.mode.equals("cluster")) {
            RedisClusterClient client = RedisClusterClient.create(uri);
            client.setOptions(ClusterClientOptions.builder(options.build()).build());
            CLIENTS.put(request.client, client);
            builder = Locks.builder(client, uri);
        } else {
            RedisClient client = RedisClient.create();
            client.setOptions(options.build());
            CLIENTS.put(request.client, client);
            builder = Locks.builder(client, uri);
        }
        if (request.fake != null) {
            FAKE_OF.put(request.client, FAKES.computeIfAbsent(request.fake, name -> fakeOn(uri)));
            builder = FAKE_OF.get(request.client).builder();
        }
        LOCKS.put(request.client, builder.prefix(request.prefix == null ? "" : request.prefix).build());
    }

    private static LockRequest terms(Request request) {
        LockRequest terms = LOCKS.get(request.client).on(request.keys);
        terms = request.ttl == null ? terms : terms.ttl(Duration.ofMillis(request.ttl));
        terms = request.limit == null ? terms : terms.limit(request.limit);
        terms = request.weight == null ? terms : terms.weight(request.weight);
        terms = request.meta == null ? terms : terms.meta(request.meta);
        terms = request.minHold == null ? terms : terms.minHold(Duration.ofMillis(request.minHold));
        terms = request.maxHold == null ? terms : terms.maxHold(Duration.ofMillis(request.maxHold));
        terms = request.shared ? terms.shared() : terms;
        terms = request.seats ? terms.seats() : terms;
        terms = request.keepalive ? terms.keepAlive() : terms;
        terms = request.legacy ? terms.legacy() : terms;
        return request.reentrant ? terms.reentrant() : terms;
    }

    private static Map<String, String> describe(Exception error) {
        String kind = Map.of(LockBusyException.class, "busy", LockLostException.class, "lost",
                LockDeadlockException.class, "deadlock", LockUnsafeException.class, "unsafe",
                ModuleNotLoadedException.class, "no_module", LockReleaseException.class, "release",
                LocksClosedException.class, "closed", InterruptedException.class, "cancelled")
                .getOrDefault(error.getClass(), "other");
        String reason = error instanceof LockBusyException busy ? busy.reason()
                : error instanceof LockLostException lost ? word(lost.reason()) : "";
        return Map.of("kind", kind, "reason", reason, "message", String.valueOf(error.getMessage()));
    }

    private static String word(LockLostException.Reason reason) {
        return reason.name().toLowerCase(Locale.ROOT);
    }
}
