/** Throwaway servers on loopback, and ways to watch them. */

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, describe, test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { Locks, type LocksOptions } from "leaselock";
import { connect, LIBRARIES, type Settings } from "./libraries.js";

export const HOST = "127.0.0.1";
export const FOR_EVER = { waitMs: Infinity };
export const NEWEST = ["ioredis", "redis"];
const PATIENCE_MS = 30_000;

export async function until<T>(condition: () => T | Promise<T>): Promise<NonNullable<T>> {
  const giveUpAt = performance.now() + PATIENCE_MS;
  for (;;) {
    const value = await condition();
    if (value) return value;
    assert(performance.now() < giveUpAt, `this never came true: ${condition}`);
    await sleep(5);
  }
}

export function block(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

export async function freePort(): Promise<number> {
  const listener = createServer().listen(0, HOST);
  await once(listener, "listening");
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), "close");
  return port;
}

interface Info {
  holds: number;
  waiters: number;
  holders: { owner: string; limit: number | null; state: string; age: number }[];
}

const stops: (() => void)[] = [];
after(() => stops.forEach((stop) => stop()));

export class Server {
  readonly admin: Redis<"resp3">;

  static async start(...config: string[]): Promise<Server> {
    const { REDIS_SERVER, REDIS_LOCK_MODULE } = process.env;
    assert(REDIS_SERVER && REDIS_LOCK_MODULE, "run these tests through clients/node/test");
    const cwd = mkdtempSync(join(tmpdir(), "leaselock-"));
    let log = "";
    for (let tries = 0; tries < 5; tries++) {
      const [port, bus] = [await freePort(), await freePort()];
      const own = ["--bind", HOST, "--port", `${port}`, "--cluster-port", `${bus}`, "--save", ""];
      const child = spawn(REDIS_SERVER, [...own, "--loadmodule", REDIS_LOCK_MODULE, ...config], { cwd });
      stops.push(() => (child.kill("SIGKILL"), rmSync(cwd, { recursive: true, force: true, maxRetries: 5 })));
      log = "";
      child.stdout.on("data", (text) => (log += text));
      await until(() => child.exitCode !== null || log.includes("eady to accept connections"));
      if (child.exitCode === null) return new Server(port, bus, child); // Or another process took a port first.
    }
    assert.fail(log);
  }

  /** Primaries with a share of the slots each, and then nodes with none. */
  static async startCluster(primaries: number, others = 0): Promise<Server[]> {
    const config = ["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0"];
    const nodes = await Promise.all(Array.from({ length: primaries + others }, () => Server.start(...config)));
    for (const [i, { admin }] of nodes.entries()) {
      const [first, next] = [i, i + 1].map((n) => Math.floor((n * 16384) / primaries));
      await admin.call("CLUSTER", "SET-CONFIG-EPOCH", i + 1);
      if (i < primaries) await admin.call("CLUSTER", "ADDSLOTSRANGE", first, next - 1);
      for (const { port, bus } of nodes.slice(0, i)) await admin.call("CLUSTER", "MEET", HOST, port, bus);
    }
    for (const { admin } of nodes) await until(async () => (await admin.cluster("INFO")).includes("cluster_state:ok"));
    return nodes;
  }

  constructor(
    readonly port: number,
    readonly bus: number,
    readonly process: ChildProcess,
  ) {
    this.admin = new Redis({ host: HOST, port, protocol: 3, replyMapping: "resp3", retryStrategy: null });
    this.admin.on("error", () => undefined);
    stops.push(() => this.admin.disconnect());
  }

  async info(key: string | Buffer): Promise<Info> {
    return ((await this.admin.call("LOCK.INFO", key)) as Info) ?? { holds: 0, waiters: 0, holders: [] };
  }

  async queued(key: string | Buffer, count = 1): Promise<void> {
    await until(async () => (await this.info(key)).waiters === count);
  }

  async count(section: string, name: string): Promise<number> {
    return Number(new RegExp(`${name}:\\D*(\\d+)`).exec(await this.admin.info(section))?.[1] ?? 0);
  }

  /** Takes the lock as somebody else, and gives its release. */
  async occupy(key: string, ...options: string[]): Promise<() => Promise<unknown>> {
    const [owner] = (await this.admin.call("LOCK.ACQUIRE", key, 600_000, ...options)) as string[];
    return () => this.admin.call("LOCK.RELEASE", key, owner);
  }

  /** A client and a Locks that last until the end of the test. */
  async connect(t: TestContext, library: string, settings: Partial<Settings> = {}, options: LocksOptions = {}) {
    const { client, disconnect } = await connect(library, { host: HOST, port: this.port, ...settings });
    const locks = new Locks(client, options);
    t.after(() => locks.close({ timeoutMs: 0 }).then(disconnect, disconnect));
    return { client, locks, disconnect };
  }
}

type Body = (context: { t: TestContext; library: string; server: Server; locks: Locks }) => Promise<void>;

/** One test for each library, each on a server of its own. */
export function testWith(libraries: string[], name: string, body: Body): void {
  assert(libraries.every((library) => LIBRARIES.includes(library)));
  describe(name, () => {
    for (const library of libraries) {
      test(library, { timeout: PATIENCE_MS * 3 }, async (t) => {
        const server = await Server.start();
        await body({ t, library, server, locks: (await server.connect(t, library)).locks });
      });
    }
  });
}
