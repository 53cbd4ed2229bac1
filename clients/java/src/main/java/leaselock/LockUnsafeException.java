package leaselock;

/** The server cannot use its journal, or cannot confirm this lock. */
public final class LockUnsafeException extends LocksException {
    private static final long serialVersionUID = 1;

    LockUnsafeException(String message) {
        super(message, null);
    }
}
