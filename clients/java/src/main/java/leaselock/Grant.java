package leaselock;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import leaselock.LockLostException.Reason;

/** A hold in the server: renews it, tells of its loss, and ends it. Only {@link #check} is for other threads. */
final class Grant {
    /** Timers that are seconds away are rounded up to this, so that many renewals go out together. */
    private static final long COARSE = 100 * Time.MS;

    final Claim claim;
    final Session session;
    final Terms terms;
    final Lease lease;
    final List<Integer> seats;
    final CompletableFuture<Reason> loss = new CompletableFuture<>();
    /** The open handles on it: more than one after re-entry. Guarded by itself. */
    final List<Hold> holds = new ArrayList<>(1);
    volatile long fence;
    /** The loosest limit that the server may have for it. */
    volatile long limit;
    /** Zero while a conversion may have changed the fence. */
    long knownFence;
    /** A conversion to this limit got no reply, and may yet arrive. */
    long strictest = 1;
    Conversion conversion;
    /** Hears of the outcome of the hold, if there is an observer. */
    volatile Consumer<String> observeEnd;
    /** This process renews no further than this. */
    private long cappedAt;

    private final List<CompletableFuture<Void>> checks = new ArrayList<>(0);
    private final Runnable rebind = this::renewNow;
    private Future<?> timer;
    private Call renewal;
    private boolean skipsInbox;
    private Inbox boundTo;

    Grant(Claim claim, List<?> reply, long deadline) {
        this.claim = claim;
        session = claim.session;
        terms = claim.terms;
        lease = new Lease(terms.ttl(), terms.keepAlive, deadline);
        limit = terms.limit;
        cappedAt = deadline - terms.ttl() + (terms.renewFor == 0 ? Time.FOREVER : terms.renewFor);
        fence = (Long) reply.get(1);
        knownFence = fence;
        seats = terms.seats ? ((List<?>) reply.get(3)).stream().map(n -> ((Long) n).intValue()).toList() : List.of();
    }

    /** {@code inbox} is the one that a keep-alive hold is known to be bound to, or null. */
    void begin(Inbox inbox) {
        session.keep(this);
        bind(inbox);
        review();
    }

    /** Reads the clock itself, since a process that was paused may get here before the timer has run. */
    void check() {
        if (lease.told == null && Time.left(lease.noticeAt) <= 0) {
            if (terms.keepAlive) {
                session.<Void>submitForHolder(this::awaitVerdict).exceptionally(closed -> null).join();
            } else {
                lease.tell(Reason.EXPIRED);
            }
        }
        if (lease.told != null) {
            loss.complete(lease.told);
            throw new LockLostException(lease.told);
        }
    }

    /** Whether a conversion may explain a refusal of this fence. */
    boolean isOutdated(long sentFence) {
        return sentFence != 0 && sentFence != knownFence;
    }

    void lose() {
        lease.end(Reason.GONE);
        review();
    }

    /** Moves the end of {@link Terms#renewFor}, and completes {@code result} with whether the hold is still there. */
    void extend(long newCappedAt, CompletableFuture<Boolean> result) {
        cappedAt = newCappedAt;
        renewOnce(ms -> renewal(knownFence), result);
    }

    /** Stops renewing, and has the server keep the hold for exactly this long. */
    void leaveFor(long time, CompletableFuture<Boolean> result) {
        lease.isReleased = true;
        review();
        renewOnce(ms -> terms.renew(claim.owner, knownFence, time).add("EXACT"), result);
    }

    private void renewOnce(LongFunction<Words> words, CompletableFuture<Boolean> result) {
        Call call = new Call(session, Call.Kind.URGENT, terms.key(), Time.in(Time.SHORT_WAIT), words);
        call.start(outcome -> {
            if (outcome instanceof Long ms) {
                lease.renewed(call.sentAt(), ms * Time.MS);
                review();
                result.complete(ms > 0);
            } else {
                result.completeExceptionally((RuntimeException) outcome);
            }
        });
    }

    /** From the caller's thread, whose own span is then the parent. */
    void observe() {
        observeEnd = session.observer.begin("hold", terms.keys);
        loss.thenAccept(reason -> {
            if (reason == Reason.GONE || reason == Reason.EXPIRED) {
                session.observer.begin("loss", terms.keys).accept(reason.name().toLowerCase(Locale.ROOT));
            }
        });
    }

