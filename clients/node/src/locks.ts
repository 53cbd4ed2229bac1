import { onAbort } from "./driver/abort.js";
import { Call } from "./driver/call.js";
import { Claim, type Ledger, SHORT_WAIT_MS } from "./driver/claim.js";
import { Grant } from "./driver/grant.js";
import { Hub } from "./driver/hub.js";
import { findLeader, readInfo, waitFree } from "./driver/looking.js";
import { observed } from "./driver/observing.js";
import { takeOver } from "./driver/passing.js";
import { blocks, Entry, outerGrants, outerOwners } from "./entry.js";
import { LockClosedError, LockLostError } from "./errors.js";
import { checkOptions, keysOf, limitOf, OPTIONS } from "./protocol/terms.js";
import { readToken } from "./protocol/token.js";
import type {
  Client,
  CloseOptions,
  Hold,
  Key,
  Keys,
  Leader,
  LeaderOptions,
  LockInfo,
  LockOptions,
  LocksOptions,
  WaitOptions,
} from "./types.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Takes locks with a client's settings, on connections of its own. */
export class Locks implements AsyncDisposable {
  readonly #client: Client;
  readonly #prefix: string;
  readonly #ledger: Ledger;
  readonly #waits = new Set<Call>();
  #isClosed = false;

  constructor(client: Client, options: LocksOptions = {}) {
    checkOptions(options, OPTIONS.locks);
    Hub.of(client); // It refuses what is no client.
    this.#client = client;
    this.#prefix = options.prefix ?? "";
    this.#ledger = {
      claims: new Set(),
      observer: options.observer,
      report: options.onReleaseError ?? ((error) => process.emitWarning(error)),
    };
  }

  /**
   * Holds the keys while `work` runs, and gives its result.
   *
   * Rejects with LockBusyError if there is no grant within `waitMs`, and with LockLostError after work that the hold
   * may not have covered.
   */
  async withLock<T>(keys: Keys, options: LockOptions, work: (hold: Hold) => T | Promise<T>): Promise<T> {
    if (typeof work !== "function") throw new TypeError("withLock takes keys, options, and then a function");
    // Its body would run only after the release.
    if (/GeneratorFunction/.test(Object.prototype.toString.call(work)))
      throw new TypeError("work must not be a generator");
    const entry = await this.#enter(keys, options);
    let result: T;
    try {
      result = await blocks.run(entry, () => work(entry));
    } catch (error) {
      await Entry.finish(entry);
      // Node's own functions wrap an abort's reason.
      const { name, cause } = Object(error) as Partial<Error>;
      throw name === "AbortError" && cause instanceof LockLostError ? cause : error;
    }
    await entry[Symbol.asyncDispose]();
    return result;
  }

  /** Gives a hold for `await using`, or for work that is not one block. */
  acquire(keys: Keys, options: LockOptions = {}): Promise<Hold> {
    return this.#enter(keys, options);
  }

  /** Gives the holder whose fence is above `after`, or undefined if there is none within `waitMs`. */
  async leader(key: Key, options: LeaderOptions = {}): Promise<Leader | undefined> {
    checkOptions(options, OPTIONS.leader);
    return await this.#look(key, options, (call, name) => findLeader(call, name, options.after ?? 0));
  }

  /** Gives who holds the key and who waits for it, or undefined if nobody does. */
  async info(key: Key): Promise<LockInfo | undefined> {
    return await this.#look(key, {}, readInfo);
  }

  /** Waits, without queueing, until the present holds of the key have ended. Gives whether they have. */
  async waitFree(key: Key, options: WaitOptions = {}): Promise<boolean> {
    checkOptions(options, OPTIONS.wait);
    return await this.#look(key, options, waitFree);
  }

  /** Gives the hold of a token from `handOver`. Rejects with LockLostError if that has lapsed, or the token has been used. */
  async takeOver(text: string): Promise<Hold> {
    const token = readToken(text);
    const call = new Call(Hub.of(this.#client), token.keys, SHORT_WAIT_MS);
    const end = this.#begin(call, undefined);
    try {
      return new Entry(await takeOver(call, token, this.#ledger), undefined);
    } finally {
      end();
    }
  }

  /** Gives a function that runs `work` under `withLock`, on the keys that `keysFor` makes of its arguments. */
  wrap<Arguments extends unknown[], T>(
    keysFor: (...args: Arguments) => Keys,
    options: LockOptions,
    work: (...args: Arguments) => T | Promise<T>,
  ): (...args: Arguments) => Promise<T> {
    checkOptions(options, OPTIONS.lock);
    return async (...args) => await this.withLock(keysFor(...args), options, () => work(...args));
  }

  /**
   * Ends this object's waits, tells its holders, and waits until they have released. Gives whether they all have.
   *
   * Work that is still running keeps its lock. After `timeoutMs`, by default its `ttlMs`, that lock is left to lapse.
   */
  async close(options: CloseOptions = {}): Promise<boolean> {
    checkOptions(options, OPTIONS.close);
    const { timeoutMs } = options;
    if (timeoutMs !== undefined && !(timeoutMs >= 0))
      throw new RangeError(`timeoutMs must be 0 or more, not ${timeoutMs}`);
    this.#isClosed = true;
    for (const call of this.#waits) call.cancel(new LockClosedError("the Locks has been closed"));
    for (const claim of this.#ledger.claims) claim.close?.(timeoutMs ?? claim.ttlMs);
    const own = new Set((await outerGrants(undefined)).map(({ claim }) => claim));
    const others = [...this.#ledger.claims].filter((claim) => !own.has(claim));
    const ends = await Promise.all(others.map((claim) => endOf(claim, timeoutMs ?? claim.ttlMs)));
    Hub.of(this.#client).closeWhenUnused();
    return ends.every(Boolean);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  async #enter(names: Keys, options: LockOptions): Promise<Entry> {
    checkOptions(options, OPTIONS.lock);
    const hub = Hub.of(this.#client);
    const keys = keysOf(names, hub.adapter.keyPrefix, this.#prefix);
    const { inside } = options;
    limitOf(options); // It refuses two modes at once.
    if (inside !== undefined && !(inside instanceof Entry)) throw new TypeError("inside must be a hold");
    const call = new Call(hub, keys, options.waitMs ?? 0);
    const end = this.#begin(call, options.signal);
    let entry: Entry | undefined;
    try {
      let grant = options.reentrant
        ? (await outerGrants(inside)).find((it) => it.covers(hub, keys, options))
        : undefined;
      call.throwIfCancelled();
      if (!grant) {
        const claim = new Claim(hub, keys, options, this.#ledger);
        grant = new Grant(
          claim,
          await observed(
            this.#ledger.observer,
            "wait",
            keys,
            claim.acquire(call, () => outerOwners(inside)),
          ),
          options,
        );
      }
      entry = new Entry(grant, inside);
      if (options.reentrant) await entry.verify();
      else entry.check();
      call.throwIfCancelled();
      return entry;
    } catch (error) {
      if (entry) await Entry.finish(entry, true);
      throw error;
    } finally {
      end();
    }
  }

  async #look<T>(key: Key, options: WaitOptions, look: (call: Call, key: Key) => Promise<T>): Promise<T> {
    const hub = Hub.of(this.#client);
    const keys = keysOf([key], hub.adapter.keyPrefix, this.#prefix);
    const call = new Call(hub, keys, options.waitMs ?? 0);
    const end = this.#begin(call, options.signal);
    try {
      return await look(call, keys[0] as Key);
    } finally {
      end();
    }
  }

  /** Has the wait end early if its signal aborts, or if this object or the client is closed. */
  #begin(call: Call, signal: AbortSignal | undefined): () => void {
    const stopListening = signal && onAbort(signal, (reason) => call.cancel(reason));
    if (this.#isClosed) call.cancel(new LockClosedError("the Locks has been closed"));
    if (call.hub.adapter.isClosed()) call.onClientClosed();
    call.hub.join(call);
    this.#waits.add(call);
    return () => {
      stopListening?.();
      call.hub.leave(call);
      this.#waits.delete(call);
    };
  }
}

/** Gives whether the claim has ended in time. A wait that is being withdrawn gets a moment more. */
function endOf(claim: Claim, timeoutMs: number): Promise<boolean> {
  return new Promise((resolve) => {
    const giveUp = (): void => {
      claim.close?.(0);
      resolve(false);
    };
    const timer = setTimeout(giveUp, Math.min(Math.max(timeoutMs, claim.close ? 0 : SHORT_WAIT_MS), LONGEST_TIMER_MS));
    const { onEnd } = claim;
    claim.onEnd = () => {
      onEnd?.();
      clearTimeout(timer);
      resolve(true);
    };
  });
}

/** `Locks.withLock`, for a caller that has nothing to close. */
export async function withLock<T>(
  client: Client,
  keys: Keys,
  options: LockOptions,
  work: (hold: Hold) => T | Promise<T>,
): Promise<T> {
  return await new Locks(client).withLock(keys, options, work);
}

/** `Locks.acquire`, for a caller that has nothing to close. */
export async function acquire(client: Client, keys: Keys, options: LockOptions = {}): Promise<Hold> {
  return await new Locks(client).acquire(keys, options);
}
