package leaselock;

import leaselock.LockLostException.Reason;

/**
 * A hold's life on this process's clock: when to renew it, and when to tell its holder that it is lost. It does no I/O.
 * Only the volatile fields and {@link #tell} are for other threads than the loop's.
 */
final class Lease {
    /** While a replica is away, the server renews a longer lease by only about this much. */
    private static final long SHORT_LEASE = 30 * Time.SECOND;

    /** The hold is sure to last until then. */
    volatile long deadline;
    volatile long noticeAt;
    /** Why the holder must stop. Its work may go on all the same, so this does not end the renewals. */
    volatile Reason told;
    /** Why the renewals have ended, unless that was a release. */
    volatile Reason ended;
    boolean isReleased;
    /** A keep-alive hold may yet prove that it has outlasted a pause. */
    boolean isReprieved;
    long renewAt;
    long reviewAt;
    /** When the client's closing gives up on the holder. */
    long abandonAt;

    private final long ttl;
    private final boolean keepAlive;
    private boolean isRenewing;
    private long reprievedUntil;

    Lease(long ttl, boolean keepAlive, long deadline) {
        this.ttl = ttl;
        this.keepAlive = keepAlive;
        this.deadline = deadline;
        noticeAt = deadline - ttl / 5;
        renewAt = deadline - ttl / 3 * 2;
        reviewAt = renewAt;
        abandonAt = deadline + Time.FOREVER;
    }

    boolean isOver() {
        return isReleased || ended != null;
    }

    /** Does what the clock calls for, and sets {@link #reviewAt}. Returns whether to send a renewal. */
    boolean review(long now) {
        if (now - noticeAt < 0) {
            isReprieved = false;
        } else if (keepAlive && told == null && !isReprieved && now - reviewAt > ttl / 10) {
            // A review that is this late shows that the process was paused.
            isReprieved = true;
            reprievedUntil = now + ttl;
        }
        if (!isOver() && now - (isReprieved ? reprievedUntil : noticeAt) >= 0) {
            tell(Reason.EXPIRED);
        }
        if (now - (isReprieved ? reprievedUntil : deadline) >= 0) {
            end(Reason.EXPIRED);
        } else if (now - abandonAt >= 0) {
            end(Reason.CLOSED);
        }
        boolean renew = !isOver() && !isRenewing && now - renewAt >= 0;
        isRenewing |= renew;
        reviewAt = Time.earlier(now + timeLeft(now), isRenewing ? abandonAt : Time.earlier(abandonAt, renewAt));
        return renew;
    }

    /** For a renewal. */
    long timeLeft(long now) {
        return (isReprieved ? reprievedUntil : told == null ? noticeAt : deadline) - now;
    }

    void renewed(long sentAt, long valid) {
        isRenewing = false;
        if (valid == 0) {
            end(Reason.GONE);
            return;
        }
        deadline = sentAt + valid;
        noticeAt = deadline - Math.min(ttl, Math.max(valid, SHORT_LEASE)) / 5;
        renewAt = sentAt + Math.min(ttl / 3, Math.max(valid / 3, Time.RETRY));
    }

    void retry(long now) {
        isRenewing = false;
        renewAt = now + Math.min(Time.RETRY, ttl / 3);
    }

    synchronized void tell(Reason reason) {
        if (told == null) {
            told = reason;
        }
    }

    void end(Reason reason) {
        if (!isOver()) {
            tell(reason);
            ended = reason;
        }
    }

    /** Why the hold may not have covered work that ended then, or null. {@code isWhole} is null if nobody can tell. */
    Reason lossAtRelease(long endedAt, Boolean isWhole) {
        boolean isInTime = endedAt - deadline < 0;
        if (ended != null) {
            return told;
        }
        if (isWhole == null ? isInTime : isWhole) {
            return null;
        }
        return isInTime ? Reason.GONE : Reason.EXPIRED;
    }
}
