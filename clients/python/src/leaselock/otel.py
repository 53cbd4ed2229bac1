"""Shows waits, holds, losses and guarded writes in OpenTelemetry. It needs the extra `leaselock[otel]`.

locks = leaselock.Locks(client, observer=leaselock.otel.observer())
"""

import time
from collections.abc import Callable

from opentelemetry import metrics, trace

from ._driver.observing import Observer

# The default buckets are for milliseconds.
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)


def observer(
    tracer_provider: trace.TracerProvider | None = None, meter_provider: metrics.MeterProvider | None = None
) -> Observer:
    """It uses the global providers, unless it is given others."""
    tracer = trace.get_tracer("leaselock", tracer_provider=tracer_provider)
    meter = metrics.get_meter("leaselock", meter_provider=meter_provider)
    losses = meter.create_counter("leaselock.losses")
    durations = {
        name: meter.create_histogram(f"leaselock.{name}.duration", "s", explicit_bucket_boundaries_advisory=_BUCKETS)
        for name in ("wait", "hold", "execute")
    }

    def begin(operation: str, keys: tuple[bytes, ...]) -> Callable[[str], None]:
        names = [key.decode(errors="replace") for key in keys]
        span, start = (
            tracer.start_span(f"leaselock.{operation}", attributes={"leaselock.keys": names}),
            time.monotonic(),
        )

        def end(outcome: str) -> None:
            labels = {"leaselock.outcome": outcome}
            if operation == "loss":
                losses.add(1, labels)
            else:
                durations[operation].record(time.monotonic() - start, labels)
            if operation == "loss" or outcome in ("lost", "error"):
                span.set_status(trace.StatusCode.ERROR, outcome)
            span.set_attributes(labels)
            span.end()

        return end

    return begin
