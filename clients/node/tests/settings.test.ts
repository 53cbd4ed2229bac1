import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { Redis } from "ioredis";
import { LockConnectionError, Locks } from "leaselock";
import { createClient, RESP_TYPES } from "redis";
import { LIBRARIES } from "./libraries.js";
import { FOR_EVER, freePort, HOST, NEWEST, Server, testWith, until } from "./support.js";

const IOREDIS = LIBRARIES.filter((library) => library.startsWith("ioredis"));

testWith([...IOREDIS, "redis"], "keyPrefix, then prefix, then any bytes", async ({ t, library, server }) => {
  const extra = { keyPrefix: "app:", enableAutoPipelining: true, enableOfflineQueue: false };
  const { locks } = await server.connect(t, library, { extra }, { prefix: "locks:" });
  await locks.withLock(Buffer.from("\xff\r\n", "latin1"), {}, async ({ execute }) => {
    assert.equal((await server.info(Buffer.from("app:locks:\xff\r\n", "latin1"))).holds, 1);
    await execute("MSET", "a", 1, "b", Buffer.from("2"));
  });
  const keys = library === "redis" ? ["a", "b"] : ["app:a", "app:b"];
  assert.deepEqual(await server.admin.mget(keys), ["1", "2"]);
});

testWith(IOREDIS, "a hold stays in the database that was selected when it began", async ({ t, library, server }) => {
  const { client, locks } = await server.connect(t, library);
  await locks.withLock("job", {}, async () => {
    await (client as Redis).select(3);
    await locks.withLock("job", {}, async () => assert.match(await server.admin.info("keyspace"), /db0:.*\s+db3:/));
  });
  assert.doesNotMatch(await server.admin.info("keyspace"), /db/);
});

testWith(["redis", "redis-oldest"], "a URL, and a type mapping", async ({ t, library, server }) => {
  await server.admin.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all");
  const extra = {
    url: `redis://app:secret@${HOST}:${server.port}/2`,
    socket: undefined,
    commandOptions: { typeMapping: { [RESP_TYPES.BLOB_STRING]: Buffer, [RESP_TYPES.SIMPLE_STRING]: Buffer } },
  };
  const { locks } = await server.connect(t, library, { extra });
  await server.admin.select(2);
  const release = await server.occupy("job");
  const waiter = locks.acquire("job", FOR_EVER);
  await server.queued("job");
  await release();
  await waiter;
  assert.match(JSON.stringify(await server.info("job")), /"user":"app"/);
});

testWith(LIBRARIES, "a password that has become wrong is final", async ({ t, library, server }) => {
  await server.admin.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all");
  const { client, locks } = await server.connect(t, library, { username: "app", password: "secret" });
  await (client as Redis).ping();
  await server.admin.call("ACL", "SETUSER", "app", "resetpass", ">other");
  await assert.rejects(locks.acquire("job", FOR_EVER), /WRONGPASS/);
});

testWith(["ioredis"], "a certificate that is not trusted is final", async ({ t }) => {
  const [cwd, port] = [mkdtempSync(`${tmpdir()}/leaselock-`), await freePort()];
  t.after(() => rmSync(cwd, { recursive: true }));
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=x -keyout key -out cert";
  execFileSync("openssl", request.split(" "), { cwd, stdio: "pipe" });
  const files = ["--tls-cert-file", `${cwd}/cert`, "--tls-key-file", `${cwd}/key`];
  await Server.start("--tls-port", `${port}`, "--tls-auth-clients", "no", ...files);
  const client = new Redis({ host: HOST, port, tls: {}, lazyConnect: true });
  await assert.rejects(new Locks(client).acquire("job", FOR_EVER), /self-signed/);
});

testWith(["redis"], "a node-redis client must be connected", async ({ server }) => {
  const locks = new Locks(createClient({ socket: { host: HOST, port: server.port } }));
  await assert.rejects(locks.acquire("job", FOR_EVER), /client is closed/);
});

testWith(NEWEST, "maxclients is waited out, and does not stop a release", async ({ server, locks }) => {
  await until(async () => (await server.count("clients", "connected_clients")) === 2);
  await server.admin.config("SET", "maxclients", 2);
  const waiter = locks.acquire("job", FOR_EVER);
  await until(async () => (await server.count("stats", "rejected_connections")) >= 3);
  await server.admin.config("SET", "maxclients", 3);
  await (await waiter).release();
});

