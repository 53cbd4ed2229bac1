package leaselock;

import io.lettuce.core.RedisConnectionException;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** One attempt to hold, from its first try to a grant, or to the release that cleans up after it. */
final class Acquisition {
    private final Claim claim;
    private final Terms terms;
    private final List<String> holding;
    private final long until;
    private CompletableFuture<Grant> result;
    private Call call;
    private boolean wasGranted;

    Acquisition(Session session, Terms terms, List<String> holding) {
        claim = new Claim(session, terms);
        this.terms = terms;
        this.holding = holding;
        until = Time.in(terms.wait);
    }

    CompletableFuture<Grant> start() {
        return claim.session.submit(future -> {
            result = future;
            send();
        });
    }

    private void send() {
        call = new Call(claim.session, terms.keepAlive ? Call.Kind.BOUND_WAIT : Call.Kind.WAIT, terms.key(), until,
                ms -> terms.acquire(claim.owner).waiting(ms, holding));
        claim.session.startFor(result, call, outcome -> {
            claim.hasStray |= call.wasUnanswered();
            if (outcome instanceof List<?> reply) {
                granted(reply);
            } else {
                fail((RuntimeException) outcome);
            }
        });
    }

    private void granted(List<?> reply) {
        boolean isResend = wasGranted;
        wasGranted = true;
        Grant grant = new Grant(claim, reply, call.sentAt() + (Long) reply.get(2) * Time.MS);
        if (!isResend && Time.left(grant.lease.renewAt) < 0) {
            // A slow reply, as after a reconnection, vouches for little of the lease. Asking again renews it.
            send();
        } else if (Time.left(grant.lease.noticeAt) <= 0) {
            fail(new LockLostException(LockLostException.Reason.EXPIRED));
        } else if (result.complete(grant)) {
            // A resend keeps the binding of the request that was granted.
            grant.begin(isResend || claim.hasStray ? null : call.inbox());
        } else {
            claim.withdraw(() -> { });
        }
    }

    private void fail(RuntimeException error) {
        Runnable report = () -> result.completeExceptionally(error);
        if (!wasGranted && !call.mayHaveLeftTrace()) {
            report.run();
        } else if (error instanceof RedisConnectionException) {
            // The wait is over, and a server that does not answer would keep the caller for seconds more.
            report.run();
            claim.withdraw(() -> { });
        } else {
            claim.withdraw(report);
        }
    }
}
