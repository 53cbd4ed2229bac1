// Takes turns on one of Node's locks. ../README.md has the protocol.

import { createInterface } from "node:readline";
import { setImmediate as nextTurn } from "node:timers/promises";

import { Redis } from "ioredis";
import { Locks } from "leaselock";
import Redlock from "redlock";

type WithLock = (key: string, work: () => Promise<void>) => Promise<void>;

const TTL_MS = 30_000;
const [name, port] = process.argv.slice(2);
const client = new Redis(Number(port), "127.0.0.1");

function choose(): WithLock {
  if (name === "withLock") {
    const locks = new Locks(client);
    return (key, work) => locks.withLock(key, { ttlMs: TTL_MS, waitMs: Infinity }, work);
  }
  if (name !== "redlock") throw new Error(`there is no lock named ${name}`);
  // By default it gives up after ten tries.
  const redlock = new Redlock([client], { retryCount: -1 });
  return (key, work) => redlock.using([key], TTL_MS, work);
}

const withLock = choose();
for await (const line of createInterface({ input: process.stdin })) {
  const [ms, ...keys] = line.split(" ");
  const [holds, start] = [[] as number[], performance.now()];
  const now = (): number => (performance.now() - start) * 1e3;
  const takeTurns = async (key: string, task: number): Promise<void> => {
    for (let asked = now(); asked < Number(ms) * 1e3; asked = now()) {
      await withLock(key, async () => {
        const entered = now();
        if (keys.length > 1) await nextTurn();
        holds.push(task, asked, entered, now());
      });
    }
  };
  await Promise.all(keys.map(takeTurns));
  console.log(holds.join(" "));
}
process.exit();
