package leaselock;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import java.util.List;
import java.util.function.Consumer;

/** Shows each operation as an observation, and so as a timer and a span. Only this class needs Micrometer. */
public record MicrometerObserver(ObservationRegistry registry) implements LockObserver {
    private static final String OUTCOME = "leaselock.outcome";

    @Override
    public Consumer<String> begin(String operation, List<String> keys) {
        // Some backends need the same labels at the start, for the timer of what is under way.
        Observation observation = Observation.createNotStarted("leaselock." + operation, registry)
                .lowCardinalityKeyValue(OUTCOME, "none")
                .highCardinalityKeyValue("leaselock.keys", String.join(",", keys)).start();
        return outcome -> observation.lowCardinalityKeyValue(OUTCOME, outcome).stop();
    }
}