    /** Tells the holder, which keeps its lock for this long. */
    void close(long timeout) {
        if (lease.isOver()) {
            return;
        }
        lease.tell(Reason.CLOSED);
        lease.abandonAt = Time.earlier(lease.abandonAt, Time.in(timeout));
        review();
    }

    /** {@code then} gets null, a LockLostException or a LockReleaseException. */
    void release(boolean skipMinHold, Consumer<RuntimeException> then) {
        long endedAt = Time.now();
        if (lease.ended == Reason.CLOSED) {
            then.accept(new LockLostException(lease.told));
            return;
        }
        lease.isReleased = true;
        claim.release(skipMinHold, lease.deadline, this::letLapse, (isWhole, failure) -> {
            Reason reason = lease.lossAtRelease(endedAt, isWhole);
            RuntimeException lost = reason == null ? null : new LockLostException(reason);
            if (lost != null && failure != null) {
                lost.addSuppressed(failure);
            }
            then.accept(lost == null ? failure : lost);
        });
        review();
    }

    void review() {
        long now = Time.now();
        if (lease.review(now)) {
            renew(now);
        }
        if (timer != null) {
            timer.cancel(false);
        }
        if (lease.isOver()) {
            stop();
        } else {
            long step = lease.reviewAt - now > 3 * Time.SECOND ? COARSE : 1;
            timer = session.loop.at(lease.reviewAt + Math.floorMod(-lease.reviewAt, step), this::review);
        }
        if (lease.told != null) {
            loss.complete(lease.told);
        }
        if (!lease.isReprieved || lease.told != null || lease.isOver()) {
            checks.forEach(check -> check.complete(null));
            checks.clear();
        }
    }

    private void renew(long now) {
        if (isOrphaned()) {
            Session.LOG.log(System.Logger.Level.WARNING,
                    "a thread has died without unlocking, so the hold of owner " + claim.owner + " is left to lapse");
            lease.end(Reason.CLOSED);
            return;
        }
        long sentFence = knownFence;
        Call call = new Call(session, skipsInbox ? Call.Kind.URGENT : Call.Kind.RENEWAL, terms.key(), now,
                ms -> renewal(sentFence));
        renewal = call.leaving(lease.timeLeft(now));
        call.start(outcome -> renewed(call, sentFence, outcome));
    }

    private Words renewal(long sentFence) {
        return terms.renew(claim.owner, sentFence, Math.max(Time.MS, Math.min(terms.ttl(), Time.left(cappedAt))));
    }

    private boolean isOrphaned() {
        synchronized (holds) {
            return !holds.isEmpty() && holds.stream().allMatch(Hold::isOrphaned);
        }
    }

    private void renewed(Call call, long sentFence, Object outcome) {
        renewal = null;
        if (!(outcome instanceof Long ms)) {
            Session.LOG.log(System.Logger.Level.DEBUG, "a renewal failed", (Throwable) outcome);
            lease.retry(Time.now());
            // A server that has no room for the inbox's connection can still renew.
            skipsInbox = !skipsInbox && !terms.keepAlive && call.wasRefusedInbox();
        } else if (ms == 0 && isOutdated(sentFence)) {
            lease.retry(Time.now());
        } else {
            skipsInbox = false;
            lease.renewed(call.sentAt(), ms * Time.MS);
            bind(call.inbox());
        }
        review();
    }

    private void renewNow() {
        lease.renewAt = Time.now();
        review();
    }

    /** Notes the connection that keeps the hold alive. Without one it is renewed soon, to bind it again. */
    private void bind(Inbox inbox) {
        if (!terms.keepAlive) {
            return;
        }
        if (boundTo != null) {
            boundTo.unbind(rebind);
        }
        boundTo = inbox;
        if (inbox == null) {
            lease.retry(Time.now());
        } else {
            inbox.bind(rebind);
        }
    }

    private void awaitVerdict(CompletableFuture<Void> check) {
        checks.add(check);
        review();
    }

    private void stop() {
        if (renewal != null) {
            renewal.abandon();
            renewal = null;
        }
        if (boundTo != null) {
            boundTo.unbind(rebind);
        }
        if (lease.ended == Reason.CLOSED) {
            letLapse();
        }
        session.forget(this);
    }

    /** Or the connection would keep the hold until its MAXHOLD. Other holds bind themselves again. */
    private void letLapse() {
        Inbox inbox = boundTo;
        boundTo = null;
        if (inbox != null) {
            inbox.drop("a hold is left to lapse");
        }
    }
}
