/// <reference lib="esnext.disposable" preserve="true" />

/** An ioredis `Redis` or `Cluster`, or what node-redis's `createClient`, `createCluster` or `createSentinel` gives. */
export type Client = { duplicate(...args: never[]): unknown } | { getMasterNode(): unknown };

export type Key = string | Buffer;
/** One lock, or several that are taken all or none. */
export type Keys = Key | readonly Key[];
export type Argument = string | Buffer | number;

export interface LocksOptions {
  /** Goes before lock keys, after the client's own `keyPrefix`. */
  prefix?: string;
  /** Hears of each failed release that no call rejects with. The default is `process.emitWarning`. */
  onReleaseError?: (error: Error) => void;
  /** Hears of waits, holds, losses and guarded writes. `leaselock/otel` has one. */
  observer?: Observer;
}

export type Operation = "wait" | "hold" | "execute" | "loss";
/** Hears that an operation begins, and gives a function for its outcome. Neither may throw. */
export type Observer = (operation: Operation, keys: readonly Key[]) => (outcome: string) => void;

export interface WaitOptions {
  /** How long to queue, and to retry through a failover. Default 0, which tries once. May be `Infinity`. */
  waitMs?: number;
  /** Cancels the wait, which rejects with the signal's reason. It has no effect once the wait is over. */
  signal?: AbortSignal;
}

/** With neither option, a lock is exclusive. */
export interface Mode {
  /** A read lock. */
  shared?: boolean;
  /** A semaphore of this size. */
  limit?: number;
}

export interface LockOptions extends Mode, WaitOptions {
  /** The lease, renewed every third of it. Default 30,000. It is cut to `maxHoldMs`. */
  ttlMs?: number;
  /** How much of `limit` the hold takes. Default 1. */
  weight?: number;
  /** Fills `hold.seats`. */
  seats?: boolean;
  /** Text that LOCK.INFO and `leader` show. */
  meta?: string;
  /** The lock stays taken this long after the grant, even once it is released. */
  minHoldMs?: number;
  /** Nothing extends the hold further than this from the grant. */
  maxHoldMs?: number;
  /** The hold outlasts a blocked event loop. It needs `maxHoldMs`. */
  keepAlive?: boolean;
  /** A `SET NX` lock under the key, such as node-redlock's, counts as a holder. */
  legacy?: boolean;
  /** Shares an outer hold of these keys, if that is at least as strict. */
  reentrant?: boolean;
  /** An outer hold, which the caller will not release during this call. A `withLock` that awaits the call is found without it. */
  inside?: Hold;
}

export interface LeaderOptions extends WaitOptions {
  /** Only a holder with a higher fence counts. Default 0. */
  after?: number;
}

export interface CloseOptions {
  /** How long work that is still running keeps its lock. Default: that lock's `ttlMs`. */
  timeoutMs?: number;
}

export interface Leader {
  meta: string;
  fence: number;
}

/** Who holds a lock and who waits for it, oldest first. */
export interface LockInfo {
  holders: Holder[];
  waiters: Waiter[];
}

export interface Waiter {
  owner: string;
  meta: string;
  /** Undefined for a shared lock. */
  limit: number | undefined;
  weight: number;
  waitedMs: number;
}

export interface Holder extends Omit<Waiter, "waitedMs"> {
  fence: number;
  seats: number[];
  /** How long the hold is sure to last. */
  ttlMs: number;
  ageMs: number;
  /** `minhold` is a hold that has ended, and that its `minHoldMs` keeps. */
  state: "held" | "keepalive" | "draining" | "minhold";
}

/** A granted lock, renewed in the background until it is released. */
export interface Hold extends AsyncDisposable {
  readonly owner: string;
  /** Rises with every grant, and stays below 2^53. Pass it to any store that the lock guards. */
  readonly fence: number;
  /** With `seats`: `weight` numbers below `limit` that no other hold has. */
  readonly seats: readonly number[];
  /** Aborts with a LockLostError once the hold is gone or has only a fifth of `ttlMs` left, or its `Locks` is closing. */
  readonly signal: AbortSignal;
  /** Throws LockLostError if the work must stop. It reads the clock, so it is right even in code that never yields. */
  readonly check: () => void;
  /** As `check`, but after a blocked event loop a `keepAlive` hold first asks the server. */
  readonly verify: () => Promise<void>;
  /** Runs a Redis command only if the first key is held at that instant, and gives the raw reply. It never runs twice. */
  readonly execute: (name: string, ...args: Argument[]) => Promise<unknown>;
  /** Changes the mode with no gap, and gives the fence. */
  readonly convert: (options?: Mode & WaitOptions) => Promise<number>;
  /** Stops renewing, and gives a token for `Locks.takeOver`. The hold lasts its `ttlMs` more. */
  readonly handOver: () => Promise<string>;
  /** Rejects with LockLostError or LockReleaseError. `now` ends `minHoldMs` too. A second call does nothing. */
  readonly release: (options?: { now?: boolean }) => Promise<void>;
}
