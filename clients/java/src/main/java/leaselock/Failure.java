package leaselock;

import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisConnectionException;
import io.lettuce.core.RedisException;
import java.security.cert.CertificateException;
import java.time.Duration;
import java.util.List;
import java.util.Map;

/**
 * What came in place of a reply: the server's error, or a fault of the connection. It is no exception, since most
 * failures are retried and need no stack trace.
 *
 * @param code the first word of the server's error, or one of the constants
 * @param cause what Lettuce threw, if it could not connect
 */
record Failure(String code, String text, Throwable cause) {
    /** The connection has closed. The request may have run. */
    static final String BROKEN = "broken";
    /** There was no answer in time. The request may have run. */
    static final String SILENT = "silent";
    /** The request was not sent. */
    static final String UNREACHABLE = "unreachable";
    /** Connecting again would fail in the same way. */
    static final String REJECTED = "rejected";

    /** The module is older than this client. */
    static final String OUTDATED = "outdated";

    private record Meaning(boolean isTransient, boolean mayHaveRun, boolean findsPrimary) { }

    private static final Meaning ELSEWHERE = new Meaning(true, false, true);
    private static final Meaning CUT_SHORT = new Meaning(true, true, true);
    private static final Meaning LATER = new Meaning(true, false, false);
    private static final Meaning FINAL = new Meaning(false, false, false);
    /** docs/client-protocol.md has the same table. Of two rows that begin alike, the longer comes first. */
    private static final List<Map.Entry<String, Meaning>> TABLE = List.of(
            Map.entry("READONLY ", ELSEWHERE),
            Map.entry("UNBLOCKED ", CUT_SHORT),
            Map.entry("LOCKNOINBOX ", ELSEWHERE),
            Map.entry("NOREPLICAS ", ELSEWHERE),
            Map.entry("TRYAGAIN Multiple keys", ELSEWHERE),
            Map.entry("TRYAGAIN the locks are being restored", ELSEWHERE),
            Map.entry("TRYAGAIN ", CUT_SHORT),
            Map.entry("CLUSTERDOWN ", ELSEWHERE),
            Map.entry("MASTERDOWN ", ELSEWHERE),
            Map.entry("LOADING ", LATER),
            Map.entry("BUSY ", LATER),
            Map.entry("ERR max number of clients reached", LATER),
            Map.entry("LOCKUNSAFE this node was out of step", LATER),
            Map.entry("LOCKUNSAFE the journal was damaged", LATER),
            Map.entry("LOCKUNCONFIRMED ", new Meaning(false, true, false)));

    static Failure ofError(String text) {
        return new Failure(text.split(" ", 2)[0], text, null);
    }

    static Failure broken(String why) {
        return new Failure(BROKEN, why, null);
    }

    static Failure ofConnecting(Throwable error) {
        Throwable root = error;
        boolean isFinal = false;
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            root = cause;
            isFinal |= cause instanceof CertificateException
                    || cause instanceof RedisCommandExecutionException && !ofError(cause.getMessage()).isTransient();
        }
        return new Failure(isFinal ? REJECTED : UNREACHABLE, "cannot connect: " + root, error);
    }

    boolean is(String other) {
        return code.equals(other);
    }

    boolean leftNoAnswer() {
        return is(BROKEN) || is(SILENT);
    }

    boolean isTransient() {
        return meaning().isTransient;
    }

    boolean mayHaveRun() {
        return meaning().mayHaveRun;
    }

    boolean findsPrimary() {
        return meaning().findsPrimary;
    }

    private Meaning meaning() {
        if (leftNoAnswer() || is(UNREACHABLE)) {
            return leftNoAnswer() ? CUT_SHORT : ELSEWHERE;
        }
        return TABLE.stream().filter(row -> text.startsWith(row.getKey())).findFirst().map(Map.Entry::getValue)
                .orElse(FINAL);
    }

    RuntimeException toException() {
        return switch (code) {
            case "LOCKBUSY" -> busy(text.split("[ =]"));
            case "LOCKDEADLOCK" -> new LockDeadlockException(text);
            case "LOCKUNSAFE" -> new LockUnsafeException(text);
            case "LOCKLOST" -> new LockLostException(LockLostException.Reason.GONE);
            case BROKEN, SILENT, UNREACHABLE, REJECTED -> new RedisConnectionException(text, cause);
            case OUTDATED -> new ModuleNotLoadedException(text);
            case "MOVED", "ASK" -> new RedisCommandExecutionException(
                    text + ": the server is in a cluster, so use a RedisClusterClient");
            default -> text.startsWith("ERR unknown command 'LOCK.")
                    ? new ModuleNotLoadedException("the redis-lock module is not loaded on this server")
                    : new RedisCommandExecutionException(text);
        };
    }

    /** The words of "LOCKBUSY reason retry=MS waiters=N". */
    private static RedisException busy(String[] words) {
        return new LockBusyException(words[1], Duration.ofMillis(Long.parseLong(words[3])),
                Long.parseLong(words[5]));
    }
}
