/**
 * Locks for ioredis, on a server with the redis-lock module. Copy this file into your project.
 *
 *     await withLock(redis, "report", { ttlMs: 30_000, waitMs: 10_000 }, async ({ fence, signal }) => {
 *       await upload(report, { fence, signal });
 *     });
 */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Cluster, Command, type Redis, type RedisKey, type RedisValue } from "ioredis";

export type Client = Redis<"legacy" | "resp3"> | Cluster<"legacy" | "resp3">;

/** Apart from `waitMs` and `signal`, these are the arguments of LOCK.ACQUIRE. */
export interface LockOptions {
  /** Default 30,000. */
  ttlMs?: number;
  /** Default 0, which tries once. May be `Infinity`. */
  waitMs?: number;
  shared?: boolean;
  limit?: number;
  meta?: string;
  minHoldMs?: number;
  maxHoldMs?: number;
  /** Cancels the wait. It has no effect once the work has begun. */
  signal?: AbortSignal;
}

/** A granted lock, renewed in the background until the work ends. */
export interface Hold {
  readonly owner: string;
  /** Rises with every grant, and stays below 2^53. Pass it to any store that the lock guards. */
  readonly fence: number;
  /** Aborts with a LockLostError once the hold has ended, or has only a fifth of `ttlMs` left. */
  readonly signal: AbortSignal;
  /** Throws LockLostError if the work must stop. Unlike `signal`, it is right even in code that never yields. */
  readonly check: () => void;
  /** Runs a Redis command only if the first key is held at that instant. Gives the raw reply. */
  readonly execute: (name: string, ...args: RedisValue[]) => Promise<unknown>;
}

/** Others held the lock for the whole wait. */
export class LockBusyError extends Error {
  override name = "LockBusyError";
}

/** The hold has ended, or may have, while the work was under way. */
export class LockLostError extends Error {
  override name = "LockLostError";
}

const RENEW_AFTER = 1 / 3; // of the ttl
const NOTICE = 1 / 5; // of the ttl: how long before the lease can end the holder is told to stop
const LONGEST_WAIT_MS = 2000; // for one request; the server keeps an owner's place between requests
const READ_TIMEOUT_MS = 5000; // for a client that has none
const RETRY_PAUSE_MS = 100;
const RELEASE_PATIENCE_MS = 2000;
/** Replies that a restart, a failover or a slot's move explains. */
const TRANSIENT = /^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY|LOADING|UNBLOCKED|NOREPLICAS) /;

/**
 * Holds one key, or all of several, while `work` runs, and gives its result.
 *
 * Rejects with LockBusyError if there is no grant within `waitMs`, and with LockLostError after work that the hold
 * may not have covered.
 */
export async function withLock<T>(
  client: Client,
  keys: RedisKey | readonly RedisKey[],
  options: LockOptions,
  work: (hold: Hold) => T | Promise<T>,
): Promise<T> {
  const { ttlMs = 30_000, waitMs = 0, signal } = options;
  if (!(waitMs >= 0)) throw new RangeError(`waitMs must be 0 or more, not ${waitMs}`);
  const attempt = new Attempt(client, [keys].flat(), ttlMs, signal);
  const grant = await attempt.acquire(waitMs, acquireArguments(options)).catch(async (error: unknown) => {
    // There may be a grant whose reply never came, or a place in the queue. A refused try leaves neither.
    if (waitMs > 0 || !(error instanceof LockBusyError)) await attempt.release();
    throw error;
  });
  const hold = new RenewedHold(attempt, grant);
  let result: T;
  try {
    hold.check();
    result = await work(hold);
  } catch (error) {
    await hold.end();
    // Node's own functions wrap an abort's reason.
    throw error instanceof Error && error.name === "AbortError" && error.cause instanceof LockLostError
      ? error.cause
      : error;
  }
  const loss = await hold.end();
  if (loss) throw loss;
  return result;
}

function acquireArguments({ shared, limit, meta, minHoldMs, maxHoldMs }: LockOptions): RedisValue[] {
  const named = Object.entries({ LIMIT: limit, META: meta, MINHOLD: minHoldMs, MAXHOLD: maxHoldMs });
  return [...named.flatMap(([name, value]) => (value === undefined ? [] : [name, value])), ...(shared ? ["SHARED"] : [])];
}

interface Grant {
  fence: number;
  /** The `performance.now()` until which the hold is sure to last. */
  deadline: number;
}

/** ioredis finds no keys in a command that it does not know, and would send it to any node of a cluster. */
class LockCommand extends Command {
  readonly #keys: Buffer[];

  constructor(name: string, keys: Buffer[], args: RedisValue[]) {
    super(name, [...(keys.length > 1 ? [keys.length] : []), ...keys, ...args], { replyEncoding: "utf8" });
    this.#keys = keys;
  }

  override getKeys(): Buffer[] {
    return this.#keys;
  }
}

