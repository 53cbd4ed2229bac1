/** Turns a caller's options into the words of a command. The server checks their ranges. */

import type { Argument, Key, Keys, LockOptions, Mode } from "../types.js";

export type Command = readonly Argument[];

const DEFAULT_TTL_MS = 30_000;
const MOST_HOLDING = 64;

type Kinds = Readonly<Record<string, string>>;
const WAIT: Kinds = { waitMs: "number", signal: "object" };
const MODE: Kinds = { shared: "boolean", limit: "number" };
export const OPTIONS = {
  locks: { prefix: "string", onReleaseError: "function", observer: "function" },
  lock: {
    ...WAIT,
    ...MODE,
    ...{ ttlMs: "number", minHoldMs: "number", maxHoldMs: "number", weight: "number", meta: "string" },
    ...{ seats: "boolean", keepAlive: "boolean", legacy: "boolean", reentrant: "boolean", inside: "object" },
  },
  convert: { ...WAIT, ...MODE },
  wait: WAIT,
  leader: { ...WAIT, after: "number" },
  release: { now: "boolean" },
  close: { timeoutMs: "number" },
} satisfies Record<string, Kinds>;

/** A misspelt `waitMs` or `shared` would otherwise give another lock than the caller thinks. */
export function checkOptions(options: unknown, kinds: Kinds): void {
  if (typeof options !== "object" || !options) throw new TypeError(`options must be an object, not ${typeof options}`);
  for (const name in options) {
    const value = (options as Record<string, unknown>)[name];
    if (!Object.hasOwn(kinds, name)) {
      throw new TypeError(`there is no option ${JSON.stringify(name)}, only ${Object.keys(kinds).join(", ")}`);
    }
    if (value !== undefined && typeof value !== kinds[name]) {
      throw new TypeError(`${name} must be of type ${kinds[name]}, not ${typeof value}`);
    }
  }
}

/** A key stays a string if it can, since the libraries take much longer to send a Buffer. */
export function keysOf(names: Keys, clientPrefix: Key, prefix: string): Key[] {
  const keys = (Array.isArray(names) ? names : [names]).map((name: unknown): Key => {
    if (typeof name === "string" && typeof clientPrefix === "string") return clientPrefix + prefix + name;
    if (typeof name !== "string" && !Buffer.isBuffer(name)) {
      throw new TypeError(`keys must be strings or Buffers, not ${typeof name}`);
    }
    return Buffer.concat([clientPrefix, prefix, name].map((part) => Buffer.from(part)));
  });
  if (keys.length === 0) throw new RangeError("keys must name at least one lock");
  return keys.length === 1 ? keys : [...new Map(keys.map((key) => [identityOf(key), key])).values()];
}

/** It is the same for a string and for a Buffer of its bytes. */
export function identityOf(key: Key): string {
  return Buffer.from(key).toString("latin1");
}

/** The server would take these two names for options of LOCK.EXEC itself. */
export function checkGuarded(name: unknown): void {
  if (typeof name !== "string" || /^(RELEASE|FENCE)$/i.test(name)) {
    throw new TypeError(`a guarded write begins with the name of a Redis command, not ${String(name)}`);
  }
}

/** A map is an object, or a flat list in RESP2. */
export function fieldsOf(map: unknown): Record<string, unknown> {
  if (!Array.isArray(map)) return (map ?? {}) as Record<string, unknown>;
  return Object.fromEntries(map.flatMap((name: string, i) => (i % 2 ? [] : [[name, map[i + 1]]])));
}

export function ttlOf({ ttlMs = DEFAULT_TTL_MS, maxHoldMs = 0 }: LockOptions): number {
  return maxHoldMs > 0 && maxHoldMs < ttlMs ? maxHoldMs : ttlMs;
}

export function limitOf({ shared, limit }: Mode): number {
  if (shared && limit !== undefined) throw new RangeError("a lock is SHARED or has a LIMIT, not both");
  return shared ? Infinity : (limit ?? 1);
}

export function acquireWords(options: LockOptions): Command {
  const { shared, limit, weight, seats, meta, minHoldMs, maxHoldMs, keepAlive, legacy } = options;
  const words: Argument[] = [];
  if (limit !== undefined) words.push("LIMIT", limit);
  if (weight !== undefined) words.push("WEIGHT", weight);
  if (meta !== undefined) words.push("META", meta);
  if (minHoldMs !== undefined) words.push("MINHOLD", minHoldMs);
  if (maxHoldMs !== undefined) words.push("MAXHOLD", maxHoldMs);
  if (shared) words.push("SHARED");
  if (seats) words.push("SEATS");
  if (keepAlive) words.push("KEEPALIVE");
  if (legacy) words.push("LEGACY");
  return words;
}

export function holdingWords(owners: string[]): Command {
  const named = [...new Set(owners)].slice(0, MOST_HOLDING);
  return named.length > 0 ? ["HOLDING", named.length, ...named] : [];
}
