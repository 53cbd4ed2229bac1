package leaselock.spring;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SocketOptions;
import io.lettuce.core.SslOptions;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import java.util.List;
import java.util.Optional;
import leaselock.Locks;
import org.springframework.boot.data.redis.autoconfigure.DataRedisConnectionDetails;
import org.springframework.boot.data.redis.autoconfigure.DataRedisConnectionDetails.Node;
import org.springframework.boot.data.redis.autoconfigure.DataRedisProperties;
import org.springframework.boot.ssl.SslBundle;
import org.springframework.util.StringUtils;

/** A Lettuce client of our own, with the settings of {@code spring.data.redis}, for a Locks to copy. */
final class Connector implements AutoCloseable {
    private final DataRedisConnectionDetails details;
    private final DataRedisProperties properties;
    private final AbstractRedisClient client;
    private final Locks.Builder builder;

    Connector(DataRedisConnectionDetails details, DataRedisProperties properties) {
        this.details = details;
        this.properties = properties;
        if (details.getMasterReplica() != null) {
            throw new IllegalStateException("locks need Sentinel, a cluster or one address, and not masterreplica");
        }
        if (details.getSentinel() == null && details.getCluster() != null) {
            List<RedisURI> seeds = details.getCluster().getNodes().stream()
                    .map(node -> withSettings(RedisURI.Builder.redis(node.host(), node.port()))).toList();
            RedisClusterClient cluster = RedisClusterClient.create(seeds);
            cluster.setOptions(ClusterClientOptions.builder(options()).build());
            client = cluster;
            builder = Locks.builder(cluster, seeds.get(0));
        } else {
            RedisClient single = RedisClient.create();
            single.setOptions(options());
            client = single;
            builder = Locks.builder(single, withSettings(details.getSentinel() == null ? standalone() : sentinel()));
        }
    }

    Locks.Builder builder() {
        return builder;
    }

    @Override
    public void close() {
        client.shutdown();
    }

    private RedisURI.Builder standalone() {
        DataRedisConnectionDetails.Standalone server = details.getStandalone();
        return RedisURI.Builder.redis(server.getHost(), server.getPort()).withDatabase(server.getDatabase());
    }

    private RedisURI.Builder sentinel() {
        DataRedisConnectionDetails.Sentinel group = details.getSentinel();
        RedisURI.Builder uri = RedisURI.builder().withSentinelMasterId(group.getMaster());
        for (Node node : group.getNodes()) {
            RedisURI.Builder watcher = RedisURI.Builder.redis(node.host(), node.port());
            uri.withSentinel(withLogin(watcher, group.getUsername(), group.getPassword()).build());
        }
        return uri.withDatabase(group.getDatabase());
    }

    private RedisURI withSettings(RedisURI.Builder uri) {
        Optional.ofNullable(properties.getTimeout()).ifPresent(uri::withTimeout);
        Optional.ofNullable(properties.getClientName()).ifPresent(uri::withClientName);
        boolean hasTls = details.getSslBundle() != null || String.valueOf(properties.getUrl()).startsWith("rediss:");
        return withLogin(uri, details.getUsername(), details.getPassword()).withSsl(hasTls).build();
    }

    private static RedisURI.Builder withLogin(RedisURI.Builder uri, String user, String password) {
        if (!StringUtils.hasText(password)) {
            return uri;
        }
        return StringUtils.hasText(user) ? uri.withAuthentication(user, password)
                : uri.withPassword(password.toCharArray());
    }

    private ClientOptions options() {
        ClientOptions.Builder options = ClientOptions.builder();
        Optional.ofNullable(properties.getConnectTimeout())
                .ifPresent(time -> options.socketOptions(SocketOptions.builder().connectTimeout(time).build()));
        SslBundle bundle = details.getSslBundle();
        if (bundle != null) {
            SslOptions.Builder tls = SslOptions.builder().keyManager(bundle.getManagers().getKeyManagerFactory())
                    .trustManager(bundle.getManagers().getTrustManagerFactory());
            Optional.ofNullable(bundle.getOptions().getCiphers()).ifPresent(tls::cipherSuites);
            Optional.ofNullable(bundle.getOptions().getEnabledProtocols()).ifPresent(tls::protocols);
            options.sslOptions(tls.build());
        }
        return options.build();
    }
}
