package leaselock;

import java.util.List;
import java.util.function.Consumer;
import java.util.function.LongFunction;

/** One request, which is sent as often as it takes: after a redirect, a transient failure, or a part of a long wait. */
final class Call {
    private static final long LONGEST_WAIT_MS = 30_000;
    private static final long STAND_IN_POLL = 5 * Time.MS;
    private static final int MOST_REDIRECTS = 5;

    enum Kind {
        /** A release, or a renewal without the inbox. It is answered on the urgent connection. */
        URGENT,
        /** It is sent on the urgent connection, and answered through the inbox. */
        RENEWAL,
        /** It takes a request back, and so follows that on the ordinary connection. */
        WITHDRAWAL,
        /** A read that is part of a wait, which closing ends. */
        LOOK,
        /** A try, and then waits through the inbox. */
        WAIT,
        /** As WAIT, but even the try names the inbox, which a keep-alive hold is bound to. */
        BOUND_WAIT,
        /** Never sent again once it may have run. */
        WRITE
    }

    private final Session session;
    private final Kind kind;
    private final int slot;
    private final long until;
    private final LongFunction<Words> words;
    private final long startedAt = Time.now();
    /** Its patience follows from the time that is left until then. */
    private long dueAt;
    private Failure lastFailure;
    private boolean wasRefusedInbox;
    private boolean wasUnanswered;
    private Consumer<Object> then;
    private Attempt attempt;
    private boolean wasBusy;
    private boolean wasStale;
    private int redirects;
    private int unaccounted;
    private long sentAt;
    private Node node;

    /** {@code words} is given the milliseconds that this send may wait. Nothing is sent again after {@code until}. */
    Call(Session session, Kind kind, String key, long until, LongFunction<Words> words) {
        this.session = session;
        this.kind = kind;
        this.until = until;
        this.words = words;
        slot = session.router.slot(key);
        dueAt = until;
    }

    /** For a request that its sender repeats by itself, and that has this much time for all its tries. */
    Call leaving(long time) {
        dueAt = startedAt + time;
        return this;
    }

    /** {@code callback} gets the reply or a RuntimeException, once. */
    void start(Consumer<Object> callback) {
        then = callback;
        session.began(this);
        send();
    }

    /** Ends the call. Nothing is written for it afterwards, so a release that follows cannot be overtaken. */
    void finish(Object outcome) {
        Consumer<Object> callback = then;
        if (callback != null) {
            then = null;
            wasUnanswered |= attempt != null && attempt.isOnItsWay;
            forgetAttempt();
            callback.accept(outcome);
            session.ended(this);
        }
    }

    /** Ends the call without its callback. */
    void abandon() {
        if (then != null) {
            then = outcome -> { };
            finish(null);
        }
    }

    boolean endsOnClose() {
        return waits() || kind == Kind.LOOK;
    }

    /** Whether some send was queued or got no answer, so that the server may know more than the last reply says. */
    boolean mayHaveLeftTrace() {
        return unaccounted > 0;
    }

    /** Whether some send got no answer at all, and so may yet arrive. */
    boolean wasUnanswered() {
        return wasUnanswered;
    }

    /** Whether it ended with a failure that may pass. */
    boolean failedForNow() {
        return lastFailure != null && lastFailure.isTransient();
    }

    boolean wasRefusedInbox() {
        return wasRefusedInbox;
    }

    boolean isRelease() {
        return kind == Kind.URGENT || kind == Kind.WITHDRAWAL;
    }

    long sentAt() {
        return sentAt;
    }

    Inbox inbox() {
        return node.inbox;
    }

    private boolean waits() {
        return kind == Kind.WAIT || kind == Kind.BOUND_WAIT;
    }

    private void send() {
        sendTo(session.router.node(slot), false);
    }

    private void sendTo(Node target, boolean isAsking) {
        if (then == null) {
            return;
        }
        node = target;
        if (session.standIn != null) {
            askStandIn();
            return;
        }
        Inbox inbox = node.inbox;
        // A plain try blocks its connection while replicas confirm it, so it goes only where it has that to itself.
        boolean isPlainTry = !wasBusy && inbox.id() == null && node.ordinary.isIdle();
        attempt = new Attempt(isAsking);
        if (kind == Kind.RENEWAL || kind == Kind.BOUND_WAIT || kind == Kind.WAIT && !isPlainTry) {
            attempt.tag = inbox.join(attempt);
            if (inbox.id() != null) {
                attempt.opened();
            }
            inbox.open(attempt.patience());
        } else {
            attempt.opened();
        }
    }

    /** It never blocks, so a request that must wait is tried again and again. */
    private void askStandIn() {
        sentAt = Time.now();
        long ms = waits() ? Math.min(Math.max(0, Time.left(until) + Time.MS - 1) / Time.MS, LONGEST_WAIT_MS) : 0;
        Object reply = session.standIn.apply(words.apply(ms));
        if (ms > 0 && isRefusal(reply)) {
            unaccounted = 1;
            session.loop.at(Time.in(STAND_IN_POLL), this::send);
        } else {
            unaccounted += waits() && reply instanceof List ? 1 : 0;
            session.loop.execute(() -> finish(reply instanceof Failure failure ? failure.toException() : reply));
        }
    }

