/** Two workers that count under the lock, against two in Python. */

import { withLock } from "../with-lock.js";
import { connect, disconnectAll, settings, throughSentinel } from "./support.js";

const client = connect({ keyPrefix: settings.prefix, ...(settings.sentinelPort ? throughSentinel() : {}) });

async function contend(): Promise<void> {
  for (let round = 0; round < Number(settings.rounds); round++) {
    await withLock(client, "lock", { waitMs: 120_000 }, async ({ fence }) => {
      const count = Number(await client.get("count"));
      await client.rpush("turns", `node ${fence}`);
      await client.set("count", count + 1);
    });
  }
}

await client.blpop("start", 30);
await Promise.all([contend(), contend()]);
disconnectAll();
