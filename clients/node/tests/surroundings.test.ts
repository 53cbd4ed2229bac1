import assert from "node:assert/strict";
import { test } from "node:test";
import { metrics, trace } from "@opentelemetry/api";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { observer } from "leaselock/otel";
import { FakeLocks } from "leaselock/testing";

class Reader extends MetricReader {
  protected onForceFlush = async () => undefined;
  protected onShutdown = async () => undefined;
}

test("every operation shows in OpenTelemetry, and no metric has a key", async () => {
  const [spans, reader] = [new InMemorySpanExporter(), new Reader()];
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }));
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const locks = new FakeLocks({ observer: observer() });
  const work = locks.withLock("job", {}, async ({ execute }) => {
    await assert.rejects(locks.acquire("job"), { name: "LockBusyError" });
    await execute("PING");
    locks.lose("job");
    await execute("PING");
  });
  await assert.rejects(work, { name: "LockLostError" });
  assert.deepEqual(
    spans.getFinishedSpans().map(({ name, attributes }) => [name, ...Object.values(attributes)].join(" ")),
    ["wait job ok", "wait job busy", "execute job ok", "loss job gone", "hold job lost", "execute job lost"].map(
      (it) => `leaselock.${it}`,
    ),
  );
  const all = (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics;
  const labels = all.flatMap(({ dataPoints }) => dataPoints.map(({ attributes }) => Object.keys(attributes).join()));
  assert.deepEqual([all.length, labels], [4, Array(6).fill("leaselock.outcome")]);
});

test("a wrapped function takes its key from its arguments", async () => {
  const locks = new FakeLocks({ prefix: "shop:" });
  const holders = async (id: number) => [
    (await locks.info(`order:${id}`))?.holders.length,
    await locks.info("order:0"),
  ];
  assert.deepEqual(await locks.wrap((id: number) => `order:${id}`, {}, holders)(7), [1, undefined]);
  assert.equal(await locks.info("order:7"), undefined);
});
