/** Looking at a lock, and waiting for a change in it, without joining its queue. */

import { type Command, fieldsOf } from "../protocol/terms.js";
import type { Holder, Key, Leader, LockInfo, Waiter } from "../types.js";
import type { Call } from "./call.js";

export async function readInfo(call: Call, key: Key): Promise<LockInfo | undefined> {
  for (let count = 100; ;) {
    const { holds, waiters, holders, queue } = fieldsOf(await call.send(["LOCK.INFO", key, "COUNT", count]));
    if (!holders) return undefined;
    const most = Math.max(Number(holds), Number(waiters));
    if (most <= count)
      return { holders: (holders as unknown[]).map(holderOf), waiters: (queue as unknown[]).map(waiterOf) };
    count = most * 2;
  }
}

export async function findLeader(call: Call, key: Key, after: number): Promise<Leader | undefined> {
  for (;;) {
    const leader = (await readInfo(call, key))?.holders.find(
      ({ fence, state }) => fence > after && state !== "minhold",
    );
    if (leader) return { meta: leader.meta, fence: leader.fence };
    if (call.leftMs() === 0) return undefined;
    await comesTrue(call, key, ["AFTER", after]);
  }
}

export async function waitFree(call: Call, key: Key): Promise<boolean> {
  const conditions = (await readInfo(call, key))?.holders.map(({ fence }) => ["ENDED", fence]) ?? [];
  // With nobody there, a plain wait sees out a grace, in which a hold that a failover has lost may still be running.
  for (const condition of conditions.length > 0 ? conditions : [[]]) {
    if (!(await comesTrue(call, key, condition))) return false;
  }
  return true;
}

async function comesTrue(call: Call, key: Key, condition: Command): Promise<boolean> {
  for (let mayTry = true; ; mayTry = false) {
    if (Number(await call.send((waitMs) => ["LOCK.AWAIT", key, waitMs, ...condition], mayTry)) === 1) return true;
    if (call.leftMs() === 0) return false;
  }
}

function partyOf({ owner, meta, limit, weight }: Record<string, unknown>): Omit<Waiter, "waitedMs"> {
  return { owner: String(owner), meta: String(meta), limit: limit ? Number(limit) : undefined, weight: Number(weight) };
}

function holderOf(reply: unknown): Holder {
  const it = fieldsOf(reply);
  return {
    ...partyOf(it),
    fence: Number(it.fence),
    seats: ((it.seats ?? []) as unknown[]).map(Number),
    ttlMs: Number(it.ttl),
    ageMs: Number(it.age),
    state: it.state as Holder["state"],
  };
}

function waiterOf(reply: unknown): Waiter {
  const it = fieldsOf(reply);
  return { ...partyOf(it), waitedMs: Number(it.waited) };
}
