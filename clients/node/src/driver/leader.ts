import { fieldsOf } from "../protocol/terms.js";
import type { Key, Leader } from "../types.js";
import type { Call } from "./call.js";

export async function findLeader(call: Call, key: Key, after: number): Promise<Leader | undefined> {
  for (let count = 100; ;) {
    const { holds = 0, holders = [] } = fieldsOf(await call.send(["LOCK.INFO", key, "COUNT", count]));
    const leader = (holders as unknown[])
      .map(fieldsOf)
      .find(({ fence, state }) => Number(fence) > after && state !== "minhold");
    if (leader) return { meta: String(leader.meta), fence: Number(leader.fence) };
    if (Number(holds) > count) count = Number(holds);
    else if (call.leftMs() === 0) return undefined;
    else await call.send((waitMs) => ["LOCK.AWAIT", key, waitMs, "AFTER", after]);
  }
}