/** One owner's commands on its keys. */
class Attempt {
  readonly owner = randomUUID();
  readonly ttlMs: number;
  readonly #client: Client;
  readonly #keys: Buffer[];
  readonly #signal: AbortSignal | undefined;
  readonly #readTimeoutMs: number;

  constructor(client: Client, names: RedisKey[], ttlMs: number, signal: AbortSignal | undefined) {
    if (names.length === 0) throw new RangeError("keys must name at least one lock");
    // Nor does ioredis apply `keyPrefix` to such a command.
    const prefix = Buffer.from(client.options.keyPrefix ?? "");
    const keys = names.map((name) => Buffer.concat([prefix, Buffer.from(name)]));
    this.#keys = [...new Map(keys.map((key) => [key.toString("hex"), key])).values()];
    const settings = isCluster(client) ? client.options.redisOptions : client.options;
    this.#readTimeoutMs = Math.min(settings?.commandTimeout ?? READ_TIMEOUT_MS, settings?.socketTimeout ?? Infinity);
    this.#client = client;
    this.#signal = signal;
    this.ttlMs = ttlMs;
  }

  async acquire(waitMs: number, options: RedisValue[]): Promise<Grant> {
    const request = [this.ttlMs, "OWNER", this.owner, ...options];
    const giveUpAt = performance.now() + waitMs;
    for (;;) {
      try {
        this.#signal?.throwIfAborted();
        // Only a try on the caller's client counts, as that client knows the database and follows the cluster.
        // After a grant in the queue it is a resend, which returns the same hold.
        const grant = await this.#try(request);
        if (grant) return grant;
        if (performance.now() >= giveUpAt) throw new LockBusyError(`lock ${this.toString()} is busy`);
        await this.#queue(request, giveUpAt);
      } catch (error) {
        if (this.#signal?.aborted || !this.#isTransient(error) || performance.now() >= giveUpAt) throw error;
        await sleep(RETRY_PAUSE_MS);
      }
    }
  }

  async #try(request: RedisValue[]): Promise<Grant | undefined> {
    for (let last = false; ; last = true) {
      const sentAt = performance.now();
      const reply = await within(this.#readTimeoutMs, this.#send(this.#command("ACQUIRE", request)), this.#signal);
      if (!Array.isArray(reply)) return undefined;
      // A slow reply, as after a reconnection, vouches for little of the lease: ask once more.
      if (last || performance.now() - sentAt < this.ttlMs * RENEW_AFTER) {
        return { fence: Number(reply[1]), deadline: sentAt + Number(reply[2]) };
      }
    }
  }

  /** Blocks until the lock is granted or the time is up. */
  async #queue(request: RedisValue[], giveUpAt: number): Promise<void> {
    const connection = this.#ownConnection();
    const longestMs = Math.min(LONGEST_WAIT_MS, this.#readTimeoutMs / 2);
    // The command that fails reports the error.
    connection.on("error", () => undefined);
    try {
      for (let leftMs; (leftMs = giveUpAt - performance.now()) > 0; ) {
        const command = this.#command("ACQUIRE", [...request, "WAIT", Math.ceil(Math.min(leftMs, longestMs))]);
        if ((await within(this.#readTimeoutMs, this.#send(command, connection), this.#signal)) !== null) return;
      }
    } finally {
      connection.disconnect();
    }
  }

  /** A blocked command would stall everything else on the caller's connection, renewals and releases too. */
  #ownConnection(): Client {
    const client = this.#client;
    const settings = { lazyConnect: true, enableOfflineQueue: true, enableReadyCheck: false, retryStrategy: null };
    if (!isCluster(client)) return client.duplicate({ ...settings, db: client.condition?.select ?? client.options.db });
    const address = client.slots[this.#command("ACQUIRE", []).getSlot()]?.[0];
    const node = client.nodes().find(({ options }) => `${options.host}:${options.port}` === address);
    if (!node) throw new Error(`no known node serves lock ${this.toString()}`);
    return node.duplicate(settings);
  }

  #isTransient(error: unknown): boolean {
    if (!(error instanceof Error) || error instanceof LockBusyError) return false;
    return error.name === "ReplyError" ? TRANSIENT.test(error.message) : this.#client.status !== "end";
  }

  /** Gives the milliseconds that the hold is now sure to last: 0 if it has ended. */
  async renew(): Promise<number> {
    const ask = async (command: Command) => Number(await within(this.#readTimeoutMs, this.#send(command)));
    if (await ask(this.#command("RENEW", [this.owner, this.ttlMs]))) return this.ttlMs;
    // A hold that is draining, or near its maxHoldMs, keeps the time that it was promised.
    const checks = this.#keys.map((key) => ask(new LockCommand("LOCK.CHECK", [key], [this.owner])));
    return Math.min(...(await Promise.all(checks)));
  }

  execute(name: string, args: RedisValue[]): Promise<unknown> {
    const prefixed = new Command(name, args, { keyPrefix: this.#client.options.keyPrefix }).args as RedisValue[];
    return this.#send(new LockCommand("LOCK.EXEC", this.#keys.slice(0, 1), [this.owner, name, ...prefixed]));
  }

  /** Whether every key was still held, or undefined if the server did not say. Also leaves the queue. */
  async release(): Promise<boolean | undefined> {
    try {
      const count = await within(RELEASE_PATIENCE_MS, this.#send(this.#command("RELEASE", [this.owner])));
      return Number(count) === this.#keys.length;
    } catch {
      return undefined; // Any hold is left to lapse.
    }
  }

  #command(verb: string, args: RedisValue[]): Command {
    return new LockCommand(`LOCK.${this.#keys.length > 1 ? "M" : ""}${verb}`, this.#keys, args);
  }

  #send(command: Command, connection = this.#client): Promise<unknown> {
    connection.sendCommand(command);
    return command.promise;
  }

  toString(): string {
    return this.#keys.map((key) => JSON.stringify(key.toString())).join(", ");
  }
}

class RenewedHold implements Hold {
  readonly owner: string;
  readonly fence: number;
  readonly #lost = new AbortController();
  readonly signal = this.#lost.signal;
  readonly #attempt: Attempt;
  #deadline = 0;
  #over = false;
  #renewalError: unknown;
  // Two timers, because a renewal can hang for longer than the lease.
  #renewalTimer: NodeJS.Timeout | undefined;
  #noticeTimer: NodeJS.Timeout | undefined;

  constructor(attempt: Attempt, { fence, deadline }: Grant) {
    this.owner = attempt.owner;
    this.fence = fence;
    this.#attempt = attempt;
    this.#extendTo(deadline);
  }

  readonly check = (): void => {
    if (this.#untilNoticeMs() <= 0) this.#lose("its lease is running out");
    this.signal.throwIfAborted();
  };

  readonly execute = async (name: string, ...args: RedisValue[]): Promise<unknown> => {
    try {
      return await this.#attempt.execute(name, args);
    } catch (error) {
      if (!(error instanceof Error && error.message.startsWith("LOCKLOST"))) throw error;
      this.#lose("the server no longer has the hold");
      throw this.#error("the server no longer has the hold");
    }
  };

  /** Stops renewing and releases. Gives the error if the hold may not have covered the work. */
  async end(): Promise<LockLostError | undefined> {
    this.#stop();
    const inTime = performance.now() < this.#deadline;
    const covered = (await this.#attempt.release()) ?? inTime;
    if (this.signal.aborted) return this.signal.reason as LockLostError;
    return covered ? undefined : this.#error("it ended before its release");
  }

  #untilNoticeMs(): number {
    return this.#deadline - this.#attempt.ttlMs * NOTICE - performance.now();
  }

  #extendTo(deadline: number): void {
    if (this.#over) return;
    this.#deadline = deadline;
    clearTimeout(this.#noticeTimer);
    this.#noticeTimer = setTimeout(() => this.#lose("its lease is running out"), Math.max(0, this.#untilNoticeMs()));
    this.#renewIn(this.#attempt.ttlMs * RENEW_AFTER);
  }

  #renewIn(ms: number): void {
    if (!this.#over) this.#renewalTimer = setTimeout(() => void this.#renew(), ms);
  }

  async #renew(): Promise<void> {
    const sentAt = performance.now();
    try {
      const validMs = await this.#attempt.renew();
      this.#renewalError = undefined;
      if (validMs === 0) this.#lose("the server no longer has the hold");
      else this.#extendTo(sentAt + validMs);
    } catch (error) {
      this.#renewalError = error;
      this.#renewIn(Math.min(RETRY_PAUSE_MS, this.#attempt.ttlMs * RENEW_AFTER));
    }
  }

  #lose(reason: string): void {
    if (this.#over) return;
    this.#stop();
    this.#lost.abort(this.#error(reason));
  }

  #stop(): void {
    this.#over = true;
    clearTimeout(this.#renewalTimer);
    clearTimeout(this.#noticeTimer);
  }

  #error(reason: string): LockLostError {
    return new LockLostError(`lock ${this.#attempt.toString()} is lost: ${reason}`, { cause: this.#renewalError });
  }
}

function isCluster(client: Client): client is Cluster<"legacy" | "resp3"> {
  return client.isCluster;
}

/** By default ioredis waits for ever on a server that hangs. */
async function within<T>(ms: number, reply: Promise<T>, signal?: AbortSignal): Promise<T> {
  let fail: (reason: unknown) => void;
  const failure = new Promise<never>((_resolve, reject) => (fail = reject));
  const timer = setTimeout(() => fail(new Error(`Redis did not answer within ${ms} ms`)), ms);
  const abort = () => fail(signal?.reason);
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    return await Promise.race([reply, failure]);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}
