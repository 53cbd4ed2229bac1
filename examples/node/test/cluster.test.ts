import assert from "node:assert/strict";
import { after, test } from "node:test";
import { withLock } from "../with-lock.js";
import {
  connect,
  connectAdmin,
  disconnectAll,
  FOR_EVER,
  handOver,
  HOST,
  outlive,
  queued,
  settings,
  take,
  TTL_MS,
} from "./support.js";

const seed = connectAdmin();
const ranges = await seed.cluster("SLOTS");
const nodes = [...new Set(ranges.map((range) => range[2][1]))].map((port) => connectAdmin(port));

after(disconnectAll);

async function nodeOf(key: string): Promise<(typeof nodes)[number]> {
  const slot = await seed.cluster("KEYSLOT", key);
  const range = (await seed.cluster("SLOTS")).find(([first, last]) => first <= slot && slot <= last);
  const node = nodes.find(({ options }) => options.port === range?.[2][1]);
  assert(node);
  return node;
}

test("routes by the prefixed key, with no redirection", async () => {
  const client = connect({ keyPrefix: "js:" });
  const used = new Set();
  for (const node of nodes) await node.config("RESETSTAT");
  for (const name of "abcdef") {
    const node = await nodeOf(`js:${name}`);
    await handOver(client, name, () => queued(node, `js:${name}`));
    used.add(node);
  }
  assert.equal(used.size, 3);
  assert.equal(await withLock(client, ["{x}a", "{x}b"], {}, ({ execute }) => execute("EXISTS", "{x}a", "{x}b")), 2);
  for (const node of nodes) assert.doesNotMatch(await node.info("errorstats"), /MOVED/);
});

test("keys in different slots fail at once", async () => {
  await assert.rejects(take(connect(), ["a", "b"], FOR_EVER), /CROSSSLOT/);
});

test("a holder and a waiter follow a slot that moves", async () => {
  const key = `js:moving:${settings.protocol}`;
  const slot = await seed.cluster("KEYSLOT", key);
  const source = await nodeOf(key);
  const [target] = nodes.filter((node) => node !== source);
  const targetId = await target.cluster("MYID");
  const [fence, waiter] = await withLock(connect(), key, { ttlMs: TTL_MS }, async ({ fence }) => {
    const waiter = take(connect(), key, FOR_EVER);
    await queued(source, key);
    await target.cluster("SETSLOT", slot, "IMPORTING", await source.cluster("MYID"));
    await source.cluster("SETSLOT", slot, "MIGRATING", targetId);
    await source.call("MIGRATE", HOST, Number(target.options.port), key, 0, 30_000);
    for (const node of [target, ...nodes]) await node.cluster("SETSLOT", slot, "NODE", targetId);
    await queued(target, key);
    await outlive(target, key);
    return [fence, waiter] as const;
  });
  assert((await waiter) > fence);
});
