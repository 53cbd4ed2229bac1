/** The driver of ../../conformance. Its argument names the library. */

import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Redis } from "ioredis";
import * as leaselock from "leaselock";
import { FakeLocks } from "leaselock/testing";
import { connect, type Connected, type Settings } from "./libraries.js";

interface Request extends Settings {
  id: number;
  op: string;
  client: string;
  hold: string;
  prefix?: string;
  keys: string[];
  key: string;
  command: [string, ...string[]];
  ttl?: number;
  wait?: number;
  min_hold?: number;
  max_hold?: number;
  keepalive?: boolean;
  inside?: string;
  timeout?: number;
  shared?: boolean;
  limit?: number;
  weight?: number;
  seats?: boolean;
  meta?: string;
  legacy?: boolean;
  reentrant?: boolean;
  after?: number;
  now?: boolean;
  token: string;
  fake?: string;
}

const library = process.argv[2] ?? "ioredis";
const clients = new Map<string, Connected & { locks: leaselock.Locks; fake?: FakeLocks }>();
const holds = new Map<string | undefined, leaselock.Hold>();
const fakes = new Map<string, FakeLocks>();
const waits = new Map<string, AbortController>();

const KINDS: Record<string, string> = {
  LockBusyError: "busy",
  LockLostError: "lost",
  LockDeadlockError: "deadlock",
  LockUnsafeError: "unsafe",
  ModuleNotLoadedError: "no_module",
  LockReleaseError: "release",
  LockClosedError: "closed",
  AbortError: "cancelled",
};

function get<K, V>(map: Map<K, V>, name: K): V {
  const value = map.get(name);
  if (!value) throw new Error(`${name} is unknown`);
  return value;
}

const OPS: Record<string, (request: Request) => unknown> = {
  async connect(request) {
    // The library's own prefix, in the library that has always had one.
    const own = library.startsWith("ioredis");
    const { client, disconnect } = await connect(library, {
      ...request,
      extra: own ? { keyPrefix: request.prefix } : {},
    });
    const onExecute = (name: string, ...args: leaselock.Key[]) => (client as Redis).call(name, ...args);
    if (request.fake && !fakes.has(request.fake)) fakes.set(request.fake, new FakeLocks({ onExecute }));
    const fake = fakes.get(request.fake ?? "");
    clients.set(request.client, {
      fake,
      locks: fake?.another() ?? new leaselock.Locks(client, own ? {} : { prefix: request.prefix }),
      client,
      disconnect,
    });
  },
  async acquire(request) {
    const { shared, limit, weight, seats, meta, legacy, reentrant } = request;
    const controller = new AbortController();
    waits.set(request.hold, controller);
    const hold = await get(clients, request.client).locks.acquire(request.keys, {
      ...{ shared, limit, weight, seats, meta, legacy, reentrant },
      ttlMs: request.ttl,
      waitMs: request.wait,
      minHoldMs: request.min_hold,
      maxHoldMs: request.max_hold,
      keepAlive: request.keepalive,
      inside: holds.get(request.inside),
      signal: controller.signal,
    });
    holds.set(request.hold, hold);
    waits.delete(request.hold);
    return { owner: hold.owner, fence: hold.fence, seats: hold.seats };
  },
  cancel: ({ hold }) => waits.get(hold)?.abort(),
  release: ({ hold, now }) =>
    get(holds, hold)
      .release({ now })
      .finally(() => holds.delete(hold)),
  forget: ({ hold }) => void waits.delete(hold),
  convert: async ({ hold, shared, limit, wait }) => ({
    fence: await get(holds, hold).convert({ shared, limit, waitMs: wait }),
  }),
  execute: async ({ hold, command }) => ({ reply: await get(holds, hold).execute(...command) }),
  check: ({ hold }) => get(holds, hold).verify(),
  async lost({ hold }) {
    const { signal } = get(holds, hold);
    if (!signal.aborted) await once(signal, "abort");
    return { reason: signal.reason.reason };
  },
  leader: async ({ client, key, after, wait }) =>
    (await get(clients, client).locks.leader(key, { after, waitMs: wait })) ?? { meta: null, fence: null },
  hand_over: async ({ hold }) => ({ token: await get(holds, hold).handOver() }),
  async take_over({ client, hold: name, token }) {
    const hold = await get(clients, client).locks.takeOver(token);
    holds.set(name, hold);
    return { owner: hold.owner, fence: hold.fence, seats: hold.seats };
  },
  async inspect({ client, key }) {
    const info = await get(clients, client).locks.info(key);
    const holders = info?.holders.map((it) => ({ ...it, limit: it.limit ?? null, ttl: it.ttlMs, age: it.ageMs }));
    return { info: info ? { holders, queue: info.waiters } : null };
  },
  wait_free: async ({ client, key, wait }) => ({
    free: await get(clients, client).locks.waitFree(key, { waitMs: wait }),
  }),
  lose: ({ client, key }) => get(clients, client).fake?.lose(key),
  use: async ({ client, key }) => void (await (get(clients, client).client as unknown as Redis).get(key)),
  async close({ client, timeout }) {
    const { locks, disconnect } = get(clients, client);
    return { complete: await locks.close({ timeoutMs: timeout }).finally(disconnect) };
  },
};

async function answer(request: Request): Promise<object> {
  try {
    return { ok: (await OPS[request.op]?.(request)) ?? {} };
  } catch (error) {
    const { name, message, reason } = error as leaselock.LockLostError;
    return { error: { kind: KINDS[name] ?? "other", reason, message } };
  }
}

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const request: Request = JSON.parse(line);
    console.log(JSON.stringify({ id: request.id, ...(await answer(request)) }));
  })
  .on("close", () => process.exit());
