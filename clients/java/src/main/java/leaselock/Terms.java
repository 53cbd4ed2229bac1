package leaselock;

import java.util.List;

/** What a {@link LockRequest} asks for. Times are nanoseconds. It changes only while a new request is being made. */
final class Terms implements Cloneable {
    static final long SHARED = Long.MAX_VALUE;

    /** With their prefix, and each once. */
    final List<String> keys;
    long wait;
    long limit = 1;
    /** Whether the caller has named a limit, which a shared lock cannot have. */
    boolean hasLimit;
    long weight = 1;
    boolean seats;
    String meta;
    long minHold;
    long maxHold;
    boolean keepAlive;
    boolean legacy;
    boolean reentrant;
    /** Like maxHold, but this process keeps to it and not the server, so that it can be moved. Zero is none. */
    long renewFor;
    long wantedTtl = 30 * Time.SECOND;

    Terms(List<String> keys) {
        this.keys = keys;
    }

    String key() {
        return keys.get(0);
    }

    long ttl() {
        return maxHold == 0 ? wantedTtl : Math.min(wantedTtl, maxHold);
    }

    Words acquire(String owner) {
        Words words = Words.on(keys, Words.Verb.ACQUIRE, Words.Verb.MACQUIRE)
                .add(ttl() / Time.MS).add("OWNER").add(owner).add("WHY");
        if (limit != 1 || seats) {
            words.limit(limit);
        }
        if (meta != null) {
            words.add("META").add(meta);
        }
        return words.option("WEIGHT", weight == 1 ? 0 : weight).flag("SEATS", seats)
                .option("MINHOLD", minHold / Time.MS).option("MAXHOLD", maxHold / Time.MS)
                .flag("KEEPALIVE", keepAlive).flag("LEGACY", legacy);
    }

    /** A fence of zero is left out. */
    Words renew(String owner, long fence, long ttl) {
        return Words.on(keys, Words.Verb.RENEW, Words.Verb.MRENEW)
                .add(owner).add(ttl / Time.MS).add("UPTO").option("FENCE", fence).flag("KEEPALIVE", keepAlive);
    }

    Words release(String owner, boolean skipMinHold) {
        return Words.on(keys, Words.Verb.RELEASE, Words.Verb.MRELEASE).add(owner).flag("NOW", skipMinHold);
    }

    @Override
    public Terms clone() {
        try {
            return (Terms) super.clone();
        } catch (CloneNotSupportedException impossible) {
            throw new AssertionError(impossible);
        }
    }
}