    private void forgetAttempt() {
        if (attempt != null && attempt.tag != null) {
            node.inbox.leave(attempt.tag);
        }
        attempt = null;
    }

    private void judge(Object reply) {
        long triedAt = attempt.madeAt;
        forgetAttempt();
        if (waits() && isRefusal(reply) && Time.left(until) > 0) {
            wasBusy = true;
            redirects = 0;
            send();
        } else if (reply instanceof Failure failure) {
            recover(failure, triedAt);
        } else {
            finish(reply);
        }
    }

    /** As an acquire, a conversion and LOCK.AWAIT say it. */
    private static boolean isRefusal(Object reply) {
        return reply instanceof Failure failure ? failure.is("LOCKBUSY") : reply == null || reply.equals(0L);
    }

    private void recover(Failure failure, long triedAt) {
        boolean isRedirect = session.router.isCluster() && (failure.is("MOVED") || failure.is("ASK"));
        if (isRedirect && ++redirects <= MOST_REDIRECTS) {
            sendTo(session.router.follow(failure, slot, node), failure.is("ASK"));
            return;
        }
        redirects = 0;
        lastFailure = isRedirect ? Failure.ofError("CLUSTERDOWN the nodes disagree: " + failure.text()) : failure;
        wasUnanswered |= failure.leftNoAnswer();
        if (failure.findsPrimary()) {
            // A server with no room for the inbox's connection would have none for those that replace the others.
            if (kind != Kind.RENEWAL || !wasRefusedInbox) {
                node.reconnect(failure, triedAt);
            }
            session.router.doubt(failure, slot, node);
        }
        boolean mayResend = lastFailure.isTransient() && !(kind == Kind.WRITE && failure.mayHaveRun());
        boolean isClosed = failure.is(Failure.BROKEN) || failure.is(Failure.UNREACHABLE);
        // The user's own commands would wait for the server, so a request with no wait does too.
        boolean isRiddenOut = isClosed && endsOnClose() && session.loop.waitsForServer
                && Time.left(startedAt + node.timeout) > 0;
        if (mayResend && !wasStale && (isClosed || failure.is("LOCKNOINBOX") || failure.is("READONLY"))) {
            wasStale = true;
            session.loop.execute(this::send);
        } else if (mayResend && (isRiddenOut || Time.left(until) > 0)) {
            session.loop.at(isRiddenOut ? Time.in(Time.RETRY) : Time.earlier(Time.in(Time.RETRY), until), this::send);
        } else {
            finish(lastFailure.toException());
        }
    }

    /** One send. Whatever arrives for it once it is no longer the current one is ignored. */
    private final class Attempt implements Connection.Exchange, Inbox.Waiter {
        private final boolean isAsking;
        private final long madeAt = Time.now();
        private String tag;
        private boolean isWritten;
        private boolean isOnItsWay;

        Attempt(boolean isAsking) {
            this.isAsking = isAsking;
        }

        @Override
        public void opened() {
            Connection connection = switch (kind) {
                case WRITE -> node.writes;
                case URGENT, RENEWAL -> node.forUrgent();
                default -> node.ordinary;
            };
            if (isAsking) {
                connection.send(new Asking(this));
            }
            connection.send(this);
        }

        @Override
        public long patience() {
            long left = dueAt - madeAt;
            boolean isLastTry = kind == Kind.WRITE || endsOnClose() && left < Time.LEAST_PATIENCE;
            return isLastTry ? node.timeout : Time.patience(left, node.timeout);
        }

        @Override
        public Words words() {
            if (attempt != this) {
                return null;
            }
            isWritten = true;
            isOnItsWay = true;
            unaccounted++;
            sentAt = Time.now();
            if (tag == null) {
                return words.apply(0);
            }
            long leftMs = Math.max(0, until - sentAt + Time.MS - 1) / Time.MS;
            return words.apply(Math.min(leftMs, LONGEST_WAIT_MS)).add("REPLYTO").add(node.inbox.id()).add(tag);
        }

        @Override
        public void answer(Object reply) {
            isOnItsWay = false;
            if (attempt == this && (tag == null || !"PENDING".equals(reply))) {
                if (isWritten && !(reply instanceof Failure failure && failure.mayHaveRun())) {
                    unaccounted--;
                }
                judge(reply);
            } else if (attempt == this && kind == Kind.RENEWAL) {
                node.inbox.hurry(patience());
            }
        }

        @Override
        public void delivered(Object reply) {
            if (attempt == this) {
                wasRefusedInbox |= !isWritten && reply instanceof Failure failure && !failure.leftNoAnswer();
                judge(reply);
            }
        }
    }

    private final class Asking implements Connection.Exchange {
        private final Attempt next;

        Asking(Attempt next) {
            this.next = next;
        }

        @Override
        public long patience() {
            return next.patience();
        }

        @Override
        public Words words() {
            return attempt == next ? new Words(Words.Verb.ASKING) : null;
        }

        @Override
        public void answer(Object reply) {
            // If it has failed, so does the request behind it.
        }
    }
}
