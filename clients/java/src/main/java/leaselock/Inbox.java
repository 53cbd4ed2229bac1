package leaselock;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Reads one node's LOCK.INBOX for as long as it is in use, and hands out the replies by their tags. */
final class Inbox implements Connection.Exchange {
    /** A read is short, so that the connection never looks idle and a dead one is noticed. */
    private static final long READ_MS = 1000;
    private static final long READ_PATIENCE = 2500 * Time.MS;
    private static final long HURRIED_PATIENCE = 1300 * Time.MS;

    interface Waiter {
        /** The inbox has an id, so the request can go out. */
        void opened();

        /** The reply, or a {@link Failure}. */
        void delivered(Object reply);
    }

    private final Connection connection;
    private final Map<String, Waiter> waiters = new LinkedHashMap<>();
    private final Set<Runnable> bindings = new HashSet<>();
    private final Runnable onSilence;
    /** That of the read that is under way. */
    private long patience;
    private String id;
    private boolean isReading;
    private boolean wasUsed;
    private long lastTag;

    Inbox(Connection connection, Runnable onSilence) {
        this.onSilence = onSilence;
        this.connection = connection;
    }

    /** Null unless it is being read: the server closes an inbox that is not. */
    String id() {
        return id;
    }

    void open(long openingPatience) {
        wasUsed = true;
        if (!isReading) {
            patience = openingPatience;
            isReading = true;
            connection.send(this);
        }
    }

    String join(Waiter waiter) {
        String tag = Long.toString(++lastTag);
        waiters.put(tag, waiter);
        return tag;
    }

    void leave(String tag) {
        waiters.remove(tag);
    }

    /** Keeps the inbox open for a keep-alive hold. If it closes even so, {@code onClosed} runs once. */
    void bind(Runnable onClosed) {
        bindings.add(onClosed);
    }

    void unbind(Runnable onClosed) {
        bindings.remove(onClosed);
    }

    /** For a pending renewal that could not afford to wait until a dead connection is noticed as usual. */
    void hurry(long ownPatience) {
        if (id != null && ownPatience < READ_PATIENCE) {
            patience = HURRIED_PATIENCE;
        }
    }

    void drop(String why) {
        connection.drop(why);
    }

    @Override
    public long patience() {
        return patience;
    }

    @Override
    public Words words() {
        return new Words(Words.Verb.INBOX).add(id == null ? 0 : READ_MS);
    }

    @Override
    public void answer(Object reply) {
        if (!(reply instanceof List<?> read)) {
            Failure failure = (Failure) reply;
            if (failure.is(Failure.SILENT)) {
                onSilence.run();
            }
            // Whatever has ended the read, its waiters have met a broken connection.
            fail(id == null ? failure : Failure.broken(failure.text()));
        } else if (id != null && !id.equals(read.get(0))) {
            fail(Failure.broken("the server has closed the inbox"));
        } else {
            if (id == null) {
                id = (String) read.get(0);
                List.copyOf(waiters.values()).forEach(Waiter::opened);
            }
            ((List<?>) read.get(1)).forEach(letter -> deliver((List<?>) letter));
            readOn();
        }
    }

    private void deliver(List<?> letter) {
        Waiter waiter = waiters.remove(letter.get(0));
        if (waiter != null) {
            waiter.delivered(letter.get(2) instanceof String error ? Failure.ofError(error) : letter.get(1));
        }
    }

    private void readOn() {
        boolean isNeeded = !waiters.isEmpty() || !bindings.isEmpty();
        isReading = isNeeded || wasUsed;
        wasUsed = isNeeded;
        if (isReading) {
            patience = READ_PATIENCE;
            connection.send(this);
        } else {
            id = null;
        }
    }

    private void fail(Failure failure) {
        id = null;
        isReading = false;
        List<Waiter> failed = new ArrayList<>(waiters.values());
        List<Runnable> unbound = new ArrayList<>(bindings);
        waiters.clear();
        bindings.clear();
        failed.forEach(waiter -> waiter.delivered(failure));
        unbound.forEach(Runnable::run);
    }
}
