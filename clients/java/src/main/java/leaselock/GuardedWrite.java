package leaselock;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import leaselock.LockLostException.Reason;

/** One LOCK.EXEC. */
record GuardedWrite(Grant grant, List<byte[]> command) {
    private static final long LONGEST_WAIT = 30 * Time.SECOND;

    static GuardedWrite of(Grant grant, Object[] command) {
        // The server would take these two names for options of LOCK.EXEC itself.
        if (command.length == 0 || new String(bytes(command[0]), UTF_8).matches("(?i)RELEASE|FENCE")) {
            throw new IllegalArgumentException("a guarded write begins with the name of a Redis command");
        }
        return new GuardedWrite(grant, Arrays.stream(command).map(GuardedWrite::bytes).toList());
    }

    void start(CompletableFuture<Object> result) {
        if (grant.lease.isOver()) {
            Reason told = grant.lease.told;
            result.completeExceptionally(new LockLostException(told == null ? Reason.GONE : told));
            return;
        }
        long wait = Math.min(Math.max(Time.left(grant.lease.noticeAt), Time.SHORT_WAIT), LONGEST_WAIT);
        long fence = grant.knownFence;
        Call call = new Call(grant.session, Call.Kind.WRITE, grant.terms.key(), Time.in(wait), ms -> words(fence));
        call.start(outcome -> {
            if (outcome instanceof LockLostException) {
                if (!grant.isOutdated(fence)) {
                    grant.lose();
                }
                start(result);
            } else if (outcome instanceof RuntimeException error) {
                result.completeExceptionally(error);
            } else {
                result.complete(outcome);
            }
        });
    }

    private Words words(long fence) {
        Words words = new Words(Words.Verb.EXEC).add(grant.terms.key()).add(grant.claim.owner).option("FENCE", fence);
        command.forEach(words::add);
        return words;
    }

    private static byte[] bytes(Object word) {
        if (word instanceof byte[] bytes) {
            return bytes.clone();
        }
        if (word instanceof CharSequence || word instanceof Number) {
            return word.toString().getBytes(UTF_8);
        }
        throw new IllegalArgumentException("a command is made of strings, numbers and byte arrays, not of "
                + (word == null ? null : word.getClass().getName()));
    }
}
