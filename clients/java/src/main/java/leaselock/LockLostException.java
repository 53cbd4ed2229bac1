package leaselock;

/** The hold may not have covered the work, which is not undone. */
public final class LockLostException extends LocksException {
    private static final long serialVersionUID = 1;

    /** Why a hold was lost. */
    public enum Reason {
        /** The server no longer has it. */
        GONE,
        /** It could not be renewed in time, or is near its maxHold. */
        EXPIRED,
        /** Its {@link Locks} was closed. */
        CLOSED,
        /** It has been handed over. */
        HANDED_OVER
    }

    private final Reason reason;

    LockLostException(Reason reason) {
        super("the lock is lost: " + switch (reason) {
            case GONE -> "the server no longer has this hold";
            case EXPIRED -> "its lease could not be renewed in time";
            case CLOSED -> "its Locks was closed";
            case HANDED_OVER -> "it has been handed over";
        }, null);
        this.reason = reason;
    }

    /** Why it was lost. */
    public Reason reason() {
        return reason;
    }
}
