package leaselock;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import leaselock.LockLostException.Reason;

/** A hold in the server: renews it, judges its loss, and releases it. Only {@link #check} is for other threads. */
final class Lease {
    /** While a replica is away, the server renews a longer lease by only about this much. */
    private static final long SHORT_LEASE_MS = 30_000;

    final Session session;
    final Terms terms;
    final String owner;
    final List<Integer> seats;
    final CompletableFuture<Reason> loss = new CompletableFuture<>();
    /** The open handles on it: more than one after re-entry. Guarded by itself. */
    final List<Hold> holds = new ArrayList<>(1);
    volatile long fence;
    /** The loosest limit that the server may have for it. */
    volatile long limit;
    Call conversion;

    private final long grantedFence;
    private final List<CompletableFuture<Void>> checks = new ArrayList<>(0);
    private final Runnable rebind = this::renewNow;
    private volatile long deadline;
    private boolean isReleased;
    private Future<?> timer;
    private long timerAt;
    private volatile long notice;
    private long renewAt;
    private Call renewal;
    private boolean skipsInbox;
    private Inbox boundTo;
    private boolean isReprieved;
    private long reprievedUntil;

    Lease(Session session, Terms terms, String owner, List<?> grant, long deadline) {
        this.session = session;
        this.terms = terms;
        this.owner = owner;
        this.deadline = deadline;
        notice = notice(terms);
        limit = terms.limit;
        grantedFence = (Long) grant.get(1);
        fence = grantedFence;
        seats = terms.seats ? ((List<?>) grant.get(3)).stream().map(n -> ((Long) n).intValue()).toList() : List.of();
    }

    /** How long before the deadline the holder is told. */
    static long notice(Terms terms) {
        return terms.ttl() / 5;
    }

    void begin(Call grant) {
        session.leases.add(this);
        renewAt = deadline - terms.ttl() / 3 * 2;
        bind(grant);
        setTimer();
    }

    boolean isOver() {
        return isReleased || loss.isDone();
    }

    /** Reads the clock itself, since a process that was paused may get here before the timer has run. */
    void check() {
        if (!loss.isDone() && Time.left(noticeAt()) <= 0) {
            if (terms.keepAlive) {
                session.<Void>submit(this::awaitVerdict).exceptionally(closed -> null).join();
            } else {
                loss.complete(Reason.EXPIRED);
            }
        }
        if (loss.isDone()) {
            throw new LockLostException(loss.join());
        }
    }

    /** It is not released yet: its holder may still be at work. */
    void lose(Reason reason) {
        if (!isReleased) {
            loss.complete(reason);
            stopRenewing();
        }
    }

    /** {@code then} gets null, a LockLostException or a LockReleaseException. */
    void release(boolean now, Consumer<RuntimeException> then) {
        isReleased = true;
        stopRenewing();
        session.leases.remove(this);
        Call call = terms.release(session, owner, now);
        call.start(outcome -> {
            if (boundTo != null) {
                boundTo.unbind(rebind);
                if (outcome instanceof RuntimeException) {
                    // Or the connection would keep the hold until its MAXHOLD. Other holds bind themselves again.
                    boundTo.drop("a release failed");
                }
            }
            then.accept(judgeRelease(outcome, call));
        });
    }

    private RuntimeException judgeRelease(Object outcome, Call call) {
        if (outcome instanceof RuntimeException error) {
            return new LockReleaseException(error);
        }
        if ((Long) outcome == terms.keys.size() || call.mayHaveLeftTrace() && Time.left(deadline) > 0) {
            return null;
        }
        return new LockLostException(Reason.GONE);
    }

    private long noticeAt() {
        return deadline - notice;
    }

    private long expiresAt() {
        return isReprieved ? reprievedUntil : noticeAt();
    }

    private void tick() {
        if (isOver()) {
            stopRenewing();
            return;
        }
        // A timer this late means that the process was paused. Keep-alive has covered that, if a renewal succeeds.
        boolean wasPaused = -Time.left(timerAt) > notice(terms) / 2;
        if (terms.keepAlive && wasPaused && !isReprieved && Time.left(noticeAt()) <= 0) {
            isReprieved = true;
            reprievedUntil = Time.in(terms.ttl());
            renewAt = System.nanoTime();
        }
        if (Time.left(expiresAt()) <= 0) {
            lose(Reason.EXPIRED);
            return;
        }
        if (renewal == null && Time.left(renewAt) <= 0) {
            Call.Kind kind = skipsInbox ? Call.Kind.DIRECT : Call.Kind.INBOX;
            renewal = new Call(session, kind, terms.key(), System.nanoTime(), ms -> terms.renew(owner));
            renewal.start(this::renewed);
        }
        setTimer();
    }

    private void renewed(Object outcome) {
        Call call = renewal;
        renewal = null;
        if (!(outcome instanceof Long ms)) {
            Session.LOG.log(System.Logger.Level.DEBUG, "a renewal failed", (Throwable) outcome);
            renewAt = Time.in(Time.RETRY);
            // A server that has no room for the inbox's connection can still renew.
            skipsInbox = !skipsInbox && !terms.keepAlive;
        } else if (ms == 0) {
            lose(Reason.GONE);
        } else {
            deadline = call.sentAt() + ms * Time.MS;
            notice = Math.min(terms.ttl(), Math.max(ms, SHORT_LEASE_MS) * Time.MS) / 5;
            renewAt = call.sentAt() + Math.min(terms.ttl(), ms * Time.MS) / 3;
            skipsInbox = false;
            bind(call);
            if (fence != grantedFence) {
                Conversion.loseIfUndone(this);
            }
            if (Time.left(noticeAt()) > 0) {
                isReprieved = false;
                answerChecks();
            } else if (ms * Time.MS <= notice) {
                lose(Reason.EXPIRED);
            }
        }
        tick();
    }

    private void renewNow() {
        renewAt = System.nanoTime();
        tick();
    }

    private void bind(Call call) {
        if (terms.keepAlive) {
            if (boundTo != null) {
                boundTo.unbind(rebind);
            }
            boundTo = call.inbox();
            boundTo.bind(rebind);
        }
    }

    private void setTimer() {
        if (timer != null) {
            timer.cancel(false);
        }
        timerAt = renewal == null ? Time.earlier(renewAt, expiresAt()) : expiresAt();
        timer = session.loop.at(timerAt, this::tick);
    }

    private void awaitVerdict(CompletableFuture<Void> check) {
        checks.add(check);
        tick();
        if (!isReprieved) {
            answerChecks();
        }
    }

    private void answerChecks() {
        checks.forEach(check -> check.complete(null));
        checks.clear();
    }

    private void stopRenewing() {
        timer.cancel(false);
        if (renewal != null) {
            renewal.abandon();
            renewal = null;
        }
        answerChecks();
    }
}
