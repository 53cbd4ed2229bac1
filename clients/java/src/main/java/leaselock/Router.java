package leaselock;

import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

/**
 * Knows which node serves a key. In a cluster it starts from the user's map of the slots, and then learns from MOVED
 * alone: when a node is in doubt, the request goes to another, which names the right one.
 */
final class Router {
    private final Loop loop;
    /** The user's URI. Every node gets its settings, since the map of the slots and a redirect give only an address. */
    private final RedisURI settings;
    private final Map<String, Node> nodes = new HashMap<>();
    private final Node[] bySlot;
    /** The user's client, if that is for a cluster. */
    private final RedisClusterClient cluster;
    private long refreshedAt = Time.in(-Time.SECOND);
    private int turn;

    Router(Loop loop, RedisURI uri) {
        this.loop = loop;
        settings = Address.copy(uri);
        cluster = null;
        bySlot = new Node[] {new Node(loop, settings)};
    }

    Router(Loop loop, RedisURI uri, RedisClusterClient cluster) {
        this.loop = loop;
        this.cluster = cluster;
        settings = Address.copy(uri);
        // Lettuce's cluster client is always in this database, whatever its URI says.
        settings.setDatabase(0);
        bySlot = new Node[SlotHash.SLOT_COUNT];
        Arrays.fill(bySlot, nodeAt(uri.getHost(), uri.getPort()));
        for (RedisClusterNode member : cluster.getPartitions()) {
            Node node = nodeAt(member.getUri().getHost(), member.getUri().getPort());
            member.forEachSlot(slot -> bySlot[slot] = node);
        }
    }

    boolean isCluster() {
        return bySlot.length > 1;
    }

    int slot(String key) {
        return isCluster() ? SlotHash.getSlot(key.getBytes(StandardCharsets.UTF_8)) : 0;
    }

    Node node(int slot) {
        return bySlot[slot];
    }

    /** Gives the node of "MOVED slot host:port" or "ASK slot host:port". An empty host is the sender's own. */
    Node follow(Failure redirect, int slot, Node sender) {
        String text = redirect.text();
        int colon = text.lastIndexOf(':');
        String named = text.substring(text.lastIndexOf(' ') + 1, colon);
        String host = named.isEmpty() ? sender.uri.getHost() : named;
        int port = Integer.parseInt(text.substring(colon + 1));
        Node target = nodeAt(host, port);
        if (redirect.is("MOVED")) {
            bySlot[slot] = target;
        }
        return target;
    }

    /** The node may no longer serve the slot. Any other will say where it is now. */
    void doubt(Failure failure, int slot, Node node) {
        // After a broken connection, the same node is the best guess until it cannot be reached.
        if (!isCluster() || bySlot[slot] != node || failure.is(Failure.BROKEN)) {
            return;
        }
        if (failure.is(Failure.UNREACHABLE) && Time.left(refreshedAt + Time.SECOND) <= 0) {
            // A client that is used only for locks would never notice that its nodes have gone.
            refreshedAt = Time.now();
            CompletableFuture.runAsync(cluster::refreshPartitionsAsync);
        }
        List<Node> others = Stream
                .concat(cluster.getPartitions().stream().map(RedisClusterNode::getUri), Stream.of(settings))
                .map(uri -> nodeAt(uri.getHost(), uri.getPort())).filter(other -> other != node).distinct().toList();
        if (!others.isEmpty()) {
            turn = (turn + 1) % others.size();
            bySlot[slot] = others.get(turn);
        }
    }

    private Node nodeAt(String host, int port) {
        return nodes.computeIfAbsent(host + ":" + port,
                address -> new Node(loop, RedisURI.builder(settings).withHost(host).withPort(port).build()));
    }
}
