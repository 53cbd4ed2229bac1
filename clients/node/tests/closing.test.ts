import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { promisify } from "node:util";
import { LockReleaseError, Locks } from "leaselock";
import { LIBRARIES } from "./libraries.js";
import { FOR_EVER, NEWEST, testWith, until } from "./support.js";

for (const [closes, libraries, outcome] of [
  ["client", LIBRARIES, "done,LockClosedError"],
  ["locks", NEWEST, "done,LockClosedError"],
] as const) {
  testWith([...libraries], `a TERM handler closes the ${closes} inside a hold`, async ({ library, server }) => {
    const release = await server.occupy("taken");
    const worker = promisify(execFile)("node", [`${__dirname}/worker.js`, library, `${server.port}`, closes], {
      timeout: 50_000, // Less than it takes an idle connection to close.
      killSignal: "SIGKILL",
    });
    await server.queued("taken");
    worker.child.kill("SIGTERM");
    assert.deepEqual(await worker, { stdout: `${outcome}\n`, stderr: "" });
    await release();
    assert.equal(await server.admin.dbsize(), 0);
  });
}

testWith(NEWEST, "closing the client closes the connections that copied it", async ({ t, library, server }) => {
  const { locks, disconnect } = await server.connect(t, library);
  await locks.withLock("job", {}, String);
  await until(async () => (await server.count("clients", "connected_clients")) === 4);
  disconnect();
  await until(async () => (await server.count("clients", "connected_clients")) === 2);
  await assert.rejects(locks.acquire("job", FOR_EVER), { name: "LockClosedError" });
});

testWith(["ioredis"], "closing one Locks leaves another on the same client alone", async ({ t, library, server }) => {
  const { client, locks } = await server.connect(t, library);
  const other = new Locks(client);
  const work = other.withLock("job", {}, ({ signal }) => once(signal, "abort"));
  await until(() => server.admin.exists("job"));
  const waiter = locks.acquire("job", FOR_EVER);
  await server.queued("job");
  await other[Symbol.asyncDispose]();
  await work;
  (await waiter).check();
});

testWith(["ioredis"], "a release that fails is reported", async ({ t, library, server }) => {
  const reported: Error[] = [];
  const { locks: custom } = await server.connect(t, library, {}, { onReleaseError: (error) => reported.push(error) });
  const { locks } = await server.connect(t, library);
  const warning = once(process, "warning");
  await server.admin.call("ACL", "SETUSER", "default", "-lock.release");
  assert.deepEqual(await Promise.all([custom.withLock("a", {}, () => 1), locks.withLock("b", {}, () => 2)]), [1, 2]);
  await assert.rejects(
    custom.withLock("c", {}, () => JSON.parse("{")),
    SyntaxError,
  );
  await assert.rejects(custom.acquire("a", { waitMs: 500 }), { name: "LockBusyError" });
  assert.deepEqual(
    reported.map(({ message }) => /"(\w)" failed, and is left to lapse.*NOPERM/.exec(message)?.[1]),
    ["a", "c", "a"],
  );
  assert((await warning)[0] instanceof LockReleaseError);
  await assert.rejects((await locks.acquire("d")).release(), LockReleaseError);
});
