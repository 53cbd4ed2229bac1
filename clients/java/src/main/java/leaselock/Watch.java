package leaselock;

import static leaselock.ReplyOutput.field;

import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Looks at a lock, and waits for a change in it, without joining its queue. */
record Watch(Session session, String key, long until) {
    private static final long FIRST_COUNT = 100;

    void info(CompletableFuture<Optional<LockInfo>> result) {
        look(result, FIRST_COUNT, result::complete);
    }

    void leader(long after, CompletableFuture<Optional<Leader>> result) {
        look(result, FIRST_COUNT, info -> {
            Optional<Leader> leader = holders(info).stream()
                    .filter(holder -> holder.fence() > after && !holder.state().equals("minhold"))
                    .map(holder -> new Leader(holder.meta(), holder.fence())).findFirst();
            if (leader.isPresent() || Time.left(until) <= 0) {
                result.complete(leader);
            } else {
                await(result, List.of("AFTER", String.valueOf(after)), isTrue -> leader(after, result));
            }
        });
    }

    void free(CompletableFuture<Boolean> result) {
        look(result, FIRST_COUNT, info -> {
            if (holders(info).isEmpty()) {
                // This sees out a grace, in which a hold that a failover has lost may still be running.
                await(result, List.of(), result::complete);
            } else {
                awaitEnds(holders(info), 0, result);
            }
        });
    }

    private void awaitEnds(List<LockInfo.Holder> holders, int next, CompletableFuture<Boolean> result) {
        await(result, List.of("ENDED", String.valueOf(holders.get(next).fence())), hasEnded -> {
            if (hasEnded && next + 1 < holders.size()) {
                awaitEnds(holders, next + 1, result);
            } else {
                result.complete(hasEnded);
            }
        });
    }

    private static List<LockInfo.Holder> holders(Optional<LockInfo> info) {
        return info.map(LockInfo::holders).orElse(List.of());
    }

    private void await(CompletableFuture<?> result, List<String> condition, Consumer<Boolean> then) {
        Call call = new Call(session, Call.Kind.WAIT, key, until, ms -> {
            Words words = new Words(Words.Verb.AWAIT).add(key).add(ms);
            condition.forEach(words::add);
            return words;
        });
        ask(result, call, reply -> then.accept(reply.equals(1L)));
    }

    private void look(CompletableFuture<?> result, long count, Consumer<Optional<LockInfo>> then) {
        Call call = new Call(session, Call.Kind.LOOK, key, until,
                ms -> new Words(Words.Verb.INFO).add(key).option("COUNT", count));
        ask(result, call, reply -> {
            long most = reply == null ? 0 : Math.max((Long) field(reply, "holds"), (Long) field(reply, "waiters"));
            if (most > count) {
                look(result, most * 2, then);
            } else {
                then.accept(Optional.ofNullable(reply).map(LockInfo::of));
            }
        });
    }

    private void ask(CompletableFuture<?> result, Call call, Consumer<Object> then) {
        session.startFor(result, call, outcome -> {
            if (outcome instanceof RuntimeException error) {
                result.completeExceptionally(error);
            } else {
                then.accept(outcome);
            }
        });
    }
}
