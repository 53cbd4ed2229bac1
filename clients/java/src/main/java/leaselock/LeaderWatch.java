package leaselock;

import static leaselock.ReplyOutput.field;

import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/** Waits for a holder with a fence above {@code after}, and then asks who that is. */
record LeaderWatch(Session session, String key, long after, long until) {
    private static final long FIRST_COUNT = 100;

    void start(CompletableFuture<Optional<Leader>> result) {
        Call await = new Call(session, Call.Kind.WAIT, key, until,
                ms -> new Words(Words.Verb.AWAIT).add(key).add(ms).add("AFTER").add(after));
        session.startFor(result, await, outcome -> {
            if (outcome instanceof RuntimeException error) {
                result.completeExceptionally(error);
            } else if (outcome.equals(0L)) {
                result.complete(Optional.empty());
            } else {
                look(result, FIRST_COUNT);
            }
        });
    }

    private void look(CompletableFuture<Optional<Leader>> result, long count) {
        Call info = new Call(session, Call.Kind.LOOK, key, until,
                ms -> new Words(Words.Verb.INFO).add(key).option("COUNT", count));
        session.startFor(result, info, outcome -> {
            if (outcome instanceof RuntimeException error) {
                result.completeExceptionally(error);
                return;
            }
            Optional<Leader> leader = outcome == null ? Optional.empty() : oldest((List<?>) field(outcome, "holders"));
            long holds = outcome == null ? 0 : (Long) field(outcome, "holds");
            if (leader.isEmpty() && holds > count) {
                look(result, holds);
            } else if (leader.isPresent() || Time.left(until) <= 0) {
                result.complete(leader);
            } else {
                start(result);
            }
        });
    }

    private Optional<Leader> oldest(List<?> holders) {
        return holders.stream()
                .filter(holder -> !"minhold".equals(field(holder, "state")))
                .map(holder -> new Leader((String) field(holder, "meta"), (Long) field(holder, "fence")))
                .filter(leader -> leader.fence() > after)
                .findFirst();
    }
}
