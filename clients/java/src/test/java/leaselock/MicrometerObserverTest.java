package leaselock;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.observation.DefaultMeterObservationHandler;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.micrometer.observation.ObservationRegistry;
import java.util.List;
import org.junit.jupiter.api.Test;

/** Telemetry, on the fake. */
class MicrometerObserverTest {
    @Test
    void everyOperationHasATimerAndNoMetricHasAKey() throws InterruptedException {
        SimpleMeterRegistry meters = new SimpleMeterRegistry();
        ObservationRegistry registry = ObservationRegistry.create();
        registry.observationConfig().observationHandler(DefaultMeterObservationHandler.builder(meters).build());
        FakeLocks fake = new FakeLocks();
        try (Locks locks = fake.builder().observer(new MicrometerObserver(registry)).build()) {
            Hold hold = locks.on("secret").hold();
            assertThrows(LockBusyException.class, locks.on("secret")::acquire);
            hold.execute("INCR", "n");
            fake.lose("secret");
            assertThrows(LockLostException.class, () -> hold.execute("INCR", "n"));
            assertThrows(LockLostException.class, hold::close);
        }
        assertEquals(List.of(List.of("INCR", "n")), fake.writes());
        assertEquals(List.of("execute lost", "execute ok", "hold lost", "loss gone", "wait busy", "wait ok"),
                meters.getMeters().stream().filter(Timer.class::isInstance)
                        .map(it -> it.getId().getName().substring(10) + " " + it.getId().getTag("leaselock.outcome"))
                        .sorted().toList());
        assertFalse(meters.getMetersAsString().contains("secret"));
    }
}
