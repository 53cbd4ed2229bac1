package leaselock;

import java.util.List;
import java.util.function.Consumer;

/** Hears of waits, holds, losses and guarded writes. {@link MicrometerObserver} is one. */
@FunctionalInterface
public interface LockObserver {
    /**
     * Hears that an operation begins. Neither this nor its result may block or throw.
     *
     * @param operation wait, hold, execute or loss
     * @return what to tell of its outcome
     */
    Consumer<String> begin(String operation, List<String> keys);
}
