/** What an error means. docs/client-protocol.md has the same table. */

import {
  type BusyReason,
  LockBusyError,
  LockConnectionError,
  LockDeadlockError,
  LockUnsafeError,
  ModuleNotLoadedError,
} from "../errors.js";
import type { Key } from "../types.js";

export interface Fault {
  transient?: boolean;
  mayHaveRun?: boolean;
  findsPrimary?: boolean;
}

const ELSEWHERE: Fault = { transient: true, findsPrimary: true };
const CUT_SHORT: Fault = { ...ELSEWHERE, mayHaveRun: true };
const LATER: Fault = { transient: true };
/** Of two rows that begin alike, the longer comes first. */
const TABLE = Object.entries({
  "READONLY ": ELSEWHERE,
  "UNBLOCKED ": CUT_SHORT,
  "LOCKNOINBOX ": ELSEWHERE,
  "NOREPLICAS ": ELSEWHERE,
  "TRYAGAIN Multiple keys": ELSEWHERE,
  "TRYAGAIN the locks are being restored": ELSEWHERE,
  "TRYAGAIN ": CUT_SHORT,
  "CLUSTERDOWN ": ELSEWHERE,
  "MASTERDOWN ": ELSEWHERE,
  "LOADING ": LATER,
  "BUSY ": LATER,
  "ERR max number of clients reached": LATER,
  "LOCKUNSAFE this node was out of step": LATER,
  "LOCKUNSAFE the journal was damaged": LATER,
  "LOCKUNCONFIRMED ": { mayHaveRun: true },
});
const BAD_TLS = /CERT|SIGNATURE|^ERR_(TLS|SSL|OSSL)_/;
const MOST_KEYS_NAMED = 8;

export function messageOf(error: unknown): string {
  const { message, code } = Object(error) as Partial<NodeJS.ErrnoException>;
  return message || code || String(error);
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes(messageOf(error).split(" ", 1)[0] ?? "");
}

export function classify(error: unknown): Fault {
  if (error instanceof LockConnectionError) {
    if (BAD_TLS.test((error.cause as NodeJS.ErrnoException | undefined)?.code ?? "")) return {};
    return error.mayHaveRun ? CUT_SHORT : ELSEWHERE;
  }
  const message = messageOf(error);
  return TABLE.find(([start]) => message.startsWith(start))?.[1] ?? {};
}

/** The cause of a LockConnectionError for a server that did not answer in time. */
export class Silence extends Error {
  constructor(ms: number) {
    super(`it did not answer within ${Math.round(ms)} ms`);
  }
}

/** Whether the connection closed or was refused, so that a new one may be all that it takes. */
export function isClosed(error: unknown): boolean {
  return error instanceof LockConnectionError && !(error.cause instanceof Silence);
}

export function broken(cause: unknown, sent: boolean): LockConnectionError {
  const error =
    cause instanceof LockConnectionError
      ? new LockConnectionError(cause.message, { cause: cause.cause })
      : new LockConnectionError(`the connection to Redis failed: ${messageOf(cause)}`, { cause });
  return Object.assign(error, { mayHaveRun: sent });
}

export function describe(keys: readonly Key[]): string {
  const names = keys.slice(0, MOST_KEYS_NAMED).map((key) => JSON.stringify(key.toString()));
  return `lock ${names.join(", ")}${keys.length > names.length ? ", ..." : ""}`;
}

/** Gives this package's error for a reply that has one, and any other as it is. */
export function explain(error: unknown, keys: readonly Key[]): unknown {
  const message = messageOf(error);
  const [, reason, retry, waiters] = /^LOCKBUSY (\w+) retry=(\d+) waiters=(\d+)/.exec(message) ?? [];
  if (reason) {
    const details = { reason: reason as BusyReason, retryAfterMs: Number(retry), waiters: Number(waiters) };
    return Object.assign(new LockBusyError(`${describe(keys)} is busy: ${reason}`), details);
  }
  if (hasCode(error, "LOCKDEADLOCK")) return new LockDeadlockError(`${describe(keys)}: ${message}`);
  if (hasCode(error, "LOCKUNSAFE")) return new LockUnsafeError(`${describe(keys)}: ${message}`);
  if (hasCode(error, "MOVED", "ASK")) {
    return new Error(`${message}: the server is in a cluster, so use a client for clusters`, { cause: error });
  }
  if (/^ERR unknown command .lock\./i.test(message)) {
    return new ModuleNotLoadedError("the redis-lock module is not loaded on this server", { cause: error });
  }
  return error;
}