testWith(NEWEST, "a grant that comes long after its timeout is released", async ({ t, library, server }) => {
  const extra = { commandTimeout: 500, commandOptions: { timeout: 500 } };
  const { locks } = await server.connect(t, library, { extra }, { onReleaseError: () => undefined });
  await locks.withLock("first", FOR_EVER, String);
  await server.admin.config("RESETSTAT");
  server.process.kill("SIGSTOP");
  await assert.rejects(locks.acquire("job", { ttlMs: 600_000 }), LockConnectionError);
  server.process.kill("SIGCONT");
  await until(() => server.count("commandstats", "cmdstat_lock.acquire"));
  await until(async () => (await server.admin.dbsize()) === 0);
});

testWith(NEWEST, "a release does not wait behind a grant that replicas must confirm", async ({ server, locks }) => {
  await server.admin.config("SET", "repl-diskless-sync-delay", 0);
  const replica = await Server.start("--replicaof", HOST, `${server.port}`);
  await server.admin.call("CONFIG", "SET", "lock.confirm-timeout", 60_000, "lock.confirm-replicas", 1);
  const hold = await locks.acquire("held", FOR_EVER);
  replica.process.kill("SIGSTOP");
  const unconfirmed = locks.acquire("job", FOR_EVER);
  await until(() => server.admin.exists("job"));
  await hold.release();
  replica.process.kill("SIGCONT");
  await unconfirmed;
});

testWith(["ioredis"], "a misspelt option is an error, and takes nothing", async ({ t, library, server }) => {
  const { client, locks } = await server.connect(t, library);
  const misspelt = (options: object) => options as never;
  assert.throws(() => new Locks(client, misspelt({ keyPrefix: "a" })), /keyPrefix/);
  await assert.rejects(locks.acquire("job", misspelt({ ttl: 5 })), /ttl/);
  await assert.rejects(locks.withLock("job", misspelt({ keepalive: true }), String), /keepalive/);
  await assert.rejects(locks.leader("job", misspelt({ wait: 5 })), /wait/);
  await assert.rejects(locks.close(misspelt({ timeout: 5 })), /timeout/);
  assert.equal(await server.admin.dbsize(), 0);
  await locks.withLock("job", {}, (hold) => assert.rejects(hold.convert(misspelt({ share: true })), /share/));
});

testWith(["redis", "redis-oldest"], "views of one client share its connections", async ({ t, library, server }) => {
  const { client } = await server.connect(t, library);
  const before = await server.count("stats", "total_connections_received");
  for (let i = 0; i < 50; i++) {
    const view = (client as ReturnType<typeof createClient>).withCommandOptions({ asap: true });
    await new Locks(view).withLock("job", {}, String);
  }
  assert((await server.count("stats", "total_connections_received")) - before <= 5);
});

testWith(["redis"], "streaming credentials are followed, and no link leaks them", async ({ t, library, server }) => {
  await server.admin.call("ACL", "SETUSER", "app", "on", ">first", "~*", "+@all");
  let [subscriptions, password] = [0, "first"];
  const subscribe = async () => (subscriptions++, [{ username: "app", password }, { dispose: () => subscriptions-- }]);
  const credentialsProvider = { type: "streaming-credentials-provider", subscribe, onReAuthenticationError: String };
  const { locks } = await server.connect(t, library, { extra: { credentialsProvider } });
  for (let i = 0; i < 10; i++) {
    password = `token-${i}`;
    await server.admin.call("ACL", "SETUSER", "app", "resetpass", `>${password}`);
    await server.admin.call("CLIENT", "KILL", "USER", "app");
    await locks.withLock("job", FOR_EVER, String);
  }
  // The user's own client has one for each of its connections, and node-redis keeps those of the dead ones.
  const withLinks = subscriptions;
  await locks.close();
  await until(() => subscriptions < withLinks);
  assert(withLinks - subscriptions <= 5 && subscriptions <= 11, `${withLinks}, then ${subscriptions}`);
});
