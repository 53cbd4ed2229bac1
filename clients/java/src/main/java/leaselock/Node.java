package leaselock;

import io.lettuce.core.RedisURI;

/** The four connections to one server; or to whichever server a Sentinel or a proxy leads to. */
final class Node {
    /** Valkey stalls on a longer pipeline behind a command that waits for replicas. */
    private static final long WRITES_BYTES = 8192;

    final RedisURI uri;
    final long timeout;
    final Connection ordinary;
    /** For guarded writes, which cannot use the inbox, and so block their connection until replicas confirm them. */
    final Connection writes;
    final Inbox inbox;
    private final Connection urgent;
    private long reconnectedAt = Time.in(-Time.SECOND);

    Node(Loop loop, RedisURI uri) {
        this.uri = uri;
        timeout = uri.getTimeout().toNanos();
        Address address = new Address(uri);
        ordinary = new Connection(loop, address, Long.MAX_VALUE);
        urgent = new Connection(loop, address, Long.MAX_VALUE);
        writes = new Connection(loop, address, WRITES_BYTES);
        inbox = new Inbox(new Connection(loop, address, Long.MAX_VALUE), this::retire);
    }

    /** Renewals and releases borrow the ordinary connection while it is idle, so that most clients need only one. */
    Connection forUrgent() {
        return !urgent.isOpen() && ordinary.isOpen() && ordinary.isIdle() ? ordinary : urgent;
    }

    /** After a failure that says to look for the primary. A crowd of requests that fail together does so once. */
    void reconnect(Failure failure, long triedAt) {
        boolean mayBePrimary = failure.is("NOREPLICAS") || failure.is("TRYAGAIN") || failure.is("CLUSTERDOWN");
        if (triedAt - reconnectedAt < (mayBePrimary ? Time.SECOND : 0)) {
            return;
        }
        reconnectedAt = Time.now();
        retire();
        // After a broken connection the inbox may be well, and it finds out by itself if it is not.
        if (!failure.leftNoAnswer() && !failure.is(Failure.UNREACHABLE)) {
            inbox.drop("reconnecting after " + failure.text());
        }
    }

    private void retire() {
        ordinary.retire();
        urgent.retire();
        writes.retire();
    }
}
