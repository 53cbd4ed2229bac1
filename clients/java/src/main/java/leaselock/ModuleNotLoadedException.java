package leaselock;

/** The server lacks the redis-lock module, or has one that is older than this client. */
public final class ModuleNotLoadedException extends LocksException {
    private static final long serialVersionUID = 1;

    ModuleNotLoadedException(String message) {
        super(message, null);
    }
}
