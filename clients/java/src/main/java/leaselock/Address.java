package leaselock;

import io.lettuce.core.RedisURI;
import java.time.Duration;
import java.util.Collections;

/** How the connections of one {@link Node} reach it. */
final class Address {
    private static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(5);

    private RedisURI uri;

    Address(RedisURI uri) {
        this.uri = uri;
    }

    RedisURI uri() {
        return uri;
    }

    /**
     * Connecting to {@code tried} has met silence. Lettuce asks the Sentinels in order, and waits for each for longer
     * than a renewal can, so the next attempt begins with another. Connections that fail together count once.
     */
    void passOver(RedisURI tried) {
        if (tried == uri && uri.getSentinels().size() > 1) {
            uri = copy(uri);
            Collections.rotate(uri.getSentinels(), -1);
        }
    }

    /** Lettuce's default timeout of a minute is longer than a lease, so it counts as none. */
    static RedisURI copy(RedisURI uri) {
        Duration timeout = uri.getTimeout();
        boolean isUnset = timeout.isZero() || timeout.equals(RedisURI.DEFAULT_TIMEOUT_DURATION);
        RedisURI.Builder builder = RedisURI.builder(uri).withTimeout(isUnset ? DEFAULT_TIMEOUT : timeout);
        if (!uri.getSentinels().isEmpty()) {
            builder.withSentinelMasterId(uri.getSentinelMasterId());
            uri.getSentinels().forEach(sentinel -> builder.withSentinel(copy(sentinel)));
        }
        RedisURI copy = builder.build();
        // The builder gives the Sentinels the primary's TLS settings.
        for (int i = 0; i < uri.getSentinels().size(); i++) {
            copy.getSentinels().get(i).applySsl(uri.getSentinels().get(i));
        }
        return copy;
    }
}
