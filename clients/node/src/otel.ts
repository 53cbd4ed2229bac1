/** Shows waits, holds, losses and guarded writes in OpenTelemetry. It needs `@opentelemetry/api`. */

import { metrics, SpanStatusCode, trace } from "@opentelemetry/api";
import type { Observer } from "./types.js";

/** The default buckets are for milliseconds. */
const BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800];

/** For `new Locks(client, { observer })`. Call it after the global providers are set. */
export function observer(): Observer {
  const [tracer, meter] = [trace.getTracer("leaselock"), metrics.getMeter("leaselock")];
  const histogram = (name: string) =>
    meter.createHistogram(`leaselock.${name}.duration`, { unit: "s", advice: { explicitBucketBoundaries: BUCKETS } });
  const durations = { wait: histogram("wait"), hold: histogram("hold"), execute: histogram("execute") };
  const losses = meter.createCounter("leaselock.losses");
  return (operation, keys) => {
    const span = tracer.startSpan(`leaselock.${operation}`, { attributes: { "leaselock.keys": keys.map(String) } });
    const start = performance.now();
    return (outcome) => {
      const labels = { "leaselock.outcome": outcome };
      if (operation === "loss") losses.add(1, labels);
      else durations[operation].record((performance.now() - start) / 1000, labels);
      if (operation === "loss" || outcome === "lost" || outcome === "error") {
        span.setStatus({ code: SpanStatusCode.ERROR, message: outcome });
      }
      span.setAttributes(labels).end();
    };
  };
}
