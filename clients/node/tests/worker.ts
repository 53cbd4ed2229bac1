/** A program that is sent SIGTERM inside a hold, and must then exit by itself. */

import { once } from "node:events";
import { Locks } from "leaselock";
import { connect } from "./libraries.js";

async function main([library, port, closes]: string[]) {
  const { client, disconnect } = await connect(library, { host: "127.0.0.1", port: Number(port) });
  const locks = new Locks(client);
  const stopped = once(process, "SIGTERM").then(async () => {
    if (closes === "locks" && !(await locks.close())) throw new Error("the hold did not end");
    disconnect();
  });
  const outcomes = await Promise.allSettled([
    locks.withLock("job", { ttlMs: 600_000 }, ({ signal }) => Promise.race([stopped, once(signal, "abort")])),
    locks.acquire("taken", { waitMs: Infinity }),
  ]);
  console.log(outcomes.map((outcome) => (outcome.status === "fulfilled" ? "done" : outcome.reason.name)).join());
}

void main(process.argv.slice(2));
