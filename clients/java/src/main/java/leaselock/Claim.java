package leaselock;

import java.util.UUID;
import java.util.function.BiConsumer;

/** One owner, and how it leaves nothing behind on the server. */
final class Claim {
    final Session session;
    final Terms terms;
    final String owner;
    /** An acquire got no reply, and may yet arrive. */
    boolean hasStray;

    Claim(Session session, Terms terms) {
        this(session, terms, UUID.randomUUID().toString());
    }

    Claim(Session session, Terms terms, String owner) {
        this.owner = owner;
        this.session = session;
        this.terms = terms;
    }

    /**
     * {@code then} gets whether every key was still held (null if nobody can tell), and any failure. After a failure
     * the release goes on in the background, and {@code giveUp} runs if it has not succeeded by {@code until}.
     */
    void release(boolean skipMinHold, long until, Runnable giveUp, BiConsumer<Boolean, LockReleaseException> then) {
        release(Call.Kind.URGENT, skipMinHold, until, giveUp, then);
    }

    /** With NOW, since no work was done for MINHOLD to protect. */
    void withdraw(Runnable then) {
        // The ordinary lane keeps the release behind a request that is still on its way.
        Call.Kind kind = hasStray ? Call.Kind.WITHDRAWAL : Call.Kind.URGENT;
        release(kind, true, Time.in(terms.ttl()), () -> { }, (isWhole, failure) -> {
            if (failure != null) {
                Session.LOG.log(System.Logger.Level.WARNING, "could not withdraw the request of " + owner, failure);
            }
            then.run();
        });
    }

    private void release(Call.Kind kind, boolean skipMinHold, long until, Runnable giveUp,
            BiConsumer<Boolean, LockReleaseException> then) {
        Call call = releasing(kind, skipMinHold, Time.in(Time.SHORT_WAIT));
        call.start(outcome -> {
            if (outcome instanceof Long count) {
                releaseStray(skipMinHold);
                boolean isWhole = count == terms.keys.size();
                then.accept(isWhole || !call.mayHaveLeftTrace() ? Boolean.valueOf(isWhole) : null, null);
                return;
            }
            boolean isRetried = call.failedForNow() && Time.left(until) > 0;
            if (isRetried) {
                releasing(Call.Kind.URGENT, skipMinHold, until).start(late -> {
                    if (late instanceof Long) {
                        releaseStray(skipMinHold);
                    } else {
                        giveUp.run();
                    }
                });
            } else {
                giveUp.run();
            }
            then.accept(null, new LockReleaseException(isRetried, (RuntimeException) outcome));
        });
    }

    private void releaseStray(boolean skipMinHold) {
        if (hasStray) {
            hasStray = false;
            session.loop.at(Time.in(Time.SECOND),
                    () -> releasing(Call.Kind.URGENT, skipMinHold, Time.in(terms.ttl())).start(outcome -> { }));
        }
    }

    private Call releasing(Call.Kind kind, boolean skipMinHold, long until) {
        return new Call(session, kind, terms.key(), until, ms -> terms.release(owner, skipMinHold));
    }
}
