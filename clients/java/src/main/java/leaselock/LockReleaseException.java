package leaselock;

/** The server did not answer the release, which is retried until the hold would lapse. The work was not at risk. */
public final class LockReleaseException extends LocksException {
    private static final long serialVersionUID = 1;

    LockReleaseException(boolean isRetried, Throwable cause) {
        super("the release failed, and " + (isRetried ? "is being retried: " : "the hold is left to lapse: ")
                + cause.getMessage(), cause);
    }
}
