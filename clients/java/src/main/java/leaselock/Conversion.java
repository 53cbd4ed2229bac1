package leaselock;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Changes a hold's limit. */
final class Conversion {
    private final Grant grant;
    private final long limit;
    private final long until;
    private final List<String> holding;
    /** It completes once nothing more will be sent for this conversion. */
    private final CompletableFuture<Void> settled = new CompletableFuture<>();
    private CompletableFuture<Long> result;

    Conversion(Grant grant, long limit, long until, List<String> holding) {
        this.grant = grant;
        this.limit = limit;
        this.until = until;
        this.holding = holding;
    }

    void start(CompletableFuture<Long> future) {
        Conversion earlier = grant.conversion;
        result = future;
        if (earlier != null && earlier.result.isDone()) {
            earlier.settled.thenRun(() -> start(future));
        } else if (earlier != null) {
            result.completeExceptionally(new IllegalStateException("the hold is being converted already"));
        } else if (limit < grant.strictest) {
            result.completeExceptionally(new IllegalStateException(
                    "an earlier conversion got no reply and may yet loosen the hold, so take a new one"));
        } else {
            send();
        }
    }

    private void send() {
        long limitBefore = grant.limit;
        long fenceBefore = grant.knownFence;
        grant.conversion = this;
        // Whatever becomes of the conversion, the looser of the two limits is true.
        grant.limit = Math.max(limitBefore, limit);
        grant.knownFence = 0;
        Call call = call(Call.Kind.WAIT, limit, until);
        grant.session.startFor(result, call, outcome -> {
            note(call, limit, outcome);
            if (outcome instanceof Long fence && result.isDone()) {
                // Its caller gave up just too late, and takes the hold for unchanged.
                settle(() -> result.complete(fence));
            } else if (outcome instanceof Long fence) {
                grant.limit = limit;
                end(() -> result.complete(fence));
            } else {
                RuntimeException error =
                        outcome == null ? new LockBusyException("held", Duration.ZERO, 0) : (RuntimeException) outcome;
                if (call.mayHaveLeftTrace() || String.valueOf(error.getMessage()).startsWith("NOREPLICAS")) {
                    settle(() -> result.completeExceptionally(error));
                } else {
                    grant.limit = limitBefore;
                    grant.knownFence = fenceBefore;
                    end(() -> result.completeExceptionally(error));
                }
            }
        });
    }

    /** Asking for the looser limit withdraws a conversion that waits, and tells the fence. */
    private void settle(Runnable report) {
        if (grant.lease.isOver()) {
            end(report);
            return;
        }
        Call call = call(Call.Kind.WITHDRAWAL, grant.limit, Time.in(Time.SHORT_WAIT));
        call.start(outcome -> {
            note(call, grant.limit, outcome);
            end(report);
        });
    }

    private void note(Call call, long asked, Object outcome) {
        if (call.wasUnanswered()) {
            grant.strictest = Math.max(grant.strictest, asked);
        }
        if (outcome instanceof Long fence) {
            grant.fence = fence;
            grant.knownFence = fence;
        } else if (outcome instanceof LockLostException) {
            grant.lose();
        }
    }

    private void end(Runnable report) {
        grant.conversion = null;
        report.run();
        settled.complete(null);
    }

    private Call call(Call.Kind kind, long newLimit, long end) {
        String key = grant.terms.key();
        return new Call(grant.session, kind, key, end, ms -> new Words(Words.Verb.CONVERT).add(key)
                .add(grant.claim.owner).limit(newLimit).waiting(ms, holding));
    }
}
