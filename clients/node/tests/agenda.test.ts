import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as turn } from "node:timers/promises";
import { agenda, now } from "../dist/driver/time.js";

test("a crowd of reviews is spread over turns, and all are made even if each turn is slow", async () => {
  let reviews = 0;
  const at = now();
  for (let made = 0; made < 1000; made++) agenda.plan({ bucket: undefined, review: () => void reviews++ }, at, at);
  while (reviews === 0) await turn();
  // This machine may itself have been too slow for any spreading.
  assert.ok(reviews < 1000 || now() - at > 100);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150);
  await turn();
  await turn();
  assert.equal(reviews, 1000);
});
