package leaselock;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import leaselock.LockLostException.Reason;

/**
 * A hold on its way to another process, in any language.
 *
 * @param ticket an entry of the hold. Whoever releases it first has taken the hold over
 */
record Token(String owner, String ticket, long fence, Terms terms, List<Long> seats) {
    private static final Pattern FORM = Pattern.compile("lock1\\.([\\w-]+)\\.([\\w-]+)\\.(\\d{1,18})\\.(\\d{1,12})"
            + "\\.(\\d{1,10})\\.(\\d{1,10})\\.([\\d-]*)\\.([\\w.-]*)");

    static Token parse(String text) {
        Matcher parts = FORM.matcher(text.strip());
        if (!parts.matches()) {
            throw new IllegalArgumentException("this is not a token from a hand-over");
        }
        Terms terms = new Terms(Arrays.stream(parts.group(8).split("\\.", -1))
                .map(key -> new String(Base64.getUrlDecoder().decode(key), UTF_8)).toList());
        terms.wantedTtl = Long.parseLong(parts.group(4)) * Time.MS;
        terms.limit = parts.group(5).equals("0") ? Terms.SHARED : Long.parseLong(parts.group(5));
        terms.weight = Long.parseLong(parts.group(6));
        terms.seats = !parts.group(7).isEmpty();
        List<Long> seats =
                terms.seats ? Arrays.stream(parts.group(7).split("-")).map(Long::valueOf).toList() : List.of();
        return new Token(parts.group(1), parts.group(2), Long.parseLong(parts.group(3)), terms, seats);
    }

    /** Completes {@code result} with the token's text. */
    static void handOver(Grant grant, CompletableFuture<String> result) {
        if (grant.conversion != null || grant.knownFence == 0 || grant.strictest > grant.limit) {
            result.completeExceptionally(new IllegalStateException("a conversion of the hold may be under way"));
            return;
        }
        Terms terms = new Terms(grant.terms.keys);
        terms.wantedTtl = grant.terms.ttl();
        terms.limit = grant.limit;
        terms.weight = grant.terms.weight;
        terms.seats = grant.terms.seats;
        List<Long> seats = grant.seats.stream().map(Long::valueOf).toList();
        new Token(grant.claim.owner, UUID.randomUUID().toString(), grant.fence, terms, seats).issue(grant, result);
    }

    void takeOver(Session session, CompletableFuture<Grant> result) {
        Call redeem = new Call(session, Call.Kind.URGENT, terms.key(), Time.in(Time.SHORT_WAIT),
                ms -> terms.release(owner, false).add("ENTRY").add(ticket));
        redeem.start(outcome -> {
            if (outcome.equals((long) terms.keys.size())) {
                renew(new Claim(session, terms, owner), result);
            } else {
                result.completeExceptionally(failure(outcome));
            }
        });
    }

    private void issue(Grant grant, CompletableFuture<String> result) {
        Call call = new Call(grant.session, Call.Kind.URGENT, terms.key(), Time.in(Time.SHORT_WAIT),
                ms -> terms.acquire(owner).add("ENTRY").add(ticket));
        call.start(outcome -> {
            if (outcome instanceof RuntimeException error && !(error instanceof LockBusyException)) {
                result.completeExceptionally(error);
                return;
            }
            boolean isOurs = outcome instanceof List<?> reply && reply.get(1).equals(fence);
            grant.lease.end(isOurs ? Reason.HANDED_OVER : Reason.GONE);
            grant.review();
            if (grant.lease.ended == Reason.HANDED_OVER) {
                result.complete(text());
            } else {
                // Under another fence, the server has taken this for a new request.
                grant.claim.withdraw(() -> result.completeExceptionally(new LockLostException(Reason.GONE)));
            }
        });
    }

    private void renew(Claim claim, CompletableFuture<Grant> result) {
        Call call = new Call(claim.session, Call.Kind.URGENT, terms.key(), Time.in(Time.SHORT_WAIT),
                ms -> terms.renew(owner, fence, terms.ttl()));
        call.start(outcome -> {
            if (outcome instanceof Long ms && ms > 0) {
                Grant grant = new Grant(claim, List.of(owner, fence, ms, seats), call.sentAt() + ms * Time.MS);
                if (result.complete(grant)) {
                    grant.begin(null);
                    return;
                }
            }
            // The ticket is used, so nobody else can take the hold over.
            claim.withdraw(() -> result.completeExceptionally(failure(outcome)));
        });
    }

    private static RuntimeException failure(Object outcome) {
        return outcome instanceof RuntimeException error ? error : new LockLostException(Reason.GONE);
    }

    private String text() {
        String keys = terms.keys.stream()
                .map(key -> Base64.getUrlEncoder().withoutPadding().encodeToString(key.getBytes(UTF_8)))
                .collect(joining("."));
        return "lock1." + owner + "." + ticket + "." + fence + "." + terms.ttl() / Time.MS + "."
                + (terms.limit == Terms.SHARED ? 0 : terms.limit) + "." + terms.weight + "."
                + seats.stream().map(String::valueOf).collect(joining("-")) + "." + keys;
    }
}
